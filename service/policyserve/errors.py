"""What can go wrong, in words for the user. The API maps these to status codes and the client maps them back."""

import reprlib


class PolicyServeError(Exception):
    """The base of every error whose message is meant for the user."""


class InvalidInput(PolicyServeError):
    """The request is wrong and will stay wrong."""


class NotFound(PolicyServeError):
    """Nothing has that name."""


class Conflict(PolicyServeError):
    """The request is well formed, but the thing it names is in the wrong state."""


class TooLarge(PolicyServeError):
    """The request is past a limit."""


class Unauthorized(PolicyServeError):
    """The token is missing or wrong."""


class Forbidden(PolicyServeError):
    """The caller may not do this."""


class Unavailable(PolicyServeError):
    """The registry or the server is busy or away. Trying again later may work."""


class StorageFailure(Unavailable):
    """A disk is full or a store does not work. Trying again helps only once the operator has mended it."""


def brief(value: object) -> str:
    """Quote a user's value at a length that is safe to send back."""
    shortener = reprlib.Repr()
    shortener.maxlevel, shortener.maxstring = 2, 60
    return shortener.repr(value)


STATUS_CODES: dict[type[PolicyServeError], int] = {
    Unauthorized: 401,
    Forbidden: 403,
    NotFound: 404,
    Conflict: 409,
    TooLarge: 413,
    InvalidInput: 422,
    Unavailable: 503,
    StorageFailure: 507,
}
