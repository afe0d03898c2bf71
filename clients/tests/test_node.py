"""Runs the Node package's own tests, clients/node/test/*.test.mjs, each file as one test."""

import os
import subprocess
from collections.abc import Iterator
from pathlib import Path

import pytest
from servers import HOST, ROOT, Standalone

FILES = sorted((ROOT / "clients/node/test").glob("*.test.mjs"))
assert FILES, "the Node package's tests have moved"


@pytest.fixture(scope="module")
def url() -> Iterator[str]:
    with Standalone() as redis:
        yield f"redis://{HOST}:{redis.port}"


@pytest.mark.parametrize("file", FILES, ids=lambda file: file.name)
def test_node(file: Path, url: str) -> None:
    run = subprocess.run(
        ["node", "--test", "--test-reporter=spec", file],
        env={**os.environ, "CACHESHIELD_URL": url},
        capture_output=True,
        text=True,
        timeout=300,
        check=False,
    )
    assert run.returncode == 0, run.stdout + run.stderr
