"""Where weights come from: a checkpoint's files or a random generator.

Names are transformers', without the leading `model.`.
"""

import math
import pickle
import zipfile
import zlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

import torch
from safetensors import SafetensorError, safe_open

from twinllm.models.source import ModelSource

_SAFETENSORS = "model.safetensors"
_PICKLE = "pytorch_model.bin"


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
    """One file or the shards of an index. Every file is checked on construction."""

    def __init__(self, source: ModelSource, *, safetensors_only: bool = False) -> None:
        self._folder = source.folder
        self._places: dict[str, tuple[Path, str]] = {}
        self._kept_open: tuple[ExitStack, dict[Path, Callable[[str], torch.Tensor]]] | None = None
        names = [_SAFETENSORS] if safetensors_only else [_SAFETENSORS, _PICKLE]
        for path in _weight_files(source, names):
            with _opened(path) as (keys, _):
                self._places |= {key.removeprefix("model."): (path, key) for key in keys}

    def __contains__(self, name: str) -> bool:
        return name in self._places

    def fill(self, name: str, out: torch.Tensor, shard: Shard | None = None) -> None:
        stored = self.stored(name, shard.whole_shape(out) if shard else out.shape)
        out.copy_(shard.cut(stored) if shard else stored)

    def stored(self, name: str, shape: Sequence[int]) -> torch.Tensor:
        """The weight where it lies in its file, of which only what is used gets read."""
        stored = self.mapped(name)
        path, key = self._places[name]
        if stored.shape != tuple(shape):
            raise ValueError(
                f"{key} in {path} has shape {list(stored.shape)}, "
                f"but config.json implies {list(shape)}"
            )
        if not stored.is_floating_point() or stored.itemsize < 2:
            raise ValueError(f"{key} in {path} is {stored.dtype}; quantization is not supported")
        return stored

    def check_types(self) -> None:
        """Refuses a quantized weight. Other tensors, such as saved masks, may have any type."""
        with self.files_kept_open():
            for name in self.names:
                if name.endswith(".weight"):
                    self.stored(name, self.mapped(name).shape)

    @contextmanager
    def files_kept_open(self) -> Iterator[None]:
        """For many small weights in a row: opening a file parses a header that lists them all."""
        with ExitStack() as stack:
            self._kept_open = (stack, {})
            try:
                yield
            finally:
                self._kept_open = None

    def tied_name(self, first: str, second: str) -> str | None:
        if second not in self._places:
            return first
        if first not in self._places:
            return second
        return first if torch.equal(self.mapped(first), self.mapped(second)) else None

    @property
    def names(self) -> Iterable[str]:
        return self._places.keys()

    def mapped(self, name: str) -> torch.Tensor:
        if name not in self._places:
            raise ValueError(f"the weight {name} is missing from the checkpoint in {self._folder}")
        path, key = self._places[name]
        if self._kept_open is not None:
            stack, readers = self._kept_open
            if path not in readers:
                _, readers[path] = stack.enter_context(_opened(path))
            return readers[path](key)
        # A mapping for each tensor, so that the pages read leave the process with the tensor.
        with _opened(path) as (_, read):
            return read(key)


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


def _weight_files(source: ModelSource, names: list[str]) -> list[Path]:
    """The file of the first of `names` that the model has, or the shards that stand for it."""
    for name in names:
        index = f"{name}.index.json"
        source.fetch([name, index])
        if (source.folder / name).is_file():
            return [source.folder / name]
        if (source.folder / index).is_file():
            return _shards(source, source.folder / index)
    raise FileNotFoundError(f"{source.name} has no {' or '.join(names)}, whole or in shards")


def _shards(source: ModelSource, index: Path) -> list[Path]:
    weight_map = source.read_json(index.name).get("weight_map")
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
def _opened(path: Path) -> Iterator[tuple[Iterable[str], Callable[[str], torch.Tensor]]]:
    """The keys in a file, and a function that reads one."""
    if path.suffix == ".bin":
        tensors = _unpickled(path)
        yield tensors, tensors.__getitem__
        return
    try:
        with safe_open(path, framework="pt") as file:
            yield file.keys(), file.get_tensor
    except SafetensorError as error:
        raise ValueError(f"{path} is cut short or damaged ({error}); fetch it again") from None


def _unpickled(path: Path) -> dict[str, torch.Tensor]:
    """`weights_only` keeps the file from running code."""
    try:
        tensors = torch.load(path, "cpu", weights_only=True, mmap=zipfile.is_zipfile(path))
    except (pickle.UnpicklingError, EOFError, OSError, RuntimeError, LookupError):
        tensors = None
    if not isinstance(tensors, dict):
        raise ValueError(f"{path} is cut short, damaged or holds more than tensors; fetch it again")
    return tensors
