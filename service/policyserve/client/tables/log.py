"""A table as a log of episodes: ordered, checked, and ready to be posted."""

from collections.abc import Iterator

from policyserve.client.tables import cells, episodes
from policyserve.client.tables.columns import Columns
from policyserve.client.tables.numbers import convert
from policyserve.client.tables.ordering import order_rows
from policyserve.client.tables.reading import Table
from policyserve.client.tables.spaces import infer_spaces
from policyserve.errors import brief
from policyserve.schema.labels import Spaces


class Log:
    """A table that has been checked against a model's spaces, or against its own."""

    def __init__(self, table: Table, columns: Columns, spaces: Spaces | None) -> None:
        self._table, self._columns, self._is_dated = table, columns, order_rows(table, columns)
        decimal_comma = cells.has_decimal_comma(table, [*columns.observation, *columns.outcome])
        self.spaces = spaces or infer_spaces(table, columns, decimal_comma)
        self._fields = convert(table, columns, self.spaces, decimal_comma)
        self.steps: int = table.value("SELECT count_if(is_step) FROM numbers")

    def notes(self) -> Iterator[str]:
        """What was read in a way that the user may not have meant."""
        table, columns = self._table, self._columns
        labelled = [field.names[0] for field in self._fields if field.leaf.labels]
        for name in filter(None, (columns.episode, *labelled)):
            yield from cells.lookalikes(table, name)
        if columns.time and not self._is_dated:
            yield f"The numbers in {brief(columns.time)} are no dates, so they only put the rows in order."
        rows = "SELECT place, is_step, lag(is_last, 1, true) OVER () AS is_first FROM numbers"
        count, first = table.rows(f"SELECT count(*), min(place) FROM ({rows}) WHERE is_first AND NOT is_step")[0]
        if count:
            yield (
                f"Episodes left out, because their one row gives only a final observation: {count:,}. "
                f"The first is at {table.line(first)}."
            )

    def posts(self) -> Iterator[episodes.Post]:
        ids = episodes.Ids(self._table, self._fields, self._columns, self._is_dated)
        for rows in episodes.parts(self._table, self._fields):
            times = episodes.ended_at(rows) if self._is_dated else None
            yield episodes.to_post(rows, self._fields, self._columns, ids.of(rows, times), times)
