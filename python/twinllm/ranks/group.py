"""The ranks of one model, from their start to their end."""

import json
import logging
import threading
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import torch

from twinllm.bindings import WorldConfig
from twinllm.models.world import World
from twinllm.ranks.link import Link, Words
from twinllm.ranks.meeting import Meeting, RankError
from twinllm.ranks.place import is_launched
from twinllm.ranks.processes import Entry, RankProcesses
from twinllm.ranks.shared_link import SharedLink
from twinllm.ranks.torch_link import TorchLink

_PROBE_SECONDS = 0.1
# A dying process closes its files a moment before its parent can learn how it died.
_EXIT_SECONDS = 0.5
# A message starts with a part of this size, whose first word is the message's length.
_HEAD_WORDS = 1024
_MAX_MESSAGE_WORDS = 2**28
_END = -1
_logger = logging.getLogger("twinllm")


class Group(World):
    """Call `meet`, then `connect`, and `close` whatever comes of them.

    A fault of another rank raises `RankError`.
    """

    def __init__(self, config: WorldConfig, check_stop: Callable[[], None] = lambda: None) -> None:
        """`check_stop` is called often during start-up, and may raise to give up."""
        super().__init__(config)
        self._check_stop = check_stop
        self._processes = RankProcesses()
        self._head = np.zeros(_HEAD_WORDS, np.int32)
        self._closing = threading.Event()
        self._watcher = threading.Thread(target=self._watch, name="twinllm-ranks", daemon=True)
        self._cause: str | None = None
        self.meeting: Meeting
        self.link: Link

    def meet(self, entry: Entry) -> None:
        """Joins a launcher's ranks, or starts the others, which call `entry`.

        Those share this thread's cores, so its own number of threads falls.
        """
        if is_launched():
            self.meeting = Meeting.join(self.config)
            return
        self.meeting = Meeting.convene(self.config)
        threads = max(1, torch.get_num_threads() // self.size)
        _set_own_threads(threads)
        self._processes.start(entry, self.meeting, threads)

    def connect(
        self, device: torch.device, residual_bytes: int, timeout: float, *, may_share: bool = True
    ) -> None:
        """Takes user buffers where every rank can open them, and otherwise torch.distributed."""
        sizes = (device, residual_bytes, timeout)
        shared = SharedLink.connect(self.config, *sizes, self._gather) if may_share else None
        self.link = shared or TorchLink(self.meeting, *sizes)
        self._watcher.start()
        _logger.info("rank %d of %d reduces through %s", self.rank, self.size, self.link.name)

    def gather(self, value: object) -> list[Any]:
        """Every rank's value, as JSON. It is for start-up, and waits long for a slow rank."""
        return [json.loads(text) for text in self._gather(json.dumps(value).encode())]

    def require_same(self, settings: Mapping[str, object]) -> None:
        first, *others = self.gather(settings)
        for rank, theirs in enumerate(others, 1):
            for name, value in first.items():
                if theirs.get(name) != value:
                    raise ValueError(
                        f"{name} is {value} on rank 0 but {theirs.get(name)} on rank {rank}; "
                        "give every rank the same model and options"
                    )

    def residual(self, tokens: int, like: torch.Tensor) -> torch.Tensor:
        size = tokens * like.shape[-1] * like.itemsize
        return self.link.residual[:size].view(like.dtype).view(tokens, like.shape[-1])

    def all_reduce(self, tensor: torch.Tensor) -> None:
        try:
            self.link.all_reduce(tensor)
        except RuntimeError as error:
            raise self._explained(error) from error

    def send(self, words: Words | None) -> None:
        """On rank 0: gives the others a message, or None for the end."""
        self._head[0] = _END if words is None else len(words)
        if words is None:
            self._broadcast(self._head)
            return
        start, rest = words[: _HEAD_WORDS - 1], words[_HEAD_WORDS - 1 :]
        self._head[1 : 1 + len(start)] = start
        self._broadcast(self._head)
        if len(rest):
            self._broadcast(rest)

    def receive(self) -> Words | None:
        """On the other ranks: what rank 0 sent."""
        self._broadcast(self._head)
        if (length := int(self._head[0])) == _END:
            return None
        if not 0 <= length <= _MAX_MESSAGE_WORDS:
            raise RankError(f"rank 0 announced a message of {length} words")
        words = np.empty(length, np.int32)
        start, rest = words[: _HEAD_WORDS - 1], words[_HEAD_WORDS - 1 :]
        start[:] = self._head[1 : 1 + len(start)]
        if len(rest):
            self._broadcast(rest)
        return words

    def check(self) -> None:
        """Raises if the results so far may be wrong: a GPU that gives up a wait runs on."""
        try:
            self.link.check()
        except RuntimeError as error:
            raise self._explained(error) from error

    def close(self, error: BaseException | None = None) -> None:
        """Ends the ranks that this one started. `error` is why, for rank 0 to tell the user."""
        if self._closing.is_set():
            return
        self._closing.set()
        is_own_error = error is not None and not isinstance(error, RankError)
        if error and is_own_error and self.rank != 0 and hasattr(self, "meeting"):
            self.meeting.report(error)
        self._processes.stop()
        if self._watcher.is_alive():
            self._watcher.join()
        if hasattr(self, "link"):
            self.link.close()
        self.step_hooks.clear()  # They hold the model, which holds this group.
        vars(self).pop("meeting", None)

    def _gather(self, value: bytes) -> list[bytes]:
        def check() -> None:
            self._check_stop()
            if ending := self._processes.ending():
                raise self._explained(RankError(ending))
            if hasattr(self, "link"):
                self.check()

        return self.meeting.gather(value, check)

    def _broadcast(self, words: Words) -> None:
        try:
            self.link.broadcast(words)
        except RuntimeError as error:
            raise self._explained(error) from error

    def _watch(self) -> None:
        while not self._closing.wait(_PROBE_SECONDS):
            try:
                self.link.probe()
            except RuntimeError:  # The link keeps it for its next caller.
                return

    def _explained(self, error: RuntimeError) -> RankError:
        """A link sees only that a rank is gone. Its report, or the way it ended, says why."""
        if self._cause is None and self.rank == 0 and not self._closing.is_set():
            self._cause = self.meeting.failure() or self._processes.ending(_EXIT_SECONDS)
        if self._cause is None:
            self._cause = f"rank {self.rank} has lost another rank: {error}"
        return RankError(self._cause)


def _set_own_threads(count: int) -> None:
    """torch also makes the count that of threads yet to start, which another thread undoes."""
    before = torch.get_num_threads()
    torch.set_num_threads(count)
    undo = threading.Thread(target=torch.set_num_threads, args=(before,))
    undo.start()
    undo.join()
