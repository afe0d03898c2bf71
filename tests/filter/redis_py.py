"""Drives the BF.* aliases through redis-py's own Bloom client. The argument is a server's port."""

import sys

import redis


def check(client: redis.Redis) -> None:
    client.flushall()
    bf = client.bf()

    assert bf.create("f", 0.0001, 1000)
    assert bf.reserve("wide", 0.01, 10, expansion=4)
    assert bf.create("fixed", 0.01, 10, noScale=True)
    assert (bf.add("f", "a"), bf.add("f", "a")) == (1, 0)
    assert bf.madd("f", "a", "b", 3) == [0, 1, 1]
    assert (bf.exists("f", "b"), bf.exists("f", "z"), bf.exists("missing", "b")) == (1, 0, 0)
    assert bf.mexists("f", "z", 3) == [0, 1]
    assert bf.insert("f", ["b", "c"], noCreate=True) == [0, 1]
    assert bf.insert("new", ["a"], capacity=50, error=0.001, expansion=3) == [1]
    assert bf.insert("new-fixed", ["a"], noScale=True) == [1]
    assert (bf.card("f"), bf.card("missing")) == (4, 0)

    for key, expected in [
        ("f", (1000, 1, 4, 2)),
        ("new", (50, 1, 1, 3)),
        ("fixed", (10, 1, 0, None)),
    ]:
        info = bf.info(key)
        if isinstance(info, dict):
            names = ["Capacity", "Number of filters", "Number of items inserted", "Expansion rate"]
            assert tuple(info[name] for name in names) == expected
        else:
            assert (info.capacity, info.filterNum, info.insertedNum, info.expansionRate) == expected

    try:
        bf.create("f", 0.01, 10)
    except redis.ResponseError as error:
        assert str(error) == "item exists"
    else:
        raise AssertionError("a second RESERVE must fail")


if __name__ == "__main__":
    for protocol in (None, 2, 3):
        check(redis.Redis("127.0.0.1", int(sys.argv[1]), protocol=protocol, decode_responses=True))
