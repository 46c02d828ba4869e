"""The short messages by which a receiver proves its ticket and two engines agree on a route.

torch's own stores cannot carry them: they let whoever connects list and read every key.
"""

import enum
import select
import socket
import struct
import time
from contextlib import suppress

_MAGIC = b"TWK1"  # The last byte is the protocol's version.
_HEADER = struct.Struct("<4sBI")
_READ_BYTES = 2**16
MAX_SHORT_MESSAGE = 2**14
SECONDS = struct.Struct("<d")
COUNT = struct.Struct("<I")


class Message(enum.IntEnum):
    CLAIM = 1  # A ticket.
    GRANTED = 2  # The SECONDS for which its blocks stay.
    REFUSED = 3  # The cause, as text.
    RELEASE = 4
    POOL = 5  # Empty to ask; the answer is a SharedPool's handle, or empty.
    BLOCKS = 6  # The COUNT of the ticket's last blocks to send through gloo.
    GLOO = 7  # A part of gloo's rendezvous.


class Channel:
    """Whatever goes wrong with the peer raises OSError. One thread uses it; any may `interrupt`."""

    def __init__(self, connection: socket.socket, timeout: float) -> None:
        self.timeout = timeout
        self._socket = connection
        self._unread = bytearray()
        self._poll = select.poll()
        self._poll.register(connection, select.POLLIN)
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        connection.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
        self.local_host: str = connection.getsockname()[0]

    def send(self, kind: Message, body: bytes = b"") -> None:
        self._socket.settimeout(self.timeout)
        self._socket.sendall(_HEADER.pack(_MAGIC, kind, len(body)) + body)

    def receive(
        self, *kinds: Message, limit: int = MAX_SHORT_MESSAGE, timeout: float | None = None
    ) -> tuple[Message, bytes]:
        """The next message, which must be one of `kinds` and arrive whole within the timeout."""
        seconds = timeout or self.timeout
        deadline = time.monotonic() + seconds
        try:
            magic, kind, size = _HEADER.unpack(self._read(_HEADER.size, deadline))
            if magic != _MAGIC or kind not in kinds or size > limit:
                raise ConnectionError("it does not speak this version of the hand-over protocol")
            return Message(kind), self._read(size, deadline)
        except TimeoutError:
            raise TimeoutError(f"it was silent for {seconds:g} s") from None

    def wait(self, timeout: float | None = None) -> bool:
        """Whether, within `timeout`, a message has begun or the connection has ended."""
        return bool(self._unread or self._poll.poll(None if timeout is None else timeout * 1000))

    def interrupt(self) -> None:
        with suppress(OSError):
            self._socket.shutdown(socket.SHUT_RDWR)

    def close(self) -> None:
        self._socket.close()

    def _read(self, size: int, deadline: float) -> bytes:
        while len(self._unread) < size:
            if (left := deadline - time.monotonic()) <= 0:
                raise TimeoutError
            self._socket.settimeout(left)
            if not (piece := self._socket.recv(_READ_BYTES)):
                raise ConnectionError("it closed the connection")
            self._unread += piece
        data = bytes(self._unread[:size])
        del self._unread[:size]
        return data


def unpack(layout: struct.Struct, body: bytes) -> float:
    if len(body) != layout.size:
        raise ConnectionError("it sent a message of the wrong size")
    number: float = layout.unpack(body)[0]
    return number
