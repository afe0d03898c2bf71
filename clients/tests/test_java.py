"""What only the Java package has. Trials.java makes the calls that the worker's can't."""

import re
import subprocess
from pathlib import Path

import pytest
from apps import MISS, App, Start
from servers import HOST, ROOT, Standalone, eventually

pytestmark = pytest.mark.only("java", "standalone")

POM = """<project>
  <modelVersion>4.0.0</modelVersion>
  <groupId>outside</groupId><artifactId>outside</artifactId><version>1</version>
  <properties><maven.compiler.release>17</maven.compiler.release></properties>
  <dependencies>{dependency}</dependencies>
  <build>{plugins}</build>
</project>"""


@pytest.mark.usefixtures("driver")
def test_the_readme_example_runs_in_a_project_outside(redis: Standalone, tmp_path: Path) -> None:
    readme = (ROOT / "clients/java/README.md").read_text()
    blocks = dict(re.findall(r"```(\w+)\n(.*?)```", readme, re.DOTALL))
    parent = (ROOT / "clients/java/pom.xml").read_text()
    plugins = re.search("<pluginManagement>.*</pluginManagement>", parent, re.DOTALL)[0]
    (tmp_path / "pom.xml").write_text(POM.format(dependency=blocks["xml"], plugins=plugins))
    source = tmp_path / "src/main/java/Example.java"
    source.parent.mkdir(parents=True)
    source.write_text(blocks["java"].replace("localhost:6379", f"{HOST}:{redis.port}"))
    goals = ["compile", "dependency:build-classpath", "-Dmdep.outputFile=classpath"]
    subprocess.run(["mvn", "--batch-mode", "--quiet", *goals], cwd=tmp_path, check=True)
    classpath = f"target/classes:{(tmp_path / 'classpath').read_text()}"
    output = subprocess.check_output(
        ["java", "-cp", classpath, "Example"], cwd=tmp_path, text=True, timeout=120
    )
    assert output.splitlines() == ["Loading", *["User[id=42, name=Ada]"] * 2]
    assert (redis.stat("fills"), redis("EXISTS", "user:42")) == (1, 0)


@pytest.mark.only("cluster", "sentinel")
def test_a_wrong_password_is_named_and_is_no_outage(start: Start) -> None:
    app = start(client={"password": "wrong", "lazy": True})
    for call in (app.call("verify"), app.get("k", returns=1), app.invalidate("k")):
        assert (call.error, call.names("wrongpass")) == ("ShieldError", True), call.answer
    assert app.loads == []


@pytest.mark.own_servers(module=False)
def test_verify_finds_a_missing_module(app: App) -> None:
    assert app.call("verify").error == "ModuleMissingError"


@pytest.mark.parametrize(
    ("trial", "outcome"),
    [
        ("error", "java.lang.StackOverflowError: deep"),
        ("async error", "java.lang.StackOverflowError: deep"),
        ("bad tags", True),
        ("interrupt", "java.lang.IllegalStateException: gave up true"),
        (
            "async deadline",
            ["cacheshield.ShieldTimeoutException: the deadline passed for 'k'", True],
        ),
    ],
)
def test_a_loader_that_ends_badly_leaves_no_lease(
    app: App, redis: Standalone, trial: str, outcome: object
) -> None:
    assert app.call("trial", trial).value == outcome
    eventually("no lease is left", lambda: redis.stat("leases") == 0, patience=5)
    assert redis.stat("grants") == 1


def test_an_interrupted_waiter_withdraws(app: App, redis: Standalone) -> None:
    redis.hold("k")
    call = app.get("k", timeout="1h")
    redis.await_waiters(1)
    call.cancel()
    assert call.error == "Cancelled"
    redis.await_waiters(0)


def test_bad_input_is_named_before_anything_is_sent(app: App, redis: Standalone) -> None:
    outcomes = app.call("trial", "bad input").value
    assert len(outcomes) == 13
    for word, outcome in outcomes.items():
        assert outcome.startswith("java.lang.IllegalArgumentException") and word in outcome
    assert redis.calls("CACHE.GETLOCK") == redis.calls("CACHE.INVALIDATE") == 0


def test_put_if_absent_and_touch(app: App, redis: Standalone) -> None:
    assert app.call("trial", "plain calls").value == [False, True, False, True, "first"]
    assert redis("CACHE.GET", "k")[3] > 3_500_000


def test_a_key_can_be_any_bytes(app: App, redis: Standalone) -> None:
    assert app.call("trial", "binary key").value == 2
    assert redis.owner("k")("CACHE.GET", b"\0\xff")[1] == "ok"


def test_the_shield_uses_the_clients_database(start: Start, redis: Standalone) -> None:
    redis("SET", "k", '"another database"')
    assert start(client={"select": 3}).get("k", returns="ours").value == "ours"


def test_the_bridge_leaves_only_what_get_can_read(start: Start, redis: Standalone) -> None:
    bridge = start(bridge=True, stale="1h")
    assert start().get("entry", returns=1).value == bridge.get("entry").value == 1
    assert (bridge.get("k", returns=2).value, redis("GET", "k")) == (2, "2")
    assert (bridge.refresh("k", returns=3).value, redis("GET", "k")) == (True, "3")
    assert bridge.get("absent", returns=None).value is None
    assert bridge.get("tagged", returns=4, tags=["x"]).value == 4
    assert bridge.set("k", 5, tags=["x"]).value is None
    assert bridge.invalidate("entry", stale="1h", hold="1m").value is True
    assert (redis("KEYS", "*"), bridge.peek("k").value) == ([], MISS)


def test_a_policy_that_has_been_hitting_still_sees_every_change(
    hasty: Start, redis: Standalone
) -> None:
    """Its reads take a shorter path."""
    app = hasty()

    def after_hits(*change: object) -> object:
        redis("SET", "k", '"old"')
        assert [app.get("k").value for _ in range(3)] == ["old"] * 3
        redis(*change)
        return app.get("k", returns="new").value

    assert after_hits("CACHE.SETNULL", "k") is None
    assert after_hits("DEL", "k") == "new"
    assert after_hits("CACHE.INVALIDATE", "k", "STALE", "1h") == "new"
    assert after_hits("SET", "k", "{broken") == "new"
    assert (redis.stat("grants"), redis.stat("leases"), app.get("k").value) == (3, 0, "new")
    with redis.owner("k").frozen():
        assert app.get("k", returns="direct").value == "direct"
    assert app.events["redis_error"] == 1


def test_an_async_loader_has_the_applications_class_loader(app: App) -> None:
    assert app.call("trial", "class loader").value == "application"
