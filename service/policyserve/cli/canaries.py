"""Commands for canaries."""

from typing import TYPE_CHECKING, Annotated

import typer

from policyserve.cli.common import (
    AliasName,
    AsJson,
    Reference,
    Url,
    application,
    cell,
    connect,
    interval_cell,
    print_json,
    print_table,
    printable,
)

if TYPE_CHECKING:
    from policyserve.schema.canaries import Canary

commands = application(help="Try a version on a share of an alias's decisions.")

Promote = Annotated[str | None, typer.Option(help="when_better moves the alias by itself. [default: never]")]


def _show(canary: Canary, as_json: bool) -> None:
    if as_json:
        print_json(canary)
        return
    print(
        f"Version {canary.version} against {canary.baseline_version}, on {canary.share * 100:g}% of "
        f"{canary.model}@{canary.alias}: {canary.state}, with the verdict {canary.verdict}."
    )
    if canary.difference is not None:
        print(
            f"Mean return {cell(canary.canary_return)} in {canary.canary_episodes:,} episodes, "
            f"against {cell(canary.baseline_return)} in {canary.baseline_episodes:,}."
        )
    if canary.interval:
        print(f"95% interval of the difference {interval_cell(canary.interval)}.")
    print(printable(canary.reason))


@commands.command()
def start(
    reference: Reference,
    share: Annotated[float | None, typer.Option(help="Of the alias's episodes. [default: 0.1]")] = None,
    promote: Promote = None,
    alias: AliasName = "production",
    url: Url = None,
    as_json: AsJson = False,
) -> None:
    """Start a canary with a version, by default the latest."""
    name, _, version = reference.partition("@")
    _show(connect(url).start_canary(name, version or "latest", share=share, promote=promote, alias=alias), as_json)


@commands.command()
def show(name: str, alias: AliasName = "production", url: Url = None, as_json: AsJson = False) -> None:
    """Show the evidence of an alias's newest canary. It is valid however often you look."""
    _show(connect(url).canary(name, alias), as_json)


@commands.command()
def end(name: str, alias: AliasName = "production", url: Url = None, as_json: AsJson = False) -> None:
    """End a canary, and leave the alias where it is."""
    _show(connect(url).end_canary(name, alias), as_json)


@commands.command("list")
def list_canaries(name: str, url: Url = None, as_json: AsJson = False) -> None:
    """List a model's canaries, newest first."""
    canaries = connect(url).canaries(name)
    if as_json:
        print_json(canaries)
        return
    fields = ("alias", "version", "baseline_version", "share", "state", "episodes", "difference", "verdict")
    rows = [(*(getattr(canary, field) for field in fields), interval_cell(canary.interval)) for canary in canaries]
    print_table((*fields, "interval"), rows, f"No canaries. Try: policyserve canary start {printable(name)}")
