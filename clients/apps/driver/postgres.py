"""A disposable PostgreSQL, reached only through a socket file."""

import os
import pwd
import shutil
import signal
import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import psycopg
from servers import eventually


def _programs() -> Path:
    """Debian keeps the server's programs off the PATH."""
    found = shutil.which("initdb") or max(
        Path("/usr/lib/postgresql").glob("*/bin/initdb"), key=lambda path: float(path.parts[-3])
    )
    return Path(found).resolve().parent


def _connect(folder: str) -> psycopg.Connection[Any] | None:
    with suppress(psycopg.OperationalError):
        return psycopg.connect(host=folder, port=5432, user="shop", dbname="postgres")
    return None


@contextmanager
def postgres() -> Iterator[psycopg.Connection[Any]]:
    with tempfile.TemporaryDirectory(prefix="cacheshield-") as folder:
        how: dict[str, Any] = {"cwd": folder, "env": {"PGDATA": f"{folder}/data", "LC_ALL": "C"}}
        if os.geteuid() == 0:  # PostgreSQL refuses to run as root.
            nobody = pwd.getpwnam("nobody")
            os.chown(folder, nobody.pw_uid, nobody.pw_gid)
            how |= {"user": nobody.pw_uid, "group": nobody.pw_gid, "extra_groups": []}
        initdb = [_programs() / "initdb", "--no-sync", "-A", "trust", "-U", "shop", "-E", "UTF8"]
        subprocess.run(initdb, check=True, stdout=subprocess.DEVNULL, **how)
        settings = ["--listen_addresses=", "--fsync=off", "--log_min_messages=panic"]
        with subprocess.Popen([_programs() / "postgres", "-k", folder, *settings], **how) as server:
            try:
                with eventually("PostgreSQL answers", lambda: _connect(folder)) as database:
                    database.autocommit = True
                    yield database
            finally:
                server.send_signal(signal.SIGINT)


def environment_of(database: psycopg.Connection[Any]) -> dict[str, str]:
    """What leads another process to the same database."""
    info = database.info
    return {
        "PGHOST": info.host,
        "PGPORT": str(info.port),
        "PGUSER": info.user,
        "PGDATABASE": info.dbname,
    }
