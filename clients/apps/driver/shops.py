"""Starts and stops a shop. Each of its workers prints `ready`, and a report in JSON as it ends."""

import json
import os
import signal
import socket
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from servers import HOST, PATIENCE, eventually

WORKERS = 3
COMMANDS = {"django": [sys.executable, "-m", "gunicorn"], "express": ["node", "server.mjs"]}


@dataclass
class Shop:
    port: int
    process: subprocess.Popen[bytes]
    output: Path

    def is_ready(self) -> bool:
        if self.process.poll() is not None:
            raise RuntimeError(f"the shop ended as it started, with {self.process.returncode}")
        return self.output.read_text().count("ready") == WORKERS

    def stop(self) -> list[dict[str, Any]]:
        """The workers' reports."""
        self.process.terminate()
        self.process.wait(PATIENCE)
        lines = self.output.read_text().splitlines()
        return [json.loads(line) for line in lines if line != "ready"]


@contextmanager
def running(name: str, environment: dict[str, str]) -> Iterator[Shop]:
    with socket.socket() as claim, tempfile.NamedTemporaryFile("a") as output:
        # A socket that is bound and doesn't listen keeps the port free for the shop.
        claim.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        claim.bind((HOST, 0))
        port = claim.getsockname()[1]
        with subprocess.Popen(
            COMMANDS[name],
            cwd=Path(__file__).parents[1] / f"{name}_shop",
            env=os.environ | environment | {"PORT": str(port), "WORKERS": str(WORKERS)},
            stdout=output,
            process_group=0,
        ) as process:
            try:
                shop = Shop(port, process, Path(output.name))
                eventually(f"every worker of {name} is ready", shop.is_ready, 2 * PATIENCE)
                yield shop
            finally:
                with suppress(ProcessLookupError):
                    os.killpg(process.pid, signal.SIGKILL)
