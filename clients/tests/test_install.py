"""Each package installs outside the checkout, and its README's example prints what it says."""

import json
import os
import re
import shutil
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path

import pytest
from servers import HOST, ROOT, Standalone

# One process runs them all, so that the Node project is installed once.
pytestmark = [pytest.mark.only("standalone"), pytest.mark.xdist_group("install")]

PYTHON, NODE = ROOT / "clients/python", ROOT / "clients/node"


def run(*command: object, cwd: Path, **env: str) -> str:
    outside = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    result = subprocess.run(
        command, cwd=cwd, env=outside | env, capture_output=True, text=True, timeout=600
    )
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


def block(package: Path, language: str) -> str:
    return re.search(rf"```{language}\n(.*?)```", (package / "README.md").read_text(), re.DOTALL)[1]


def wheel(folder: Path) -> str:
    run(sys.executable, "-m", "build", "--outdir", "dist", PYTHON, cwd=folder)
    return str(next(folder.glob("dist/*.whl")))


def git_url(folder: Path) -> str:
    """A repository made of the work tree, since the checkout's own may lack today's changes."""
    repository = folder / "repository"
    shutil.copytree(PYTHON, repository / "clients/python", ignore=shutil.ignore_patterns(".*"))
    author = ("-c", "user.name=test", "-c", "user.email=test@example.invalid")
    for command in (["init"], ["add", "."], ["commit", "--no-gpg-sign", "-m", "test"]):
        run("git", *author, *command, cwd=repository)
    return f"git+{repository.as_uri()}#subdirectory=clients/python"


@pytest.mark.parametrize("source", [wheel, git_url])
def test_the_python_package(
    source: Callable[[Path], str], redis: Standalone, tmp_path: Path
) -> None:
    python = tmp_path / "venv/bin/python"
    run(sys.executable, "-m", "venv", "--without-pip", "venv", cwd=tmp_path)
    run(sys.executable, "-m", "pip", "--python", python, "install", source(tmp_path), cwd=tmp_path)
    url = f"redis://{HOST}:{redis.port}"
    assert run(python, "-c", block(PYTHON, "python"), cwd=tmp_path, REDIS_URL=url) == block(
        PYTHON, "text"
    )
    assert list(tmp_path.glob("venv/lib/*/site-packages/cacheshield/py.typed"))


@pytest.fixture(scope="module")
def project(tmp_path_factory: pytest.TempPathFactory) -> Path:
    """A CommonJS project with the tarball. TypeScript 5 still has node10 resolution."""
    folder = tmp_path_factory.mktemp("project")
    # Its scripts would rebuild dist, which other tests are using.
    run("npm", "pack", "--ignore-scripts", "--pack-destination", folder, cwd=NODE)
    (folder / "package.json").write_text("{}")
    tools = ("ioredis", "jest@29", "typescript@5", "@types/node@20")
    tarball = next(folder.glob("*.tgz"))
    run("npm", "install", "--prefer-offline", "--no-audit", *tools, tarball, cwd=folder)
    return folder


def test_the_node_package(redis: Standalone, project: Path) -> None:
    (project / "example.mjs").write_text(block(NODE, "js"))
    url = f"redis://{HOST}:{redis.port}"
    assert run("node", "example.mjs", cwd=project, REDIS_URL=url) == block(NODE, "text")


def test_import_and_require_give_the_same_classes(project: Path) -> None:
    (project / "both.mjs").write_text("""
        import assert from "node:assert/strict";
        import { createRequire } from "node:module";
        for (const entry of ["cacheshield", "cacheshield/testing"]) {
          const [imported, required] = [await import(entry), createRequire(import.meta.url)(entry)];
          for (const name of Object.keys(required)) {
            assert.equal(imported[name], required[name]);
            console.log(name);
          }
        }
    """)
    assert {"ShieldError", "FakeShield"} <= set(run("node", "both.mjs", cwd=project).split())


TYPESCRIPT = """
import { Redis } from "ioredis";
import { Shield } from "cacheshield";
import { FakeShield } from "cacheshield/testing";

export const real = (client: Redis) => new Shield(client);
const shield = new FakeShield({ ttl: "1m" });
shield.getOrLoad("k", () => 41).then((value) => {
  // @ts-expect-error: the value has its loader's type.
  value satisfies string;
  console.log(Number(value) + 1, shield instanceof Shield);
});
"""


@pytest.mark.parametrize(
    ("module", "suffix"), [("commonjs", "ts"), ("node16", "cts"), ("nodenext", "mts")]
)
def test_typescript(project: Path, module: str, suffix: str) -> None:
    (project / f"{module}.{suffix}").write_text(TYPESCRIPT)
    options = ("--strict", "--target", "es2022", "--types", "node", "--module", module)
    run(project / "node_modules/.bin/tsc", *options, f"{module}.{suffix}", cwd=project)
    assert run("node", f"{module}.{suffix.replace('ts', 'js')}", cwd=project) == "42 true\n"


def test_jest_with_no_transform(redis: Standalone, project: Path) -> None:
    (project / "shield.test.js").write_text("""
        const Redis = require("ioredis");
        const { Shield } = require("cacheshield");
        const { FakeShield } = require("cacheshield/testing");

        const client = new Redis(process.env.REDIS_URL);
        afterAll(() => client.disconnect());

        test.each([
          ["real", new Shield(client, { ttl: "1m30s" })],
          ["fake", new FakeShield({ ttl: "1m30s" })],
        ])("a %s shield caches", async (_, shield) => {
          expect(await shield.getOrLoad("k", () => ({ ids: [1] }))).toEqual({ ids: [1] });
          expect(await shield.getOrLoad("k", () => "again")).toEqual({ ids: [1] });
          await shield.close();
        });
    """)
    jest, url = project / "node_modules/.bin/jest", f"redis://{HOST}:{redis.port}"
    report = run(jest, "--json", "--config", '{"transform": {}}', cwd=project, REDIS_URL=url)
    assert json.loads(report)["numPassedTests"] == 2
