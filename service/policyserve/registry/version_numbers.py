"""Which versions exist, without reading their rows."""

import sqlalchemy as sa

from policyserve.registry import tables as t
from policyserve.registry.database import Database


def of_model(database: Database, model: str) -> list[int]:
    with database.read() as connection:
        return sorted(connection.scalars(sa.select(t.versions.c.version).filter_by(model=model)))


def existing(database: Database, versions: set[tuple[str, int]]) -> set[tuple[str, int]]:
    c, models, numbers = t.versions.c, {model for model, _ in versions}, {number for _, number in versions}
    with database.read() as connection:
        rows = connection.execute(sa.select(c.model, c.version).where(c.model.in_(models), c.version.in_(numbers)))
        return versions & {(row.model, row.version) for row in rows}
