"""Starts the probe in a side's interpreter and talks to it."""

import contextlib
import json
import os
import shutil
import signal
import socket
import subprocess
import tempfile
from pathlib import Path
from typing import Any

from twinllm.parity.builds import prepare_build
from twinllm.parity.errors import ParityError

PROBE_PACKAGE = "_parity_probe"
LOG_LINES = 3


class Side:
    def __init__(self, role: str, source: str, module: str, scratch: Path) -> None:
        self.label = f"{role} ({source})"
        self.module = module
        self.scratch = scratch / role.lower()
        shutil.copytree(Path(__file__).with_name("probe"), self.scratch / "probe" / PROBE_PACKAGE)
        self.build = prepare_build(role, source, self.scratch)


class ProbeProcess:
    """Requests and answers are files; a byte on a socket says that one is ready."""

    def __init__(self, side: Side, job: dict[str, Any], environment: dict[str, str]) -> None:
        self._side = side
        self._folder = Path(tempfile.mkdtemp(dir=side.scratch))
        self._has_answered = False
        self._bell, far_end = socket.socketpair()
        job = {
            **job,
            "module": side.module,
            "folders": [str(folder) for folder in side.build.folders],
            "scratch": str(self._folder),
            "bell": far_end.fileno(),
        }
        (self._folder / "job").write_text(json.dumps(job), encoding="utf-8")
        with far_end, (self._folder / "log").open("wb") as log:
            try:
                self._process = subprocess.Popen(
                    [side.build.python, "-m", PROBE_PACKAGE, str(self._folder / "job")],
                    cwd=self._folder,
                    env={**self._environment(), **environment},
                    stdin=subprocess.DEVNULL,
                    stdout=log,
                    stderr=log,
                    pass_fds=[far_end.fileno()],
                    start_new_session=True,
                )
            except OSError as error:
                self._bell.close()
                raise ParityError(f"{side.label} cannot be started as Python: {error}") from error

    def _environment(self) -> dict[str, str]:
        return {
            **{name: value for name, value in os.environ.items() if not name.startswith("PYTHON")},
            "PYTHONPATH": str(self._side.scratch / "probe"),
            "PYTHONHASHSEED": "0",
            "TMPDIR": str(self._folder),
            # Thread pools do not survive a fork, and they change the order of sums.
            "OMP_NUM_THREADS": "1",
            "OPENBLAS_NUM_THREADS": "1",
        }

    def send(self, request: dict[str, Any]) -> None:
        (self._folder / "request").write_text(json.dumps(request), encoding="utf-8")
        (self._folder / "answers").write_bytes(b"")
        with contextlib.suppress(ConnectionError):  # `receive` says why it is gone.
            self._bell.sendall(b".")

    def receive(self, patience: float) -> list[dict[str, Any]]:
        """Waits for as long as an answer is added every `patience` seconds."""
        answers = self._folder / "answers"
        self._bell.settimeout(patience)
        while True:
            size = answers.stat().st_size
            try:
                if not self._bell.recv(1):
                    raise self._failure(self._last_words())
                break
            except ConnectionError as error:
                raise self._failure(self._last_words()) from error
            except TimeoutError as error:
                if answers.stat().st_size == size:
                    raise self._failure(f"no answer in {patience:g} s") from error
        self._has_answered = True
        return [json.loads(line) for line in answers.read_text(encoding="utf-8").splitlines()]

    def _failure(self, reason: str) -> ParityError:
        action = "stopped" if self._has_answered else f"could not import {self._side.module}"
        return ParityError(f"{self._side.label} {action}: {reason}")

    def _last_words(self) -> str:
        self.close()
        log = (self._folder / "log").read_text(encoding="utf-8", errors="replace")
        code = self._process.returncode
        if code < 0 and "Traceback" not in log:
            return f"it crashed ({signal.strsignal(-code)})"
        lines = [line for line in log.splitlines() if not line.startswith((" ", "Traceback"))]
        return " ".join(lines[-LOG_LINES:]) or f"it exited with code {code}; is it a Python?"

    def close(self) -> None:
        """Ends the probe and whatever the module started."""
        self._bell.close()
        if self._process.returncode is None:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(self._process.pid, signal.SIGKILL)
            self._process.wait()
