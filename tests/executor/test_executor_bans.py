"""Bad words count the token that is still in flight when the next step is planned."""

import itertools
import math

import pytest
from toy_engine import Engine, prompt, toy

from twinllm.bindings import executor as ex

ALLOWED = [5, 15, 16, 70, 95]


def reference_with_bans(tokens, count, words):
    output = []
    for _ in range(count):
        logits = toy("cpu").reference_logits(tokens + output)[-1]
        for *start, last in words:
            if not start or output[-len(start) :] == start:
                logits[last] = -math.inf
        output.append(ALLOWED[logits[ALLOWED].argmax()])
    return output


@pytest.mark.parametrize("graphs", [False, True])
@pytest.mark.parametrize("depth", [1, 2])
def test_bans_match_torch_through_overlap_and_pauses(device, graphs, depth):
    def every_third(length):
        return [list(word) for word in itertools.product(ALLOWED, repeat=length)][::3]

    tokens, kinds = prompt(6), [[], *map(every_third, (1, 2, 3, 4))]
    configs = [ex.SamplingConfig(0, allowed_token_ids=ALLOWED, bad_words=each) for each in kinds]
    pausing = ex.SchedulerConfig(ex.CapacitySchedulerPolicy.MAX_UTILIZATION)
    engine = Engine(device, graphs, blocks=16, overlap_depth=depth, scheduler_config=pausing)
    outputs = engine.tokens(*(ex.Request(tokens, 20, sampling_config=one) for one in configs))
    assert outputs == [reference_with_bans(tokens, 20, words) for words in kinds]
    assert outputs[0] not in outputs[1:]
    assert any(step.num_paused_requests for step in engine.executor.get_latest_iteration_stats())
    assert bool(engine.steps_run) != (graphs and device == "cuda")
