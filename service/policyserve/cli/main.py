"""The `policyserve` command."""

import sys

from policyserve.cli import jobs, models, operating
from policyserve.cli.common import application, printable
from policyserve.errors import PolicyServeError

app = application(help="Train reinforcement-learning policies, and serve their actions and return distributions.")
for group in (operating.commands, jobs.commands, models.commands):
    app.add_typer(group)
app.add_typer(models.experience_commands, name="experience")
app.add_typer(operating.registry_commands, name="registry")


def main() -> None:
    try:
        app()
    except (PolicyServeError, OSError) as error:
        sys.exit(f"Error: {printable(str(error))}")
