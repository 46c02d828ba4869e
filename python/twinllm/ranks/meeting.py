"""The key-value store through which ranks find each other, agree at start-up and report errors."""

import os
import secrets
import socket
import time
from collections.abc import Callable
from contextlib import suppress
from datetime import timedelta
from typing import Self

from torch.distributed import PrefixStore, TCPStore  # type: ignore[attr-defined]

from twinllm.bindings import WorldConfig
from twinllm.ranks.place import read_number

LOOPBACK = "127.0.0.1"
# One rank may still be downloading or loading when the others are ready.
_START_TIMEOUT = timedelta(minutes=30)
_POLL_SECONDS = 0.005
_FAILURE = "failure"


class RankError(RuntimeError):
    """Another rank has ended, failed or stopped answering."""


class Meeting:
    _has_joined = False

    def __init__(self, world: WorldConfig, host: str, port: int, run: str, *, serve: bool) -> None:
        """With `serve`, this process keeps the store, and a `port` of 0 picks a free one."""
        self.world, self.host, self._run = world, host, run
        descriptor = None
        if serve:  # Left to itself, torch would listen on every interface.
            family = socket.AF_INET6 if ":" in host else socket.AF_INET
            listener = socket.create_server((host, port), family=family)
            port, descriptor = listener.getsockname()[1], listener.detach()
        self._port = port
        store = TCPStore(
            host, port, is_master=serve, timeout=_START_TIMEOUT, master_listen_fd=descriptor
        )
        self._store = PrefixStore(f"twinllm/{run}", store)
        self._rounds = 0

    @classmethod
    def convene(cls, world: WorldConfig) -> Self:
        """For rank 0, which hands `variables` to the ranks that it starts."""
        return cls(world, LOOPBACK, 0, secrets.token_hex(16), serve=True)

    @classmethod
    def join(cls, world: WorldConfig) -> Self:
        """For a rank that a launcher has started."""
        if cls._has_joined:
            raise RuntimeError(
                "the other ranks ended with this process's first LLM; under torchrun, a script "
                "can build only one LLM of several ranks"
            )
        if not (host := os.environ.get("MASTER_ADDR")):
            raise ValueError("RANK and WORLD_SIZE are set, so MASTER_ADDR must be set too")
        port = read_number("MASTER_PORT")
        cls._has_joined = True
        run = (os.environ.get(f"TORCHELASTIC_{name}", "") for name in ("RUN_ID", "RESTART_COUNT"))
        has_agent = os.environ.get("TORCHELASTIC_USE_AGENT_STORE") == "True"
        return cls(world, host, port, "".join(run), serve=world.rank == 0 and not has_agent)

    def variables(self, rank: int) -> dict[str, str]:
        """What `find_world` and `join` read."""
        return {
            "RANK": str(rank),
            "WORLD_SIZE": str(self.world.size),
            "LOCAL_WORLD_SIZE": str(self.world.size),
            "MASTER_ADDR": self.host,
            "MASTER_PORT": str(self._port),
            "TORCHELASTIC_RUN_ID": self._run,
            "TORCHELASTIC_RESTART_COUNT": "",
        }

    def section(self, name: str) -> PrefixStore:
        """A part of the store for one process group."""
        return PrefixStore(name, self._store)

    def gather(self, value: bytes, check: Callable[[], None]) -> list[bytes]:
        """Every rank's value, in order. `check` is called often, and may raise to give up."""
        self._rounds += 1
        keys = [f"round/{self._rounds}/{rank}" for rank in range(self.world.size)]
        self._store.set(keys[self.world.rank], value)  # type: ignore[arg-type]
        deadline = time.monotonic() + _START_TIMEOUT.total_seconds()
        for rank, key in enumerate(keys):
            while not self._store.check([key]):
                check()
                if failure := self.failure():
                    raise RankError(failure)
                if time.monotonic() > deadline:
                    raise RankError(f"rank {rank} was not ready within {_START_TIMEOUT}")
                time.sleep(_POLL_SECONDS)
        return [self._store.get(key) for key in keys]

    def report(self, error: BaseException) -> None:
        """Leaves this rank's error for the others, unless one of them has failed first."""
        cause = f"rank {self.world.rank} failed: {type(error).__name__}: {error}"
        with suppress(RuntimeError):  # The store has ended with its owner.
            self._store.compare_set(_FAILURE, "", cause.encode(errors="replace").decode())

    def failure(self) -> str | None:
        with suppress(RuntimeError):
            if self._store.check([_FAILURE]):
                return self._store.get(_FAILURE).decode(errors="replace")
        return None
