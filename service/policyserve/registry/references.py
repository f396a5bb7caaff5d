"""What `name`, `name@7`, `name@best`, `name@latest` and `name@alias` mean."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from policyserve.errors import Conflict, InvalidInput, NotFound, brief
from policyserve.schema.refusals import NAME_PATTERN, PATTERNS_IN_WORDS
from policyserve.schema.spaces import LARGEST_COUNT

PRODUCTION = "production"


def require_name(kind: str, name: str) -> str:
    if not re.fullmatch(NAME_PATTERN, name):
        raise InvalidInput(f"{kind}: expected {PATTERNS_IN_WORDS[NAME_PATTERN]}, got {brief(name)}")
    return name


def split_reference(reference: str) -> tuple[str, str | None]:
    name, at, selector = reference.partition("@")
    return require_name("model", name), require_name("version or alias", selector) if at else None


class Trial(NamedTuple):
    """A running canary, as far as splitting traffic needs it."""

    id: int
    version: int
    share: float


@dataclass(frozen=True)
class Pointers:
    """All that is needed to resolve a model's references without the database."""

    name: str
    aliases: Mapping[str, int]
    best: int | None
    latest: int | None
    promoted: bool
    trials: Mapping[str, Trial] = field(default_factory=dict)
    """By alias."""

    @property
    def serving(self) -> int | None:
        return self.aliases.get(PRODUCTION) if self.promoted else self.best

    def served_by(self, alias: str) -> int | None:
        """Until the first promotion, the bare name serves the best version, so that is what production stands for."""
        return self.serving if alias == PRODUCTION else self.aliases.get(alias)

    def resolve(self, selector: str | None) -> int:
        """A number is given back unchecked: only loading it shows whether that version still exists."""
        if selector is not None and selector.isdigit():
            if int(selector) > LARGEST_COUNT:
                raise NotFound(f"{self.name} has no version {selector}")
            return int(selector)
        named = {"best": self.best, "latest": self.latest, **self.aliases}
        version = self.serving if selector is None else named.get(selector)
        if version is not None:
            return version
        if self.latest is None:
            raise Conflict(
                f"{self.name} has no version yet: start a job for it, or wait for the job's first evaluation"
            )
        if selector == "best" or (selector is None and not self.promoted):
            raise Conflict(
                f"no version of {self.name} has been evaluated: ask for {self.name}@latest, or set {PRODUCTION}"
            )
        alias = selector or PRODUCTION
        raise Conflict(f"{self.name} has no alias {alias}: set it with PUT /v1/models/{self.name}/aliases/{alias}")
