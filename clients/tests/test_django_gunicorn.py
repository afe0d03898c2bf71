"""The manual's site, under gunicorn with 4 workers."""

# ruff: noqa: ANN001, ANN201

import pytest
from django_herd import site


@pytest.mark.only("standalone")
def test_a_cold_page_fragment_or_value_loads_once(redis):
    with site(redis.port) as herd:
        for path in ("/page", "/fragment", "/value"):
            assert herd(path, 64) == ({"5"}, 1)
        assert herd("/product/7", 64) == ({"It costs 5."}, 1)
        assert herd("/product/7", 8) == ({"It costs 5."}, 0)
        herd("/change/7", 1)
        assert herd("/product/7", 64) == ({"It costs 5."}, 1)
