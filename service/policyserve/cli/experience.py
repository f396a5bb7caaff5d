"""Commands for logged experience."""

import sys
from pathlib import Path
from typing import Annotated

import typer

from policyserve.cli.common import AsJson, Url, application, connect, print_json, printable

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


def _names(options: list[str] | None) -> list[str]:
    """An option is read as a line of CSV, so a name that holds a comma goes in double quotes."""
    import csv

    return [name for names in csv.reader(options or (), skipinitialspace=True) for name in names]
