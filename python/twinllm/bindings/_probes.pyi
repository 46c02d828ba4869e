# Generated from the compiled module by `make stubs`. Do not edit.
"""Functions that do next to nothing, to time and test the boundary itself."""

import datetime
import twinllm.bindings
import twinllm.protocols

def count_instances() -> dict[str, int]:
    """The objects alive, by class."""

def count_tokens(tokens: twinllm.protocols.Integers) -> int:
    """Converts with twinllm's caster."""

def count_tokens_stock(tokens: object) -> int:
    """Converts with the binding library's caster."""

def echo_bytes(value: bytes) -> bytes:
    """Converts there and back."""

def echo_duration(value: datetime.timedelta | float) -> datetime.timedelta:
    """Converts there and back."""

def echo_tensor(value: twinllm.protocols.SupportsDLPack) -> twinllm.bindings.Tensor:
    """Converts there and back."""

def echo_text(value: str) -> str:
    """Converts there and back."""

def echo_tokens(value: twinllm.protocols.Integers) -> list[int]:
    """Converts there and back."""

def stream_of(tensor: twinllm.protocols.SupportsDLPack) -> int:
    """The stream on which work on this tensor would be queued."""

def take_nothing() -> None:
    """Does nothing."""

def take_tensor(tensor: twinllm.protocols.SupportsDLPack) -> None:
    """Only converts."""

def throw_int() -> None:
    """Throws what is not a std::exception."""

def wait(timeout: datetime.timedelta | float | None) -> None:
    """Blocks until the timeout."""
