"""How an engine takes part in hand-overs."""

from dataclasses import dataclass

_MAX_SECONDS = 24 * 3600


@dataclass(frozen=True)
class KVTransferConfig:
    role: str
    """A "prefill" engine listens and issues tickets. Both it and a "decode" engine take them."""
    host: str = "127.0.0.1"
    """Where a prefill engine listens. Its tickets carry this address."""
    port: int = 0
    """0 takes any free port."""
    hold_time: float = 60.0
    """Seconds for which a prefill engine holds blocks for a pull to start, and again to end."""
    timeout: float = 10.0
    """Seconds of silence after which a peer counts as dead."""
    direct: bool = True
    """On one host, read blocks straight from the other engine's pool. Both must allow it."""

    def __post_init__(self) -> None:
        if self.role not in ("prefill", "decode"):
            raise ValueError(f"role must be 'prefill' or 'decode', not {self.role!r}")
        for name in ("hold_time", "timeout"):
            if not 0.001 <= (seconds := getattr(self, name)) <= _MAX_SECONDS:
                raise ValueError(f"{name} must be from 0.001 to {_MAX_SECONDS} s, not {seconds}")
        if not isinstance(self.port, int) or not 0 <= self.port <= 0xFFFF:
            raise ValueError(f"port must be from 0 to 65535, not {self.port!r}")
        for name in ("host", "port", "hold_time"):
            if self.role == "decode" and getattr(self, name) != getattr(KVTransferConfig, name):
                raise ValueError(f"{name} is for the prefill role; a decode engine does not listen")
