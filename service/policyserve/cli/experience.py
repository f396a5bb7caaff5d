"""Commands for logged experience."""

import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from policyserve.cli.common import (
    AsJson,
    Since,
    Until,
    Url,
    application,
    connect,
    interval_cell,
    print_json,
    print_table,
    printable,
)

if TYPE_CHECKING:
    from policyserve.schema.responses import Drift, Experience

commands = application(help="Work with logged episodes.")


def _column(meaning: str, metavar: str = "COLUMN") -> typer.models.OptionInfo:
    option: typer.models.OptionInfo = typer.Option(metavar=metavar, help=meaning, show_default=False)
    return option


@commands.command()
def upload(
    model: str,
    file: Path,
    observation: Annotated[list[str] | None, _column("What was seen, such as a,b,c.", "COLUMNS")] = None,
    action: Annotated[list[str] | None, _column("What was done on seeing it.", "COLUMNS")] = None,
    reward: Annotated[str | None, _column("The reward that followed.")] = None,
    episode: Annotated[str | None, _column("Rows with the same value in it are one episode.")] = None,
    one_step: Annotated[bool, typer.Option("--one-step", help="Each row is a whole episode.")] = False,
    one_episode: Annotated[bool, typer.Option("--one-episode", help="All rows are one long episode.")] = False,
    time: Annotated[str | None, _column("Orders the rows, and dates the episodes.")] = None,
    terminated: Annotated[str | None, _column("True in the row with which an episode ended for good.")] = None,
    probability: Annotated[str | None, _column("The chance with which the action was taken.")] = None,
    continuous: Annotated[bool, typer.Option("--continuous", help="Whole-numbered actions are amounts.")] = False,
    url: Url = None,
    as_json: AsJson = False,
) -> None:
    """Post a table (CSV, TSV or Parquet) whose columns you name, or episodes as JSON Lines or a JSON array.

    A table declares the model if it does not exist. Running the command again stores nothing twice.
    """
    from rich.console import Console
    from rich.progress import Progress

    console = Console(stderr=True)
    with Progress(console=console, transient=True, redirect_stdout=False, disable=not sys.stderr.isatty()) as bar:
        task, notes = bar.add_task("Uploading", total=file.stat().st_size), list[str]()
        stored = connect(url).upload_experience(
            model,
            file,
            lambda length: bar.advance(task, length),
            observation=_names(observation),
            action=_names(action),
            reward=reward,
            episode=episode,
            one_step=one_step,
            one_episode=one_episode,
            time=time,
            terminated=terminated,
            probability=probability,
            continuous=continuous,
            on_note=notes.append,
        )
    for note in notes:
        print(printable(note), file=sys.stderr if as_json else sys.stdout)
    if as_json:
        print_json(stored)
    else:
        print(f"Episodes stored: {stored.stored:,}. Already there: {stored.duplicates:,}.")


@commands.command()
def show(
    model: str,
    since: Since = None,
    until: Until = None,
    by_day: Annotated[bool, typer.Option("--by-day", help="A row for each day of each version.")] = False,
    url: Url = None,
    as_json: AsJson = False,
) -> None:
    """Count a model's episodes and decisions, and set each version's realised returns against its predictions."""
    found = connect(url).experience(model, since, until)
    if as_json:
        print_json(found)
        return
    print(f"Episodes: {found.episodes:,}. Steps: {found.steps:,}.")
    if (counts := found.decisions).made or counts.unknown_outcomes:
        print(
            f"Decisions: {counts.made:,}. Pending: {counts.pending:,}. Rewarded: {counts.rewarded:,}. "
            f"Given the default reward: {counts.defaulted:,}.\n"
            f"Outcomes refused as late: {counts.late_outcomes:,}. For an unknown decision: {counts.unknown_outcomes:,}."
        )
    _print_drift(found, by_day)


def _print_drift(found: Experience, by_day: bool) -> None:
    drifts = {(row.version, row.day): row for row in (found.days if by_day else found.versions)}
    unfamiliar = {
        (row.version, row.day): f"{row.unfamiliar:,} of {row.steps:,}"
        for row in (found.unfamiliar_days if by_day else found.unfamiliar)
    }
    headings = ("episodes", "predicted", "realised", "gap", "gap_interval", "changed")
    rows = [
        (
            *(key if by_day else key[:1]),
            *(_drift_cells(drifts[key]) if key in drifts else [None] * len(headings)),
            unfamiliar.get(key),
        )
        for key in sorted(drifts.keys() | unfamiliar.keys())
    ]
    keys = ("version", "day") if by_day else ("version",)
    print_table((*keys, *headings, "unfamiliar_steps"), rows, "No episode can be set against a prediction yet.")


def _drift_cells(drift: Drift) -> tuple[object, ...]:
    changed = f"by {drift.change:+.4g} on {drift.changed_on}" if drift.change is not None else drift.changed
    returns = drift.predicted_return, drift.realised_return, drift.gap
    return drift.episodes, *returns, interval_cell(drift.gap_interval), changed


def _names(options: list[str] | None) -> list[str]:
    """An option is read as a line of CSV, so a name that holds a comma goes in double quotes."""
    import csv

    return [name for names in csv.reader(options or (), skipinitialspace=True) for name in names]
