"""What the user says about a table: which column holds what."""

import os
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from policyserve.errors import InvalidInput, brief


def is_file(source: Any) -> bool:
    return isinstance(source, str | os.PathLike)


def is_table(source: Any) -> bool:
    return not is_file(source) or Path(str(source).lower().removesuffix(".gz")).suffix in (".csv", ".tsv", ".parquet")


def listed(names: str | Sequence[str]) -> tuple[str, ...]:
    return (names,) if isinstance(names, str) else tuple(map(str, names))


def plain(text: str) -> str:
    """Without what a reader cannot see: the spaces around it, and the way in which an accent was saved."""
    return unicodedata.normalize("NFC", text.strip())


@dataclass(frozen=True)
class Columns:
    observation: tuple[str, ...] = ()
    action: tuple[str, ...] = ()
    reward: str | None = None
    episode: str | None = None
    one_step: bool = False
    one_episode: bool = False
    time: str | None = None
    terminated: str | None = None
    probability: str | None = None
    continuous: bool = False

    @property
    def outcome(self) -> list[str]:
        """The columns that a step has and a final observation lacks."""
        return [*self.action, *filter(None, (self.reward, self.probability))]

    @property
    def names(self) -> list[str]:
        structure = filter(None, (self.episode, self.time, self.terminated))
        return list(dict.fromkeys((*self.observation, *self.outcome, *structure)))

    def checked(self) -> Self:
        if missing := [f"--{role}" for role in ("observation", "action", "reward") if not getattr(self, role)]:
            raise InvalidInput(f"say which columns of the table hold what: give {' and '.join(missing)}")
        if bool(self.episode) + self.one_step + self.one_episode != 1:
            raise InvalidInput("say how rows form episodes: give one of --episode COLUMN, --one-step and --one-episode")
        if self.one_step and self.terminated:
            raise InvalidInput("with --one-step every row terminates: leave out --terminated")
        values = [*self.observation, *self.outcome]
        if repeated := [name for name in values if values.count(name) > 1]:
            raise InvalidInput(
                f"the column {brief(repeated[0])} is given twice: it can be one of the observation, the action, "
                "the reward and the probability"
            )
        return self
