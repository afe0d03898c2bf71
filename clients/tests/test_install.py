"""Each package installs outside the checkout, and its README's example prints what it says."""

import os
import re
import shutil
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path

import pytest
from servers import HOST, ROOT, Standalone

pytestmark = pytest.mark.only("standalone")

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


def test_the_node_package(redis: Standalone, tmp_path: Path) -> None:
    run("npm", "pack", "--pack-destination", tmp_path, cwd=NODE)
    (tmp_path / "package.json").write_text('{"type": "module"}')
    run("npm", "install", "ioredis", next(tmp_path.glob("*.tgz")), cwd=tmp_path)
    (tmp_path / "example.js").write_text(block(NODE, "js"))
    url = f"redis://{HOST}:{redis.port}"
    assert run("node", "example.js", cwd=tmp_path, REDIS_URL=url) == block(NODE, "text")
    assert run("node", "-p", "require('cacheshield').Shield.name", cwd=tmp_path) == "Shield\n"
    assert (tmp_path / "node_modules/cacheshield/dist/index.d.ts").exists()
