"""A record of every measurement of one problem, from which a rerun resumes."""

import json
import math
import warnings
from collections import Counter
from pathlib import Path
from typing import Any

from twinllm.autotune.cache import DamagedTuningWarning
from twinllm.autotune.result import Measure, Measurement, finite_or_none
from twinllm.autotune.space import Config

FORMAT_VERSION = 1
_MAX_UNFINISHED = 2  # Once may be Ctrl-C or a power cut. Twice, the config is to blame.


class MeasurementLog:
    """Measures through a JSON Lines file, with a line before each measurement and one after it.

    A search with a fixed seed resumes by running again from the start, on the logged times.
    """

    def __init__(self, path: Path, measure: Measure) -> None:
        self._path = path
        self._measure = measure
        self._samples: dict[str, list[Measurement]] = {}
        self._unfinished: Counter[str] = Counter()
        if path.exists():
            self._read()

    def first_measurements(self) -> list[Measurement]:
        """The first measurement of each config, in order, those of earlier runs included."""
        return [samples[0] for samples in self._samples.values()]

    def failures(self) -> list[Measurement]:
        """The first failure of each config that has failed at any time."""
        failed = ([taken for taken in samples if taken.error] for samples in self._samples.values())
        return [samples[0] for samples in failed if samples]

    def recall(self, config: Config, repeat: int = 0) -> Measurement:
        """Measurement number `repeat` of `config`, which is taken now unless it is in the log."""
        while len(self._samples.get(_identity(config), ())) <= repeat:
            self.take(config)
        return self._samples[_identity(config)][repeat]

    def take(self, config: Config) -> Measurement:
        """Measures `config` anew, unless that has repeatedly hung or ended the process."""
        if self._unfinished[_identity(config)] >= _MAX_UNFINISHED:
            taken = Measurement(config, math.inf, "earlier runs hung or crashed on this config")
        else:
            self._append({"event": "start", "config": config})
            taken = Measurement.take(self._measure, config)
        time = finite_or_none(taken.time)
        self._append({"event": "result", "config": config, "time_ms": time, "error": taken.error})
        return taken

    def _append(self, record: dict[str, Any]) -> None:
        with self._path.open("a", encoding="utf-8") as file:
            file.write(json.dumps({"version": FORMAT_VERSION, **record}) + "\n")
        self._apply(record)

    def _apply(self, record: dict[str, Any]) -> None:
        config = dict(record["config"])
        identity = _identity(config)
        if record["event"] == "start":
            self._unfinished[identity] += 1
            return
        time = math.inf if record["time_ms"] is None else float(record["time_ms"])
        if not time >= 0 or not isinstance(record["error"], str | None):
            raise ValueError("this is no measurement")
        measurement = Measurement(config, time, record["error"])
        self._samples.setdefault(identity, []).append(measurement)
        del self._unfinished[identity]

    def _read(self) -> None:
        data = self._path.read_bytes()
        lines = data.splitlines(keepends=True)
        sound = [line.rstrip() + b"\n" for line in lines if self._read_line(line)]
        if len(sound) < len(lines):
            message = f"dropping {len(lines) - len(sound)} damaged lines of the log {self._path}"
            warnings.warn(message, DamagedTuningWarning, stacklevel=2)
        if (repaired := b"".join(sound)) != data:
            self._path.write_bytes(repaired)

    def _read_line(self, line: bytes) -> bool:
        try:
            record = json.loads(line)
            if record["version"] != FORMAT_VERSION:
                return False
            self._apply(record)
        except (ValueError, KeyError, TypeError, OverflowError, RecursionError):
            return False
        return True


def _identity(config: Config) -> str:
    return json.dumps(config, sort_keys=True)
