"""When a walk along a profile takes its end as open."""

import pytest

from skodesr._inference.profiles import Node, Walk


@pytest.mark.parametrize(
    ("taus", "is_open"),
    [([0.16, 0.17, 0.21, 0.32, 0.324, 0.335], False), ([0.2, 0.3, 0.33, 0.338, 0.34, 0.3405], True)],
    ids=["two short steps after a long one", "a limit"],
)
def test_an_end_is_open_only_if_it_stays_calm(taus, is_open):
    walk = Walk.__new__(Walk)
    walk.nodes = [Node(None, value, tau) for value, tau in enumerate(taus)]
    assert walk._has_levelled(threshold=2.0) == is_open
