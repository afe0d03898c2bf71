"""Measures both packages, and prints Markdown tables. The local tier's peers need Redis 7.4."""

import argparse
import subprocess
from pathlib import Path

import local
import notices
import rivals
import speed
import tags
from servers import Cluster, Standalone

USUAL = ["python", "local", "notices", "node", "nest", "rivals"]


def node() -> None:
    script = Path(__file__).with_name("speed.mjs")
    with Standalone() as redis, Cluster() as cluster:
        subprocess.run(["node", script, str(redis.port), str(cluster.port)], check=True)


def nest() -> None:
    with Standalone() as redis:
        subprocess.run(["node", Path(__file__).with_name("nest.mjs"), str(redis.port)], check=True)


def main() -> None:
    parts = {
        "python": speed.main,
        "local": local.main,
        "notices": notices.main,
        "node": node,
        "nest": nest,
        "rivals": rivals.main,
        "tags": lambda: tags.main(arguments.entries),
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", help=f"of {', '.join(parts)}; all but tags by default")
    parser.add_argument("--entries", type=int, default=1_000_000, help="how many have the tag")
    arguments = parser.parse_args()
    if unknown := set(arguments.parts) - set(parts):
        parser.error(f"there is no part {unknown.pop()!r}; choose from {', '.join(parts)}")
    for name in arguments.parts or USUAL:
        print(f"\n## {name}", flush=True)
        parts[name]()


if __name__ == "__main__":
    main()
