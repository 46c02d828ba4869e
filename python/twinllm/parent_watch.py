"""Keeps a worker process from outliving the process that started it."""

import os
import threading
import time

_POLL_SECONDS = 0.1


def end_with_parent(parent: int) -> None:
    """Ends this process once `parent` has gone, whatever its other threads are stuck in.

    It does not watch a pipe's end, which a forked child of the parent would keep open.
    """

    def watch() -> None:
        while os.getppid() == parent:
            time.sleep(_POLL_SECONDS)
        os._exit(1)

    threading.Thread(target=watch, name="twinllm-parent-watch", daemon=True).start()
