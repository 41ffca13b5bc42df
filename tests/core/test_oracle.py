"""Random writes and queries agree with plain Python. HYPOTHESIS_PROFILE=thorough runs many more."""

import random

import pytest
from hypothesis import Phase, given, settings
from hypothesis import strategies as st

import zpage
from tests.core.world import World

seeds = st.integers(0, 2**32)


def examples(share):
    return settings(max_examples=max(1, settings().max_examples // share), phases=[Phase.generate])


@pytest.mark.parametrize("id_type", [int, str])
@examples(5)
@given(seed=seeds)
def test_small_leaves(db, server, small_leaves, id_type, seed):
    World(db, random.Random(seed), id_type).run(40)
    assert server.client.keys("*scratch*") == []


@examples(12)
@given(seed=seeds)
def test_real_leaves_through_both_drivers(either_db, seed):
    World(either_db, random.Random(seed)).run(30)


@examples(8)
@given(seed=seeds)
def test_several_partitions(db, small_leaves, monkeypatch, seed):
    monkeypatch.setattr("zpage.query.paging.merging._NEAR_ROWS_PER_PARTITION", 3)
    World(db, random.Random(seed), partitions=5).run(30)


@pytest.mark.parametrize("id_type", [int, str])
@examples(25)
@given(seed=seeds)
def test_cluster(cluster, small_leaves, id_type, seed):
    with zpage.connect(cluster.url) as db:
        World(db, random.Random(seed + 1), id_type, partitions=6).run(30)


@pytest.mark.parametrize(("id_type", "partitions"), [(int, 1), (str, 1), (int, 3)])
@examples(25)
@given(seed=seeds)
def test_json_strings(db, small_leaves, id_type, partitions, seed):
    World(db, random.Random(seed + partitions), id_type, partitions, "json").run(18)


@examples(25)
@given(seed=seeds)
def test_json_strings_on_a_cluster(cluster, seed):
    with zpage.connect(cluster.url) as db:
        World(db, random.Random(seed + 2), str, 6, "json").run(15)
