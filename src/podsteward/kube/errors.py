"""One class for each failure that a caller treats differently."""

from collections.abc import Collection
from contextlib import suppress

import msgspec


class ApiError(Exception):
    """ApiError is a failed call to the API server."""

    def __init__(self, message: str, *, code: int = 0, causes: Collection[str] = ()) -> None:
        super().__init__(message)
        self.code, self.causes = code, causes


class Unreachable(ApiError):
    """Unreachable means that no answer came. A write may or may not have been applied."""


class TimedOut(Unreachable):
    """TimedOut means that the answer, or its next part, did not come in time."""


class Unauthorized(ApiError):
    pass


class Forbidden(ApiError):
    pass


class NotFound(ApiError):
    pass


class Conflict(ApiError):
    """Conflict means that the object exists already, or is no longer as we saw it."""


class Gone(ApiError):
    """Gone means that the server no longer holds that version, so the caller must list again."""


class Invalid(ApiError):
    pass


class TooManyRequests(ApiError):
    pass


class ServerError(ApiError):
    pass


_BY_CODE: dict[int, type[ApiError]] = {
    400: Invalid,
    401: Unauthorized,
    403: Forbidden,
    404: NotFound,
    409: Conflict,
    410: Gone,
    422: Invalid,
    429: TooManyRequests,
}


class _Cause(msgspec.Struct):
    reason: str = ""


class _Details(msgspec.Struct):
    causes: tuple[_Cause, ...] = ()


class Status(msgspec.Struct):
    code: int = 500
    message: str = ""
    details: _Details | None = None


def error_for(code: int, body: bytes) -> ApiError:
    status = Status()
    with suppress(msgspec.DecodeError):  # A proxy on the way may answer in any form.
        status = msgspec.json.decode(body, type=Status)
    kind = _BY_CODE.get(code, ServerError if code >= 500 else ApiError)
    causes = [each.reason for each in (status.details or _Details()).causes]
    return kind(status.message or f"the API server answered HTTP {code}", code=code, causes=causes)
