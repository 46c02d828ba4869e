"""Errors in OpenAI's shape."""

import json
from collections.abc import Mapping

from starlette.responses import Response

_TYPES = {401: "authentication_error", 429: "rate_limit_error"}
_MAX_MESSAGE_LENGTH = 1000  # A message may quote the request.


class ApiError(Exception):
    def __init__(
        self,
        status: int,
        message: str,
        *,
        param: str | None = None,
        code: str | None = None,
        headers: Mapping[str, str] | None = None,
    ) -> None:
        super().__init__(message)
        self.status = status
        self.param = param
        self.code = code
        self.headers = headers

    def to_json(self) -> str:
        kind = "server_error" if self.status >= 500 else "invalid_request_error"
        error = {
            "message": str(self)[:_MAX_MESSAGE_LENGTH],
            "type": _TYPES.get(self.status, kind),
            "param": self.param and self.param[:_MAX_MESSAGE_LENGTH],
            "code": self.code,
        }
        return json.dumps({"error": error})

    def response(self) -> Response:
        return Response(self.to_json(), self.status, self.headers, "application/json")
