"""Logged episodes: one row each, with the steps as arrays."""

import itertools
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import sqlalchemy as sa

from policyserve.encoding.episodes import Episode
from policyserve.errors import Conflict, NotFound, brief
from policyserve.registry import models
from policyserve.registry import tables as t
from policyserve.registry.database import Database, paged
from policyserve.schema.job_spec import Period
from policyserve.schema.responses import Drift, EpisodeSummary, Experience, LeftOut, Model, Page, Stored

_IDS_PER_QUERY = 5000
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


def add(database: Database, model: Model, episodes: Sequence[NewEpisode]) -> Stored:
    """Store all of them or none. `model` is as it was when they were validated."""
    c = t.episodes.c
    with database.write() as connection:
        if models.require(connection, model.name)["created_at"] != model.created_at:
            raise Conflict(f"{model.name} was deleted and declared again during this request: send it again")
        known: dict[str, str] = {}
        for start in range(0, len(episodes), _IDS_PER_QUERY):
            ids = [episode.id for episode in episodes[start : start + _IDS_PER_QUERY]]
            known.update(
                connection.execute(sa.select(c.id, c.sha256).where(c.model == model.name, c.id.in_(ids))).all()
            )
        rows = []
        for index, episode in enumerate(episodes):
            if episode.id not in known:
                known[episode.id] = episode.sha256
                rows.append((model.name, *episode))
            elif known[episode.id] != episode.sha256:
                raise Conflict(
                    f"episodes[{index}].id: {brief(episode.id)} already names an episode with other content; "
                    "give this one its own id, or delete the stored one"
                )
        if rows:
            # SQLAlchemy would take longer over each row's parameters than SQLite takes to store it.
            marks = ", ".join(["?" if database.is_sqlite else "%s"] * len(rows[0]))
            connection.exec_driver_sql(
                f"INSERT INTO episodes (model, {', '.join(NewEpisode._fields)}) VALUES ({marks})", rows
            )
    return Stored(stored=len(rows), duplicates=len(episodes) - len(rows))


def _within(model: str, since: str | None, until: str | None) -> sa.ColumnElement[bool]:
    c = t.episodes.c
    after = sa.true() if since is None else c.ended_at >= since
    return sa.and_(c.model == model, after, sa.true() if until is None else c.ended_at < until)


def summarise(database: Database, model: str, since: str | None, until: str | None) -> Experience:
    c, chosen = t.episodes.c, _within(model, since, until)
    day = sa.func.substr(c.ended_at, sa.literal_column("1"), sa.literal_column("10"))
    terms = (c.predicted_return, c.realised_return, c.realised_return * c.realised_return)
    sums = (sa.func.count(), *map(sa.func.sum, terms), sa.func.count().filter(~c.terminated))
    has_version = c.version.is_not(None)
    reasons = (~has_version, has_version & c.explored, has_version & ~c.explored & c.predicted_return.is_(None))
    totals = sa.select(sa.func.count(), sa.func.sum(c.steps), *(sa.func.count().filter(reason) for reason in reasons))
    daily = sa.select(c.version, day, *sums).where(chosen, c.predicted_return.is_not(None)).group_by(c.version, day)
    with database.read() as connection:
        models.require(connection, model)
        count, steps, *left_out = connection.execute(totals.where(chosen)).one()
        days = connection.execute(daily.order_by(c.version, day)).all()

    def drift(rows: Sequence[Any], day: str | None) -> Drift:
        episodes, predicted, realised, squares, cut = (sum(row[column] for row in rows) for column in range(2, 7))
        variance = max(squares / episodes - (realised / episodes) ** 2, 0)
        return Drift(
            version=rows[0][0],
            day=day,
            episodes=episodes,
            cut_episodes=cut,
            predicted_return=predicted / episodes,
            realised_return=realised / episodes,
            realised_return_standard_error=math.sqrt(variance / (episodes - 1)) if episodes > 1 else None,
        )

    return Experience(
        model=model,
        episodes=count,
        steps=steps or 0,
        versions=[drift(list(rows), None) for _, rows in itertools.groupby(days, lambda row: row[0])],
        days=[drift([row], row[1]) for row in days],
        left_out=LeftOut(**dict(zip(LeftOut.model_fields, left_out, strict=True))),
    )


def page(
    database: Database, model: str, since: str | None, until: str | None, cursor: int | None, limit: int
) -> Page[EpisodeSummary]:
    query = sa.select(*_SUMMARY).where(_within(model, since, until))
    with database.read() as connection:
        models.require(connection, model)
        return paged(connection, query, t.episodes.c.serial, cursor, limit, EpisodeSummary.model_validate)


def get(database: Database, model: str, episode: str) -> tuple[EpisodeSummary, Episode]:
    with database.read() as connection:
        row = connection.execute(t.episodes.select().filter_by(model=model, id=episode)).mappings().first()
    if row is None:
        raise NotFound(f"{model} has no episode {brief(episode)}")
    return EpisodeSummary.model_validate(row), Episode.unpack(row["arrays"])


def delete(database: Database, model: str, episode: str | None, since: str | None, until: str | None) -> int:
    chosen = _within(model, since, until) & (sa.true() if episode is None else t.episodes.c.id == episode)
    with database.write(essential=True) as connection:
        models.require(connection, model)
        deleted = connection.execute(t.episodes.delete().where(chosen)).rowcount
    if episode is not None and not deleted:
        raise NotFound(f"{model} has no episode {brief(episode)}")
    return deleted


class Extent(NamedTuple):
    episodes: int
    steps: int
    last_serial: int


def extent(connection: sa.Connection, model: str, period: Period | None, last_serial: int | None = None) -> Extent:
    """How much is stored, up to this episode. Serials are never reused, so only a deletion changes the answer."""
    c, period = t.episodes.c, period or Period()
    query = sa.select(sa.func.count(), sa.func.sum(c.steps), sa.func.max(c.serial))
    query = query.where(
        _within(model, period.since, period.until), sa.true() if last_serial is None else c.serial <= last_serial
    )
    return Extent(*(int(total or 0) for total in connection.execute(query).one()))


def read_between(
    database: Database, model: str, period: Period | None, after: int, last: int
) -> list[tuple[int, str, Episode]]:
    """The next few episodes as they were stored, with their ids. Short reads keep SQLite's writers moving."""
    c, period = t.episodes.c, period or Period()
    query = sa.select(c.serial, c.id, c.arrays).where(_within(model, period.since, period.until))
    query = query.where(c.serial > after, c.serial <= last).order_by(c.serial).limit(_EPISODES_PER_READ)
    with database.read() as connection:
        rows = connection.execute(query).all()
    return [(row.serial, row.id, Episode.unpack(row.arrays)) for row in rows]
