"""Starting and stopping canaries, counting their episodes, and acting on the verdict."""

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

import sqlalchemy as sa

from policyserve.errors import Conflict, NotFound
from policyserve.policy.confidence_sequence import Moments
from policyserve.registry import aliases, canary_state, models, versions
from policyserve.registry import tables as t
from policyserve.registry.database import Database, paged
from policyserve.schema.canaries import Canary
from policyserve.schema.job_spec import CanaryTerms
from policyserve.schema.responses import Page
from policyserve.schema.times import timestamp

_GROWTH_BETWEEN_POINTS = 1.05
# Of a version's episodes, this share may still be going on without holding up the count.
_STRAGGLERS = 0.05
_NO_FRONTIER = 2**62


class Return(NamedTuple):
    """Of an episode that has ended. `number` is that of the decision at which the canary drew its version."""

    canary: int
    number: int
    version: int
    total_reward: float


def begin(
    connection: sa.Connection, model: str, alias: str, version: int, terms: CanaryTerms, job: int | None = None
) -> None:
    """It replaces the alias's running canary."""
    baseline = models.pointers_of(connection, model).served_by(alias)
    if baseline is None:
        raise Conflict(
            f"{model}@{alias} serves no version that a canary could be compared with: "
            f"set it with PUT /v1/models/{model}/aliases/{alias}"
        )
    if baseline == version:
        raise Conflict(f"{model}@{alias} serves version {version} already: a canary needs another one")
    aliases.move_to(connection, model, alias, baseline, "It was being served, and stays as a canary's baseline.")
    if (earlier := canary_state.running(connection, model, alias)) is not None:
        canary_state.end(connection, earlier, "replaced", f"A new canary of version {version} took its place.")
    connection.execute(
        t.canaries.insert().values(
            model=model,
            alias=alias,
            version=version,
            baseline_version=baseline,
            share=terms.share,
            promote=terms.promote,
            state="running",
            job=job,
            later_jobs=earlier["later_jobs"] if earlier and job else 0,
            canary_moments=Moments(),
            baseline_moments=Moments(),
            started_at=timestamp(),
            history=[],
        )
    )
    models.touch(connection, model)


def put(database: Database, model: str, alias: str, version: int, terms: CanaryTerms) -> Canary:
    """Another share starts afresh: if returns change over time, episodes under two shares would not compare fairly."""
    with database.write() as connection:
        versions.require(connection, model, str(version))
        row = canary_state.running(connection, model, alias)
        if row is not None and (row["version"], row["share"]) == (version, terms.share):
            _act_on_verdict(connection, canary_state.change(connection, row, promote=terms.promote))
        else:
            begin(connection, model, alias, version, terms)
        return canary_state.view(_require(connection, model, alias))


def _require(connection: sa.Connection, model: str, alias: str) -> sa.RowMapping:
    models.require(connection, model)
    if (row := canary_state.newest(connection, model, alias)) is None:
        raise NotFound(f"{model}@{alias} has had no canary: PUT /v1/models/{model}/aliases/{alias}/canary starts one")
    return row


def get(database: Database, model: str, alias: str) -> Canary:
    with database.read() as connection:
        row = _require(connection, model, alias)
    return canary_state.view(row)


def page(database: Database, model: str, cursor: int | None, limit: int) -> Page[Canary]:
    query = t.canaries.select().filter_by(model=model)
    with database.read() as connection:
        models.require(connection, model)
        return paged(connection, query, t.canaries.c.id, cursor, limit, canary_state.view, descending=True)


def all_running(connection: sa.Connection) -> list[Canary]:
    rows = connection.execute(t.canaries.select().filter_by(state="running")).mappings()
    return [canary_state.view(row) for row in rows]


def stop(database: Database, model: str, alias: str, only: int | None = None) -> None:
    """Given the id of the `only` canary to end, it refuses if that one has been replaced or promoted."""
    with database.write(essential=True) as connection:
        row = _require(connection, model, alias)
        if only not in (None, row["id"]):
            raise Conflict(f"a canary of version {row['version']} has taken its place, and was not ended")
        if only and row["state"] == "promoted":
            raise Conflict(f"version {row['version']} has been promoted meanwhile: roll back to undo that")
        if row["state"] == "running":
            canary_state.end(connection, row, "stopped", "It was ended by hand.")


def count(connection: sa.Connection, model: str, returns: Sequence[Return]) -> None:
    """Take in episodes that have just been closed. It needs an exclusive transaction."""
    for row in connection.execute(t.canaries.select().filter_by(state="running", model=model)).mappings().all():
        own = [each for each in returns if each.canary == row["id"]]
        if not (own and (ready := _take_in_order(connection, row, own))):
            continue
        moments = {
            name: Moments(*stored).including([each.total_reward for each in ready if each.version == version])
            for name, stored, version in (
                ("canary_moments", row["canary_moments"], row["version"]),
                ("baseline_moments", row["baseline_moments"], row["baseline_version"]),
            )
        }
        counted = canary_state.change(connection, row, **moments)
        point = canary_state.point_of(canary_state.evidence_of(counted), timestamp())
        if not row["history"] or point.episodes >= row["history"][-1]["episodes"] * _GROWTH_BETWEEN_POINTS:
            canary_state.change(connection, row, history=[*row["history"], point.model_dump()])
        _act_on_verdict(connection, counted)


def _take_in_order(connection: sa.Connection, row: sa.RowMapping, new: Sequence[Return]) -> list[Return]:
    """The returns of episodes that began before those that are still going on. The others are kept for later.

    Short episodes end first, so counting each as it ends would misjudge a version that changes how long they last.
    """
    c, d = t.canary_returns.c, t.decisions.c
    waiting = sa.select(c.version, sa.func.count()).where(c.canary == row["id"]).group_by(c.version)
    ended = Counter(each.version for each in new) + Counter(dict(connection.execute(waiting).all()))
    frontier = _NO_FRONTIER
    for version, moments in (
        (row["version"], row["canary_moments"]),
        (row["baseline_version"], row["baseline_moments"]),
    ):
        going = sa.select(d.number).where(d.canary == row["id"], d.version == version, d.episode.is_not(None))
        spared = int(_STRAGGLERS * (Moments(*moments).episodes + ended[version]))
        frontier = min(frontier, connection.scalar(going.order_by(d.number).offset(spared).limit(1)) or frontier)
    due = (c.canary == row["id"]) & (c.number < frontier)
    ready = [Return(*kept) for kept in connection.execute(t.canary_returns.select().where(due))]
    connection.execute(t.canary_returns.delete().where(due))
    if early := [each._asdict() for each in new if each.number > frontier]:
        connection.execute(t.canary_returns.insert(), early)
    return ready + [each for each in new if each.number < frontier]


def _act_on_verdict(connection: sa.Connection, row: sa.RowMapping) -> None:
    evidence = canary_state.evidence_of(row)
    if evidence.verdict == "worse":
        canary_state.end(connection, row, "rejected", canary_state.in_words(evidence))
    elif evidence.verdict == "better" and row["promote"] == "when_better":
        aliases.move_to(connection, row["model"], row["alias"], row["version"], canary_state.in_words(evidence))
