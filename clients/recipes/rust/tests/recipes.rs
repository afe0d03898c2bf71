//! Runs every language's recipe, as a process, against a real server. The origin is a shell command
//! that notes each of its runs in a file.

use std::fs;
use std::process::{Child, Command, Stdio};
use std::time::Instant;

use rig::{Server, State, eventually};

const HERD: usize = 8;
/// How long each recipe backs off after a failure.
const BACKOFF_MS: usize = 2000;
/// Holds a load until [`Scene::open_gate`], or for 10 s if the test has failed.
const GATE: &str = "for i in $(seq 500); do [ -e open ] && break; sleep 0.02; done";

/// The words that start a recipe.
type Program = Vec<String>;

fn source(file: &str) -> String {
    rig::repo_root().join("clients/recipes").join(file).display().to_string()
}

fn php() -> Program {
    vec!["php".into(), source("php/recipe.php")]
}

fn rust() -> Program {
    vec![env!("CARGO_BIN_EXE_recipe").into()]
}

struct Scene {
    program: Program,
    server: Server,
}

impl Scene {
    fn new(program: Program) -> Self {
        Self { program, server: Server::start() }
    }

    fn spawn(&self, origin: &str) -> Child {
        Command::new(&self.program[0])
            .args(&self.program[1..])
            .args([&format!("127.0.0.1:{}", self.server.port()), "key", &format!("echo >> loads; {origin}")])
            .current_dir(self.server.dir())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped())
            .spawn()
            .expect("the recipe's language, which `make recipe-tools` installs")
    }

    fn get(&self, origin: &str) -> Result<String, String> {
        answer(self.spawn(origin))
    }

    fn loads(&self) -> usize {
        fs::read(self.server.dir().join("loads")).map_or(0, |marks| marks.len())
    }

    fn open_gate(&self) {
        fs::write(self.server.dir().join("open"), "").unwrap();
    }

    /// Starts a herd whose load can't end before its other callers have asked and been turned away.
    fn herd(&self, origin: &str) -> Vec<Result<String, String>> {
        let gated = format!("{GATE}; {origin}");
        let callers: Vec<Child> = (0..HERD).map(|_| self.spawn(&gated)).collect();
        let mut admin = self.server.connect();
        eventually("the herd has arrived", || {
            let clients = admin.text("CLIENT LIST").to_lowercase();
            clients.matches("cmd=cache.getlock").count() == HERD
        });
        self.open_gate();
        callers.into_iter().map(answer).collect()
    }
}

/// What a caller printed: its value, or else its error.
fn answer(caller: Child) -> Result<String, String> {
    let output = caller.wait_with_output().unwrap();
    let text = String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned();
    if output.status.success() { Ok(text) } else { Err(text) }
}

fn a_herd_causes_one_load(scene: Scene) {
    assert_eq!(scene.herd("printf 'a\\0b'"), vec![Ok("a\0b".into()); HERD]);
    assert_eq!(scene.get("echo other"), Ok("a\0b".into()));
    assert_eq!(scene.loads(), 1);
}

fn absence_is_cached(scene: Scene) {
    assert_eq!(scene.herd("true"), vec![Ok("(not found)\n".into()); HERD]);
    assert_eq!(scene.server.connect().read("CACHE.GET key").state, State::Null);
    assert_eq!(scene.loads(), 1);
}

fn a_failure_backs_off_and_is_not_cached(scene: Scene) {
    let started = Instant::now();
    let errors: Vec<String> = scene.herd("exit 3").into_iter().map(Result::unwrap_err).collect();
    // A caller that is held up for a whole backoff rightly loads again.
    let (loads, backoffs_passed) = (scene.loads(), started.elapsed().as_millis() as usize / BACKOFF_MS);
    let spared = errors.iter().filter(|error| error.contains("failed a moment ago")).count();
    assert!((1..=1 + backoffs_passed).contains(&loads), "{loads} loads: {errors:?}");
    assert_eq!(spared, HERD - loads, "{errors:?}");
    eventually("the backoff ends", || scene.get("printf back") == Ok("back".into()));
    assert_eq!(scene.loads(), loads + 1);
}

fn a_stale_value_outlives_a_failure(scene: Scene) {
    let mut admin = scene.server.connect();
    admin.int("CACHE.SETJ key old 1ms JITTER 0 STALE 1h");
    eventually("the value is stale", || admin.read("CACHE.GET key").state == State::Stale);
    assert_eq!(scene.get("exit 3"), Ok("old".into()));
    assert_eq!(scene.loads(), 1);
    eventually("the backoff ends", || scene.get("printf new") == Ok("new".into()));
}

fn a_fill_is_fenced(scene: Scene) {
    let caller = scene.spawn(&format!("{GATE}; printf old"));
    eventually("the load runs", || scene.loads() == 1);
    scene.server.connect().int("CACHE.INVALIDATE key");
    scene.open_gate();
    assert_eq!(answer(caller), Ok("old".into()));
    assert_eq!(scene.get("printf new"), Ok("new".into()));
}

fn waiting_ends_at_the_deadline(scene: Scene) {
    let mut holder = scene.server.connect();
    holder.read("CACHE.GETLOCK key LEASE 10m").token();
    let error = scene.get("printf value").unwrap_err();
    assert!(error.contains("timed out"), "{error}");
    assert_eq!(scene.loads(), 0);
}

macro_rules! each_language {
    ($($scenario:ident),*) => {$(
        mod $scenario {
            each_language!(@ $scenario: php, rust);
        }
    )*};
    (@ $scenario:ident: $($language:ident),*) => {$(
        #[test]
        fn $language() {
            super::$scenario(super::Scene::new(super::$language()));
        }
    )*};
}

each_language!(
    a_herd_causes_one_load,
    absence_is_cached,
    a_failure_backs_off_and_is_not_cached,
    a_stale_value_outlives_a_failure,
    a_fill_is_fenced,
    waiting_ends_at_the_deadline
);
