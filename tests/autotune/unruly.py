"""An object for a worker process, which misbehaves on request."""

import os
import signal
import time
from pathlib import Path

from twinllm.autotune.worker import FaultError


class Unruly:
    def __init__(self, refusal_file):
        if Path(refusal_file).exists():
            raise FileNotFoundError("told not to start")

    def act(self, how):
        match how:
            case "hang":
                time.sleep(600)
            case "crash":
                os.kill(os.getpid(), signal.SIGKILL)
            case "fault":
                raise FaultError("illegal address")
            case "raise":
                raise ZeroDivisionError("wrong")
            case "interrupt":
                time.sleep(0.1)
                os.kill(os.getppid(), signal.SIGINT)
                time.sleep(0.1)
                return "stale"
        return os.getpid()
