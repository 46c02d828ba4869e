"""Finds and waits for the processes of ranks."""

import time
from contextlib import suppress
from pathlib import Path

from tiny_models import SPEC

# Nine heads on three KV heads, which two ranks cannot divide evenly.
UNEVEN = SPEC.use_heads(9, 3, 16).use_sizes(2, 64, 104)
SMALL = {"block_size": 4, "num_kv_blocks": 64, "max_num_seqs": 8, "max_num_batched_tokens": 32}
DEADLINE = 60


def workers_of(parent):
    """The ranks that a process has started, in order."""
    found = {}
    for folder in Path("/proc").glob("[0-9]*"):
        with suppress(OSError):
            if f"twinllm.ranks.worker\0{parent}\0".encode() in (folder / "cmdline").read_bytes():
                variables = (folder / "environ").read_bytes().split(b"\0")
                found[next(v for v in variables if v.startswith(b"RANK="))] = int(folder.name)
    return [found[rank] for rank in sorted(found)]


def listening_addresses(pid):
    """The hexadecimal addresses of a process's TCP listeners."""
    sockets = {link.resolve().name for link in Path(f"/proc/{pid}/fd").iterdir()}
    tables = [path.read_text() for path in Path(f"/proc/{pid}/net").glob("tcp*")]
    rows = [line.split() for table in tables for line in table.splitlines()[1:]]
    return {r[1].split(":")[0] for r in rows if r[3] == "0A" and f"socket:[{r[9]}]" in sockets}


def wait_until(condition):
    deadline = time.monotonic() + DEADLINE
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)
