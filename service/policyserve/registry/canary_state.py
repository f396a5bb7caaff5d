"""A canary's row: finding it, reading its evidence, and ending it."""

import math
from typing import Any

import sqlalchemy as sa

from policyserve.policy.confidence_sequence import FEWEST_EPISODES, Moments, compare
from policyserve.registry import models
from policyserve.registry import tables as t
from policyserve.schema.canaries import Canary, CanaryState, EvidencePoint
from policyserve.schema.responses import Evidence
from policyserve.schema.times import timestamp


def newest(connection: sa.Connection, model: str, alias: str) -> sa.RowMapping | None:
    query = t.canaries.select().filter_by(model=model, alias=alias).order_by(t.canaries.c.id.desc())
    return connection.execute(query.limit(1)).mappings().first()


def running(connection: sa.Connection, model: str, alias: str) -> sa.RowMapping | None:
    row = newest(connection, model, alias)
    return row if row is not None and row["state"] == "running" else None


def change(connection: sa.Connection, row: sa.RowMapping, **values: Any) -> sa.RowMapping:
    connection.execute(t.canaries.update().filter_by(id=row["id"]).values(values))
    return connection.execute(t.canaries.select().filter_by(id=row["id"])).mappings().one()


def end(connection: sa.Connection, row: sa.RowMapping, state: CanaryState, reason: str) -> None:
    change(connection, row, state=state, reason=reason, ended_at=timestamp())
    connection.execute(t.canary_returns.delete().filter_by(canary=row["id"]))
    models.touch(connection, row["model"])


def _standard_error(moments: Moments) -> float | None:
    count = moments.episodes
    return math.sqrt(moments.squared_deviations / (count - 1) / count) if count > 1 else None


def evidence_of(row: sa.RowMapping) -> Evidence:
    canary, baseline = Moments(*row["canary_moments"]), Moments(*row["baseline_moments"])
    difference, interval, verdict = compare(canary, baseline)
    return Evidence(
        version=row["version"],
        baseline_version=row["baseline_version"],
        episodes=canary.episodes + baseline.episodes,
        canary_episodes=canary.episodes,
        baseline_episodes=baseline.episodes,
        canary_return=canary.mean if canary.episodes else None,
        canary_return_standard_error=_standard_error(canary),
        baseline_return=baseline.mean if baseline.episodes else None,
        baseline_return_standard_error=_standard_error(baseline),
        difference=difference,
        interval=interval and list(interval),
        verdict=verdict,
    )


def point_of(evidence: Evidence, at: str) -> EvidencePoint:
    return EvidencePoint(at=at, **evidence.model_dump(include={"episodes", "difference", "interval"}))


def in_words(evidence: Evidence) -> str:
    if min(evidence.canary_episodes, evidence.baseline_episodes) < FEWEST_EPISODES:
        return (
            f"Each version needs {FEWEST_EPISODES} episodes before they are compared: version {evidence.version} has "
            f"{evidence.canary_episodes:,}, and version {evidence.baseline_version} has {evidence.baseline_episodes:,}."
        )
    if evidence.interval is None:
        return f"All {evidence.episodes:,} episodes had the same return, so they cannot tell the versions apart."
    standing = "cannot be told from" if evidence.verdict == "unknown" else f"is {evidence.verdict} than"
    low, high = evidence.interval
    return (
        f"Version {evidence.version} {standing} version {evidence.baseline_version}: over {evidence.episodes:,} "
        f"episodes, its mean return differs by {evidence.difference:+.3g} (95% interval {low:+.3g} to {high:+.3g})."
    )


def view(row: sa.RowMapping) -> Canary:
    evidence, history = evidence_of(row), [EvidencePoint(**point) for point in row["history"]]
    if evidence.episodes > (history[-1].episodes if history else 0):
        history.append(point_of(evidence, row["ended_at"] or timestamp()))
    shown = {"reason": row["reason"] or in_words(evidence), "history": history}
    return Canary.model_validate(dict(row) | evidence.model_dump() | shown)
