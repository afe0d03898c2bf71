"""The Spring starter: its JUnit scenarios on real servers, and the manual's example.

They need the Java packages in the local Maven repository, so `make test-spring` runs them.
"""

import re
import subprocess
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

import pytest
from servers import HOST, KINDS, ROOT, Server, Standalone, eventually

PAGE = (ROOT / "docs/spring.md").read_text()
JAVA = ROOT / "clients/java"
QUICK = "-XX:TieredStopAtLevel=1"
BOOT = re.findall(r"<spring-boot.version>(.*)<", (JAVA / "pom.xml").read_text())[0]
POM = """<project xmlns="http://maven.apache.org/POM/4.0.0">
  <modelVersion>4.0.0</modelVersion>
  <parent>
    <groupId>org.springframework.boot</groupId>
    <artifactId>spring-boot-starter-parent</artifactId>
    <version>{boot}</version>
  </parent>
  <groupId>shop</groupId>
  <artifactId>shop</artifactId>
  <dependencies>{dependency}</dependencies>
</project>"""

# The driver is what keeps these out of the runs that have not built the Java packages.
pytestmark = pytest.mark.only("java", "standalone")


def blocks(language: str) -> list[str]:
    return re.findall(rf"^```{language}\n(.*?)^```", PAGE, re.MULTILINE | re.DOTALL)


def run(folder: Path, *command: str) -> str:
    done = subprocess.run(
        command, cwd=folder, capture_output=True, text=True, timeout=300, check=False
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def test_the_scenarios(deployments: Callable[[str], Standalone], driver: str) -> None:
    with closing(Server(module=False)) as bare, closing(Server()) as stopped:
        stopped.stop()
        ports = {kind: deployments(kind).port for kind in KINDS}
        ports |= {"bare": bare.port, "stopped": stopped.port}
        output = run(
            JAVA,
            *["mvn", "-B", "test", "-pl", "cacheshield-spring-boot-starter", "-Dtest=*IT"],
            f"-DargLine={QUICK}",
            *(f"-Dport.{name}={port}" for name, port in ports.items()),
        )
    assert re.search(r"Tests run: [1-9]\d*, Failures: 0, Errors: 0, Skipped: 0$", output, re.M)


def test_the_pages_example(redis: Standalone, tmp_path: Path, driver: str) -> None:
    properties = "".join(blocks("properties")).replace("localhost:6379", f"{HOST}:{redis.port}")
    files = {
        "pom.xml": POM.format(boot=BOOT, dependency=blocks("xml")[0]),
        "src/main/java/shop/Shop.java": blocks("java")[0],
        "src/main/resources/application.properties": properties,
    }
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    run(tmp_path, "mvn", "-q", "compile", "dependency:build-classpath", "-Dmdep.outputFile=jars")
    command = ["java", QUICK, "-cp", f"target/classes:{(tmp_path / 'jars').read_text()}"]

    token = redis.hold("products::7")
    with ThreadPoolExecutor() as pool:
        shops = [pool.submit(run, tmp_path, *command, "shop.Shop") for _ in range(2)]
        eventually(
            "both applications wait, or one has ended",
            lambda: redis.stat("waiters") == 2 or any(shop.done() for shop in shops),
            patience=55,
        )
        redis("CACHE.RELEASE", "products::7", token)
        output = "".join(shop.result() for shop in shops).splitlines()
    assert (output.count("Loading product 7"), output.count("Lamp")) == (1, 2)
    entry = redis.describe("products::7")
    assert entry["tags"] == 1
    assert 200_000 < entry["fresh_ms"] <= 300_000

    assert not any("mistyped" in line for line in output)
    (tmp_path / "target/classes/application.properties").write_text(
        properties.replace("caches.products.", "caches.product.")
    )
    assert "no annotation names, and not [products]" in run(tmp_path, *command, "shop.Shop")
