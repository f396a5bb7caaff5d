"""The `policyserve` command."""

import sys
from typing import Annotated

import typer

from policyserve.cli import canaries, decisions, experience, jobs, models, operating, queries
from policyserve.cli.common import application, printable
from policyserve.errors import PolicyServeError

app = application(help="Train reinforcement-learning policies, and serve their actions and return distributions.")
for group in (operating.commands, jobs.commands, models.commands, queries.commands, decisions.commands):
    app.add_typer(group)
app.add_typer(canaries.commands, name="canary")
app.add_typer(experience.commands, name="experience")
app.add_typer(operating.registry_commands, name="registry")


def _print_version(wanted: bool) -> None:
    if wanted:
        from importlib.metadata import version

        print(f"policyserve {version('policyserve')}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Show the version and exit.")
    ] = False,
) -> None:
    pass


def main() -> None:
    try:
        app()
    except (PolicyServeError, OSError) as error:
        sys.exit(f"Error: {printable(str(error))}")
