"""Checking every cell against a model's spaces, and turning it into the number that is posted."""

from typing import NamedTuple

import numpy as np

from policyserve.client.tables import cells
from policyserve.client.tables.columns import Columns, plain
from policyserve.client.tables.reading import Table
from policyserve.encoding.actions import Choices, action_codec
from policyserve.encoding.observations import Leaf, ObservationCodec
from policyserve.errors import InvalidInput
from policyserve.schema.labels import Spaces, listing
from policyserve.schema.spaces import Dict, Discrete, Space

_REWARD = Leaf.of_type("reward", (), "float64")


class Field(NamedTuple):
    """An array of a post, and the columns that hold its elements."""

    leaf: Leaf
    names: list[str]


def convert(table: Table, columns: Columns, spaces: Spaces, decimal_comma: bool) -> list[Field]:
    """Make `numbers` from `ordered`, with v0, v1 and so on for the fields' elements. Unused cells become 0."""
    actions = action_codec(spaces.actions)
    discrete = isinstance(actions, Choices)
    if columns.continuous and discrete:
        raise InvalidInput("the model's actions are discrete: leave out --continuous, or upload to a new model")
    observed = _observed_fields(spaces.observations, columns)
    fields = [*observed, Field(actions.leaf, _arranged("action", spaces.actions, columns.action, actions.leaf.size))]
    fields += [Field(_REWARD, [name]) for name in (columns.reward, columns.probability) if name]
    values: list[str] = []
    checks = []
    for leaf, names in fields:
        for element, name in enumerate(names):
            value, used = f"v{len(values)}", "true" if name in columns.observation else "is_step"
            read = _coded(table, name, leaf, used) if leaf.labels else cells.number(table.column(name), decimal_comma)
            # Adding 0 turns -0 into 0, which is the same content.
            values.append(f"CASE WHEN {used} THEN {read}::DOUBLE + 0 ELSE 0 END AS {value}")
            valid, expected = _rule(value, leaf, element, decimal_comma)
            if name == columns.probability:
                valid += f" AND {value} > 0" + f" AND {value} <= 1" * discrete
                expected = "a probability above 0 and at most 1" if discrete else "a density above 0"
            checks.append((name, f"NOT {used} OR ({valid})", expected))
    table.run(
        f"CREATE TABLE numbers AS SELECT place, episode, moment, terminated, is_last, is_step, {', '.join(values)} "
        "FROM ordered"
    )
    for name, valid, expected in checks:
        table.require(name, valid, expected, "numbers")
    return fields


def _observed_fields(space: Space, columns: Columns) -> list[Field]:
    """A Dict is filled by name, and other spaces in the order in which the columns were given."""
    leaves = sorted(ObservationCodec(space).leaves, key=lambda leaf: leaf.path)
    if isinstance(space, Dict):
        by_key = {plain(name): name for name in columns.observation}
        if any(len(leaf.path) > 1 or leaf.size > 1 for leaf in leaves):
            raise InvalidInput("a part of the model's observation holds several values, so no column can fill it")
        if by_key.keys() != space.spaces.keys():
            raise InvalidInput(
                f"the model observes {listing(list(space.spaces))}, but --observation gives {listing(list(by_key))}"
            )
        return [Field(leaf, [by_key[str(leaf.path[0])]]) for leaf in leaves]
    names = iter(_arranged("observation", space, columns.observation, sum(leaf.size for leaf in leaves)))
    return [Field(leaf, [next(names) for _ in range(leaf.size)]) for leaf in leaves]


def _arranged(role: str, space: Space, names: tuple[str, ...], size: int) -> list[str]:
    if len(names) != size:
        raise InvalidInput(f"the model's {role} takes {size} of the table's columns, but --{role} gives {len(names)}")
    by_label, labels = {plain(name): name for name in names}, getattr(space, "labels", None) or ()
    is_named = not isinstance(space, Discrete) and by_label.keys() == set(labels)
    return [by_label[label] for label in labels] if is_named else list(names)


def _coded(table: Table, name: str, leaf: Leaf, used: str) -> str:
    """A label's number. A cell may give that number itself, unless it could be mistaken for a label."""
    labels, start = leaf.labels or [], int(leaf.low[0])
    codes = {cells.label(text): code for code, text in enumerate(labels, start)}
    if not any(text.lstrip("-").isdecimal() for text in codes):
        codes |= {str(code): code for code in range(start, start + len(labels))}
    codes |= {text: code for code, text in enumerate(labels, start)}
    found = cells.distinct(table, name, f"(FROM ordered WHERE {used})")
    column, numbers = table.column(name), [codes.get(cell, codes.get(cells.label(cell))) for cell in found]
    table.run(f"SET VARIABLE cells_{column} = $found::VARCHAR[]", found=found)
    table.run(f"SET VARIABLE codes_{column} = $numbers::BIGINT[]", numbers=numbers)
    return f"getvariable('codes_{column}')[list_position(getvariable('cells_{column}'), {column})]"


def _rule(value: str, leaf: Leaf, element: int, decimal_comma: bool) -> tuple[str, str]:
    """What the service would accept, as a condition and in words."""
    low, high = float(leaf.low[element]), float(leaf.high[element])
    valid = f"{value} BETWEEN '{low}'::DOUBLE AND '{high}'::DOUBLE"
    wider = "the model's spaces are fixed, so a new value needs a new model"
    if leaf.labels:
        return valid, f"one of {listing(leaf.labels)} ({wider})"
    if leaf.dtype == np.bool_:
        return f"{value} IN (0, 1)", "true or false"
    if leaf.dtype.kind != "f":
        return f"{valid} AND {value} = floor({value})", f"a whole number from {low:.0f} to {high:.0f} ({wider})"
    if leaf.name == "action":
        return valid, f"a number from {low:.5g} to {high:.5g} ({wider})"
    return valid, f"a plain number such as 1234{',' if decimal_comma else '.'}5"
