"""Add decisions, canaries, imported versions, and running totals of the logged episodes."""

from typing import Any

import sqlalchemy as sa
from alembic import op

revision = "0005"
down_revision = "0004"

_JSON = sa.JSON(none_as_null=True)
_COUNT_EPISODES = """
    INSERT INTO episode_totals
    SELECT model, serial / 16384, coalesce(version, 0), substr(ended_at, 1, 10),
        min(ended_at), max(ended_at), max(serial), count(*), sum(steps), count(*) FILTER (WHERE explored),
        count(predicted_return), count(predicted_return) FILTER (WHERE NOT terminated), 0, 0,
        coalesce(sum(predicted_return), 0), coalesce(sum(realised_return), 0),
        sum(CASE WHEN abs(realised_return) > 1e-100 THEN realised_return * realised_return ELSE 0 END),
        sum(CASE WHEN abs(realised_return - predicted_return) > 1e-100
            THEN (realised_return - predicted_return) * (realised_return - predicted_return) ELSE 0 END)
    FROM episodes GROUP BY 1, 2, 3, 4
"""


def _required(name: str, kind: Any, *constraints: Any, **options: Any) -> sa.Column[Any]:
    return sa.Column(name, kind, *constraints, nullable=False, **options)


def _model(table: str) -> sa.Column[Any]:
    return _required("model", sa.Text, sa.ForeignKey("models.name", name=f"fk_{table}_models"))


def _counters(*names: str) -> list[sa.Column[Any]]:
    return [_required(name, sa.BigInteger, server_default="0") for name in names]


def upgrade() -> None:
    op.add_column("models", _required("reward_window_seconds", sa.Double, server_default="600"))
    op.add_column("models", _required("default_reward", sa.Double, server_default="0"))
    op.add_column("alias_moves", sa.Column("reason", sa.Text))
    op.add_column("alias_moves", sa.Column("evidence", _JSON))
    op.add_column("jobs", sa.Column("canary_result", sa.Text))
    op.add_column("episodes", sa.Column("unfamiliar_steps", sa.Integer))
    with op.batch_alter_table("versions") as versions:
        versions.alter_column("job", existing_type=sa.BigInteger, nullable=True)
        versions.add_column(_required("requires_memory", sa.Boolean, server_default=sa.false()))
    _create_totals()
    _create_decisions()
    _create_canaries()


def _create_totals() -> None:
    counts = ("episodes", "steps", "explored", "compared", "cut", "judged_steps", "unfamiliar_steps")
    op.create_table(
        "episode_totals",
        _model("episode_totals"),
        _required("block", sa.BigInteger),
        _required("version", sa.Integer),
        *(_required(name, sa.Text) for name in ("day", "earliest", "latest")),
        *(_required(name, sa.BigInteger) for name in ("last_serial", *counts)),
        *(_required(name, sa.Double) for name in ("predicted", "realised", "realised_squares", "gap_squares")),
        sa.PrimaryKeyConstraint("model", "block", "version", "day", name="pk_episode_totals"),
    )
    op.execute(_COUNT_EPISODES)


def _create_decisions() -> None:
    op.create_table(
        "ledgers",
        _model("ledgers"),
        *_counters("last_number", "sealed", "swept"),
        sa.Column("claimed_at", sa.Double),
        *_counters("made", "pending", "rewarded", "defaulted", "late_outcomes", "unknown_outcomes"),
        sa.PrimaryKeyConstraint("model", name="pk_ledgers"),
    )
    op.execute("INSERT INTO ledgers (model) SELECT name FROM models")
    op.create_table(
        "decisions",
        _required("model", sa.Text),
        _required("number", sa.BigInteger),
        _required("id", sa.Text),
        _required("made_at", sa.Double),
        sa.Column("version", sa.Integer),
        _required("action", sa.LargeBinary),
        sa.Column("probability", sa.Double),
        _required("explored", sa.Boolean),
        sa.Column("reward", sa.Double),
        _required("terminated", sa.Boolean, server_default=sa.false()),
        sa.Column("key_digest", sa.LargeBinary),
        sa.Column("request_digest", sa.LargeBinary),
        sa.Column("episode", sa.Text),
        _required("step", sa.Integer),
        sa.Column("episode_version", sa.Integer),
        sa.Column("canary", sa.BigInteger),
        sa.Column("stored_as", sa.Text),
        sa.Column("mask", sa.LargeBinary),
        sa.Column("observation", sa.LargeBinary),
        sa.PrimaryKeyConstraint("model", "number", name="pk_decisions"),
        sqlite_with_rowid=False,
    )
    for name, columns, condition in (
        ("key", ["model", "key_digest"], "key_digest IS NOT NULL"),
        ("episode", ["model", "episode", "number"], "episode IS NOT NULL"),
        ("canary", ["canary", "version", "number"], "canary IS NOT NULL AND episode IS NOT NULL"),
        ("stored_as", ["model", "stored_as"], "stored_as IS NOT NULL"),
    ):
        where = sa.text(condition)
        op.create_index(
            f"ix_decisions_{name}",
            "decisions",
            columns,
            unique=name == "key",
            sqlite_where=where,
            postgresql_where=where,
        )


def _create_canaries() -> None:
    op.create_table(
        "canaries",
        _required("id", sa.BigInteger().with_variant(sa.Integer, "sqlite")),
        _model("canaries"),
        _required("alias", sa.Text),
        _required("version", sa.Integer),
        _required("baseline_version", sa.Integer),
        _required("share", sa.Double),
        _required("promote", sa.Text),
        _required("state", sa.Text),
        sa.Column("reason", sa.Text),
        sa.Column("job", sa.BigInteger),
        _required("later_jobs", sa.Integer),
        _required("canary_moments", _JSON),
        _required("baseline_moments", _JSON),
        _required("started_at", sa.Text),
        sa.Column("ended_at", sa.Text),
        _required("history", _JSON),
        sa.PrimaryKeyConstraint("id", name="pk_canaries"),
        sqlite_autoincrement=True,
    )
    op.create_index("ix_canaries_model_alias_id", "canaries", ["model", "alias", "id"])
    op.create_index("ix_canaries_state_model", "canaries", ["state", "model"])
    owner = sa.ForeignKey("canaries.id", name="fk_canary_returns_canaries", ondelete="CASCADE")
    op.create_table(
        "canary_returns",
        _required("canary", sa.BigInteger, owner),
        _required("number", sa.BigInteger),
        _required("version", sa.Integer),
        _required("total_reward", sa.Double),
        sa.PrimaryKeyConstraint("canary", "number", name="pk_canary_returns"),
    )
