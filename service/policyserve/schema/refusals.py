"""Pydantic's findings in a user's words."""

from collections.abc import Sequence
from typing import Any

from pydantic import BaseModel, ValidationError

from policyserve.errors import InvalidInput, brief

_MOST_CAUSES = 5

NAME_PATTERN = r"^[A-Za-z0-9][A-Za-z0-9_.-]{0,99}$"
EPISODE_ID_PATTERN = r"^[^\x00-\x1f\x7f]{1,200}$"
DESCRIPTION_PATTERN = r"^[^\x00-\x08\x0b\x0c\x0e-\x1f\x7f]*$"
DEVICE_PATTERN = r"^(cpu|cuda(:[1-9]?[0-9])?)$"
PATTERNS_IN_WORDS = {
    DEVICE_PATTERN: "cpu, cuda, or cuda:N with the number of a GPU",
    NAME_PATTERN: "up to 100 letters, digits, dots, dashes and underscores, the first a letter or a digit",
    EPISODE_ID_PATTERN: "1 to 200 characters, with no line break, tab or other control character",
    DESCRIPTION_PATTERN: "text with no control characters but line breaks and tabs",
}
_EXPECTED = {"model_type": "an object", "list_type": "a list"}


def validated[Model: BaseModel](model: type[Model], body: Any) -> Model:
    try:
        return model.model_validate(body)
    except ValidationError as error:
        raise InvalidInput(explain([cause | {"loc": ("body", *cause["loc"])} for cause in error.errors()])) from None


def explain(causes: Sequence[Any]) -> str:
    """Each with its field, what was expected and what came."""
    lines = []
    for cause in causes[:_MOST_CAUSES]:
        location = [f"[{part}]" if isinstance(part, int) else f".{part:.60}" for part in cause["loc"]]
        where, context = "".join(location[1:] or location).lstrip("."), cause.get("ctx", {})
        expected = _EXPECTED.get(cause["type"]) or PATTERNS_IN_WORDS.get(context.get("pattern"))
        match cause["type"]:
            case "extra_forbidden":
                lines.append(f"{where}: unknown key; /docs lists the keys")
            case "missing":
                lines.append(f"{where}: required, but missing")
            case "value_error":
                lines.append(f"{where}: {cause['msg'].removeprefix('Value error, ')}")
            case _:
                fault = f"expected {expected}" if expected else f"{cause['msg']:.300}"
                lines.append(f"{where}: {fault}, got {brief(cause.get('input'))}")
    return "; ".join(lines)
