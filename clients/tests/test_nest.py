"""The Nest example and the manual's page, as built projects. Node's own tests cover the details."""

import json
import os
import re
import shutil
import subprocess
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path
from urllib.request import Request, urlopen

import pytest
from servers import HOST, ROOT, Standalone

NODE = ROOT / "clients/node"
EXAMPLE = ROOT / "examples/nest"
PAGE = (ROOT / "docs/nestjs.md").read_text()
SERVE = """
import { NestFactory } from "@nestjs/core";
void NestFactory.create(AppModule, { logger: false, abortOnError: false }).then(async (app) => {
  await app.listen(0, "127.0.0.1");
  const get = async () => (await fetch(`${await app.getUrl()}/report`)).headers.get("x-cache");
  console.log(await get(), await get());
  await app.close();
});
"""


pytestmark = pytest.mark.xdist_group("nest")


def blocks(language: str) -> list[str]:
    return re.findall(rf"^```{language}\n(.*?)^```", PAGE, re.MULTILINE | re.DOTALL)


def environment(redis: Standalone) -> dict[str, str]:
    return {**os.environ, "REDIS_URL": f"redis://{HOST}:{redis.port}", "PORT": "0"}


def node(
    project: Path, redis: Standalone, *arguments: str | Path
) -> subprocess.CompletedProcess[str]:
    return subprocess.run(
        ["node", *arguments],
        cwd=project,
        env=environment(redis),
        capture_output=True,
        text=True,
        timeout=60,
        check=False,
    )


@pytest.fixture(scope="module")
def project(tmp_path_factory: pytest.TempPathFactory) -> Path:
    """The example, with the page's code beside it in both module systems."""
    folder = tmp_path_factory.mktemp("nest")
    shutil.copytree(EXAMPLE / "src", folder / "src")
    shutil.copy(EXAMPLE / "tsconfig.json", folder)
    modules = folder / "node_modules"
    modules.mkdir()
    for each in (NODE / "node_modules").iterdir():
        (modules / each.name).symlink_to(each)
    (modules / "cacheshield").symlink_to(NODE)
    for suffix in ("cts", "mts"):
        (folder / f"src/page.{suffix}").write_text("".join(blocks("ts")) + SERVE)
    (folder / "page.mjs").write_text(blocks("js")[0])
    subprocess.run([modules / ".bin/tsc"], cwd=folder, check=True)
    return folder


@pytest.mark.only("standalone")
@pytest.mark.parametrize("suffix", ["cjs", "mjs"])
def test_the_pages_application(project: Path, redis: Standalone, suffix: str) -> None:
    run = node(project, redis, f"dist/page.{suffix}")
    assert (run.returncode, run.stdout) == (0, "MISS HIT\n"), run.stderr


@pytest.mark.only("standalone")
def test_the_pages_cache(project: Path, redis: Standalone) -> None:
    run = node(project, redis, "page.mjs")
    assert (run.returncode, run.stdout) == (0, blocks("text")[0]), run.stderr


def test_a_missing_module_stops_the_start(project: Path) -> None:
    with Standalone(module=False) as redis:
        run = node(project, redis, "dist/page.cjs")
    assert run.returncode == 1
    assert "ModuleMissingError" in run.stderr


def fetch(url: str, method: str = "GET") -> bytes:
    with urlopen(Request(url, method=method), timeout=30) as response:
        return response.read()


@pytest.mark.only("standalone")
def test_two_processes_make_one_load(project: Path, redis: Standalone) -> None:
    with ExitStack() as stack:
        apps = []
        for _ in range(2):
            command, env = ["node", project / "dist/main.js"], environment(redis)
            app = subprocess.Popen(command, env=env, stdout=subprocess.PIPE, text=True)
            apps.append(stack.enter_context(app))
            stack.callback(app.kill)
        bases = [app.stdout.readline().split()[-1] for app in apps]
        urls = [base + path for base in bases for path in ("/products", "/products/1")]
        with ThreadPoolExecutor(40) as pool:
            assert len(set(pool.map(fetch, urls * 10))) == 2
        fetch(f"{bases[0]}/products/changed", "POST")
        fetch(f"{bases[1]}/products")
        for app in apps:
            app.terminate()
        queries = sorted(line for app in apps for line in app.stdout)
    assert queries == ["query: all products\n"] * 2 + ["query: product 1\n"]


@pytest.mark.only("cluster", "sentinel")
@pytest.mark.parametrize("library", ["ioredis", "node-redis"])
def test_the_cache_on_other_deployments(
    project: Path, redis: Standalone, kind: str, library: str
) -> None:
    program = """
        const { createCache } = await import("cacheshield/cache-manager");
        const cache = createCache({ client, prefix: "app:" });
        const keys = Array.from({ length: 20 }, (_, at) => `k${at}`);
        await Promise.all(keys.map((key) => cache.wrap(key, () => key)));
        assert.deepEqual(await cache.mget(keys), keys);
        await cache.clear();
        assert.deepEqual(await cache.mget(keys), keys.map(() => undefined));
        await cache.disconnect();
    """
    spec = json.dumps({"kind": kind, "port": redis.port})
    run = node(project, redis, NODE / "test/setup.mjs", library, spec, program)
    assert run.returncode == 0, run.stderr
