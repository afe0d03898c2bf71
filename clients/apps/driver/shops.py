"""Starts and stops a shop. Each worker prints `ready`, and may end with a report in JSON."""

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
from typing import IO, Any

from servers import HOST, PATIENCE, eventually

GUNICORN = [sys.executable, "-m", "gunicorn"]


@dataclass
class Shop:
    port: int
    workers: int
    process: subprocess.Popen[bytes]
    output: Path

    def is_ready(self) -> bool:
        if self.process.poll() is not None:
            raise RuntimeError(f"the shop ended as it started, with {self.process.returncode}")
        return self.output.read_text().count("ready") == self.workers

    def stop(self) -> list[dict[str, Any]]:
        """The workers' reports."""
        self.process.terminate()
        self.process.wait(PATIENCE)
        lines = self.output.read_text().splitlines()
        return [json.loads(line) for line in lines if line != "ready"]


@contextmanager
def running(
    command: list[str],
    folder: Path,
    workers: int,
    environment: dict[str, str],
    log: IO[str] | None = None,
) -> Iterator[Shop]:
    with socket.socket() as claim, tempfile.NamedTemporaryFile("a") as output:
        # A socket that is bound and doesn't listen keeps the port free for the shop.
        claim.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        claim.bind((HOST, 0))
        port = claim.getsockname()[1]
        with subprocess.Popen(
            command,
            cwd=folder,
            env=os.environ | environment | {"PORT": str(port), "WORKERS": str(workers)},
            stdout=output,
            stderr=log,
            process_group=0,
        ) as process:
            try:
                shop = Shop(port, workers, process, Path(output.name))
                eventually(f"every worker of {folder.name} is ready", shop.is_ready, 2 * PATIENCE)
                yield shop
            finally:
                with suppress(ProcessLookupError):
                    os.killpg(process.pid, signal.SIGKILL)
