"""The main program of a rank that rank 0 has started. It imports torch only once it is guarded."""

import json
import os
import signal
import sys
from pkgutil import resolve_name

from twinllm.parent_watch import end_with_parent

ARGUMENTS = "TWINLLM_RANK_ARGUMENTS"


def main(parent: str, entry: str) -> None:
    # Ctrl-C reaches the whole process group, and what it ends is for rank 0 to decide.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    end_with_parent(int(parent))
    from twinllm.ranks.meeting import RankError

    try:
        resolve_name(entry)(**json.loads(os.environ.pop(ARGUMENTS)))
    except RankError:  # Rank 0 tells the user.
        os._exit(1)


if __name__ == "__main__":
    main(*sys.argv[1:])
