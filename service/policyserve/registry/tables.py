"""The registry's tables. A change here needs a migration, and a test holds the two equal."""

from typing import Any

import sqlalchemy as sa

metadata = sa.MetaData(
    naming_convention={
        "pk": "pk_%(table_name)s",
        "fk": "fk_%(table_name)s_%(referred_table_name)s",
        "uq": "uq_%(table_name)s_%(column_0_N_name)s",
        "ix": "ix_%(table_name)s_%(column_0_N_name)s",
    }
)
_JSON = sa.JSON(none_as_null=True)
# SQLite counts up only a column declared INTEGER, which holds 64 bits there.
_SERIAL = sa.BigInteger().with_variant(sa.Integer, "sqlite")


def _required(name: str, kind: Any, *constraints: Any, **options: Any) -> sa.Column[Any]:
    return sa.Column(name, kind, *constraints, nullable=False, **options)


def _model(**options: Any) -> sa.Column[Any]:
    return _required("model", sa.Text, sa.ForeignKey("models.name"), **options)


# A deleted model keeps its row, so that its version numbers are never reused and replicas learn that it is gone.
models = sa.Table(
    "models",
    metadata,
    _required("name", sa.Text, primary_key=True),
    _required("revision", sa.BigInteger, index=True),
    _required("deleted", sa.Boolean),
    _required("declared", sa.Boolean),
    _required("promoted", sa.Boolean),
    _required("last_version", sa.Integer),
    sa.Column("latest_version", sa.Integer),
    sa.Column("best_version", sa.Integer),
    _required("created_at", sa.Text),
    sa.Column("environment", _JSON),
    sa.Column("mask_layout", sa.Text),
    _required("observation_space", _JSON),
    _required("action_space", _JSON),
    sa.Column("description", sa.Text),
    # The two spaces are stored without them.
    sa.Column("labels", _JSON),
)

versions = sa.Table(
    "versions",
    metadata,
    _model(primary_key=True),
    _required("version", sa.Integer, primary_key=True),
    _required("job", sa.BigInteger),
    _required("step", sa.BigInteger),
    sa.Column("task", sa.Text),
    _required("sha256", sa.Text),
    _required("gamma", sa.Double),
    _required("quantiles", sa.Integer),
    _required("requires_mask", sa.Boolean),
    _required("settled", sa.Boolean),
    sa.Column("mean_return", sa.Double),
    sa.Column("ranking_return", sa.Double),
    _required("leads_job", sa.Boolean, server_default=sa.false()),
    sa.Column("evaluation", _JSON),
    sa.Column("estimate", _JSON),
    _required("created_at", sa.Text),
    sa.Index(None, "model", "job", "version"),
    sa.Index("ix_versions_ranking", "model", "task", "leads_job", "ranking_return", "version"),
)

version_files = sa.Table(
    "version_files",
    metadata,
    _required("model", sa.Text, primary_key=True),
    _required("version", sa.Integer, primary_key=True),
    _required("policy", sa.LargeBinary),
    _required("weights", sa.LargeBinary),
    sa.Column("episode", sa.LargeBinary),
    sa.ForeignKeyConstraint(["model", "version"], ["versions.model", "versions.version"], ondelete="CASCADE"),
)

aliases = sa.Table(
    "aliases",
    metadata,
    _model(primary_key=True),
    _required("alias", sa.Text, primary_key=True),
    _required("version", sa.Integer),
    # The versions that rollbacks return to, oldest first.
    _required("earlier", _JSON),
    sa.ForeignKeyConstraint(["model", "version"], ["versions.model", "versions.version"]),
)

alias_moves = sa.Table(
    "alias_moves",
    metadata,
    _required("id", _SERIAL, primary_key=True),
    _model(),
    _required("alias", sa.Text),
    _required("action", sa.Text),
    sa.Column("version", sa.Integer),
    _required("at", sa.Text),
    sa.Index(None, "model", "alias", "id"),
    sqlite_autoincrement=True,
)

