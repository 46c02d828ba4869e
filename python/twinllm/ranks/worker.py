"""The main program of a rank that rank 0 has started. It imports torch only once it is guarded."""

import json
import os
import signal
import sys
import threading
import time
from pkgutil import resolve_name

ARGUMENTS = "TWINLLM_RANK_ARGUMENTS"
_POLL_SECONDS = 0.1


def main(parent: str, entry: str) -> None:
    # Ctrl-C reaches the whole process group, and what it ends is for rank 0 to decide.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=_end_with, args=(int(parent),), daemon=True).start()
    from twinllm.ranks.meeting import RankError

    try:
        resolve_name(entry)(**json.loads(os.environ.pop(ARGUMENTS)))
    except RankError:  # Rank 0 tells the user.
        os._exit(1)


def _end_with(parent: int) -> None:
    """Not a pipe's end, which a forked child of the parent would keep open."""
    while os.getppid() == parent:
        time.sleep(_POLL_SECONDS)
    os._exit(1)


if __name__ == "__main__":
    main(*sys.argv[1:])
