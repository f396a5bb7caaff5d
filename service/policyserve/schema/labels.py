"""Labels apart from their spaces. They are kept apart so that no hash, and no comparison of spaces, depends on them."""

from collections.abc import Iterator, Mapping
from typing import NamedTuple, Self

from policyserve.errors import InvalidInput, brief
from policyserve.schema.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete, Space, Tuple, label_count

Labels = dict[str, list[str]]
"""By the name of the part that they label: `action`, `observation`, or `observation.KEY` within a Dict or a Tuple."""
type _Part = Box | Discrete | MultiDiscrete | MultiBinary

_MOST_LISTED = 30


def listing(texts: list[str]) -> str:
    rest = len(texts) - _MOST_LISTED
    return ", ".join(map(brief, texts[:_MOST_LISTED])) + (f" and {rest:,} more" if rest > 0 else "")


def _parts(space: Space, name: str) -> Iterator[tuple[str, _Part]]:
    if isinstance(space, Dict | Tuple):
        for key, part in space.spaces.items() if isinstance(space, Dict) else enumerate(space.spaces):
            yield from _parts(part, f"{name}.{key}")
    else:
        yield name, space


class Spaces(NamedTuple):
    observations: Space
    actions: Space

    def _by_name(self) -> dict[str, _Part]:
        return dict([*_parts(self.observations, "observation"), *_parts(self.actions, "action")])

    @property
    def labels(self) -> Labels:
        return {name: part.labels for name, part in self._by_name().items() if part.labels}

    def labelled(self, labels: Mapping[str, list[str] | None]) -> Self:
        """A copy that has these labels and no others."""
        copy = type(self)(*(space.model_copy(deep=True) for space in self))
        parts = copy._by_name()
        for name, texts in labels.items():
            if name not in parts:
                raise InvalidInput(f"labels: expected some of the keys {listing(list(parts))}, got {brief(name)}")
            if texts is not None and len(texts) != (count := label_count(parts[name])):
                raise InvalidInput(f"labels.{name}: expected {count:,} labels, got {len(texts):,}")
        for name, part in parts.items():
            part.labels = labels.get(name)
        return copy

    def unlabelled(self) -> Self:
        return self.labelled({})
