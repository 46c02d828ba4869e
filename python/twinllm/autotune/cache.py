"""Tuned configs on disk. Quick to import and to read, since every `LLM` does both at start-up."""

import dataclasses
import hashlib
import json
import math
import re
import tempfile
import warnings
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol

import platformdirs

from twinllm.autotune.effort import Effort
from twinllm.autotune.result import finite_or_none
from twinllm.autotune.space import Config

FORMAT_VERSION = 1
_MAX_ENTRY_BYTES = 1 << 20


class DamagedTuningWarning(UserWarning):
    """A cache entry or a part of a log could not be used and was passed over."""


@dataclass(frozen=True)
class TuningKey:
    """One tuning problem. Results never cross between keys. The binding is not part of it.

    Attributes:
        kernel: The kernel's name.
        kernel_version: Changes when the kernel or its space does.
        device: The model of GPU or CPU, not its index.
        shape: The sizes that the kernel is tuned for, by name.
        dtype: The data type.
        effort: How hard the search tried.
        low_vram: Whether it ran on the smaller inputs of low-VRAM mode.
    """

    kernel: str
    kernel_version: int
    device: str
    shape: Mapping[str, int]
    dtype: str
    effort: Effort = Effort.NORMAL
    low_vram: bool = False


@dataclass(frozen=True)
class TuningEntry:
    """The config to use, with its time and the default's in milliseconds, taken in turn.

    `complete` is false if the search was cut short, so that tuning again would continue it.
    """

    config: Config
    time: float
    default_time: float
    evaluations: int
    stop_reason: str
    complete: bool


class Allowed(Protocol):
    """The configs that an entry may hold. A `Space` is one."""

    def point(self, config: Mapping[str, Any], what: str) -> object:
        """Raises ValueError, calling `config` by `what`, if it is not among them."""


class TuningCache:
    """A folder with one file for each key, so that processes never overwrite each other's keys."""

    def __init__(self, directory: Path | str | None = None) -> None:
        root = directory or platformdirs.user_cache_path("twinllm") / "tuning"
        self.directory = Path(root) / f"v{FORMAT_VERSION}"
        self._reported: set[Path] = set()

    def path(self, key: TuningKey) -> Path:
        """The file of `key`'s entry. Its log and lock differ only in the suffix."""
        kernel = re.sub(r"\W", "_", key.kernel, flags=re.ASCII)[:64]
        return self.directory / f"{kernel}-{_digest(_plain(key))}.json"

    def load(self, key: TuningKey, space: Allowed | None = None) -> TuningEntry | None:
        """The entry of `key`, if any. One that is damaged or outside `space` gets one warning."""
        path = self.path(key)
        try:
            with path.open("rb") as file:
                entry = _decode(file.read(_MAX_ENTRY_BYTES), key)
            if space is not None:
                space.point(entry.config, "its config")
        except (FileNotFoundError, NotADirectoryError):
            return None
        except (OSError, ValueError, RecursionError) as error:
            if path not in self._reported:
                self._reported.add(path)
                message = f"passing over the tuning entry {path} ({error}); tune again or delete it"
                warnings.warn(message, DamagedTuningWarning, stacklevel=2)
            return None
        return entry

    def load_best(self, key: TuningKey, space: Allowed | None = None) -> TuningEntry | None:
        """The entry of any effort: a complete one if there is one, and of the highest effort."""
        loaded = (self.load(dataclasses.replace(key, effort=e), space) for e in reversed(Effort))
        return max(filter(None, loaded), key=lambda entry: entry.complete, default=None)

    def store(self, key: TuningKey, entry: TuningEntry) -> None:
        """Replaces the entry of `key` in one step: a reader sees the old one or the new one."""
        fields = dataclasses.asdict(entry) | {"default_time": finite_or_none(entry.default_time)}
        content = {"version": FORMAT_VERSION, "key": _plain(key), "entry": fields}
        text = json.dumps({**content, "checksum": _digest(content)}, indent=2)
        self.directory.mkdir(parents=True, exist_ok=True)
        # A draft folder rather than a draft file, which only its owner would be allowed to read.
        with tempfile.TemporaryDirectory(dir=self.directory, prefix=".draft-") as folder:
            draft = Path(folder) / "entry"
            draft.write_text(text, encoding="utf-8")
            draft.replace(self.path(key))


def _plain(key: TuningKey) -> dict[str, Any]:
    return {**vars(key), "shape": dict(key.shape)}


def _digest(content: object) -> str:
    return hashlib.sha256(json.dumps(content, sort_keys=True).encode()).hexdigest()[:20]


def _decode(data: bytes, key: TuningKey) -> TuningEntry:
    content = json.loads(data)
    if not isinstance(content, dict) or content.pop("checksum", None) != _digest(content):
        raise ValueError("its checksum does not match")
    if content.get("version") != FORMAT_VERSION or content.get("key") != _plain(key):
        raise ValueError("it was written for another key or version")
    match content.get("entry"):
        case {
            "config": dict(config),
            "time": int() | float() as time,
            "default_time": int() | float() | None as default_time,
            "evaluations": int(evaluations),
            "stop_reason": str(stop_reason),
            "complete": bool(complete),
        }:
            default_time = math.inf if default_time is None else default_time
            if time >= 0 and default_time >= 0:
                return TuningEntry(config, time, default_time, evaluations, stop_reason, complete)
    raise ValueError("one of its fields is missing or wrong")
