"""The contract of `decisions` and `outcomes`."""

import unicodedata
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, ConfigDict, Field, model_validator

from policyserve.schema.queries import Risk
from policyserve.schema.refusals import EPISODE_ID_PATTERN
from policyserve.schema.responses import View
from policyserve.schema.spaces import FLOAT32_MAX, Share, Value

DEFAULT_WINDOW_SECONDS = 600
MOST_OUTCOMES = 10_000

# An accent can be saved in two ways, and either must name the same episode.
EpisodeId = Annotated[
    str, Field(pattern=EPISODE_ID_PATTERN), AfterValidator(lambda text: unicodedata.normalize("NFC", text))
]
Reward = Annotated[float, Field(ge=-FLOAT32_MAX, le=FLOAT32_MAX)]
WindowSeconds = Annotated[float, Field(ge=0.001, le=366 * 86_400)]


class DecisionFields(Value):
    """What a decision takes beyond the fields of `act`."""

    episode: EpisodeId | None = None
    """Decisions with the same text follow each other. Without it, a decision is a whole episode of one step."""
    action: Any = None
    """The action, or its label, if the caller has chosen for itself."""
    probability: Annotated[float, Field(gt=0)] | None = None
    """The chance with which the caller chose `action`, or the density of a continuous one."""


class DecisionRequest(DecisionFields):
    observation: Any
    action_mask: list[Any] | None = None
    memory: str | None = None
    """For a version that `requires_memory`: null at an episode's first step, and then that of the last reply."""
    explore: Share | None = None
    """As for `act`. At 1, a model that serves no version yet draws its actions uniformly."""
    risk: Risk | None = None


class Decision(View):
    id: str
    """What an outcome gives as its `decision`."""
    model: str
    version: int | None
    """Null where no version chose: for the caller's own action, or a uniform one."""
    action: Any
    action_label: str | None = None
    probability: float | None
    """A density for continuous actions. Null for one without noise, which has none, or if the caller gave none."""
    explored: bool
    """Whether chance led to another action than the version's own."""
    memory: str | None = None
    """Only from a version that `requires_memory`. For the caller's own action, only if the request had the key."""


class Outcome(Value):
    decision: Annotated[str, Field(max_length=200)]
    reward: Reward | None = None
    """It replaces any earlier reward of that decision."""
    terminated: bool = False
    """Whether the episode ended with that decision. Once said, it stays so."""

    @model_validator(mode="after")
    def _says_something(self) -> Self:
        if self.reward is None and not self.terminated:
            raise ValueError('expected a reward, or "terminated": true')
        return self


class OutcomesPost(Value):
    model_config = ConfigDict(
        json_schema_extra={"examples": [{"outcomes": [{"decision": "000000002a5f0c9e71d3b8", "reward": 1.5}]}]}
    )

    outcomes: list[Outcome] = Field(min_length=1, max_length=MOST_OUTCOMES)


class RefusedOutcome(View):
    index: int
    """Its place in the post."""
    decision: str
    reason: Literal["unknown", "late"]
    detail: str


class Recorded(View):
    """Each outcome of a post is stored, a duplicate or refused, whatever becomes of the others."""

    stored: int
    duplicates: int
    refused: list[RefusedOutcome]
