"""Options and output that the commands share."""

import json
import sys
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

if TYPE_CHECKING:
    from pydantic import BaseModel

    from policyserve.client.core import Client

Url = Annotated[str | None, typer.Option(help="The service. [default: $POLICYSERVE_URL or http://127.0.0.1:8000]")]
AsJson = Annotated[bool, typer.Option("--json", help="Print JSON for scripts.")]
Reference = Annotated[str, typer.Argument(metavar="REF", help="NAME, NAME@7, NAME@best, NAME@latest or NAME@ALIAS.")]
AliasName = Annotated[str, typer.Option("--alias")]
Since = Annotated[str | None, typer.Option("--from", metavar="TIME", help="Only episodes that ended at or after this.")]
Until = Annotated[str | None, typer.Option("--to", metavar="TIME", help="Only episodes that ended before this.")]
Home = Annotated[Path | None, typer.Option(help="Where the registry and snapshots live. [default: your data folder]")]


def application(**options: Any) -> typer.Typer:
    # Rich's help takes longer to import than all the rest, and its tracebacks would show tokens among the locals.
    return typer.Typer(
        rich_markup_mode=None, pretty_exceptions_enable=False, add_completion=False, no_args_is_help=True, **options
    )


def connect(url: str | None) -> Client:
    from policyserve.client.core import Client

    return Client(url)


def parse_json(name: str, text: str | bytes) -> Any:
    try:
        return json.loads(text)
    except (ValueError, RecursionError) as error:
        raise typer.BadParameter(f"{name} is not JSON: {error}") from None


def parse_pairs(pairs: Iterable[str] | None) -> dict[str, Any]:
    """NAME=VALUE, where a value that is not JSON is a word."""
    parsed = {}
    for pair in pairs or ():
        name, equals, text = pair.partition("=")
        if not equals:
            raise typer.BadParameter(f"expected NAME=VALUE, got {pair!r}")
        try:
            parsed[name] = json.loads(text.lower() if text in ("True", "False") else text)
        except ValueError:
            parsed[name] = text
    return parsed


def print_json(views: BaseModel | Sequence[BaseModel]) -> None:
    listed = isinstance(views, Sequence)
    print(json.dumps([view.model_dump() for view in views] if listed else views.model_dump()))  # type: ignore[union-attr]


def printable(text: str) -> str:
    """An environment's error text must not steer the terminal."""
    return "".join(character if character.isprintable() or character == "\n" else " " for character in text)


def cell(value: Any) -> str:
    if isinstance(value, bool):
        return "yes" if value else "no"
    return "-" if value is None else f"{value:.5g}" if isinstance(value, float) else printable(str(value))


def with_error(view: BaseModel | None, mean: str, error: str | None = None) -> str:
    """One of a view's fields, with its standard error where it has one."""
    value, spread = getattr(view, mean, None), getattr(view, error or f"{mean}_standard_error", None)
    return cell(value) if spread is None else f"{cell(value)} ± {float(f'{spread:.2g}'):g}"


def interval_cell(ends: Sequence[float] | None) -> str | None:
    return " to ".join(f"{end:+.4g}" for end in ends) if ends else None


def print_table(headings: Sequence[str], rows: Sequence[Sequence[Any]], when_empty: str = "") -> None:
    """Plain aligned text: rich would take seconds over thousands of rows, and would cut cells to fit a pipe."""
    if not rows:
        print(when_empty, file=sys.stderr)
        return
    lines = [[heading.upper() for heading in headings], *([cell(value) for value in row] for row in rows)]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    print("\n".join("  ".join(map(str.ljust, line, widths, strict=True)).rstrip() for line in lines))
