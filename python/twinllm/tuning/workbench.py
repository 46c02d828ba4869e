"""The worker's side: a few of the model's layers with random weights, on which candidates run."""

import math
from collections.abc import Mapping
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any

import torch

from twinllm.autotune.worker import FaultError
from twinllm.bench.shapes import SHAPE_NAMES, shape_config
from twinllm.bench.shrinking import WEIGHT_BYTES, layer_weights, shrunk_config
from twinllm.engine.args import EngineArgs
from twinllm.engine.config import DEFAULT_NUM_SEQS, EngineConfig
from twinllm.engine.device import choose_device
from twinllm.engine.lean import NUM_SEQS
from twinllm.engine.shortage import explaining_shortage
from twinllm.low_vram import LowVramMode
from twinllm.models.config import DecoderConfig, UnsupportedModelError
from twinllm.models.data_types import choose_dtype
from twinllm.models.linear_choice import Choice, buckets
from twinllm.models.loader import DecoderLoader
from twinllm.models.source import ModelSource
from twinllm.models.tunings import HEAD, linears_by_role, list_choices, model_key
from twinllm.models.weights import DummyWeights
from twinllm.tuning.cases import CONTEXT_TOKENS, Case, LayersCase, LinearCase
from twinllm.tuning.plan import LAYERS, Plan, Request, Role
from twinllm.tuning.timers import CpuTimer, GraphTimer, Stopwatch, cold_bytes

_ACCUMULATING = ("output", "down")
_STAND_IN_VOCABULARY = 1024
_KEPT_STOPWATCHES = 4  # The finalists and the default, which are timed in turn.


class Workbench:
    def __init__(self, request: Request) -> None:
        given = _read_config(request)
        try:
            config = DecoderConfig.from_dict(given)
        except UnsupportedModelError as error:
            raise ValueError(f"only twinllm's own decoder has kernels to tune: {error}") from None
        device, dtype = choose_device(request.device), choose_dtype(request.dtype, given)
        mode = LowVramMode(request.low_vram)
        sample = _sample_of(given, dtype, device, mode)
        self._engine_config = EngineConfig.settle(
            EngineArgs(low_vram=mode.is_on), config, device, dtype
        )
        with self._explaining_shortage():
            if device.type == "cuda":
                torch.cuda.set_device(device)
                torch.cuda.set_stream(torch.cuda.Stream())  # type: ignore[no-untyped-call]
            self._timer = GraphTimer() if device.type == "cuda" else CpuTimer()
            loader = DecoderLoader(sample, DummyWeights(device), dtype, device)
            self._decoder = loader.load(CONTEXT_TOKENS)
        self._linears = {role: group[0] for role, group in linears_by_role(self._decoder).items()}
        if sample.vocab_size != config.vocab_size:
            del self._linears[HEAD]

        every = buckets(device.type)
        most = request.max_rows or mode.at_most("rows", every[-1][-1], 2 * NUM_SEQS)
        self._plan = Plan(
            key=model_key(config, dtype, device, low_vram=mode.is_on),
            roles={role: self._role(role, every[-1][-1]) for role in self._linears},
            buckets=[bucket for bucket in every if bucket[0] <= most],
            num_layers=config.num_layers,
            is_gpu=device.type == "cuda",
            mode=mode,
        )
        self._cases: dict[tuple[str, int], Case] = {}  # The one in use.
        self._stopwatches: dict[frozenset[tuple[str, Choice]], Stopwatch] = {}

    def plan(self) -> Plan:
        return self._plan

    def choices(self, role: str, rows: int) -> list[Choice]:
        """Every way to run the layer, first the one that it takes untuned."""
        return list_choices(self._linears[role], rows)

    def set_up(self, part: str, rows: int) -> None:
        """Makes the inputs for a role or for `LAYERS`, so that no candidate is blamed for them."""
        if (part, rows) in self._cases:
            return
        self._stopwatches.clear()
        self._cases.clear()
        with self._explaining_shortage():
            self._cases[part, rows] = (
                LayersCase(self._decoder, rows)
                if part == LAYERS
                else LinearCase(part, self._linears[part], rows, accumulate=part in _ACCUMULATING)
            )
        self._synchronize()  # Kernels read weights ahead of their turn.

    def measure(self, part: str, rows: int, choices: Mapping[str, Choice]) -> float:
        """The milliseconds of one product, or of one decoder layer. Raises if it is wrong."""
        try:
            self.set_up(part, rows)
            case = self._cases[part, rows]
            case.use(choices)
            name = frozenset(choices.items())
            if (stopwatch := self._stopwatches.pop(name, None)) is None:
                stopwatch = self._timer.prepare(case.calls)
                case.check(stopwatch)
            self._stopwatches[name] = stopwatch
            if len(self._stopwatches) > _KEPT_STOPWATCHES:
                del self._stopwatches[next(iter(self._stopwatches))]
            return stopwatch() / case.units_per_call
        finally:
            self._synchronize()

    def _synchronize(self) -> None:
        """After a fault, every later call on the device fails too."""
        if self._decoder.embedding.is_cuda:
            try:
                torch.cuda.synchronize()
            except RuntimeError as error:
                raise FaultError(str(error).partition("\n")[0]) from None

    def _role(self, role: str, max_rows: int) -> Role:
        linear = self._linears[role]
        shape = {
            "n": linear.weight.shape[0],
            "k": linear.weight.shape[1],
            "bias": int(linear.bias is not None),
            "normed": int(linear.norm_eps is not None),
            "gated": int(linear.gated),
            "accumulate": int(role in _ACCUMULATING),
        }
        # The head takes one row for each sequence, not for each token.
        most = DEFAULT_NUM_SEQS if role == HEAD else max_rows
        return Role(shape=shape, is_in_layer=role != HEAD, max_rows=most)

    def _explaining_shortage(self) -> AbstractContextManager[None]:
        return explaining_shortage(self._engine_config, "to tune", "Lower --max-rows")


def _read_config(request: Request) -> dict[str, Any]:
    if request.model.lower() in SHAPE_NAMES and not Path(request.model).is_dir():
        if request.revision is not None:
            raise ValueError(f"a revision needs a hub id, but {request.model} is a built-in shape")
        return shape_config(request.model)
    try:
        config = ModelSource(request.model, request.revision).config
    except FileNotFoundError as error:
        raise FileNotFoundError(f"{error}\nBuilt-in shapes: {', '.join(SHAPE_NAMES)}") from None
    if not config:
        raise FileNotFoundError(f"{request.model} has no config.json")
    return config


def _sample_of(
    given: Mapping[str, Any], dtype: torch.dtype, device: torch.device, mode: LowVramMode
) -> DecoderConfig:
    """The model with only as many layers as it takes to overflow the device's cache."""
    enough = math.ceil(cold_bytes(device) / (layer_weights(given) * dtype.itemsize))
    layers = min(max(enough, 2), given["num_hidden_layers"])
    few = {**given, "num_hidden_layers": layers, "layer_types": None, "tie_word_embeddings": True}
    sample = shrunk_config(few, dtype, mode)
    least = layer_weights(sample) + sample["vocab_size"] * sample["hidden_size"]
    if mode.is_on and least * dtype.itemsize > WEIGHT_BYTES:
        sample["vocab_size"] = _STAND_IN_VOCABULARY
        mode.note(HEAD, "tuned", "left out")
    return DecoderConfig.from_dict(sample)
