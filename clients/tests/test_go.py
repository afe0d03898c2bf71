"""What only the Go package has: its own tests, and its installation."""

import os
import re
import shutil
import subprocess
from pathlib import Path

import pytest
from servers import HOST, ROOT, Standalone

pytestmark = [pytest.mark.only("standalone", "go"), pytest.mark.usefixtures("driver")]

PACKAGE = ROOT / "clients/go"


def run(*command: object, cwd: Path, **env: str) -> str:
    done = subprocess.run(command, cwd=cwd, env=os.environ | env, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.mark.own_servers
def test_the_packages_own_tests_pass(redis: Standalone) -> None:
    address = f"{HOST}:{redis.port}"
    output = run("go", "test", "-race", "-count=1", ".", cwd=PACKAGE, CACHESHIELD_ADDRESS=address)
    assert output.startswith("ok")


def test_the_readme_installs_from_a_git_url_and_its_example_runs(
    redis: Standalone, tmp_path: Path
) -> None:
    clone, project = tmp_path / "clone", tmp_path / "project"
    shutil.copytree(PACKAGE, clone / "clients/go")
    project.mkdir()
    env = {"CLONE": str(clone), "GIT_CONFIG_GLOBAL": str(tmp_path / "gitconfig")}
    commit = "git init -q && git add . && git -c user.name=test -c user.email= commit -qm test"
    run("bash", "-ec", commit, cwd=clone, **env)

    blocks = dict(re.findall(r"```(\w+)\n(.*?)```", (PACKAGE / "README.md").read_text(), re.DOTALL))
    (project / "main.go").write_text(blocks["go"].replace(":6379", f":{redis.port}"))
    script = f"go mod init example\n{blocks['sh']}\ngo mod tidy\ngo run .\ngo run ."
    assert run("bash", "-ec", script, cwd=project, **env).split() == ["loading", *["Ada"] * 4]
    assert redis("CACHE.GET", "user:42")[:2] == ["hit", '{"name":"Ada"}']
