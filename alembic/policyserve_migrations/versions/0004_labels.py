"""Give models a description and labels."""

import sqlalchemy as sa
from alembic import op

revision = "0004"
down_revision = "0003"


def upgrade() -> None:
    op.add_column("models", sa.Column("description", sa.Text))
    op.add_column("models", sa.Column("labels", sa.JSON(none_as_null=True)))
