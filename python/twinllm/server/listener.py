"""Runs the application on a socket, with uvicorn."""

import gc
import resource
import signal
import socket
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

import uvicorn
from starlette.types import ASGIApp

from twinllm.engine.collector import RARE_THRESHOLD
from twinllm.server.connection import Connection

_BACKLOG = 4096
# uvloop accepts one connection from a descriptor in each turn of its loop, and writing to
# hundreds of streams takes milliseconds. With copies of the descriptor a burst gets in at once.
_ACCEPTS_IN_A_TURN = 64
_MAX_OPEN_FILES = 65536
# A connection is dropped when its peer has answered nothing, or read nothing, for this long.
_SILENT_SECONDS = 60
# Longer than clients keep an idle connection, so they never send on one that is being closed.
_KEEP_ALIVE_SECONDS = 95


def bind(host: str, port: int) -> socket.socket:
    """Takes the port, without listening yet, so that a clash shows before the model loads."""
    listener = socket.socket(socket.AF_INET6 if ":" in host else socket.AF_INET)
    listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    # Connections inherit these, and so find out about a peer that vanished without a word.
    listener.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_KEEPIDLE, _SILENT_SECONDS // 2)
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_KEEPINTVL, _SILENT_SECONDS // 6)
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_USER_TIMEOUT, _SILENT_SECONDS * 1000)
    try:
        listener.bind((host, port))
    except OSError as error:
        listener.close()
        raise OSError(
            f"cannot listen on {host}:{port}: {error.strerror}; choose another --host or --port"
        ) from None
    return listener


def url_of(listener: socket.socket, scheme: str = "http") -> str:
    host, port = listener.getsockname()[:2]
    return f"{scheme}://[{host}]:{port}" if ":" in host else f"{scheme}://{host}:{port}"


class HttpServer:
    """Listens from its construction on. `options` are those of `uvicorn.Config`."""

    def __init__(self, app: ASGIApp, listener: socket.socket, **options: Any) -> None:
        config = uvicorn.Config(
            app,
            loop="uvloop",
            http=Connection,
            ws="none",
            lifespan="off",
            backlog=_BACKLOG,
            timeout_keep_alive=_KEEP_ALIVE_SECONDS,
            **options,
        )
        config.load()
        self._server = uvicorn.Server(config)
        self._listener = listener
        self.url = url_of(listener, "https" if config.is_ssl else "http")
        listener.listen(_BACKLOG)

    def stop_on_signals(self) -> None:
        """Makes SIGTERM and SIGINT end `run` once the running requests have, and not the process.

        uvicorn handles them while it runs, and raises them again afterwards.
        """
        for number in (signal.SIGTERM, signal.SIGINT):
            signal.signal(number, self._server.handle_exit)

    def run(self) -> None:
        copies = [self._listener.dup() for _ in range(_ACCEPTS_IN_A_TURN - 1)]
        self._server.run([self._listener, *copies])  # It closes them all.

    @contextmanager
    def running(self) -> Iterator[str]:
        """Serves on another thread for the length of a `with` block, and gives the URL."""
        thread = threading.Thread(target=self.run, name="twinllm-http", daemon=True)
        thread.start()
        try:
            yield self.url
        finally:
            self._server.should_exit = True
            thread.join()


def prepare_process() -> None:
    """For a process that does nothing but serve, once all is loaded."""
    # A full collection of torch's and transformers' objects would stop every stream for 0.1 s.
    gc.freeze()
    gc.set_threshold(RARE_THRESHOLD)
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    wanted = _MAX_OPEN_FILES if hard == resource.RLIM_INFINITY else min(hard, _MAX_OPEN_FILES)
    with suppress(ValueError, OSError):
        resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, wanted), hard))
