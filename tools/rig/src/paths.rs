//! Where the server and the module under test are.

use std::env;
use std::path::{self, Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;

/// The root of the checkout.
pub fn repo_root() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).ancestors().nth(2).expect("this crate is tools/rig")
}

/// `CACHESHIELD_SERVER`, or else the Redis 8 that `make servers` installs.
pub fn server_binary() -> PathBuf {
    env::var_os("CACHESHIELD_SERVER").map(PathBuf::from).unwrap_or_else(|| {
        env::home_dir().expect("a home directory").join(".cache/cacheshield/redis-8/bin/redis-server")
    })
}

/// `CACHESHIELD_MODULE`, or else the release build, which the first call brings up to date.
pub fn module_path() -> &'static Path {
    static PATH: LazyLock<Result<PathBuf, String>> =
        LazyLock::new(|| env::var_os("CACHESHIELD_MODULE").map_or_else(build, |path| Ok(absolute(path))));
    PATH.as_ref().unwrap_or_else(|log| panic!("the module does not build:\n{log}"))
}

/// Servers run in directories of their own, so a relative path would not reach them.
pub(crate) fn absolute(path: impl AsRef<Path>) -> PathBuf {
    path::absolute(path).expect("a path that is not empty")
}

/// `cargo test` builds no release library, so without this it would test whichever was built last.
fn build() -> Result<PathBuf, String> {
    let target = repo_root().join(env::var_os("CARGO_TARGET_DIR").unwrap_or_else(|| "target".into()));
    let output = Command::new(env!("CARGO"))
        .args(["build", "--release", "--quiet", "--package", "cacheshield", "--target-dir"])
        .arg(&target)
        .current_dir(repo_root())
        .output()
        .map_err(|error| format!("cargo: {error}"))?;
    if !output.status.success() {
        return Err(String::from_utf8_lossy(&output.stderr).into_owned());
    }
    Ok(target.join("release").join(format!("libcacheshield{}", env::consts::DLL_SUFFIX)))
}
