//! The files in monitoring/, against the real redis_exporter, Prometheus and promtool.

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};
use std::{env, fs};

use rig::{Conn, Inbox, Port, Reply, Server, eventually, repo_root};
use serde_json::Value as Json;

use crate::support::{fills, lease};

const DASHBOARD: &str = include_str!("../../monitoring/dashboard.json");
const ALERTS: &str = include_str!("../../monitoring/alerts.yml");
const CONFIG: &str = include_str!("../../monitoring/prometheus.yml");

fn tool(name: &str) -> Command {
    let path: PathBuf =
        env::home_dir().expect("a home directory").join(".cache/cacheshield/monitoring").join(name);
    assert!(path.exists(), "{name} is missing. Run `make monitoring-tools`.");
    let mut command = Command::new(path);
    command.current_dir(repo_root().join("monitoring"));
    command
}

struct Daemon {
    process: Child,
    address: String,
    _port: Port,
}

impl Daemon {
    fn start(command: &mut Command) -> Self {
        let port = Port::reserve();
        let address = format!("127.0.0.1:{}", port.number());
        let process = command.arg(format!("--web.listen-address={address}")).stderr(Stdio::null()).spawn();
        Self { process: process.expect("the tool starts"), address, _port: port }
    }
}

impl Drop for Daemon {
    fn drop(&mut self) {
        // Either call fails only for a process that has already gone.
        let _ = self.process.kill();
        let _ = self.process.wait();
    }
}

/// The shipped configuration, scraping the server twice a second.
struct Stack {
    prometheus: Daemon,
    _exporters: [Daemon; 2],
}

impl Stack {
    fn watch(server: &Server, exporter_args: &[&str]) -> Self {
        let exporters = [&[][..], &["--script=exporter.lua"]].map(|script| {
            let address = format!("--redis.addr=127.0.0.1:{}", server.port());
            Daemon::start(tool("prometheus-redis-exporter").arg(address).args(script).args(exporter_args))
        });
        let config = CONFIG.replace("127.0.0.1:9121", &exporters[0].address).replace("15s", "500ms");
        let config = config.replace("127.0.0.1:9122", &exporters[1].address);
        fs::write(server.dir().join("prometheus.yml"), config).expect("a config file");
        fs::write(server.dir().join("alerts.yml"), ALERTS).expect("a rule file");
        let args = ["--config.file=prometheus.yml", "--storage.tsdb.path=series"];
        let prometheus = Daemon::start(tool("prometheus").current_dir(server.dir()).args(args));
        Self { prometheus, _exporters: exporters }
    }

    /// The values of an instant query. None while Prometheus is starting, or if the query is wrong.
    fn query(&self, expression: &str) -> Vec<f64> {
        let url = format!("http://{}", self.prometheus.address);
        let output = tool("promtool").args(["query", "instant", "-o", "json", &url, expression]).output();
        let series: Vec<Json> =
            serde_json::from_slice(&output.expect("promtool runs").stdout).unwrap_or_default();
        series.iter().filter_map(|each| each["value"][1].as_str()?.parse().ok()).collect()
    }

    #[track_caller]
    fn await_value(&self, expression: &str, value: f64) {
        eventually(&format!("{expression} is {value}"), || self.query(expression) == [value]);
    }
}

#[test]
fn promtool_accepts_the_configuration_and_the_alerts_pass_their_tests() {
    for args in [["check", "config", "prometheus.yml"], ["test", "rules", "alerts.test.yml"]] {
        let output = tool("promtool").args(args).output().expect("promtool runs");
        assert!(
            output.status.success(),
            "{}",
            String::from_utf8_lossy(&[output.stdout, output.stderr].concat())
        );
    }
}

