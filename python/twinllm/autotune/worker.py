"""Runs measurements in a process of their own, which is replaced when one hangs or faults."""

import importlib
import os
import socket
import subprocess
import sys
import time
from contextlib import suppress
from multiprocessing.connection import Connection
from typing import Any, Self

from twinllm.parent_watch import end_with_parent

_START_SECONDS = 600.0
_EXIT_SECONDS = 5.0


class FaultError(RuntimeError):
    """Raised by a method of the worker's object when its process is of no more use."""


class RestartError(BaseException):
    """A replacement did not start. No `Exception`, which a search would blame on its config."""


class Worker:
    """An object in another process. Arguments, results and errors are pickled.

    `factory` is `module:name`, which only that process imports, and is called with `arguments`.
    The process starts at once, and the first call waits for it and raises what the factory did.
    """

    def __init__(self, factory: str, *arguments: object) -> None:
        self.restarts = 0
        self._recipe = (factory, arguments)
        self._start()

    def call(self, method: str, *arguments: object, timeout: float) -> Any:
        """Raises what the method did, TimeoutError after `timeout` seconds, or FaultError."""
        self._get_ready()
        self._send((method, arguments), timeout)
        return self._receive()

    def close(self) -> None:
        self._process.kill()
        self._process.wait()
        self._connection.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _start(self) -> None:
        ours, theirs = socket.socketpair()
        program = f"import {__name__} as worker; worker.main({theirs.fileno()}, {os.getpid()})"
        with theirs:
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-c", program],
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                pass_fds=[theirs.fileno()],
                env=os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)},
                start_new_session=True,  # Out of Ctrl-C's reach: finalists are timed after it.
            )
        self._connection = Connection(ours.detach())
        self._is_started = False
        self._send(self._recipe, _START_SECONDS)

    def _get_ready(self) -> None:
        if self._is_started and self._deadline is not None:
            # Ctrl-C cut the last call short, and its answer is still to come.
            with suppress(Exception):
                self._receive()
        if self._connection.closed:
            self.restarts += 1
            self._start()
        if not self._is_started:
            try:
                self._receive()
            except Exception as error:
                self.close()
                if self.restarts:
                    raise RestartError(f"the worker did not start again: {error}") from error
                raise
            self._is_started = True

    def _send(self, message: object, timeout: float) -> None:
        self._timeout = timeout
        self._deadline: float | None = time.monotonic() + timeout
        with suppress(ConnectionError):  # The wait for the answer finds out how the process ended.
            self._connection.send(message)

    def _receive(self) -> Any:
        assert self._deadline is not None
        if not self._connection.poll(max(self._deadline - time.monotonic(), 0)):
            self._deadline = None
            self.close()
            raise TimeoutError(f"no answer within {self._timeout:.3g} s")
        self._deadline = None
        try:
            result, error = self._connection.recv()
        except (EOFError, ConnectionError):
            with suppress(subprocess.TimeoutExpired):
                self._process.wait(_EXIT_SECONDS)
            result, error = None, FaultError(f"the worker ended with {self._process.returncode}")
        except BaseException:  # Half a message may be left.
            self.close()
            raise
        if isinstance(error, FaultError):
            self.close()
        if error is not None:
            raise error
        return result


def _serve(connection: Connection) -> None:
    factory, arguments = connection.recv()
    module, _, name = factory.partition(":")
    try:
        target = getattr(importlib.import_module(module), name)(*arguments)
    except Exception as error:
        connection.send((None, _portable(error)))
        return
    answer: tuple[object, Exception | None] = (None, None)
    while True:
        connection.send(answer)
        method, arguments = connection.recv()
        try:
            answer = (getattr(target, method)(*arguments), None)
        except Exception as error:
            answer = (None, _portable(error))


def _portable(error: Exception) -> Exception:
    """Without the frames, and of a type that the parent need import nothing for."""
    plain = (kind for kind in type(error).__mro__ if kind.__module__ == "builtins")
    kind: type[Exception] = FaultError if isinstance(error, FaultError) else next(plain)
    try:
        return kind(str(error))
    except TypeError:  # The Unicode errors take more than a message.
        return ValueError(str(error))


def main(descriptor: int, parent: int) -> None:
    end_with_parent(parent)  # Or a hung kernel would stay on the device.
    with suppress(EOFError, ConnectionError):
        _serve(Connection(descriptor))
