"""The programs in the docs of 0.1.0, word for word, still run on today's packages."""

import os
import subprocess
import sys

import pytest
from apps import PYTHON_PATH
from servers import HOST, PASSWORD, PATIENCE, ROOT, USER, Standalone

pytestmark = pytest.mark.only("standalone")

PYTHON_README = """\
import os

import redis

from cacheshield import Shield

shield = Shield(redis.Redis.from_url(os.environ.get("REDIS_URL", "redis://127.0.0.1:6379")))


@shield.cached("user:{user_id}", ttl=60)
def get_user(user_id: int) -> dict | None:
    print("loading", user_id)
    return {"name": "Ada"} if user_id == 1 else None


print(get_user(1))
print(get_user(1))
print(get_user(2))  # "doesn't exist" is cached too
print(get_user(2))
shield.invalidate("user:1")
print(shield.get_or_load("user:1", lambda: {"name": "Grace"}, ttl=60))
"""

PYTHON_README_PRINTS = """\
loading 1
{'name': 'Ada'}
{'name': 'Ada'}
loading 2
None
None
{'name': 'Grace'}
"""

NODE_README = """\
import { Shield } from "cacheshield";
import { Redis } from "ioredis";

const redis = new Redis(process.env.REDIS_URL ?? "redis://127.0.0.1:6379");
const shield = new Shield(redis);

async function queryUser(id) {
  console.log("loading", id);
  return id === 1 ? { name: "Ada" } : null;
}
const getUser = (id) => shield.getOrLoad(`user:${id}`, () => queryUser(id), { ttl: "60s" });

console.log(await Promise.all([getUser(1), getUser(1)]));
console.log(await getUser(2)); // "doesn't exist" is cached too
console.log(await getUser(2));
await shield.invalidate("user:1");
await redis.quit();
"""

NODE_README_PRINTS = """\
loading 1
[ { name: 'Ada' }, { name: 'Ada' } ]
loading 2
null
null
"""

ROOT_README = """\
user = Shield(redis).get_or_load("user:42", load_user, ttl=60)
"""

PYTHON_MANUAL = """\
shield = Shield(redis_client)
user = shield.get_or_load("user:42", lambda: db.find_user(42), ttl=60)
"""

PYTHON_GUARDS = """\
# In every process, at start-up and then every minute or so:
shield.rebuild_filter("user-ids", db.all_user_ids, capacity=1_000_000, every="1d")

shield.get_or_load(f"user:{id}", load, ttl=60, guard=Guard("user-ids", id))

# A writer:
shield.add_to_filter("user-ids", [id])
db.insert_user(id)
shield.add_to_filter("user-ids", [id])
shield.invalidate(f"user:{id}")
"""

NODE_MANUAL = """\
const shield = new Shield(redisClient);
const user = await shield.getOrLoad("user:42", () => db.findUser(42), { ttl: "60s" });
"""

# What the fragments leave to the reader.
PYTHON_NAMES = """\
import os
from types import SimpleNamespace

from redis import Redis

from cacheshield import Guard, Shield

redis = redis_client = Redis.from_url(os.environ["REDIS_URL"])
rows = {42: "Ada"}
db = SimpleNamespace(
    find_user=rows.get,
    all_user_ids=rows.keys,
    insert_user=lambda id: rows.update({id: "Grace"}),
)
id = 7
load_user = lambda: rows[42]
load = lambda: print("loading") or rows.get(id)
"""

NODE_CLIENTS = {
    "ioredis": """
        import { Redis } from "ioredis";
        const redisClient = new Redis(process.env.REDIS_URL);
    """,
    "node-redis": """
        import { createClient } from "redis";
        const redisClient = await createClient({ url: process.env.REDIS_URL }).connect();
    """,
}

NODE_NAMES = """
    import { Shield } from "cacheshield";
    const db = { findUser: async (id) => (id === 42 ? "Ada" : null) };
"""

PYTHON, NODE = (sys.executable, "-c"), ("node", "--input-type=module", "-e")


def output(redis: Standalone, interpreter: tuple[str, ...], *parts: str) -> str:
    """Inside the Node package's folder, "cacheshield" resolves to the package itself."""
    env = {
        "REDIS_URL": f"redis://{USER}:{PASSWORD}@{HOST}:{redis.port}",
        "PYTHONPATH": PYTHON_PATH,
    }
    result = subprocess.run(
        [*interpreter, "\n".join(parts)],
        cwd=ROOT / "clients/node",
        env=os.environ | env,
        capture_output=True,
        text=True,
        timeout=PATIENCE,
    )
    assert (result.returncode, result.stderr) == (0, "")
    return result.stdout


def test_the_python_readme(redis: Standalone) -> None:
    assert output(redis, PYTHON, PYTHON_README) == PYTHON_README_PRINTS


def test_the_node_readme(redis: Standalone) -> None:
    assert output(redis, NODE, NODE_README) == NODE_README_PRINTS


@pytest.mark.parametrize("fragment", [ROOT_README, PYTHON_MANUAL], ids=["readme", "manual"])
def test_the_python_fragments(redis: Standalone, fragment: str) -> None:
    assert output(redis, PYTHON, PYTHON_NAMES, fragment, "print(user)") == "Ada\n"
    assert redis("CACHE.GET", "user:42")[:2] == ["hit", '"Ada"']


def test_the_guard_fragment(redis: Standalone) -> None:
    """The id is rejected without a load until its writer has added it."""
    again = 'print(shield.get_or_load("user:7", load, ttl=60, guard=Guard("user-ids", 7)))'
    printed = output(redis, PYTHON, PYTHON_NAMES, PYTHON_MANUAL, PYTHON_GUARDS, again)
    assert printed == "loading\nGrace\n"


@pytest.mark.parametrize("client", NODE_CLIENTS)
def test_the_node_fragment(redis: Standalone, client: str) -> None:
    end = "console.log(user); await redisClient.quit();"
    assert output(redis, NODE, NODE_CLIENTS[client], NODE_NAMES, NODE_MANUAL, end) == "Ada\n"
    assert redis("CACHE.GET", "user:42")[:2] == ["hit", '"Ada"']