jobs = sa.Table(
    "jobs",
    metadata,
    _required("id", _SERIAL, primary_key=True),
    _required("state", sa.Text),
    _required("model", sa.Text),
    sa.Column("env", sa.Text),
    sa.Column("init_from", sa.Text),
    sa.Column("idempotency_key", sa.Text, unique=True),
    _required("request_sha256", sa.Text),
    sa.Column("task", sa.Text),
    # The lease: `attempt` fences writes, and `heartbeat` changes while the owner lives. No clock is compared.
    sa.Column("owner", sa.Text, index=True),
    _required("attempt", sa.Integer, default=0),
    _required("heartbeat", sa.BigInteger, default=0),
    _required("releasing", sa.Boolean, default=False),
    _required("restarts", sa.Integer, default=0),
    _required("step", sa.BigInteger, default=0),
    _required("updates", sa.BigInteger, default=0),
    _required("train_seconds", sa.Double, default=0),
    _required("evaluation_seconds", sa.Double, default=0),
    _required("settling_seconds", sa.Double, default=0),
    _required("cut_episodes", sa.Integer, default=0),
    sa.Column("phase", sa.Text),
    sa.Column("environment_steps", sa.BigInteger, default=0),
    # What the job runs with. Its `spec` keeps only what was asked for, since a resume works the defaults out again.
    sa.Column("max_environment_steps", sa.BigInteger),
    sa.Column("time_limit", sa.Text),
    sa.Column("best_version", sa.Integer),
    sa.Column("best_return", sa.Double),
    sa.Column("best_return_standard_error", sa.Double),
    sa.Column("test_return", sa.Double),
    sa.Column("test_return_standard_error", sa.Double),
    _required("target_reached", sa.Boolean, default=False),
    _required("snapshot_folder", sa.Text),
    sa.Column("snapshot", _JSON),
    # Set only while the job has succeeded, since no other job's snapshot is removed by age.
    sa.Column("snapshot_kept_since", sa.Text, index=True),
    _required("snapshot_expired", sa.Boolean, server_default=sa.false()),
    _required("created_at", sa.Text),
    sa.Column("started_at", sa.Text),
    sa.Column("ended_at", sa.Text),
    _required("spec", _JSON),
    # The spec before any run filled in its defaults. A job that has no snapshot starts from this.
    sa.Column("requested_spec", _JSON),
    # What a resume changed, kept until the trainer has accepted it.
    sa.Column("before_resume", _JSON),
    sa.Column("resume_refusal", sa.Text),
    sa.Column("error", sa.Text),
    sa.Column("traceback", sa.Text),
    sa.Index(None, "state", "id"),
    sa.Index(None, "model", "id"),
    sqlite_autoincrement=True,
)

metrics = sa.Table(
    "metrics",
    metadata,
    _required("job", sa.BigInteger, sa.ForeignKey("jobs.id", ondelete="CASCADE"), primary_key=True),
    _required("step", sa.BigInteger, primary_key=True),
    _required("updates", sa.BigInteger),
    _required("train_seconds", sa.Double),
    sa.Column("loss", sa.Double),
    sa.Column("train_return", sa.Double),
    sa.Column("evaluation_return", sa.Double),
    sa.Column("evaluation_return_standard_error", sa.Double),
)

trainers = sa.Table(
    "trainers",
    metadata,
    _required("id", sa.Text, primary_key=True),
    _required("host", sa.Text),
    _required("pid", sa.Integer),
    sa.Column("service", sa.Text),
    _required("seen_at", sa.Text),
    _required("environments", _JSON),
)

episodes = sa.Table(
    "episodes",
    metadata,
    _required("serial", _SERIAL, primary_key=True),
    _model(),
    _required("id", sa.Text),
    _required("sha256", sa.Text),
    _required("steps", sa.Integer),
    _required("total_reward", sa.Double),
    _required("terminated", sa.Boolean),
    sa.Column("version", sa.Integer),
    _required("explored", sa.Boolean),
    _required("ended_at", sa.Text),
    sa.Column("predicted_return", sa.Double),
    sa.Column("realised_return", sa.Double),
    _required("arrays", sa.LargeBinary),
    sa.UniqueConstraint("model", "id"),
    sa.Index(None, "model", "serial"),
    sqlite_autoincrement=True,
)
