"""The code of docs/fastapi.md, served by two uvicorn processes."""

import os
import re
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import httpx
import pytest
from servers import HOST, PASSWORD, PATIENCE, ROOT, USER

# ruff: noqa: ANN001, ANN201
SHOP = """
import asyncio
from pathlib import Path
from types import SimpleNamespace
from typing import Annotated

from fastapi import Depends, Header
from pydantic import BaseModel

class Product(BaseModel):
    name: str

async def find_product(id):
    with open("loads", "a") as loads:
        print(id, file=loads)
    while not Path("go").exists():
        await asyncio.sleep(0.005)
    return {"name": "Tea", "cost": 1} if id == 7 else None

def user(authorization: Annotated[int, Header()]):
    return SimpleNamespace(id=authorization, discount=authorization)

def session():
    yield SimpleNamespace(orders_of=lambda id: [id], price_of={7: 10}.get)

User = Annotated[SimpleNamespace, Depends(user)]
Session = Annotated[SimpleNamespace, Depends(session)]
"""


@pytest.fixture
def sites(redis, tmp_path):
    blocks = re.findall(r"```python\n(.*?)```", (ROOT / "docs/fastapi.md").read_text(), re.DOTALL)
    (tmp_path / "main.py").write_text("\n".join(["from __future__ import annotations", *blocks]))
    (tmp_path / "shop.py").write_text(SHOP)
    env = os.environ | {
        "REDIS_URL": f"redis://{USER}:{PASSWORD}@{HOST}:{redis.port}",
        "PYTHONPATH": str(ROOT / "clients/python/src"),
    }
    with ExitStack() as stack:
        clients = []
        for _ in range(2):
            with socket.create_server((HOST, 0)) as listener:
                fd, url = listener.fileno(), f"http://{HOST}:{listener.getsockname()[1]}"
                command = [sys.executable, "-m", "uvicorn", "main:app", "--fd", str(fd)]
                process = subprocess.Popen(command, cwd=tmp_path, env=env, pass_fds=[fd])
            stack.enter_context(process)
            stack.callback(process.kill)
            client = httpx.Client(
                base_url=url, headers={"Host": "shop"}, timeout=PATIENCE, trust_env=False
            )
            clients.append(stack.enter_context(client))
        yield clients


@pytest.mark.only("standalone")
def test_two_processes_load_a_cold_route_once_and_every_example_works(redis, sites, tmp_path):
    one, other = sites
    for site in sites:
        assert site.get("/openapi.json").status_code == 200
    with ThreadPoolExecutor(20) as threads:
        herd = [threads.submit(site.get, "/products/7") for site in sites * 10]
        redis.await_waiters(19)
        (tmp_path / "go").touch()
        assert [each.result().json() for each in herd] == [{"name": "Tea"}] * 20
    for site in sites:
        absent = site.get("/products/8")
        assert (absent.status_code, absent.json()) == (404, {"detail": "No such product"})
    assert (tmp_path / "loads").read_text().split() == ["7", "8"]

    for site, user in ((one, 1), (other, 2), (one, 2)):
        headers = {"Authorization": str(user)}
        assert site.get("/orders", headers=headers).json() == [user]
        assert site.get("/prices/7", headers=headers).json() == {"price": 10 - user}
        assert site.get("/prices/8", headers=headers).status_code == 404
        assert site.get("/names/7").text == "Tea"
    assert (tmp_path / "loads").read_text().split() == ["7", "8", "7"]
    assert redis.servers[0].refusals() == []
