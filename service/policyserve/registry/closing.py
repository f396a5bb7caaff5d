"""Closing decisions whose window has ended, in three transactions, so that no lock is held while episodes are built.

`seal` stops them from taking outcomes, `read` gives the episodes that end among them, and `finish` stores those, unless
another process has done so first.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import sqlalchemy as sa

from policyserve.registry import canaries, experience, ledgers
from policyserve.registry import tables as t
from policyserve.registry.database import Database, execute_plain, in_parts
from policyserve.registry.experience import NewEpisode
from policyserve.registry.ledgers import Ledger

type _Row = sa.Row[Any, *tuple[Any, ...]]
_CLAIM_SECONDS = 2
_LONGEST_NAME = 170

_c, _later, _next = t.decisions.c, t.decisions.alias("later"), t.decisions.alias("following")
_READ = [column for column in _c if column.name not in ("model", "key_digest", "request_digest", "stored_as")]
# By way of its number, which the index of episodes holds. Asked for its step, SQLite would scan all later decisions.
_NEXT = sa.select(sa.func.min(_later.c.number)).correlate(t.decisions)
_NEXT = _NEXT.where(_later.c.model == _c.model, _later.c.episode == _c.episode, _later.c.number > _c.number)
_NEXT_STEP = sa.select(_next.c.step).where(_next.c.model == _c.model, _next.c.number == _NEXT.scalar_subquery())
_CLOSE = "UPDATE decisions SET observation = NULL, mask = NULL, episode = NULL, stored_as = {} WHERE model = ? AND {}"
# As `ledgers.by_index` does. Given the bound on the number itself, SQLite would scan all earlier decisions.
_UP_TO_ITS_END = "number IN (SELECT number FROM decisions WHERE model = ? AND episode = ? AND number <= ?)"


class Ended(NamedTuple):
    """The decisions of one episode, in order."""

    decisions: list[_Row]
    rewards: list[float]

    @property
    def terminated(self) -> bool:
        last = self.decisions[-1]
        return last.episode is None or bool(last.terminated)

    @property
    def steps(self) -> int:
        """Nothing is known to follow the last decision of a cut episode, so it gives only the final observation."""
        return len(self.decisions) - (not self.terminated)

    @property
    def id(self) -> str:
        """A caller may use a name again, so the first decision's id goes with it."""
        first = self.decisions[0]
        return str(first.id) if first.episode is None else f"{first.episode[:_LONGEST_NAME]}@{first.id}"


class Sweep(NamedTuple):
    ledger: Ledger
    last: int
    """The number up to which it has passed the decisions."""
    ended: list[Ended]


def _is_claimed(ledger: Ledger) -> bool:
    return ledger.claimed_at is not None and abs(ledger.now - ledger.claimed_at) < _CLAIM_SECONDS


def waits(database: Database) -> dict[str, float]:
    """For each model that has decisions to close, the seconds until there is work, or 0."""
    with database.read() as connection:
        return {
            ledger.model: 0 if ledger.sealed > ledger.swept else max(oldest - ledger.cutoff, 0)
            for ledger, oldest in ledgers.unswept(connection)
            if not _is_claimed(ledger)
        }


def seal(database: Database, model: str, most: int) -> Ledger | None:
    """None where nothing is due, or another process is at it."""
    with database.write(exclusive=False) as connection:
        ledger = ledgers.lock(connection, model)
        upcoming = (_c.model == model) & _c.number.between(ledger.sealed + 1, ledger.swept + most)
        due = connection.scalar(sa.select(sa.func.max(_c.number)).where(upcoming, _c.made_at <= ledger.cutoff))
        sealed = due or ledger.sealed
        if sealed == ledger.swept or _is_claimed(ledger):
            return None
        ledgers.change(connection, model, sealed=sealed, claimed_at=ledger.now)
        return ledger._replace(sealed=sealed)


def read(database: Database, ledger: Ledger, most: int) -> Sweep:
    """The episodes that end among the sealed decisions. It stops once they hold `most` decisions."""
    of_model = _c.model == ledger.model
    next_step = sa.case((_c.episode.is_not(None), _NEXT_STEP.scalar_subquery()))
    sealed = sa.select(*_READ, next_step.label("next_step")).order_by(_c.number)
    with database.read(isolated=True) as connection:
        rows = connection.execute(sealed.where(of_model, _c.number.between(ledger.swept + 1, ledger.sealed))).all()
        last, ends, size = ledger.sealed, {}, 0
        for row in rows:
            if row.terminated or not row.next_step:
                ends[row.number] = row.episode
                if (size := size + row.step + 1) >= most:
                    last = row.number
                    break
        earlier = [
            row
            for names in in_parts(list(set(ends.values()) - {None}))
            for row in connection.execute(
                sa.select(*_READ).where(
                    ledgers.by_index(ledger.model, _c.episode.in_(names), _c.number <= ledger.swept)
                )
            )
        ]
    going: dict[str | None, list[_Row]] = {}
    ended = []
    for row in (*sorted(earlier, key=lambda row: row.number), *rows):
        going.setdefault(row.episode, []).append(row)
        if row.number in ends:
            decisions = going.pop(row.episode)
            rewards = [ledger.default_reward if each.reward is None else each.reward for each in decisions]
            ended.append(Ended(decisions, rewards))
    return Sweep(ledger, last, ended)


def finish(database: Database, sweep: Sweep, episodes: Sequence[NewEpisode]) -> None:
    model, swept = sweep.ledger.model, sweep.ledger.swept
    closed = [decision for ended in sweep.ended for decision in ended.decisions]
    defaulted = sum(decision.reward is None for decision in closed)
    named = [
        (ended.id if ended.steps else "", model, model, last.episode, last.number)
        for ended in sweep.ended
        if (last := ended.decisions[-1]).episode is not None
    ]
    returns = [
        canaries.Return(decision.canary, decision.number, decision.version, sum(ended.rewards))
        for ended in sweep.ended
        for decision in ended.decisions
        if decision.canary is not None
    ]
    with database.write() as connection:
        # Only exclusive writers change this, so on PostgreSQL new decisions need not wait for the ledger meanwhile.
        if connection.scalar(sa.select(t.ledgers.c.swept).filter_by(model=model)) != swept:
            return
        # A caller may have logged the same episode itself, under its decision's id.
        taken = experience.stored_digests(connection, model, episodes)
        experience.insert(connection, model, [episode for episode in episodes if episode.id not in taken])
        single = _CLOSE.format("id", "number > ? AND number <= ? AND episode IS NULL")
        execute_plain(connection, single, (model, swept, sweep.last))
        if named:
            execute_plain(connection, _CLOSE.format("?", _UP_TO_ITS_END), named)
        canaries.count(connection, model, returns)
        ledgers.add(connection, model, pending=-len(closed), rewarded=len(closed) - defaulted, defaulted=defaulted)
        ledgers.change(connection, model, swept=sweep.last, claimed_at=None)
