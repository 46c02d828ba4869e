"""Run a command in low-VRAM mode while a plain allocation holds all but 4 GiB of the GPU.

The command's own CUDA context comes out of the 4 GiB. Its exit status is passed on.
"""

import argparse
import os
import subprocess
import sys

import torch

from twinllm.low_vram import BUDGET_BYTES, VARIABLE

POLL_SECONDS = 0.02


def free_bytes() -> int:
    return torch.cuda.mem_get_info()[0]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("command", nargs=argparse.REMAINDER, help="a program and its arguments")
    command = parser.parse_args().command
    if not command:
        parser.error("name a command, such as: twinllm bench throughput")
    if not torch.cuda.is_available():
        parser.error("torch finds no GPU")
    held = torch.empty(max(free_bytes() - BUDGET_BYTES, 0), dtype=torch.uint8, device="cuda")
    left = least = free_bytes()
    print(f"Holding {held.nbytes / 2**30:.2f} GiB; {left / 2**30:.2f} GiB free", file=sys.stderr)
    with subprocess.Popen(command, env=os.environ | {VARIABLE: "1"}) as process:
        while process.poll() is None:
            least = min(least, free_bytes())
            try:
                process.wait(POLL_SECONDS)
            except (subprocess.TimeoutExpired, KeyboardInterrupt):  # It gets Ctrl-C too.
                continue
    used = (left - least) / 2**30
    print(
        f"Exit status {process.returncode}; the most seen in use: {used:.2f} GiB", file=sys.stderr
    )
    return process.returncode


if __name__ == "__main__":
    sys.exit(main())
