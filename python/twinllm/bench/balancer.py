"""Times the load balancer's plans from Python, on skewed loads."""

import time
from dataclasses import dataclass
from statistics import fmean, median

import numpy as np

from twinllm.bindings import moe


@dataclass(frozen=True)
class BalancerResult:
    """Times are in microseconds. An imbalance is the busiest rank's load over the mean."""

    plan_us_median: float
    plan_us_p99: float
    rebalance_us_median: float
    imbalance_unplanned: float
    imbalance_rebalanced: float
    imbalance_planned: float


def measure_balancer(experts: int, ranks: int, redundant: int, rounds: int) -> BalancerResult:
    """Each round draws log-normal loads, plans for them, and rebalances a fresh balancer once."""
    meta = moe.MoeLoadBalanceMetaInfo(experts, ranks, -(-(experts + redundant) // ranks))
    rng = np.random.default_rng(0)
    plan_us, rebalance_us, unplanned, rebalanced, planned = [], [], [], [], []
    for _ in range(rounds):
        loads = rng.lognormal(size=experts).tolist()
        mean = sum(loads) / ranks
        start = time.perf_counter()
        replicas = moe.do_replication(meta, loads)
        placement = moe.do_placement(meta, loads, replicas)
        plan_us.append(1e6 * (time.perf_counter() - start))
        planned.append(max(sum(loads[e] / replicas[e] for e in rank) for rank in placement) / mean)

        balancer = moe.MoeLoadBalancer(meta)
        balancer.record(loads)
        unplanned.append(max(balancer.rank_loads) / mean)
        start = time.perf_counter()
        balancer.rebalance()
        rebalance_us.append(1e6 * (time.perf_counter() - start))
        rebalanced.append(max(balancer.rank_loads) / mean)
    return BalancerResult(
        plan_us_median=median(plan_us),
        plan_us_p99=float(np.percentile(plan_us, 99)),
        rebalance_us_median=median(rebalance_us),
        imbalance_unplanned=fmean(unplanned),
        imbalance_rebalanced=fmean(rebalanced),
        imbalance_planned=fmean(planned),
    )
