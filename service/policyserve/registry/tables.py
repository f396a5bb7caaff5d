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


def _where_set(name: str, *columns: str, when: str, unique: bool = False) -> sa.Index:
    """An index that costs nothing for the rows in which the columns named by `when` are null."""
    condition = sa.text(" AND ".join(f"{column} IS NOT NULL" for column in when.split()))
    return sa.Index(name, *columns, unique=unique, sqlite_where=condition, postgresql_where=condition)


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
    _required("reward_window_seconds", sa.Double, server_default="600"),
    _required("default_reward", sa.Double, server_default="0"),
)

versions = sa.Table(
    "versions",
    metadata,
    _model(primary_key=True),
    _required("version", sa.Integer, primary_key=True),
    # Null for an imported version.
    sa.Column("job", sa.BigInteger),
    _required("step", sa.BigInteger),
    sa.Column("task", sa.Text),
    _required("sha256", sa.Text),
    _required("gamma", sa.Double),
    _required("quantiles", sa.Integer),
    _required("requires_mask", sa.Boolean),
    _required("requires_memory", sa.Boolean, server_default=sa.false()),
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
    sa.Column("reason", sa.Text),
    sa.Column("evidence", _JSON),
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
    sa.Column("canary_result", sa.Text),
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
    # Null where the acting version cannot tell.
    sa.Column("unfamiliar_steps", sa.Integer),
    sa.UniqueConstraint("model", "id"),
    sa.Index(None, "model", "serial"),
    sqlite_autoincrement=True,
)

# Sums over the episodes of one block of serials, one version and one day. `totals.py` keeps them.
episode_totals = sa.Table(
    "episode_totals",
    metadata,
    _model(primary_key=True),
    _required("block", sa.BigInteger, primary_key=True),
    # 0 stands for no version, since a key cannot be null.
    _required("version", sa.Integer, primary_key=True),
    _required("day", sa.Text, primary_key=True),
    _required("earliest", sa.Text),
    _required("latest", sa.Text),
    _required("last_serial", sa.BigInteger),
    *(
        _required(name, sa.BigInteger)
        for name in ("episodes", "steps", "explored", "compared", "cut", "judged_steps", "unfamiliar_steps")
    ),
    *(_required(name, sa.Double) for name in ("predicted", "realised", "realised_squares", "gap_squares")),
)

# One row for each model. Whoever writes the model's decisions locks it first.
ledgers = sa.Table(
    "ledgers",
    metadata,
    _model(primary_key=True),
    # Numbers of decisions: the newest, the last whose window has ended, and the last that closing has passed.
    *(_required(name, sa.BigInteger, server_default="0") for name in ("last_number", "sealed", "swept")),
    # When a process set out to close the sealed decisions. It only spares others the same work.
    sa.Column("claimed_at", sa.Double),
    *(
        _required(name, sa.BigInteger, server_default="0")
        for name in ("made", "pending", "rewarded", "defaulted", "late_outcomes", "unknown_outcomes")
    ),
)

# Closing a decision moves its observation and mask into an episode. The rest stays, to recognise retries.
decisions = sa.Table(
    "decisions",
    metadata,
    _required("model", sa.Text, primary_key=True),
    _required("number", sa.BigInteger, primary_key=True),
    _required("id", sa.Text),
    # Seconds since 1970, by the database's clock.
    _required("made_at", sa.Double),
    sa.Column("version", sa.Integer),
    _required("action", sa.LargeBinary),
    sa.Column("probability", sa.Double),
    _required("explored", sa.Boolean),
    sa.Column("reward", sa.Double),
    _required("terminated", sa.Boolean, server_default=sa.false()),
    sa.Column("key_digest", sa.LargeBinary),
    sa.Column("request_digest", sa.LargeBinary),
    # The caller's name for the episode, until the decision is closed.
    sa.Column("episode", sa.Text),
    # 0 where the decision follows no other.
    _required("step", sa.Integer),
    # Unlike `version`, it is carried across steps at which the caller chose for itself.
    sa.Column("episode_version", sa.Integer),
    # Set in the one decision of an episode at which that canary drew its version.
    sa.Column("canary", sa.BigInteger),
    # Once closed, the id of its episode. It is empty for a cut episode of one decision, which has no whole step.
    sa.Column("stored_as", sa.Text),
    sa.Column("mask", sa.LargeBinary),
    sa.Column("observation", sa.LargeBinary),
    _where_set("ix_decisions_key", "model", "key_digest", when="key_digest", unique=True),
    _where_set("ix_decisions_episode", "model", "episode", "number", when="episode"),
    _where_set("ix_decisions_canary", "canary", "version", "number", when="canary episode"),
    _where_set("ix_decisions_stored_as", "model", "stored_as", when="stored_as"),
    sqlite_with_rowid=False,
)

canaries = sa.Table(
    "canaries",
    metadata,
    _required("id", _SERIAL, primary_key=True),
    _model(),
    _required("alias", sa.Text),
    _required("version", sa.Integer),
    _required("baseline_version", sa.Integer),
    _required("share", sa.Double),
    _required("promote", sa.Text),
    _required("state", sa.Text),
    sa.Column("reason", sa.Text),
    sa.Column("job", sa.BigInteger),
    # The later jobs that found it running, and those that the canaries which it replaced had counted.
    _required("later_jobs", sa.Integer),
    _required("canary_moments", _JSON),
    _required("baseline_moments", _JSON),
    _required("started_at", sa.Text),
    sa.Column("ended_at", sa.Text),
    _required("history", _JSON),
    sa.Index(None, "model", "alias", "id"),
    sa.Index(None, "state", "model"),
    sqlite_autoincrement=True,
)

# The returns of episodes that have ended, and wait to be counted in the order in which they began.
canary_returns = sa.Table(
    "canary_returns",
    metadata,
    _required("canary", sa.BigInteger, sa.ForeignKey("canaries.id", ondelete="CASCADE"), primary_key=True),
    _required("number", sa.BigInteger, primary_key=True),
    _required("version", sa.Integer),
    _required("total_reward", sa.Double),
)
