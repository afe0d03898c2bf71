//! `bf-aliases`, and living beside RedisBloom.

use std::env;
use std::path::PathBuf;
use std::process::Command;

use rig::{Builder, Reply, Server, Value, module_path, repo_root};

use crate::{Filters, ids};

#[track_caller]
fn run(command: &mut Command) {
    let output = command.current_dir(repo_root()).output().unwrap();
    assert!(output.status.success(), "{command:?}: {}", String::from_utf8_lossy(&output.stderr));
}

/// RedisBloom if `CACHESHIELD_REDISBLOOM` gives its path, or else a module that takes the same names.
fn rival() -> PathBuf {
    env::var_os("CACHESHIELD_REDISBLOOM").map(PathBuf::from).unwrap_or_else(|| {
        let path = PathBuf::from(env!("CARGO_TARGET_TMPDIR")).join("rival.so");
        run(Command::new("cc").args(["-shared", "-fPIC", "tests/filter/rival.c", "-o"]).arg(&path));
        path
    })
}

fn with_aliases() -> Builder {
    Server::builder().module_args("bf-aliases yes")
}

#[test]
fn the_aliases_are_the_same_eight_commands_and_off_by_default() {
    let server = with_aliases().start();
    let mut conn = server.connect();
    conn.build("f");
    assert_eq!(conn.ones("BF.MADD", "f", 50..150), 50);
    assert_eq!((conn.passed("f", 0..200), conn.int("BF.CARD f")), (150, 150));
    assert_eq!(conn.call("COMMAND LIST FILTERBY PATTERN bf.*").items().len(), 8);
    assert_eq!(conn.call(("COMMAND GETKEYS BF.INSERT f ITEMS", ids(0..3))).items()[0].text(), "f");

    for args in ["", "bf-aliases no"] {
        let server = Server::builder().module_args(args).start();
        assert_eq!(server.connect().call("COMMAND LIST FILTERBY PATTERN bf.*"), Value::Array(vec![]));
    }
}

#[test]
fn redis_py_works_unchanged() {
    run(Command::new("make").args(["--file", "clients/clients.mk", "venv"]));
    let server = with_aliases().start();
    let python = repo_root().join(".venv/bin/python");
    run(Command::new(python).arg("tests/filter/redis_py.py").arg(server.port().to_string()));
}

#[test]
fn without_aliases_the_module_loads_before_or_after_the_owner_of_those_names() {
    let rival_first = Server::builder().no_module().extra_module(rival());
    let ours = |args: &str| format!("loadmodule {:?} {args}", module_path());
    let rival_last = Server::builder().extra_module(rival());
    for recipe in [rival_first.clone().config(ours("")), rival_last] {
        let server = recipe.start();
        let mut conn = server.connect();
        conn.build("f");
        assert_eq!(conn.int("BF.ADD theirs a"), 1);
        conn.assert_guards("f");
    }
    let log = rival_first.config(ours("bf-aliases yes")).try_start().unwrap_err();
    assert!(log.contains("bf-aliases"), "{log}");
}
