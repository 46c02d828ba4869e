"""The ranks that rank 0 starts on its own host.

They are fresh interpreters that run `worker`. multiprocessing would run the user's script again,
which breaks one that has no main guard.
"""

import json
import os
import signal
import subprocess
import sys
import time
from collections.abc import Mapping
from dataclasses import dataclass
from enum import Enum

from twinllm.ranks.meeting import Meeting
from twinllm.ranks.worker import ARGUMENTS


@dataclass(frozen=True)
class Entry:
    """What each of the other ranks calls."""

    name: str  # As in `package.module:function`.
    arguments: Mapping[str, object]


class RankProcesses:
    def __init__(self) -> None:
        self._processes: dict[int, subprocess.Popen[bytes]] = {}

    def start(self, entry: Entry, meeting: Meeting, threads: int) -> None:
        command = [sys.executable, "-P", "-m", "twinllm.ranks.worker"]
        command += [str(os.getpid()), entry.name]
        variables = os.environ | {
            # Not on the command line, which every user can read.
            ARGUMENTS: json.dumps(entry.arguments, default=_as_plain),
            "PYTHONPATH": os.pathsep.join(os.fspath(path) or os.curdir for path in sys.path),
            "OMP_NUM_THREADS": str(threads),
            "MKL_NUM_THREADS": str(threads),
            "TQDM_DISABLE": "1",  # Rank 0 shows the progress.
        }
        for rank in range(1, meeting.world.size):
            self._processes[rank] = subprocess.Popen(
                command, env=variables | meeting.variables(rank), stdin=subprocess.DEVNULL
            )

    def ending(self, patience: float = 0) -> str | None:
        """How a rank has ended, if one has or does within `patience` seconds."""
        deadline = time.monotonic() + patience
        while self._processes:
            ended = [
                (code, rank, process.pid)
                for rank, process in self._processes.items()
                if (code := process.poll()) is not None
            ]
            if ended:
                # A signal comes first: ranks that exit by themselves may only have followed it.
                code, rank, pid = min(ended)
                if code < 0:
                    how = f"was killed by signal {-code} ({signal.strsignal(-code)})"
                else:
                    how = f"exited with code {code}"
                return f"rank {rank} (process {pid}) {how}"
            if time.monotonic() >= deadline:
                break
            time.sleep(0.01)
        return None

    def stop(self) -> None:
        """They hold nothing that needs saving, and may be stuck."""
        for process in self._processes.values():
            process.kill()
        for process in self._processes.values():
            process.wait()


def _as_plain(value: object) -> object:
    if isinstance(value, Enum):
        return value.name
    if isinstance(value, Mapping):
        return dict(value)
    if hasattr(value, "item"):  # A scalar of numpy or torch.
        return value.item()
    return str(value)
