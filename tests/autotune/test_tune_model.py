"""`twinllm tune MODEL` on real kernels, and `LLM` with its results."""

import json
import subprocess
import sys
from dataclasses import replace

import pytest
import torch
from typer.testing import CliRunner

from tiny_models import SPEC, greedy, prompt_of, tokens_of
from twinllm import LLM
from twinllm.autotune.cache import DamagedTuningWarning, TuningCache, TuningEntry
from twinllm.bindings import kernels
from twinllm.cli import app
from twinllm.low_vram import VARIABLE
from twinllm.models.linear_choice import (
    AFTER_NORM,
    FUSED,
    TILING_FIELDS,
    TORCH,
    bucket_key,
    buckets,
    parse,
    tiled,
)
from twinllm.models.random_checkpoint import write_config
from twinllm.tuning import workbench
from twinllm.tuning.cases import WrongResultError
from twinllm.tuning.plan import LAYERS, Request
from twinllm.tuning.spaces import ChoiceSpace
from twinllm.tuning.workbench import Workbench

OPTIONS = {
    "load_format": "dummy",
    "skip_tokenizer_init": True,
    "max_num_seqs": 4,
    "max_num_batched_tokens": 16,
    "num_kv_blocks": 16,
}


@pytest.fixture(autouse=True)
def _own_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    monkeypatch.delenv(VARIABLE, raising=False)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("shape")
    write_config(SPEC.use_sizes(2, 256, 512).use_heads(6, 2, 64), folder, dtype="bfloat16")
    return folder


@pytest.fixture
def make_bench(folder, device, monkeypatch):
    monkeypatch.setattr("twinllm.tuning.cases.cold_bytes", lambda _: 2**20)
    stream = torch.cuda.current_stream() if device == "cuda" else None
    yield lambda **options: Workbench(Request(model=str(folder), device=device, **options))
    if stream is not None:
        torch.cuda.set_stream(stream)


@pytest.fixture
def tilings_used(monkeypatch):
    """The weight's shape, the rows and the tiling of each call of the kernel."""
    used, linear = [], kernels.linear

    def recording(out, x, weight, *arguments, tiling=None, **options):
        used.append((tuple(weight.shape), len(x), tiling))
        linear(out, x, weight, *arguments, tiling=tiling, **options)

    monkeypatch.setattr(kernels, "linear", recording)
    return used


def store(plan, bucket, **choices):
    key = bucket_key(plan.key, bucket)
    TuningCache().store(key, TuningEntry(choices, 1.0, 2.0, 1, "made up", complete=True))
    return TuningCache().path(key)


def tune(*arguments):
    return CliRunner().invoke(app, ["tune", *map(str, arguments)])


def test_the_command_tunes_reports_and_stores(folder, device, tmp_path, make_bench):
    command = [folder, "--device", device, "--max-rows", 1, "--effort", "quick", "--low-vram"]
    result = tune(*command, "--json", "--plot", tmp_path / "progress.svg", "--time-budget", "inf")
    assert result.exit_code == 0, result.output
    report = json.loads(result.stdout)
    assert (report["complete"], report["low_vram"], len(report["buckets"])) == (True, True, 1)
    plan = make_bench(low_vram=True).plan()
    for bucket, row in zip(plan.buckets, report["buckets"], strict=False):
        assert list(row["searches"]) == ["qkv", "output", "gate_up", "down", "head", LAYERS]
        assert row["failures"] == []
        assert (row["speedup"] > 1) if row["choices"] else (row["speedup"] == 1)
        key = bucket_key(plan.key, bucket)
        assert TuningCache().load_best(key).config == row["choices"]
        assert TuningCache().load_best(replace(key, low_vram=False)) is None
    assert "gate_up" in (tmp_path / "progress.svg").read_text()


def test_every_kind_of_candidate_passes_its_check(make_bench, monkeypatch):
    # As on Hopper, where a norm apart can pay.
    monkeypatch.setattr(
        kernels,
        "linear_is_faster",
        lambda _, rows, gated, normed=False: rows <= (16 if normed else 128),
    )
    bench = make_bench()
    assert [parse(bench.choices("qkv", n)[0])[0] for n in (1, 24, 130)] == [
        FUSED,
        AFTER_NORM,
        TORCH,
    ]
    for rows in (1, 24, 130):
        last = {}
        for role in bench.plan().roles:
            ways = bench.choices(role, rows)
            space = ChoiceSpace(ways)
            assert len(space.untuned) == (3 if role in ("qkv", "gate_up") else 2) < len(ways)
            last[role] = next(way for way in reversed(ways) if way != TORCH)
            for way in (last[role], *map(space.choice, space.untuned)):
                assert bench.measure(role, rows, {role: way}) > 0
        del last["head"]
        for choices in (last, dict.fromkeys(last, TORCH)):
            assert bench.measure(LAYERS, rows, choices) > 0


