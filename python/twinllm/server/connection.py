"""uvicorn's HTTP/1.1 connection, with two mends."""

import re
from http import HTTPStatus

from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

from twinllm.server.errors import ApiError
from twinllm.server.settings import MAX_HEAD_BYTES

_END_OF_HEAD = b"\r\n\r\n"
_UPGRADE = re.compile(rb"\r\nupgrade:[^\r]*(?=\r\n)", re.IGNORECASE)


class Connection(HttpToolsProtocol):
    """Bounds a request's head, and declines an offer of another protocol.

    Java's client offers HTTP/2 by default, and httptools drops the body of a request that does.
    """

    _head_bytes: int | None = 0  # None while a body arrives.
    _last_bytes = b""  # Of a head so far, whose end may be split between two reads.

    def data_received(self, data: bytes | memoryview) -> None:
        if self._head_bytes is not None:
            seen = self._last_bytes + data
            rest = seen.partition(_END_OF_HEAD)[2]
            head = bytes(data[: len(data) - len(rest)])
            self._head_bytes += len(head)
            self._last_bytes = seen[1 - len(_END_OF_HEAD) :]
            if self._head_bytes > MAX_HEAD_BYTES:
                self._refuse_head()
                return
            data = _UPGRADE.sub(b"", head) + rest
        super().data_received(bytes(data))

    def on_headers_complete(self) -> None:
        self._head_bytes = None
        super().on_headers_complete()

    def on_message_complete(self) -> None:
        self._head_bytes, self._last_bytes = 0, b""
        super().on_message_complete()

    def _refuse_head(self) -> None:
        status = HTTPStatus.REQUEST_HEADER_FIELDS_TOO_LARGE
        body = ApiError(status, f"the URL and headers have over {MAX_HEAD_BYTES} bytes").to_json()
        self.transport.write(
            f"HTTP/1.1 {status.value} {status.phrase}\r\ncontent-type: application/json\r\n"
            f"content-length: {len(body)}\r\nconnection: close\r\n\r\n{body}".encode()
        )
        self.transport.close()
