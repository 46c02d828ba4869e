"""The sampler's draws against the exact distribution, which torch computes in float64."""

import math
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import torch
from kernel_testing import each_implementation, every_dtype

from twinllm.bindings import kernels
from twinllm.bindings.executor import SamplingConfig

# Around a vector, a segment and a block of segments, and one real size with unaligned rows.
VOCAB_SIZES = [1, 2, 7, 255, 256, 257, 1000, 4097, 50257]


def random_logits(*shape, spread=2.0, seed=0):
    return spread * torch.randn(shape, generator=torch.Generator().manual_seed(seed))


def run(logits, configs, **options):
    plan = kernels.SamplingPlan(logits, configs, **options)
    kernels.sample(logits, plan)
    return plan


def read(result):
    return torch.from_dlpack(result).cpu()


def tokens_of(logits, configs, **options):
    return read(run(logits, configs, **options).tokens).tolist()


def draw_many(row, count, prompt=(), output=(), end_ids=(), **settings):
    config = SamplingConfig(**{"seed": 1, "num_return_sequences": count, **settings})
    return torch.tensor(
        tokens_of(
            row.expand(count, -1),
            [config] * count,
            prompts=[prompt] * count,
            outputs=[output] * count,
            end_ids=end_ids,
            sample_indices=range(count),
        )
    )


def adjusted_logits(row, config, prompt=(), output=(), end_ids=()):
    logits = row.cpu().double().clone()
    for token, bias in config.logit_bias.items():
        logits[token] += bias
    if len(output) < config.min_tokens:
        logits[list(end_ids)] = -math.inf
    seen = sorted({*prompt, *output})
    penalty = config.repetition_penalty
    logits[seen] = torch.where(logits[seen] > 0, logits[seen] / penalty, logits[seen] * penalty)
    uses = torch.bincount(torch.tensor(output, dtype=torch.long), minlength=len(logits))
    return logits - config.frequency_penalty * uses - config.presence_penalty * (uses > 0)


def exact_probabilities(row, config, **history):
    logits = adjusted_logits(row, config, **history) / config.temperature
    probabilities = logits.softmax(0)
    logits[probabilities < config.min_p * probabilities.max()] = -math.inf
    if 0 < config.top_k < len(logits):
        logits[logits < logits.topk(config.top_k).values[-1]] = -math.inf
    ordered = logits.sort(descending=True).values
    last_kept = (ordered.softmax(0).cumsum(0)[:-1] < config.top_p).sum()
    logits[logits < ordered[last_kept]] = -math.inf
    return logits.softmax(0)


def assert_follows(tokens, probabilities):
    """A chi-squared test at five standard deviations, with rare tokens pooled by likelihood."""
    assert (probabilities[tokens] > 0).all()
    expected, order = (probabilities * len(tokens)).sort(descending=True)
    observed = torch.bincount(tokens, minlength=len(expected))[order].double()
    pools = ((expected.cumsum(0) - expected / 2) / 20).clamp(max=len(tokens) / 20 - 1).long()
    expected, observed = pools.bincount(expected), pools.bincount(observed)
    used = expected > 0
    statistic = ((observed - expected)[used] ** 2 / expected[used]).sum()
    freedom = int(used.sum()) - 1
    assert statistic <= freedom + 5 * math.sqrt(2 * freedom) + 5


@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"temperature": 0.5},
        {"temperature": 3.0},
        {"top_k": 2},
        {"top_k": 40},
        {"top_k": 701},
        {"top_p": 0.9},
        {"top_p": 0.3, "temperature": 4.0},
        {"min_p": 0.05},
        {"top_k": 30, "top_p": 0.7, "temperature": 1.5},
        {"top_k": 200, "min_p": 0.2, "top_p": 0.8, "temperature": 2.0},
        {"top_k": 10, "min_p": 0.01, "top_p": 0.8, "temperature": 2.0},
    ],
    ids=str,
)
def test_frequencies_follow_the_exact_distribution(device, settings):
    row = random_logits(700).to(device)
    probabilities = exact_probabilities(row, SamplingConfig(**settings))
    assert_follows(draw_many(row, 4000, **settings), probabilities)


