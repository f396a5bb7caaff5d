"""Logged episodes: one row each, with the steps as arrays."""

from collections.abc import Sequence
from typing import NamedTuple

import sqlalchemy as sa

from policyserve.encoding.episodes import Episode
from policyserve.errors import Conflict, NotFound, brief
from policyserve.policy import drift
from policyserve.registry import ledgers, models, totals
from policyserve.registry import tables as t
from policyserve.registry.database import Database, execute_plain, in_parts, marks, paged
from policyserve.schema.job_spec import Period
from policyserve.schema.responses import DecisionCounts, EpisodeSummary, Experience, Model, Page, Stored
from policyserve.schema.times import seconds_of

_EPISODES_PER_READ = 500
_SUMMARY = t.episodes.c[("serial", *EpisodeSummary.model_fields)]


class NewEpisode(NamedTuple):
    id: str
    sha256: str
    """Of all that the user sent, which tells a duplicate from a clash."""
    steps: int
    total_reward: float
    terminated: bool
    version: int | None
    explored: bool
    ended_at: str
    predicted_return: float | None
    realised_return: float | None
    arrays: bytes
    unfamiliar_steps: int | None = None


def add(database: Database, model: Model, episodes: Sequence[NewEpisode]) -> Stored:
    """Store all of them or none. `model` is as it was when they were validated."""
    with database.write() as connection:
        models.require_same(connection, model)
        known, new = stored_digests(connection, model.name, episodes), []
        for index, episode in enumerate(episodes):
            if episode.id not in known:
                known[episode.id] = episode.sha256
                new.append(episode)
            elif known[episode.id] != episode.sha256:
                raise Conflict(
                    f"episodes[{index}].id: {brief(episode.id)} already names an episode with other content; "
                    "give this one its own id, or delete the stored one"
                )
        insert(connection, model.name, new)
    return Stored(stored=len(new), duplicates=len(episodes) - len(new))


def stored_digests(connection: sa.Connection, model: str, episodes: Sequence[NewEpisode]) -> dict[str, str]:
    """By id, for those of the ids that are taken."""
    c, known = t.episodes.c, dict[str, str]()
    for ids in in_parts([episode.id for episode in episodes]):
        known.update(connection.execute(sa.select(c.id, c.sha256).where(c.model == model, c.id.in_(ids))).all())
    return known


def insert(connection: sa.Connection, model: str, episodes: Sequence[NewEpisode]) -> None:
    """It needs an exclusive transaction."""
    if episodes:
        before = connection.scalar(sa.select(sa.func.max(t.episodes.c.serial))) or 0
        fields = ("model", *NewEpisode._fields)
        statement = f"INSERT INTO episodes ({', '.join(fields)}) VALUES ({marks(len(fields))})"
        execute_plain(connection, statement, [(model, *episode) for episode in episodes])
        totals.include(connection, model, t.episodes.c.serial > before)


def summarise(database: Database, model: str, since: str | None, until: str | None) -> Experience:
    with database.read() as connection:
        models.require(connection, model)
        days, decisions = totals.by_day(connection, model, since, until), ledgers.counts(connection, model)
    return drift.summarise(model, days, decisions.get(model, DecisionCounts()))


def page(
    database: Database, model: str, since: str | None, until: str | None, cursor: int | None, limit: int
) -> Page[EpisodeSummary]:
    c = t.episodes.c
    with database.read() as connection:
        models.require(connection, model)
        before, last = totals.span(connection, model, since, until)
        query = sa.select(*_SUMMARY).where(totals.within(model, since, until), c.serial <= last)
        return paged(connection, query, c.serial, max(cursor or 0, before), limit, EpisodeSummary.model_validate)


def get(database: Database, model: str, episode: str) -> tuple[EpisodeSummary, Episode]:
    with database.read() as connection:
        row = connection.execute(t.episodes.select().filter_by(model=model, id=episode)).mappings().first()
    if row is None:
        raise NotFound(f"{model} has no episode {brief(episode)}")
    return EpisodeSummary.model_validate(row), Episode.unpack(row["arrays"])


def delete_one(database: Database, model: str, episode: str) -> None:
    c = t.episodes.c
    with database.write(essential=True) as connection:
        models.require(connection, model)
        if (serial := connection.scalar(sa.select(c.serial).filter_by(model=model, id=episode))) is None:
            raise NotFound(f"{model} has no episode {brief(episode)}")
        _delete_in_block(connection, model, totals.block_of(serial), c.serial == serial)


def delete(database: Database, model: str, since: str | None, until: str | None) -> int:
    """A block at a time, so that decisions are stored in between. After a failure, the same call deletes the rest."""
    c = t.decisions.c
    with database.write(essential=True) as connection:
        models.require(connection, model)
        if until is None:
            # Every episode that is still pending will end within the period.
            ledgers.drop_pending(connection, model)
        after = sa.true() if since is None else c.made_at >= seconds_of(since)
        before = sa.true() if until is None else c.made_at < seconds_of(until)
        connection.execute(t.decisions.delete().where(ledgers.by_index(model, c.stored_as == ""), after, before))
        blocks = totals.blocks(connection, model, since, until)
    deleted = 0
    for block in blocks:
        database.give_way()
        with database.write(essential=True) as connection:
            deleted += _delete_in_block(connection, model, block, totals.within(model, since, until))
    return deleted


def _delete_in_block(connection: sa.Connection, model: str, block: int, condition: sa.ColumnElement[bool]) -> int:
    chosen = condition & totals.in_block(block)
    their_ids = sa.select(t.episodes.c.id).where(chosen)
    connection.execute(t.decisions.delete().filter_by(model=model).where(t.decisions.c.stored_as.in_(their_ids)))
    deleted = connection.execute(t.episodes.delete().where(chosen)).rowcount
    totals.recount(connection, model, block)
    return deleted


def read_between(
    database: Database, model: str, period: Period | None, after: int, last: int
) -> list[tuple[int, str, Episode]]:
    """The next few episodes as they were stored, with their ids. Short reads keep SQLite's writers moving."""
    c, period = t.episodes.c, period or Period()
    query = sa.select(c.serial, c.id, c.arrays).where(totals.within(model, period.since, period.until))
    with database.read() as connection:
        after = after or totals.span(connection, model, period.since, period.until)[0]
        query = query.where(c.serial > after, c.serial <= last).order_by(c.serial).limit(_EPISODES_PER_READ)
        rows = connection.execute(query).all()
    return [(row.serial, row.id, Episode.unpack(row.arrays)) for row in rows]
