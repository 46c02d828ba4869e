"""Runs lines of Python in child processes, so that a crash or a hang costs one line and no more."""

from __future__ import annotations

import ast
import contextlib
import ctypes
import json
import os
import select
import signal
import sys
import tempfile
from collections import deque
from pathlib import Path
from typing import Any, Iterator, NoReturn

from .describe import Describer

EXIT_MARK = "\0exit\0"
EXIT_TEXT = "exits with code {}"
MAX_MESSAGE = 300  # Characters of an error's wording, which is shown but never compared.


def evaluate(code: str, namespace: dict[str, Any]) -> Any:
    """Runs the statements and returns the value of the last, as the prompt would show it."""
    tree = ast.parse(code)
    last = tree.body[-1]
    if not isinstance(last, ast.Expr):
        exec(compile(tree, "<parity>", "exec"), namespace)
        return None
    tree.body.pop()
    exec(compile(tree, "<parity>", "exec"), namespace)
    return eval(compile(ast.Expression(last.value), "<parity>", "eval"), namespace)


def run_lines(
    lines: list[list[str]], shared: bool, describer: Describer, descriptor: int
) -> NoReturn:
    namespace: dict[str, Any] = {"__name__": "__main__"}
    pid = os.getpid()
    with os.fdopen(descriptor, "w", buffering=1) as pipe:
        print("{}", file=pipe)
        for code, mode in lines:
            namespace = namespace if shared else {"__name__": "__main__"}
            try:
                outcome = describer.outcome(evaluate(code, namespace), mode)
            except BaseException as error:
                message = describer.scrub(str(error)[:MAX_MESSAGE])
                outcome = {"status": "raises", "text": type(error).__name__, "message": message}
            if not shared:
                namespace.clear()  # A destructor that crashes belongs to this line.
            if os.getpid() != pid:
                break
            print(json.dumps(outcome), file=pipe)
    os._exit(0)


def run_to_exit(code: str, descriptor: int) -> None:
    """Leaves the line's objects in `__main__`, and marks in the output where the exit begins."""
    os.write(descriptor, b"{}\n")
    with contextlib.suppress(Exception):
        evaluate(code, vars(sys.modules["__main__"]))
    sys.stdout.flush()
    sys.stderr.flush()
    ctypes.CDLL(None).fflush(None)
    os.write(2, EXIT_MARK.encode())


def has_threads() -> bool:
    """A fork keeps only the calling thread, so a module that starts others is imported anew."""
    tasks = Path("/proc/self/task")
    return not tasks.is_dir() or len(list(tasks.iterdir())) > 1


class Child:
    """A process in a folder of its own. It sends a JSON line when ready, then one a result."""

    def __init__(
        self, task: dict[str, Any], job: dict[str, Any], describer: Describer, output: str
    ) -> None:
        self.ending: dict[str, Any] = {}
        self._pipe, writer = os.pipe()
        self._pending = bytearray()
        fresh = "exit_line" in task or has_threads()
        self._pid = os.fork()
        if self._pid == 0:
            try:
                self._work({**task, "descriptor": writer, "fresh": fresh}, job, describer, output)
            finally:
                os._exit(1)
        os.close(writer)

    @staticmethod
    def _work(task: dict[str, Any], job: dict[str, Any], describer: Describer, output: str) -> None:
        os.close(job["bell"])
        os.chdir(tempfile.mkdtemp(dir=job["scratch"]))
        sink = os.open(output, os.O_WRONLY | os.O_APPEND)
        os.dup2(sink, 1)
        os.dup2(sink, 2)
        if not task["fresh"]:
            run_lines(task["lines"], job["shared"], describer, task["descriptor"])
        file = Path.cwd().with_suffix(".json")
        file.write_text(json.dumps({**job, **task, "batches": []}), encoding="utf-8")
        os.set_inheritable(task["descriptor"], True)
        os.execv(sys.executable, [sys.executable, "-m", str(__package__), str(file)])

    def read(self, timeout: float) -> dict[str, Any]:
        """The next result or, once there are no more, how the child ended."""
        while not self.ending and b"\n" not in self._pending:
            if not select.select([self._pipe], [], [], timeout)[0]:
                self.stop()
                self.ending = {"status": "hang", "text": "hangs"}
            elif chunk := os.read(self._pipe, 1 << 20):
                self._pending += chunk
            else:
                self.stop()  # The pipe closes only once the exit status is settled.
        if self.ending:
            return self.ending
        line, _, self._pending = self._pending.partition(b"\n")
        return dict(json.loads(line))

    def stop(self) -> None:
        if self.ending:
            return
        os.kill(self._pid, signal.SIGKILL)
        os.close(self._pipe)
        status = os.waitpid(self._pid, 0)[1]
        if os.WIFSIGNALED(status):
            self.ending = {
                "status": "crash",
                "text": f"crashes ({signal.strsignal(os.WTERMSIG(status))})",
            }
        else:
            self.ending = {"status": "crash", "text": EXIT_TEXT.format(os.WEXITSTATUS(status))}


def observe_exit(code: str, job: dict[str, Any], describer: Describer) -> dict[str, Any]:
    with tempfile.NamedTemporaryFile(
        "r", dir=job["scratch"], encoding="utf-8", errors="replace"
    ) as output:
        child = Child({"exit_line": code}, job, describer, output.name)
        ending = child.read(job["import_timeout"]) or child.read(job["timeout"])
        child.stop()
        noise = output.read().partition(EXIT_MARK)[2].strip()
    if ending["text"] != EXIT_TEXT.format(0):
        return ending
    if noise:
        return {
            "status": "noise",
            "text": f"prints {describer.scrub(noise.splitlines()[0][:MAX_MESSAGE])!r}",
        }
    return {"status": "value", "text": "exits quietly"}


def run_batch(
    lines: list[list[str]], job: dict[str, Any], describer: Describer
) -> Iterator[dict[str, Any]]:
    """Yields an outcome for each line. The lines of a shared batch see each other's variables."""
    if lines[0][1] == "exit":
        yield from (observe_exit(code, job, describer) for code, _ in lines)
        return
    remaining = deque(lines)
    survived: list[list[str]] = []
    while remaining:
        replayed = list(survived) if job["shared"] else []
        child = Child(
            {"lines": [*replayed, *remaining]},
            job,
            describer,
            os.devnull,
        )
        child.read(job["import_timeout"])
        for _ in replayed:
            child.read(job["timeout"])
        while remaining:
            line = remaining.popleft()
            yield child.read(job["timeout"])
            if child.ending:
                break
            survived.append(line)
        child.stop()