@every_dtype
@pytest.mark.parametrize("spread", [0.5, 4.0])
@pytest.mark.parametrize("settings", [{}, {"top_p": 0.6}, {"top_k": 50, "top_p": 0.9}], ids=str)
def test_frequencies_on_a_large_vocabulary(device, dtype, spread, settings):
    row = random_logits(33000, spread=spread).to(device, dtype)
    probabilities = exact_probabilities(row, SamplingConfig(**settings))
    assert_follows(draw_many(row, 600, **settings), probabilities)


def test_all_settings_together(device):
    row = random_logits(700).to(device)
    likely = row.topk(30).indices.tolist()
    history = {"prompt": likely[::2], "output": likely[::3] + likely[:4], "end_ids": likely[5:7]}
    settings = {
        "temperature": 1.3,
        "top_k": 60,
        "top_p": 0.9,
        "min_p": 0.01,
        "min_tokens": 100,
        "repetition_penalty": 1.2,
        "presence_penalty": 0.4,
        "frequency_penalty": -0.3,
        "logit_bias": {0: 4.0, likely[0]: -1.0, likely[5]: 9.0, 699: 5.0},
    }
    probabilities = exact_probabilities(row, SamplingConfig(**settings), **history)
    assert_follows(draw_many(row, 4000, **history, **settings), probabilities)


@pytest.mark.parametrize("source", ["seed", "position"])
def test_seeds_and_positions_give_independent_draws(device, source):
    row = random_logits(300).to(device)
    logits = row.expand(1500, -1)
    if source == "seed":
        tokens = tokens_of(logits, [SamplingConfig(seed=seed) for seed in range(1500)])
    else:
        outputs = [[0] * length for length in range(1500)]
        tokens = tokens_of(logits, [SamplingConfig(seed=0)] * 1500, outputs=outputs)
    assert_follows(torch.tensor(tokens), exact_probabilities(row, SamplingConfig()))


@pytest.mark.parametrize(("vocab_size", "top_k"), [(9, 8), (600, 3), (600, 4), (20000, 20)])
@pytest.mark.parametrize("shift", [-100.0, 0.0])
def test_top_k_keeps_exactly_the_likeliest(device, vocab_size, top_k, shift):
    row = random_logits(vocab_size) + shift
    drawn = draw_many(row.to(device), 400, top_k=top_k, temperature=1e4)
    assert set(drawn.tolist()) == set(row.topk(top_k).indices.tolist())


@pytest.mark.parametrize(
    ("settings", "kept"),
    [
        ({"top_p": 0.39}, {0}),
        ({"top_p": 0.41}, {0, 1}),
        ({"top_p": 0.71}, {0, 1, 2, 3}),
        ({"top_p": 1e-300}, {0}),
        ({"top_k": 3}, {0, 1, 2, 3}),
        ({"top_k": 2, "top_p": 0.55}, {0}),
        ({"min_p": 0.3}, {0, 1, 2, 3}),
        ({"min_p": 0.4}, {0, 1}),
        ({"min_p": 1.0}, {0}),
    ],
    ids=str,
)
def test_filters_at_their_edges_keep_equal_tokens_together(device, settings, kept):
    row = torch.tensor([0.4, 0.3, 0.125, 0.125, 0.05]).log().to(device)
    assert set(draw_many(row, 300, **settings).tolist()) == kept


@every_dtype
@pytest.mark.parametrize("vocab_size", VOCAB_SIZES)
def test_greedy_is_argmax_with_ties_to_the_lowest_id(device, dtype, vocab_size):
    logits = random_logits(4, vocab_size).round().to(device, dtype)
    logits[2, -1] = 50
    logits[3] = 0.0
    logits[3, 0] = -0.0
    for config in (SamplingConfig(temperature=0), SamplingConfig(top_k=1)):
        assert tokens_of(logits, [config] * 4) == logits.cpu().argmax(1).tolist()


