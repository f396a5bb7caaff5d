"""Times as users write them, and as they are stored."""

from datetime import UTC, datetime
from typing import Annotated

from pydantic import AfterValidator

from policyserve.errors import brief


def timestamp(moment: datetime | None = None) -> str:
    """Times are UTC text of one width: it sorts, and SQLite cannot drop its zone."""
    return (moment or datetime.now(UTC)).astimezone(UTC).isoformat(timespec="milliseconds").replace("+00:00", "Z")


def seconds_of(stamp: str) -> float:
    """Since 1970."""
    return datetime.fromisoformat(stamp).timestamp()


def utc(text: str) -> str:
    """A time without a zone is taken as UTC."""
    try:
        moment = datetime.fromisoformat(text)
        return timestamp(moment if moment.tzinfo else moment.replace(tzinfo=UTC))
    except ValueError, OverflowError:
        raise ValueError(f"expected an ISO 8601 time such as 2027-01-01T12:00:00Z, got {brief(text)}") from None


Time = Annotated[str, AfterValidator(utc)]
