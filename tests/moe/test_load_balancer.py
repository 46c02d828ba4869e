import itertools
import json
import math
import random
from collections import Counter

import pytest
from typer.testing import CliRunner

from twinllm.bindings.moe import (
    MoeLoadBalanceMetaInfo,
    MoeLoadBalancer,
    do_placement,
    do_replication,
)
from twinllm.cli import app


def rank_loads(placement, loads):
    replicas = Counter(itertools.chain(*placement))
    return [sum(loads[expert] / replicas[expert] for expert in rank) for rank in placement]


def is_spread(placement):
    """Whether no rank has two replicas of an expert more than another rank has."""
    held = [[rank.count(e) for rank in placement] for e in set(itertools.chain(*placement))]
    return all(max(counts) - min(counts) <= 1 for counts in held)


def plan(meta, loads):
    replicas = do_replication(meta, loads)
    placement = do_placement(meta, loads, replicas)
    assert [len(rank) for rank in placement] == [meta.slot_count_per_rank] * meta.ep_size
    assert Counter(itertools.chain(*placement)) == dict(enumerate(replicas))
    assert is_spread(placement)
    return replicas, placement


def random_case(rng, ranks, slots):
    experts = rng.randint(max(1, ranks * slots // rng.choice([2, 2, 8])), ranks * slots)
    draw = rng.choice([lambda: rng.randint(0, 9), lambda: rng.lognormvariate(0, 1.5)])
    return MoeLoadBalanceMetaInfo(experts, ranks, slots), [draw() for _ in range(experts)]


def every_placement(experts, slots):
    if not experts:
        yield []
        return
    for others in set(itertools.combinations(experts[1:], slots - 1)):
        rest = list((Counter(experts[1:]) - Counter(others)).elements())
        yield from ([[experts[0], *others], *more] for more in every_placement(rest, slots))


def greedy_placement(meta, loads, replicas):
    placement, totals = [[] for _ in range(meta.ep_size)], [0] * meta.ep_size
    for expert in sorted(range(len(loads)), key=lambda e: -loads[e] / replicas[e]):
        for _ in range(replicas[expert]):
            roomy = [r for r, rank in enumerate(placement) if len(rank) < meta.slot_count_per_rank]
            rank = min(roomy, key=totals.__getitem__)
            placement[rank].append(expert)
            totals[rank] += loads[expert] / replicas[expert]
    return placement


@pytest.mark.parametrize(
    ("ranks", "slots", "loads", "replicas", "gap"),
    [
        (2, 2, [1, 2, 3, 4], [1, 1, 1, 1], 0),
        (2, 3, [0, 0, 0, 0], [2, 2, 1, 1], 0),
        (2, 4, [1, 4, 2, 1], [1, 4, 2, 1], 0),
        (2, 2, [0, 10, 0], [1, 2, 1], 0),
        (2, 3, [1, 3, 2, 1], [1, 2, 2, 1], 0),
        (3, 3, [10, 5, 2, 15, 8], [2, 1, 1, 3, 2], 2),
        (2, 2, [1, 100, 10], [1, 2, 1], 9),
        (2, 3, [2, 3, 4, 5, 6, 7], [1] * 6, 1),
        (2, 2, [5, 5, 1], [1, 2, 1], 4),
    ],
)
def test_known_plans(ranks, slots, loads, replicas, gap):
    planned, placement = plan(MoeLoadBalanceMetaInfo(len(loads), ranks, slots), loads)
    assert planned == replicas
    totals = rank_loads(placement, loads)
    assert max(totals) - min(totals) <= gap + 1e-9


@pytest.mark.parametrize(
    ("ranks", "slots", "cases"), [(2, 3, 50), (3, 2, 50), (2, 6, 15), (3, 3, 25), (4, 3, 2)]
)
def test_small_placements_are_as_good_as_brute_force(ranks, slots, cases):
    rng = random.Random(ranks * slots)
    for _ in range(cases):
        meta, loads = random_case(rng, ranks, slots)
        _, placement = plan(meta, loads)
        ours = max(rank_loads(placement, loads))
        for other in every_placement(sorted(itertools.chain(*placement)), slots):
            assert max(rank_loads(other, loads)) > ours - 1e-9 or not is_spread(other)


@pytest.mark.parametrize(("ranks", "slots"), [(2, 8), (4, 5), (32, 8)])
def test_larger_placements_improve_on_greedy(ranks, slots):
    rng, gains = random.Random(0), []
    for _ in range(30):
        loads = [rng.uniform(1, 9) for _ in range(ranks * slots)]
        replicas, placement = plan(meta := MoeLoadBalanceMetaInfo(len(loads), ranks, slots), loads)
        greedy = greedy_placement(meta, loads, replicas)
        gains.append(max(rank_loads(greedy, loads)) - max(rank_loads(placement, loads)))
    assert min(gains) > -1e-9
    assert sum(gain > 1e-9 for gain in gains) > 20


def test_any_replicas_can_be_placed():
    rng = random.Random(0)
    for _ in range(500):
        meta, loads = random_case(rng, rng.randint(1, 8), rng.randint(1, 7))
        spare = meta.ep_size * meta.slot_count_per_rank - len(loads)
        replicas = Counter([*range(len(loads)), *rng.choices(range(len(loads)), k=spare)])
        placement = do_placement(meta, loads, list(replicas.values()))
        assert Counter(itertools.chain(*placement)) == replicas
        assert is_spread(placement)


def test_moves_lead_to_the_placement_and_lower_the_busiest_load():
    rng, moved = random.Random(0), 0
    for _ in range(150):
        meta, loads = random_case(rng, rng.randint(1, 6), rng.randint(1, 6))
        balancer = MoeLoadBalancer(meta, decay=0)
        for limit in (1, 8, 3, 40):
            rng.shuffle(loads)
            balancer.record(loads)
            slots, before = [*itertools.chain(*balancer.placement)], max(balancer.rank_loads)
            moves = balancer.rebalance(limit)
            for source, target, is_swap in moves:
                replaced, slots[target] = slots[target], slots[source]
                slots[source] = replaced if is_swap else slots[source]
            assert slots == [*itertools.chain(*balancer.placement)]
            assert set(slots) == set(range(len(loads)))
            assert is_spread(balancer.placement)
            assert balancer.rank_loads == pytest.approx(rank_loads(balancer.placement, loads))
            assert len(moves) <= limit
            assert not moves or max(balancer.rank_loads) < 0.95 * before
            moved += bool(moves)
    assert moved > 200


def test_a_hot_expert_gets_the_spare_slots_and_then_nothing_moves():
    balancers = [MoeLoadBalancer(MoeLoadBalanceMetaInfo(9, 4, 3, rank)) for rank in range(4)]
    for balancer in balancers:
        balancer.record([1] * 8 + [400])
        assert balancer.rebalance()
        assert max(balancer.rank_loads) == 102
        balancer.record([2, 0] * 4 + [390])
        assert not balancer.rebalance()
    for rank, balancer in enumerate(balancers):
        own = balancer.placement[rank]
        assert balancer.shares[8] == (own.index(8), rank, rank + 1, 4)
        assert {e for e, (_, first, last, _) in enumerate(balancer.shares) if first < last} == {
            *own
        }


def test_loads_decay_with_each_step():
    one_by_one, at_once = (MoeLoadBalancer(MoeLoadBalanceMetaInfo(2, 1, 2)) for _ in range(2))
    for counts in ([100, 0], [0, 10], [0, 10]):
        one_by_one.record(counts)
    at_once.record([100, 0])
    at_once.record([0, 20], steps=2)
    assert one_by_one.loads == pytest.approx([90.25, 19.5])
    assert at_once.loads == pytest.approx(one_by_one.loads)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda meta: MoeLoadBalanceMetaInfo(5, 2, 2), "expert_count must be from 1 to the 4"),
        (lambda meta: MoeLoadBalanceMetaInfo(2, 2, 2, 2), "ep_rank"),
        (lambda meta: MoeLoadBalanceMetaInfo(2, 1024, 2**30), "slot_count_per_rank"),
        (lambda meta: do_replication(meta, [1, 2]), "loads must have 3 entries"),
        (lambda meta: do_replication(meta, [1, 2, -1]), "loads must each be"),
        (lambda meta: do_replication(meta, [1, 2, math.nan]), "not nan"),
        (lambda meta: do_placement(meta, [1, 2, math.inf], [1, 1, 2]), "not inf"),
        (lambda meta: do_placement(meta, [1, 2, 3], [1, 1, 1]), "add up to the 4 slots"),
        (lambda meta: do_placement(meta, [1, 2, 3], [0, 2, 2]), "at least 1"),
        (lambda meta: MoeLoadBalancer(meta, decay=1.5), "decay"),
        (lambda meta: MoeLoadBalancer(meta).record([1]), "counts must have 3"),
        (lambda meta: MoeLoadBalancer(meta).record([1, 1, 1], steps=0), "steps"),
        (lambda meta: MoeLoadBalancer(meta).rebalance(-1), "max_moves"),
    ],
)
def test_bad_arguments_are_refused_by_name(call, message):
    with pytest.raises(ValueError, match=message):
        call(MoeLoadBalanceMetaInfo(3, 2, 2))


def test_the_benchmark_shows_what_planning_gains():
    result = CliRunner().invoke(app, ["bench", "balancer", "--rounds", "5", "--json"])
    row = json.loads(result.stdout)
    assert 1 <= row["imbalance_planned"] < 1.02
    assert row["imbalance_planned"] < row["imbalance_rebalanced"] < row["imbalance_unplanned"]
    assert "A whole plan" in CliRunner().invoke(app, ["bench", "balancer", "--rounds", "1"]).stdout
    assert CliRunner().invoke(app, ["bench", "balancer", "--ranks", "5000"]).exit_code == 1
