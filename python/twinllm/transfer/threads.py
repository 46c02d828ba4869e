"""The threads of a transport."""

import threading
from collections.abc import Callable


class TransferThread(threading.Thread):
    """Starts at once. Closing an engine waits for these, so they must not wait for that in turn."""

    def __init__(self, target: Callable[[], None], name: str) -> None:
        # A daemon, because Python joins other threads before the exit hook that stops this one.
        super().__init__(target=target, name=name, daemon=True)
        self.start()
