"""Joining outcomes to their decisions."""

from collections import Counter
from collections.abc import Sequence
from typing import Literal

import sqlalchemy as sa

from policyserve.errors import brief
from policyserve.registry import ledgers
from policyserve.registry import tables as t
from policyserve.registry.database import execute_plain, in_parts
from policyserve.registry.decisions import number_in
from policyserve.registry.ledgers import Ledger
from policyserve.schema.decisions import Outcome, Recorded, RefusedOutcome

_NUMBERED = sa.select(*t.decisions.c["id", "number", "made_at", "reward", "terminated"]).where(
    t.decisions.c.model == sa.bindparam("model"), t.decisions.c.number.in_(sa.bindparam("numbers", expanding=True))
)
_UPDATE = "UPDATE decisions SET reward = ?, terminated = ? WHERE model = ? AND number = ?"


def store(connection: sa.Connection, ledger: Ledger, posts: Sequence[Sequence[Outcome]]) -> list[Recorded]:
    numbers = {number_in(outcome.decision) for post in posts for outcome in post} - {None}
    found = {
        row.id: row
        for part in in_parts(list(numbers))
        for row in connection.execute(_NUMBERED, {"model": ledger.model, "numbers": part})
    }
    changed: dict[int, tuple[float | None, bool]] = {}

    def join(outcome: Outcome) -> Literal["stored", "duplicate", "unknown", "late"]:
        if (row := found.get(outcome.decision)) is None:
            return "unknown"
        reward, terminated = before = changed.get(row.number, (row.reward, row.terminated))
        after = reward if outcome.reward is None else outcome.reward, terminated or outcome.terminated
        if after == before:
            return "duplicate"
        if not ledger.is_open(row.number, row.made_at):
            return "late"
        changed[row.number] = after
        return "stored"

    replies = []
    for post in posts:
        fates = [join(outcome) for outcome in post]
        refused = [
            _refusal(ledger, index, post[index].decision, fate)
            for index, fate in enumerate(fates)
            if fate == "unknown" or fate == "late"
        ]
        replies.append(Recorded(stored=fates.count("stored"), duplicates=fates.count("duplicate"), refused=refused))
    if changed:
        execute_plain(connection, _UPDATE, [(*after, ledger.model, number) for number, after in changed.items()])
    if refusals := Counter(f"{refusal.reason}_outcomes" for reply in replies for refusal in reply.refused):
        ledgers.add(connection, ledger.model, **refusals)
    return replies


def _refusal(ledger: Ledger, index: int, decision: str, reason: Literal["unknown", "late"]) -> RefusedOutcome:
    detail = (
        f"{ledger.model} has no decision {brief(decision)}: send the id from a reply of this model's decisions"
        if reason == "unknown"
        else f"the decision's window has ended: {ledger.model} waits {ledger.reward_window_seconds:g} s for an "
        "outcome (reward_window_seconds)"
    )
    return RefusedOutcome(index=index, decision=decision, reason=reason, detail=detail)
