"""Take the policy's own prediction out of the realised returns of cut episodes, and note when snapshots expire."""

from typing import Any

import numpy as np
import safetensors.numpy
import sqlalchemy as sa
from alembic import op

revision = "0003"
down_revision = "0002"

_EPISODES_AT_ONCE = 500


def upgrade() -> None:
    op.add_column("jobs", sa.Column("snapshot_expired", sa.Boolean, nullable=False, server_default=sa.false()))
    # Null in every job so far, whose snapshots are therefore kept.
    op.add_column("jobs", sa.Column("snapshot_kept_since", sa.Text))
    op.create_index("ix_jobs_snapshot_kept_since", "jobs", ["snapshot_kept_since"])

    connection = op.get_bind()
    episodes, versions = (sa.Table(name, sa.MetaData(), autoload_with=connection) for name in ("episodes", "versions"))
    acted = (versions.c.model == episodes.c.model) & (versions.c.version == episodes.c.version)
    cut = sa.select(episodes, versions.c.gamma).outerjoin(versions, acted).order_by(episodes.c.serial)
    cut = cut.where(~episodes.c.terminated, episodes.c.predicted_return.is_not(None)).limit(_EPISODES_AT_ONCE)
    update, last = episodes.update().where(episodes.c.serial == sa.bindparam("of_serial")), 0
    while rows := connection.execute(cut.where(episodes.c.serial > last)).all():
        connection.execute(update, [{"of_serial": row.serial} | _without_tail(row) for row in rows])
        last = rows[-1].serial


def _without_tail(episode: Any) -> dict[str, float | None]:
    """Both returns lose the same amount, so their gap stays. A deleted version's discount is no longer known."""
    if episode.gamma is None:
        return {"predicted_return": None, "realised_return": None}
    rewards = safetensors.numpy.load(bytes(episode.arrays))["rewards"]
    realised = float(rewards @ episode.gamma ** np.arange(len(rewards)))
    tail = episode.realised_return - realised
    return {"predicted_return": episode.predicted_return - tail, "realised_return": realised}