#[test]
fn prometheus_gets_every_figure_that_the_dashboard_and_the_alerts_use() {
    let server = Server::start();
    let mut conn = server.connect();
    let docs = include_str!("../../docs/operations.md");
    conn.ok(docs
        .lines()
        .find(|line| line.starts_with("ACL SETUSER exporter "))
        .expect("the exporter's rules"));
    let stack = Stack::watch(&server, &["--redis.user=exporter", "--redis.password=password"]);

    let token = lease(&mut conn, "k");
    assert!(fills(&mut conn, "k", &token));
    conn.pipeline(["CACHE.GET k"; 7]);
    for key in ["running", "refused"] {
        conn.read(("CACHE.GETLOCK", key, "LEASE", "10m", "LIMIT", b"d\"b;\xff\n", 1));
    }
    stack.await_value(r#"cacheshield_reads_total{state="hit"}"#, 7.0);
    stack.await_value(r#"cacheshield_named_limit_refused_total{limit=~"d%22b%3B%FF%0A"}"#, 1.0);
    stack.await_value(r#"cacheshield_load_seconds_bucket{le="+Inf"}"#, 1.0);
    stack.await_value("count(cacheshield_load_seconds_bucket{le=~'0.001|0.025|2.5|10'})", 4.0);
    stack.await_value("cacheshield_load_seconds_sum", conn.stat("load_ms_sum") as f64 / 1000.0);
    stack.await_value("cacheshield_leases", 1.0);
    conn.ok("CONFIG SET cacheshield.lease 10m");
    let inbox = Inbox::open(&server);
    conn.read((inbox.ask("CACHE.GETLOCK queued DEADLINE 1h QUEUE", 1), "LIMIT", b"d\"b;\xff\n", 1));
    for series in [
        "cacheshield_named_limit_queued",
        "cacheshield_inboxes",
        r#"cacheshield_reads_total{state="pending"}"#,
    ] {
        stack.await_value(series, 1.0);
    }

    let words =
        [DASHBOARD, ALERTS].map(|text| text.split(|c: char| !c.is_ascii_alphanumeric() && !"_:".contains(c)));
    let names: BTreeSet<_> =
        words.into_iter().flatten().filter(|word| word.contains("cacheshield_")).collect();
    assert!(names.len() > 20, "{names:?}");
    for name in names {
        eventually(&format!("{name} is exported"), || {
            conn.read("CACHE.GET k");
            !stack.query(name).is_empty()
        });
    }

    let dashboard: Json = serde_json::from_str(DASHBOARD).expect("the dashboard is JSON");
    let panels = dashboard["panels"].as_array().expect("panels");
    for target in panels.iter().flat_map(|panel| panel["targets"].as_array().expect("targets")) {
        let expression = target["expr"].as_str().expect("a query");
        let expression = expression.replace("$instance", ".+").replace("$__rate_interval", "1m");
        eventually(&format!("{expression} has data"), || !stack.query(&expression).is_empty());
    }

    // The figures matter most when the server is in trouble.
    conn.multi(["CACHE.SETNULL null 1h", "CONFIG SET maxmemory 1", "CLIENT PAUSE 600000 WRITE"]);
    stack.await_value("cacheshield_negative_entries", 1.0);
    conn.ok("CLIENT UNPAUSE");
}

/// The alert's condition, over a window that a test can fill.
fn condition(alert: &str) -> String {
    let rule = ALERTS.split(&format!("alert: {alert}\n")).nth(1).expect("the alert exists");
    rule.lines()
        .next()
        .and_then(|line| line.trim().strip_prefix("expr: "))
        .expect("a rule")
        .replace("5m", "5s")
}

#[test]
fn a_hung_origin_a_failing_loader_and_a_full_limit_each_raise_their_alert_and_show_their_key() {
    let server = Server::builder().config("cacheshield.slow-load 10ms").start();
    let (stack, mut conn) = (Stack::watch(&server, &[]), server.connect());
    let mut stage = |alert, kind, cause: &dyn Fn(&mut Conn)| {
        assert!(stack.query(&condition(alert)).is_empty(), "{alert} before its cause");
        eventually(alert, || {
            cause(&mut conn);
            !stack.query(&condition(alert)).is_empty()
        });
        conn.call(("CACHE.LOADS", kind)).items()[0].fields()["key"].text()
    };
    let hang = |conn: &mut Conn| drop(conn.read("CACHE.GETLOCK hung LEASE 10ms"));
    assert_eq!(stage("CacheshieldOriginHung", "SLOW", &hang), "hung");
    let fail = |conn: &mut Conn| {
        let token = lease(conn, "failing");
        conn.int(("CACHE.RELEASE failing", token, "BACKOFF", 0));
    };
    assert_eq!(stage("CacheshieldLoadsFailing", "FAILED", &fail), "failing");
    let crowd = |conn: &mut Conn| {
        conn.pipeline((0..20).map(|key| format!("CACHE.GETLOCK report:{key} LEASE 10m LIMIT db 1")));
    };
    assert_eq!(stage("CacheshieldLimitFull", "RUNNING", &crowd), "report:0");
}

#[test]
fn the_server_is_up_while_it_loads_its_data() {
    let server =
        Server::builder().config("key-load-delay 10000\nloading-process-events-interval-bytes 1024").start();
    let (stack, mut conn) = (Stack::watch(&server, &[]), server.connect());
    conn.ok("CONFIG SET rdbcompression no");
    conn.ok("DEBUG POPULATE 20000 key 1024");
    conn.send("DEBUG RELOAD");
    stack.await_value("redis_loading_dump_file", 1.0);
    stack.await_value("redis_up", 1.0);
}
