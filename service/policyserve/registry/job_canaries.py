"""A job's `canary` field: what becomes of the version that the job ends with."""

import sqlalchemy as sa

from policyserve.registry import aliases, canaries, canary_state, models, totals
from policyserve.registry import tables as t
from policyserve.schema.job_spec import JobCanary

_FIRST_PATIENCE_JOBS = 8
# As a share of the lead that makes a verdict.
_SLIGHT_LEAD = 0.5


def hold_baseline(connection: sa.Connection, job: int, model: str, terms: JobCanary) -> None:
    """Until its first promotion a model serves its best version, so the job's versions would go live untried."""
    if (served := models.pointers_of(connection, model).served_by(terms.alias)) is not None:
        aliases.move_to(connection, model, terms.alias, served, f"It was being served, and stays while job {job} runs.")


def try_result(connection: sa.Connection, job: int) -> str | None:
    """For a job that has succeeded. Gives what was done, and why."""
    c = t.versions.c
    row = connection.execute(sa.select(*t.jobs.c["model", "spec", "best_version"]).filter_by(id=job)).one()
    if not row.spec.get("canary"):
        return None
    model, terms = row.model, JobCanary.model_validate(row.spec["canary"])
    own = sa.select(c.version, c.estimate).filter_by(model=model, job=job).order_by(c.version.desc())
    result = connection.execute(own.filter_by(version=row.best_version) if row.best_version else own).first()
    if result is None:
        return "No canary was opened, because the job's version has been deleted."
    version, alias = result.version, terms.alias
    if (result.estimate or {}).get("verdict") == "worse":
        return f"No canary was opened, because by the log version {version} is worse than what made the log."
    pointers = models.pointers_of(connection, model)
    if pointers.aliases.get(alias) == version:
        return f"No canary was opened, because {alias} serves version {version} already."
    if alias not in pointers.aliases:
        if terms.promote == "never":
            return f"No canary was opened, because {alias} has no version to compare with: set it to {version} by hand."
        reason = f"{alias} had no version to compare with, so job {job} set it to version {version}."
        aliases.move_to(connection, model, alias, version, reason)
        return reason
    running = canary_state.running(connection, model, alias)
    if running is not None and (why := _keeps_its_place(connection, running)):
        return f"No canary was opened for version {version}, because that of version {running['version']} {why}."
    canaries.begin(connection, model, alias, version, terms, job)
    return f"Version {version} became the canary of {alias}, with {100 * terms.share:g}% of its episodes."


def _keeps_its_place(connection: sa.Connection, row: sa.RowMapping) -> str | None:
    """The reason, if it does.

    If every job replaced the canary, frequent jobs would leave none the time for a verdict. If none did, a version as
    good as its baseline would stand in the way for ever. So the patience doubles each time that it runs out, and it
    also runs out for a slight lead once the experience has doubled, since the new version has learned from much more.
    """
    evidence = canary_state.evidence_of(row)
    if row["job"] is None:
        return "was started by hand, and is still running"
    if evidence.verdict == "better":
        return "is better, and waits to be promoted"
    jobs = row["later_jobs"] + 1
    canary_state.change(connection, row, later_jobs=jobs)
    if jobs >= _FIRST_PATIENCE_JOBS and jobs.bit_count() == 1:
        return None
    if evidence.interval is None:
        return "has too few episodes to be judged yet"
    low, high = evidence.interval
    has_doubled = 2 * evidence.episodes >= totals.extent(connection, row["model"], None).episodes
    least_lead = _SLIGHT_LEAD * (high - low) / 2 if has_doubled else 0
    return "is ahead so far, and goes on" if (low + high) / 2 > least_lead else None
