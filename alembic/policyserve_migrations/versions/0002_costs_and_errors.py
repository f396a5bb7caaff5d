"""Record what a job costs and is doing, give scores standard errors, and rank one version for each job."""

import math
from typing import Any

import sqlalchemy as sa
from alembic import op

revision = "0002"
down_revision = "0001"

_NEW_COLUMNS: dict[str, dict[str, Any]] = {
    "jobs": {
        "phase": sa.Text,
        "requested_spec": sa.JSON,
        "resume_refusal": sa.Text,
        "time_limit": sa.Text,
        "environment_steps": sa.BigInteger,
        "max_environment_steps": sa.BigInteger,
        "best_return_standard_error": sa.Double,
        "test_return_standard_error": sa.Double,
    },
    "metrics": {"evaluation_return_standard_error": sa.Double},
    "models": {"mask_layout": sa.Text},
    "versions": {"ranking_return": sa.Double},
}


def upgrade() -> None:
    for table, columns in _NEW_COLUMNS.items():
        for name, kind in columns.items():
            op.add_column(table, sa.Column(name, kind))
    op.add_column("versions", sa.Column("leads_job", sa.Boolean, nullable=False, server_default=sa.false()))
    op.drop_index("ix_versions_model_task_mean_return_version", "versions")
    op.create_index("ix_versions_ranking", "versions", ["model", "task", "leads_job", "ranking_return", "version"])
    op.execute("UPDATE jobs SET time_limit = 'cuts' WHERE started_at IS NOT NULL")
    _rank_versions(op.get_bind())


def _standard_error(evaluation: dict[str, Any]) -> float | None:
    episodes = evaluation["episodes"]
    return evaluation["std_return"] / math.sqrt(episodes - 1) if episodes > 1 else None


def _rank_versions(connection: sa.Connection) -> None:
    """All of a model's versions give up the margin of its best one, so that they keep their order."""
    versions, jobs, models = (
        sa.Table(name, sa.MetaData(), autoload_with=connection) for name in ("versions", "jobs", "models")
    )
    scored = versions.select().where(versions.c.mean_return.is_not(None))
    rows = connection.execute(scored.order_by(versions.c.mean_return, versions.c.version)).all()
    if not rows:
        return
    errors = {(row.model, row.version): _standard_error(row.evaluation) for row in rows}
    margins = {
        model.name: errors.get((model.name, model.best_version)) for model in connection.execute(models.select())
    }
    leaders = {(row.model, row.job, row.task): row.version for row in rows}
    changes = [
        {
            "of_model": row.model,
            "of_version": row.version,
            "evaluation": row.evaluation | {"standard_error": errors[row.model, row.version]},
            "ranking_return": row.mean_return - 2 * (margins[row.model] or 0),
            "leads_job": leaders[row.model, row.job, row.task] == row.version,
        }
        for row in rows
    ]
    one: dict[str, Any] = {"model": sa.bindparam("of_model"), "version": sa.bindparam("of_version")}
    connection.execute(versions.update().filter_by(**one), changes)
    for job in connection.execute(sa.select(jobs.c.id, jobs.c.model, jobs.c.best_version)).all():
        error = errors.get((job.model, job.best_version))
        connection.execute(jobs.update().filter_by(id=job.id).values(best_return_standard_error=error))
