"""Where weights come from: safetensors files or a random generator.

Names are transformers', without the leading `model.`.
"""

import math
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol

import torch
from safetensors import SafetensorError, safe_open

from twinllm.models.source import ModelSource

_SINGLE_FILE = "model.safetensors"
_INDEX_FILE = "model.safetensors.index.json"


@dataclass(frozen=True)
class Shard:
    """The part of a weight that one rank holds: `part` of the `whole` entries along `dim`."""

    part: range
    whole: int
    dim: int = 0

    def whole_shape(self, shard: torch.Tensor) -> torch.Size:
        return torch.Size([*shard.shape[: self.dim], self.whole, *shard.shape[self.dim + 1 :]])

    def cut(self, whole: torch.Tensor) -> torch.Tensor:
        return whole.narrow(self.dim, self.part.start, len(self.part))


class Weights(Protocol):
    def fill(self, name: str, out: torch.Tensor, shard: Shard | None = None) -> None:
        """Writes the named weight, or only a shard of it, into `out`, whose shape it must have."""

    def tied_name(self, first: str, second: str) -> str | None:
        """The name under which two tied weights are stored; None if they differ after all."""


class CheckpointWeights:
    """One safetensors file or the shards of an index. Every file is checked on construction."""

    def __init__(self, source: ModelSource) -> None:
        self._folder = source.folder
        self._places: dict[str, tuple[Path, str]] = {}
        for path in _weight_files(source):
            with _opened(path) as file:
                keys = file.keys()
            self._places |= {key.removeprefix("model."): (path, key) for key in keys}

    def fill(self, name: str, out: torch.Tensor, shard: Shard | None = None) -> None:
        stored = self._mapped(name)
        path, key = self._places[name]
        shape = shard.whole_shape(out) if shard else out.shape
        if stored.shape != shape:
            raise ValueError(
                f"{key} in {path} has shape {list(stored.shape)}, "
                f"but config.json implies {list(shape)}"
            )
        if not stored.is_floating_point() or stored.itemsize < 2:
            raise ValueError(f"{key} in {path} is {stored.dtype}; quantization is not supported")
        out.copy_(shard.cut(stored) if shard else stored)

    def tied_name(self, first: str, second: str) -> str | None:
        if second not in self._places:
            return first
        if first not in self._places:
            return second
        return first if torch.equal(self._mapped(first), self._mapped(second)) else None

    def _mapped(self, name: str) -> torch.Tensor:
        if name not in self._places:
            raise ValueError(f"the weight {name} is missing from the checkpoint in {self._folder}")
        path, key = self._places[name]
        # A mapping for each tensor, so that the pages read leave the process with the tensor.
        with _opened(path) as file:
            tensor: torch.Tensor = file.get_tensor(key)
        return tensor


class DummyWeights:
    """Repeatable random weights, made where they will live. Products keep their input's scale."""

    def __init__(self, device: torch.device) -> None:
        self._generator = torch.Generator(device)

    def fill(self, name: str, out: torch.Tensor, shard: Shard | None = None) -> None:
        if name.endswith("norm.weight"):
            out.fill_(1)
        elif shard and len(shard.part) < shard.whole:
            self.fill(name, whole := out.new_empty(shard.whole_shape(out)))
            out.copy_(shard.cut(whole))
        else:
            # Seeded by name, so that ranks agree whichever weights each of them loads.
            self._generator.manual_seed(zlib.crc32(name.encode()))
            bound = math.sqrt(3 / out.shape[-1])
            out.uniform_(-bound, bound, generator=self._generator)

    def tied_name(self, first: str, second: str) -> str | None:
        return first


def _weight_files(source: ModelSource) -> list[Path]:
    source.fetch([_SINGLE_FILE, _INDEX_FILE])
    if (source.folder / _SINGLE_FILE).is_file():
        return [source.folder / _SINGLE_FILE]
    index = source.folder / _INDEX_FILE
    if not index.is_file():
        raise FileNotFoundError(
            f"{source.name} has neither {_SINGLE_FILE} nor {_INDEX_FILE}; "
            "weights are read from safetensors only"
        )
    weight_map = source.read_json(_INDEX_FILE).get("weight_map")
    if not isinstance(weight_map, dict):
        raise ValueError(f"{index} has no weight_map")
    shards = sorted({str(shard) for shard in weight_map.values()})
    for shard in shards:
        if Path(shard).is_absolute() or ".." in Path(shard).parts:
            raise ValueError(f"{index} lists {shard}, which is outside the model's folder")
    source.fetch(shards)
    if missing := [shard for shard in shards if not (source.folder / shard).is_file()]:
        raise FileNotFoundError(f"{index} lists files that are missing: {', '.join(missing)}")
    return [source.folder / shard for shard in shards]


@contextmanager
def _opened(path: Path) -> Iterator[Any]:
    try:
        with safe_open(path, framework="pt") as file:
            yield file
    except SafetensorError as error:
        raise ValueError(f"{path} is cut short or damaged ({error}); fetch it again") from None
