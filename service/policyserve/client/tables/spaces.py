"""The spaces that a table implies, and how they are told to the user."""

import math

from policyserve.client.tables import cells
from policyserve.client.tables.columns import Columns, plain
from policyserve.client.tables.ordering import STEPS
from policyserve.client.tables.reading import Table
from policyserve.encoding.actions import MOST_CHOICES
from policyserve.errors import InvalidInput
from policyserve.schema.labels import Spaces, listing
from policyserve.schema.spaces import LARGEST_COUNT, Box, Dict, Discrete, MultiDiscrete, Space

_FLAGS = ["false", "true"]
_LONGEST_LABEL = 200


def infer_spaces(table: Table, columns: Columns, decimal_comma: bool) -> Spaces:
    parts = {plain(name): _observed(table, name) for name in columns.observation}
    return Spaces(Dict(spaces=parts), _action_space(table, columns, decimal_comma))


def _observed(table: Table, name: str) -> Space:
    """Numbers have no bounds, so that a later file fits."""
    if not cells.is_text(table, name, "ordered"):
        return Box(shape=[])
    categories = _categories(table, name, "ordered")
    return Box(low=0, high=1, dtype="bool") if categories.labels == _FLAGS else categories


def _categories(table: Table, name: str, among: str, numbered: bool = False) -> Discrete:
    table.require(
        name, f"length({table.column(name)}) <= {_LONGEST_LABEL}", f"a label of 1 to {_LONGEST_LABEL} characters", among
    )
    found = {cells.label(cell) for cell in cells.distinct(table, name, among)} - {""}
    labels = _FLAGS if found <= set(_FLAGS) else sorted(found, key=lambda text: (len(text) * numbered, text))
    return Discrete(n=len(labels), labels=labels)


def _action_space(table: Table, columns: Columns, decimal_comma: bool) -> Space:
    first, *others = columns.action
    if not (others or columns.continuous) and cells.is_text(table, first, STEPS):
        return _categories(table, first, STEPS)
    summaries = []
    for name in columns.action:
        value = cells.number(table.column(name), decimal_comma)
        hint = " (an action in words has to be a single column)" if others else ""
        ((misfit, *summary),) = table.rows(f"""
            SELECT min(place) FILTER ((abs(v) < 1e30) IS NOT true), min(v), max(v), bool_and(v = floor(v)),
                count(DISTINCT v) FILTER (v = floor(v))
            FROM (SELECT place, {value} AS v FROM {STEPS})""")
        if misfit is not None:
            table.refuse(name, misfit, f"a number{hint}")
        summaries.append(summary)
    lows, highs, whole, different = zip(*summaries, strict=True)
    names = [plain(name) for name in columns.action]
    if columns.continuous or not all(whole):
        low, high = zip(*map(_rounded_outwards, lows, highs, strict=True), strict=True)
        return Box(low=low, high=high, labels=names) if others else Box(low=low[0], high=high[0])
    counts = [int(high - low) + 1 for low, high in zip(lows, highs, strict=True)]
    taken = math.prod(counts) if others else different[0]
    if taken > MOST_CHOICES:
        raise InvalidInput(
            f"the whole numbers in {listing(names)} make {taken:,} different actions, and the limit is "
            f"{MOST_CHOICES:,}: give --continuous if they are amounts"
        )
    if others:
        return MultiDiscrete(nvec=counts, start=list(lows), labels=names)
    # A few numbers are missing by chance. Where most are, as between prices or article numbers, they are no actions.
    if counts[0] <= min(max(2 * taken, 16), MOST_CHOICES) and abs(lows[0]) <= LARGEST_COUNT:
        return Discrete(n=counts[0], start=int(lows[0]))
    return _categories(table, first, STEPS, numbered=True)


def _rounded_outwards(low: float, high: float) -> tuple[float, float]:
    """The limits behind a logged -1.987 and 1.993 are -2 and 2, and a later file may come closer to them."""
    unit = 10.0 ** math.floor(math.log10((high - low) / 5 or 1e-6))
    return math.floor(low / unit + 1e-9) * unit, math.ceil(high / unit - 1e-9) * unit


def describe(spaces: Spaces, columns: Columns) -> list[str]:
    assert isinstance(spaces.observations, Dict)
    lines = [f"observation {name}: {_in_words(part)}" for name, part in spaces.observations.spaces.items()]
    return [*lines, f"action {', '.join(columns.action)}: {_in_words(spaces.actions)}"]


def _in_words(space: Space) -> str:
    if isinstance(space, Discrete):
        if space.labels:
            return f"discrete, one of the labels {listing(space.labels)}"
        return f"discrete, a whole number from {space.start} to {space.start + space.n - 1}"
    if isinstance(space, MultiDiscrete):
        ranges = (f"from {low} to {low + count - 1}" for low, count in zip(space.start, space.nvec, strict=True))
        return f"discrete, whole numbers {' and '.join(ranges)}"
    assert isinstance(space, Box)
    if space.dtype == "bool" or space.low is None:
        return "any number" if space.low is None else "true or false"
    return "continuous, " + " and ".join(f"from {low:g} to {high:g}" for low, high in zip(*space.bounds(), strict=True))