@pytest.mark.parametrize(
    "settings",
    [
        {"repetition_penalty": 1.5},
        {"repetition_penalty": 0.5},
        {"presence_penalty": 1.5},
        {"frequency_penalty": 0.7},
        {"frequency_penalty": -0.7},
        {"logit_bias": dict(enumerate(random_logits(520, seed=1).tolist()))},
        {"min_tokens": 400},
        {"min_tokens": 401},
    ],
    ids=lambda settings: next(iter(settings)),
)
def test_adjustments_match_torch(device, settings):
    rows, vocab_size, end_ids = 40, 523, range(0, 523, 2)
    logits = random_logits(rows, vocab_size)
    logits[::2] -= 20
    generator = torch.Generator().manual_seed(2)
    prompts, outputs = torch.randint(vocab_size, (2, rows, 400), generator=generator).tolist()
    config = SamplingConfig(temperature=0, **settings)
    expected = [
        int(adjusted_logits(row, config, prompt, output, end_ids).argmax())
        for row, prompt, output in zip(logits, prompts, outputs, strict=True)
    ]
    history = {"prompts": prompts, "outputs": outputs, "end_ids": end_ids}
    assert tokens_of(logits.to(device), [config] * rows, **history) == expected


def test_frequency_penalty_counts_thousands_of_uses(device):
    logits = torch.tensor([[0.0, 4999.5, 0.0], [0.0, 5000.5, 0.0]], device=device)
    configs = [SamplingConfig(temperature=0, frequency_penalty=1)] * 2
    assert tokens_of(logits, configs, outputs=[[1] * 5000] * 2) == [0, 1]


