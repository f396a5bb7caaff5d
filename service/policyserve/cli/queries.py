"""Commands that query a policy."""

import json
import sys
from collections.abc import Iterator
from typing import Annotated, Any

import typer

from policyserve.cli.common import (
    AsJson,
    Reference,
    Url,
    application,
    cell,
    connect,
    parse_json,
    print_table,
    printable,
)

commands = application()

Observation = Annotated[
    str, typer.Argument(help="One observation or a batch as JSON, a label, or - to read standard input.")
]
ActionMask = Annotated[str | None, typer.Option(help="JSON, such as [1,0,1].")]
Risk = Annotated[float | None, typer.Option(help="Choose by the mean of this worst share of outcomes.")]
Memory = Annotated[
    str | None, typer.Option(help="For a version with history: null at an episode's first step, then the last reply's.")
]
# An observation such as -1 is no option.
NEGATIVE_NUMBERS = {"ignore_unknown_options": True}
_STATISTICS = ("mean", "std", "value_at_risk", "cvar")


def read_value(name: str, text: str) -> Any:
    """A shell takes the quotes off a label, so what is not JSON and does not begin like it is one."""
    try:
        return parse_json(name, sys.stdin.buffer.read() if text == "-" else text)
    except typer.BadParameter:
        if text == "-" or text.lstrip().startswith(("[", "{", '"')):
            raise
        return text


def read_memory(text: str | None) -> Any:
    return ... if text is None else read_value("--memory", text)


def print_memory(memory: Any) -> None:
    """Beside the output proper, which stays the same whether or not a version has history."""
    if memory is not None:
        print(f"At the next step, add: --memory '{json.dumps(memory)}'", file=sys.stderr)


def _ask(url: str | None, reference: str, route: str, observation: str, mask: str | None, **options: Any) -> Any:
    observed = read_value("the observation", observation)
    allowed = None if mask is None else parse_json("--action-mask", mask)
    policy = connect(url).policy(reference)
    return policy.ask(route, policy.document(observed, allowed, **options))


@commands.command(context_settings=NEGATIVE_NUMBERS)
def act(
    reference: Reference,
    observation: Observation,
    action_mask: ActionMask = None,
    explore: float | None = None,
    risk: Risk = None,
    memory: Memory = None,
    url: Url = None,
    as_json: AsJson = False,
) -> None:
    """Print the action for an observation."""
    reply = _ask(
        url, reference, "act", observation, action_mask, explore=explore, risk=risk, memory=read_memory(memory)
    )
    print(json.dumps(reply if as_json else reply.get("actions", reply.get("action"))))
    if as_json:
        return
    # Standard output stays the number, so that labelling a model breaks no script that reads it.
    if labels := reply.get("action_labels", reply.get("action_label")):
        print(printable(json.dumps(labels, ensure_ascii=False)), file=sys.stderr)
    print_memory(reply.get("memories", reply.get("memory")))


def _action_name(entry: dict[str, Any]) -> str:
    number, label = json.dumps(entry["action"]), entry.get("action_label")
    return number if label is None else f"{number} ({' '.join(label.split())})"


@commands.command(context_settings=NEGATIVE_NUMBERS)
def quantiles(
    reference: Reference,
    observation: Observation,
    action_mask: ActionMask = None,
    alpha: Annotated[float | None, typer.Option(help="The tail for value_at_risk and cvar. [default: 0.1]")] = None,
    risk: Risk = None,
    candidate_actions: Annotated[str | None, typer.Option(help="Continuous actions to judge, as a JSON list.")] = None,
    memory: Memory = None,
    url: Url = None,
    as_json: AsJson = False,
) -> None:
    """Print the distribution of the return that follows each action. --json adds the quantiles themselves."""
    candidates = None if candidate_actions is None else parse_json("--candidate-actions", candidate_actions)
    options = {"alpha": alpha, "risk": risk, "candidate_actions": candidates, "memory": read_memory(memory)}
    reply = _ask(url, reference, "quantiles", observation, action_mask, **options)
    if as_json:
        print(json.dumps(reply))
    else:
        _print_distributions(reply)
    for caveat in _caveats(reply):
        print(caveat, file=sys.stderr)


def _print_distributions(reply: dict[str, Any]) -> None:
    """Doubts are marked in the table itself, because standard error does not follow it into a pipe or a file."""
    rows = []
    for index, result in enumerate(reply.get("results", [reply])):
        mark = "" if reply["settled"] and result["familiar"] is not False else "~"
        for entry in result["distributions"]:
            figures = [None if entry[name] is None else mark + cell(entry[name]) for name in _STATISTICS]
            doubts = {
                "unsettled": not reply["settled"],
                "unfamiliar": result["familiar"] is False,
                "unsupported": not entry["supported"],
            }
            note = ", ".join(word for word, holds in doubts.items() if holds)
            rows.append((index, _action_name(entry), *figures, entry["action"] == result["action"], note))
    shown = slice(0 if "results" in reply else 1, None if any(row[-1] for row in rows) else -1)
    print_table(("observation", "action", *_STATISTICS, "chosen", "note")[shown], [row[shown] for row in rows])


def _caveats(reply: dict[str, Any]) -> Iterator[str]:
    from policyserve.client.policies import unsettled_notice

    results = reply.get("results", [reply])
    if not reply["settled"]:
        yield unsettled_notice(f"{reply['model']}@{reply['version']}")
    if any(result["familiar"] is False for result in results):
        yield "An unfamiliar observation lies far from all that the version learned from, so its figures are guesses."
    if any(not entry["supported"] for result in results for entry in result["distributions"]):
        yield "An unsupported action has no figures, because the data hardly holds it at that observation."
