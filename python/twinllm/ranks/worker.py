"""The main program of a rank that rank 0 has started. It imports torch only once it is guarded."""

import json
import os
import re
import signal
import sys
import threading
from pathlib import Path
from pkgutil import resolve_name

from twinllm.parent_watch import end_with_parent

ARGUMENTS = "TWINLLM_RANK_ARGUMENTS"


def main(parent: str, entry: str) -> None:
    # Ctrl-C reaches the whole process group, and what it ends is for rank 0 to decide.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    # Before any thread starts, so that all inherit it.
    signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTERM])
    threading.Thread(target=_await_sigterm, args=(int(parent),), daemon=True).start()
    end_with_parent(int(parent))
    from twinllm.ranks.meeting import RankError

    try:
        resolve_name(entry)(**json.loads(os.environ.pop(ARGUMENTS)))
    except RankError:  # Rank 0 tells the user.
        os._exit(1)


def _await_sigterm(parent: int) -> None:
    """systemd signals every process of a service. A server needs its ranks to end its requests."""
    while signal.sigwait([signal.SIGTERM]) and _catches_sigterm(parent):
        pass
    signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGTERM])
    signal.raise_signal(signal.SIGTERM)


def _catches_sigterm(pid: int) -> bool:
    try:
        status = Path(f"/proc/{pid}/status").read_bytes()
    except OSError:
        return False
    caught = re.search(rb"^SigCgt:\s*(\w+)", status, re.MULTILINE)
    return caught is not None and bool(int(caught[1], 16) & 1 << (signal.SIGTERM - 1))


if __name__ == "__main__":
    main(*sys.argv[1:])
