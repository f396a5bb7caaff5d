"""Commands that run the service or work on its registry directly."""

from pathlib import Path
from typing import Annotated

import typer

from policyserve.cli.common import Home, application, print_table

commands = application()
registry_commands = application(help="Work on a whole registry.")

MaxJobs = Annotated[int | None, typer.Option(help="Jobs at a time. [default: one fewer than the cores]")]
EnvModules = Annotated[
    list[str] | None, typer.Option(help="A module or .py file that calls gymnasium.register. May be repeated.")
]


def _absolute(modules: list[str] | None) -> list[str] | None:
    return modules and [str(Path(module).absolute()) if module.endswith(".py") else module for module in modules]


@commands.command()
def serve(
    home: Home = None,
    host: Annotated[
        str | None, typer.Option(help="Any but loopback needs POLICYSERVE_TOKEN. [default: 127.0.0.1]")
    ] = None,
    port: Annotated[int | None, typer.Option(help="[default: 8000]")] = None,
    workers: Annotated[int | None, typer.Option(help="API processes. [default: 1]")] = None,
    max_jobs: MaxJobs = None,
    env_module: EnvModules = None,
    no_trainer: Annotated[bool, typer.Option("--no-trainer", help="Run only the API.")] = False,
    demo: Annotated[bool, typer.Option("--demo", help="Queue two example jobs if the registry is empty.")] = False,
) -> None:
    """Run the API and a trainer."""
    from policyserve.runtime.settings import Settings
    from policyserve.supervisor import serve

    listening = {"host": host, "port": port, "workers": workers}
    training = {"max_jobs": max_jobs, "env_module": _absolute(env_module), "no_trainer": no_trainer, "demo": demo}
    raise typer.Exit(serve(Settings.load(home=home, **listening, **training)))


@commands.command()
def trainer(
    home: Home = None,
    max_jobs: MaxJobs = None,
    env_module: EnvModules = None,
    ray: Annotated[
        str | None, typer.Option(metavar="ADDRESS", help="Run each job as a task on this Ray cluster.")
    ] = None,
) -> None:
    """Run a trainer alone."""
    from policyserve.runtime.settings import Settings
    from policyserve.supervisor import become_trainer

    become_trainer(Settings.load(home=home, max_jobs=max_jobs, env_module=_absolute(env_module), ray=ray))


def _report(counts: dict[str, int], done: str) -> None:
    print_table(("contents", "count"), list(counts.items()))
    print(done)


@commands.command()
def backup(file: Path, home: Home = None) -> None:
    """Write the registry and the snapshots to a new file, while the service runs."""
    from policyserve.registry.backups import back_up
    from policyserve.registry.copying import open_existing
    from policyserve.runtime.settings import Settings
    from policyserve.runtime.snapshots import SnapshotStore

    settings = Settings.load(home=home)
    counts = back_up(open_existing(settings.registry_url), SnapshotStore(settings.snapshots_url), file.absolute())
    _report(counts, f"Backed up to {file}.")


@commands.command()
def restore(file: Path, home: Home = None) -> None:
    """Fill an empty registry from a backup."""
    from policyserve.registry.backups import restore
    from policyserve.registry.database import Database
    from policyserve.runtime.settings import Settings
    from policyserve.runtime.snapshots import SnapshotStore

    settings = Settings.load(home=home)
    settings.make_home()
    counts = restore(file.absolute(), Database(settings.registry_url), SnapshotStore(settings.snapshots_url))
    _report(counts, f"Restored from {file}.")


@registry_commands.command("copy")
def copy_registry(
    target: Annotated[str | None, typer.Argument(help="A database URL. [default: $POLICYSERVE_DATABASE_URL]")] = None,
    home: Home = None,
) -> None:
    """Copy the home's SQLite registry into an empty PostgreSQL database, and check the copy."""
    from policyserve.registry.copying import copy, open_existing
    from policyserve.registry.database import Database
    from policyserve.runtime.settings import Settings

    settings = Settings.load(home=home, database_url=target)
    if settings.database_url is None:
        raise typer.BadParameter("set POLICYSERVE_DATABASE_URL to the database to copy into")
    counts = copy(open_existing(settings.local_registry_url), Database(settings.registry_url))
    _report(counts, "Copied and checked. The SQLite registry is unchanged.")
