"""Commands for models."""

import json
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from policyserve.cli import verdicts
from policyserve.cli.common import (
    AliasName,
    AsJson,
    Reference,
    Url,
    application,
    cell,
    connect,
    parse_json,
    print_json,
    print_table,
    printable,
    with_error,
)

if TYPE_CHECKING:
    from policyserve.schema.responses import Alias, Model, Version

commands = application()

RewardWindow = Annotated[
    float | None, typer.Option(metavar="SECONDS", help="How long a decision waits for its outcome. [at first: 600]")
]
DefaultReward = Annotated[float | None, typer.Option(help="The reward of a decision that gets none. [at first: 0]")]


@commands.command()
def models(
    name: Annotated[str | None, typer.Argument(help="List this model's versions.")] = None,
    url: Url = None,
    as_json: AsJson = False,
) -> None:
    """List models, or the versions of one."""
    client = connect(url)
    if as_json:
        print_json(client.models() if name is None else client.versions(name))
    elif name is None:
        rows = [
            (
                m.name,
                m.algorithm,
                m.serving_version,
                m.best_version,
                m.latest_version,
                " ".join(f"{a}={v}" for a, v in m.aliases.items()),
            )
            for m in client.models()
        ]
        print_table(("name", "algorithm", "serving", "best", "latest", "aliases"), rows, "No models yet.")
    else:
        _show_versions(client.model(name), client.versions(name))


def _show_versions(model: Model, versions: list[Version]) -> None:
    if model.description:
        print(printable(model.description), end="\n\n")
    names = model.aliases | {"best": model.best_version}
    names |= {f"(canary of {alias})": version for alias, version in model.canaries.items()}
    rows = [
        (
            *(v.version, *(("imported", None) if v.imported else (v.job, v.step))),
            *(with_error(v.evaluation, "mean_return", "standard_error"), *verdicts.cells(v.estimate)),
            None if v.imported else v.settled,
            " ".join(alias for alias, number in names.items() if number == v.version),
        )
        for v in versions
    ]
    headings = ("version", "job", "step", "return", *verdicts.HEADINGS, "settled", "aliases")
    print_table(headings, rows, "No versions yet.")
    if versions and (verdict := verdicts.in_words(versions[-1])):
        print(f"\n{verdict}")


def _show_settings(model: Model, as_json: bool) -> None:
    if as_json:
        print_json(model)
    else:
        window, default = f"{model.reward_window_seconds:,.10g}", cell(model.default_reward)
        print(f"A decision of {model.name} waits {window} s for its outcome, and then gets the reward {default}.")


@commands.command()
def declare(
    name: str,
    observation_space: Annotated[str, typer.Option(metavar="JSON", help='Such as {"type": "box", "shape": [3]}.')],
    action_space: Annotated[str, typer.Option(metavar="JSON", help='Such as {"type": "discrete", "n": 4}.')],
    reward_window: RewardWindow = None,
    default_reward: DefaultReward = None,
    url: Url = None,
    as_json: AsJson = False,
) -> None:
    """Create a model from its spaces alone."""
    spaces = parse_json("--observation-space", observation_space), parse_json("--action-space", action_space)
    model = connect(url).declare(name, *spaces, reward_window_seconds=reward_window, default_reward=default_reward)
    if not as_json:
        print(f"Declared the model {model.name}.")
    _show_settings(model, as_json)


@commands.command()
def configure(
    name: str,
    reward_window: RewardWindow = None,
    default_reward: DefaultReward = None,
    url: Url = None,
    as_json: AsJson = False,
) -> None:
    """Show or change how a model's decisions wait for their rewards."""
    options, client = {"reward_window_seconds": reward_window, "default_reward": default_reward}, connect(url)
    changes = {field: value for field, value in options.items() if value is not None}
    _show_settings(client.describe(name, **changes) if changes else client.model(name), as_json)


@commands.command("import")
def import_policy(name: str, file: Path, url: Url = None, as_json: AsJson = False) -> None:
    """Register an ONNX policy that was trained elsewhere as a version of a declared model."""
    version = connect(url).import_policy(name, file)
    if as_json:
        print_json(version)
    else:
        reference = f"{version.model}@{version.version}"
        print(f"Imported {printable(str(file))} as {reference}. To serve it, run: policyserve promote {reference}")


def _show_alias(alias: Alias, as_json: bool) -> None:
    if as_json:
        print_json(alias)
    else:
        print(f"{alias.model}@{alias.alias} is now version {alias.version}.")


@commands.command()
def promote(
    reference: Reference,
    version: Annotated[str | None, typer.Argument(help="Instead of @7 in REF. [default: best]")] = None,
    alias: AliasName = "production",
    url: Url = None,
    as_json: AsJson = False,
) -> None:
    """Point an alias at a version."""
    name, _, selector = reference.partition("@")
    if selector and version:
        raise typer.BadParameter("give the version once: NAME@7, or NAME 7")
    client = connect(url)
    chosen = client.version(f"{name}@{version or selector or 'best'}")
    _show_alias(client.promote(name, chosen.version, alias), as_json)
    if verdict := verdicts.in_words(chosen):
        print(verdict, file=sys.stderr if as_json else sys.stdout)


@commands.command()
def rollback(
    name: str,
    alias: AliasName = "production",
    from_version: Annotated[int | None, typer.Option(help="Refuse unless the alias is at this version.")] = None,
    url: Url = None,
    as_json: AsJson = False,
) -> None:
    """Undo an alias's last move."""
    _show_alias(connect(url).rollback(name, alias, from_version), as_json)


@commands.command()
def export(
    reference: Reference,
    file: Annotated[Path | None, typer.Argument(help="[default: NAME-VERSION.onnx]")] = None,
    url: Url = None,
    as_json: AsJson = False,
) -> None:
    """Save a version's ONNX file."""
    client = connect(url)
    version = client.version(reference)
    file = file or Path(f"{version.model}-{version.version}.onnx")
    client.download(f"{version.model}@{version.version}", file)
    saved = {"file": str(file), "model": version.model, "version": version.version, "sha256": version.sha256}
    print(json.dumps(saved) if as_json else f"Saved {version.model}@{version.version} as {file}.")