@pytest.mark.parametrize("part", ["qkv", "down", LAYERS])
def test_a_wrong_result_is_found(part, make_bench, monkeypatch):
    bench, linear, role = make_bench(), kernels.linear, "down" if part == LAYERS else part

    def lose_a_part(out, x, weight, *arguments, tiling=None, **options):
        k = weight.shape[1] // (1 if tiling is None else 2)
        linear(out, x[:, :k], weight[:, :k], *arguments, **options)

    monkeypatch.setattr(kernels, "linear", lose_a_part)
    assert bench.measure(part, 3, {}) > 0
    with pytest.raises(WrongResultError):
        bench.measure(part, 3, {role: bench.choices(role, 3)[1]})


def test_llm_uses_what_is_stored_for_its_mode(folder, device, make_bench, tilings_used):
    bench, (one, few, *_) = make_bench(), buckets(device)
    choice = bench.choices("down", few[-1])[1]
    store(bench.plan(), few, down=choice, qkv=TORCH)
    store(bench.plan(), one, head=TORCH)

    def run(**options):
        with LLM(folder, device=device, enforce_eager=True, **OPTIONS, **options) as llm:
            tilings_used.clear()
            return tokens_of(llm.generate(prompt_of(3), greedy(2)))

    tokens, qkv, down, head = run(), (640, 256), (256, 512), (SPEC.vocab_size, 256)
    tiling = kernels.LinearTiling(**parse(choice)[1])
    assert (down, 3, tiling) in tilings_used
    assert (down, 1, None) in tilings_used
    assert (qkv, 1, None) in tilings_used
    assert (qkv, 3, None) not in tilings_used
    assert (head, 1, None) not in tilings_used
    assert run(low_vram=True) == tokens
    assert all(tiling is None for *_, tiling in tilings_used)


def test_a_damaged_or_unfit_entry_gives_one_warning_each(folder, device, make_bench):
    plan, (one, few, *_) = make_bench().plan(), buckets(device)
    paths = [
        store(plan, one, down=TORCH),
        store(plan, few, down=tiled(FUSED, [7] * len(TILING_FIELDS))),
    ]
    paths[0].write_text("{")
    with pytest.warns(DamagedTuningWarning) as caught, LLM(folder, device=device, **OPTIONS) as llm:
        assert llm.generate(prompt_of(3), greedy(2))[0].finished
    assert all(str(path) in str(one.message) for path, one in zip(paths, caught, strict=True))


def test_low_vram_mode_says_what_it_leaves_out(make_bench, monkeypatch):
    monkeypatch.setattr("twinllm.bench.shrinking.WEIGHT_BYTES", 1)
    monkeypatch.setattr(workbench, "WEIGHT_BYTES", 1)
    plan, usual = make_bench(low_vram=True).plan(), make_bench().plan()
    assert plan.mode.shrunk[:2] == ["layers: 2 -> 1", "head: tuned -> left out"]
    assert (plan.buckets[-1][-1], "head" in plan.roles) == (64, False)
    assert plan.key == replace(usual.key, low_vram=True)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([], "name one model"),
        (["a", "b"], "name one model"),
        (["a", "--seeds", 2], "--seeds needs --replay"),
        (["a", "--search", "both"], "both needs --replay"),
        (["a", "--plot", "a.txt"], "must end in"),
        (["--replay", "a.csv", "--retune"], "--retune needs a model"),
    ],
)
def test_flags_that_do_not_fit_are_refused(arguments, message):
    result = tune(*arguments)
    assert (result.exit_code, result.stdout) == (1, "")
    assert message in result.stderr


def test_a_model_that_cannot_be_tuned_is_refused(tmp_path):
    with pytest.raises(FileNotFoundError, match=r"no config\.json"):
        Workbench(Request(model=str(tmp_path)))
    (tmp_path / "config.json").write_text('{"model_type": "gpt2"}')
    with pytest.raises(ValueError, match=r"own decoder.*gpt2"):
        Workbench(Request(model=str(tmp_path)))


def test_the_tuner_needs_no_torch_and_the_lookup_no_scikit_learn():
    script = (
        "import sys, twinllm.cli.tune_model; assert 'torch' not in sys.modules;"
        "import twinllm.models.tunings; assert 'sklearn' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", script], check=True, timeout=120)
