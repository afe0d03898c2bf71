"""Runs the benchmark's program against a disposable server."""

import subprocess
import sys

from servers import HOST, Standalone

with Standalone() as redis:
    subprocess.run([sys.argv[1], f"{HOST}:{redis.port}"], check=True)
