"""Commands that make decisions and report their outcomes."""

import json
import sys
from typing import Annotated

import typer

from policyserve.cli.common import AsJson, Reference, Url, application, connect, parse_json, print_json, printable
from policyserve.cli.queries import NEGATIVE_NUMBERS, ActionMask, Memory, Risk, print_memory, read_memory, read_value

commands = application()


@commands.command(context_settings=NEGATIVE_NUMBERS)
def decide(
    reference: Reference,
    observation: Annotated[str, typer.Argument(help="One observation as JSON, a label, or - to read standard input.")],
    episode: Annotated[str | None, typer.Option(help="Decisions with the same text follow each other.")] = None,
    explore: Annotated[float | None, typer.Option(help="At 1, a model needs no version.")] = None,
    action_mask: ActionMask = None,
    risk: Risk = None,
    action: Annotated[str | None, typer.Option(help="The action that you chose yourself, as JSON or a label.")] = None,
    probability: Annotated[float | None, typer.Option(help="The chance with which you chose it.")] = None,
    memory: Memory = None,
    idempotency_key: Annotated[str | None, typer.Option(help="A repeat with it gets the same decision.")] = None,
    url: Url = None,
    as_json: AsJson = False,
) -> None:
    """Make a decision that is stored to await its reward. Prints its id and its action."""
    decision = connect(url).decide(
        reference,
        read_value("the observation", observation),
        episode=episode,
        explore=explore,
        action_mask=None if action_mask is None else parse_json("--action-mask", action_mask),
        risk=risk,
        action=None if action is None else read_value("--action", action),
        probability=probability,
        memory=read_memory(memory),
        idempotency_key=idempotency_key,
    )
    if as_json:
        print_json(decision)
    else:
        print(decision.id, json.dumps(decision.action))
        print_memory(decision.memory)


@commands.command(context_settings=NEGATIVE_NUMBERS)
def outcome(
    name: str,
    decision: Annotated[str, typer.Argument(help="The decision's id.")],
    reward: Annotated[float | None, typer.Argument(help="It replaces any earlier one.")] = None,
    terminated: Annotated[bool, typer.Option("--terminated", help="The episode ended with this decision.")] = False,
    url: Url = None,
    as_json: AsJson = False,
) -> None:
    """Report what followed one decision."""
    recorded = connect(url).post_outcome(name, decision, reward, terminated)
    if as_json:
        print_json(recorded)
    else:
        print("Stored the outcome." if recorded.stored else "That outcome was there already.")


@commands.command()
def outcomes(
    name: str,
    file: Annotated[typer.FileBinaryRead, typer.Argument(help="An outcome as JSON on each line. - is standard input.")],
    url: Url = None,
    as_json: AsJson = False,
) -> None:
    """Report many outcomes. Exits with 1 if any was refused, after storing the others."""
    lines = {number: parse_json(f"line {number}", line) for number, line in enumerate(file, 1) if line.strip()}
    recorded, numbers = connect(url).post_outcomes(name, lines.values()), list(lines)
    if as_json:
        print_json(recorded)
    else:
        counts = f"{recorded.stored:,}. Already there: {recorded.duplicates:,}. Refused: {len(recorded.refused):,}."
        print(f"Outcomes stored: {counts}")
    for refusal in recorded.refused:
        print(printable(f"Error: line {numbers[refusal.index]}: {refusal.detail}"), file=sys.stderr)
    if recorded.refused:
        raise typer.Exit(1)