@every_dtype
@pytest.mark.parametrize("vocab_size", VOCAB_SIZES)
def test_logprobs_are_those_of_the_raw_logits(device, dtype, vocab_size):
    logits = random_logits(4, vocab_size).to(dtype)
    configs = [
        SamplingConfig(temperature=0),
        SamplingConfig(temperature=2, top_k=5, seed=0),
        SamplingConfig(logit_bias={vocab_size - 1: 100}, seed=0),
        None,
    ]
    scored = [0, 0, 0, vocab_size // 2]
    plan = run(logits.to(device), configs, scored_tokens=scored, logprobs=20)

    tokens = read(plan.tokens).long()[:, None]
    assert tokens[2:, 0].tolist() == [vocab_size - 1, vocab_size // 2]
    logprobs = logits.double().log_softmax(1).float()
    order = logits.sort(descending=True, stable=True).indices
    torch.testing.assert_close(read(plan.logprobs), logprobs.gather(1, tokens)[:, 0])
    assert read(plan.ranks).tolist() == ((order == tokens).nonzero()[:, 1] + 1).tolist()
    assert read(plan.top_tokens).tolist() == order[:, :20].tolist()
    torch.testing.assert_close(read(plan.top_logprobs), logprobs.gather(1, order[:, :20]))


def mixed_configs(count):
    settings = [{}, {"top_p": 0.5}, {"top_k": 20, "top_p": 0.9}, {"min_p": 0.1}]
    return [SamplingConfig(seed=30 + row, **settings[row % 4]) for row in range(count)]


def test_a_token_does_not_depend_on_its_row_or_the_batch(device):
    logits, configs = random_logits(160, 3000).to(device), mixed_configs(160)
    together = tokens_of(logits, configs)
    assert tokens_of(logits.flip(0), configs[::-1]) == together[::-1]
    for row in range(8):
        assert tokens_of(logits[row : row + 1], [configs[row]]) == [together[row]]


def test_a_token_does_not_depend_on_the_device_or_the_strides(device):
    wide, configs = random_logits(32, 3003).bfloat16(), mixed_configs(32)
    strided = wide.to(device)[:, 3:]
    assert tokens_of(strided, configs) == tokens_of(wide[:, 3:].contiguous(), configs)
    assert torch.equal(strided.cpu(), wide[:, 3:])


@every_dtype
def test_every_instruction_set_gives_the_same_results(device, dtype):
    logits, configs = random_logits(32, 3003).to(dtype), mixed_configs(32)
    logits[:, ::7] = math.nan
    logits[0, 5] = math.inf
    expected = run(logits, configs, logprobs=0)
    for _ in each_implementation(device):
        plan = run(logits.to(device), configs, logprobs=0)
        assert torch.equal(read(plan.tokens), read(expected.tokens))
        torch.testing.assert_close(read(plan.logprobs), read(expected.logprobs))


@pytest.mark.gpu
def test_a_graph_samples_the_logits_of_each_replay():
    logits, configs = torch.zeros(8, 3000, device="cuda"), mixed_configs(8)
    plan = run(logits, configs)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        kernels.sample(logits, plan)
    for seed in range(3):
        fresh = random_logits(8, 3000, seed=seed)
        logits.copy_(fresh)
        graph.replay()
        assert read(plan.tokens).tolist() == tokens_of(fresh, configs)


def test_seeds_repeat_and_no_seed_does_not(device):
    row = torch.zeros(5000, device=device)
    for seed in (0, 2**64 - 1):
        assert torch.equal(draw_many(row, 8, seed=seed), draw_many(row, 8, seed=seed))
    assert not torch.equal(draw_many(row, 8, seed=None), draw_many(row, 8, seed=None))


def test_fresh_seeds_keep_no_file_open_for_a_thread():
    def files_opened():
        before = set(Path("/proc/self/fd").iterdir())
        kernels.SamplingPlan(torch.zeros(1, 8), [SamplingConfig()])
        return set(Path("/proc/self/fd").iterdir()) - before

    with ThreadPoolExecutor(1) as thread:
        assert not thread.submit(files_opened).result()


def test_rows_without_a_config_are_passed_over(device):
    logits = torch.eye(3, device=device)
    plan = run(logits, [None, SamplingConfig(temperature=0), None], logprobs=1)
    assert read(plan.tokens).tolist() == [-1, 1, -1]
    assert read(plan.logprobs).isnan().tolist() == [True, False, True]
    assert tokens_of(logits[:0], []) == []


@every_dtype
@pytest.mark.parametrize(
    "settings",
    [
        {"temperature": 0},
        {},
        {"top_k": 5, "top_p": 0.5, "min_p": 0.1},
        {"temperature": 1e300, "top_p": 0.5},
        {"temperature": 1e-5, "repetition_penalty": 1e300, "logit_bias": {1: -1e300}},
    ],
    ids=str,
)
def test_logits_that_are_not_finite_still_give_a_token(device, dtype, settings):
    logits = torch.full((5, 301), -math.inf)
    logits[1:3] = math.nan
    logits[2:4, 300] = -7
    logits[4] = random_logits(301)
    logits[4, 300] = math.inf
    configs = [SamplingConfig(seed=0, **settings)] * 5
    plan = run(logits.to(device, dtype), configs, prompts=[[0, 1]] * 5, logprobs=2)
    tokens = read(plan.tokens).tolist()
    assert all(0 <= token < 301 for token in tokens)
    assert tokens[2:] == [300] * 3
    assert read(plan.top_logprobs)[2:4].tolist() == [[0, -math.inf]] * 2
    assert not read(plan.logprobs).isnan().any()


def test_the_largest_vocabulary(device):
    row = torch.zeros(2**20, device=device)
    row[-3:] = torch.tensor([1.0, 2.0, 3.0])
    drawn = draw_many(row, 12, output=[2**20 - 1], presence_penalty=9, top_k=2)
    assert set(drawn.tolist()) == {2**20 - 3, 2**20 - 2}
