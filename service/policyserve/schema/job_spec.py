"""What a user can ask a job to do."""

import math
import re
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, ConfigDict, Field, model_validator

from policyserve.errors import brief
from policyserve.schema.hyperparameters import Algorithm, GivenHyperparameters, Preset
from policyserve.schema.refusals import NAME_PATTERN
from policyserve.schema.spaces import Count, Value
from policyserve.schema.times import Time

JobState = Literal["queued", "running", "stopping", "stopped", "succeeded", "failed"]
Phase = Literal["training", "evaluating", "settling"]
TimeLimit = Literal["ends", "cuts"]

ENVIRONMENT_STEPS_PER_STEP = 3
_DEFAULT_STEPS = 100_000
Name = Annotated[str, Field(pattern=NAME_PATTERN)]
EnvironmentSteps = Annotated[int, Field(ge=1, lt=2**53)]

# These reach a constructor that runs on the trainer, so nothing here may spell a path, a module or a URL.
_PLAIN_WORD = re.compile(r"[A-Za-z0-9_-]{1,64}")
_RESERVED_KWARGS = {
    "render_mode": "the service never renders",
    "max_episode_steps": "set evaluation.max_steps",
    "disable_env_checker": "it is an option of gymnasium.make",
    "id": "it is an option of gymnasium.make",
}


def _plain_kwargs(kwargs: dict[str, Any]) -> dict[str, Any]:
    for key, value in kwargs.items():
        if not (_PLAIN_WORD.fullmatch(key) and key.isidentifier()):
            raise ValueError(f"expected argument names as keys, got {brief(key)}")
        if key in _RESERVED_KWARGS:
            raise ValueError(f"{key} cannot be passed: {_RESERVED_KWARGS[key]}")
        _require_plain_words(key, value)
    return kwargs


def _require_plain_words(where: str, value: Any) -> None:
    if isinstance(value, dict):
        for key, part in value.items():
            _require_plain_words(f"a key of {where}", key)
            _require_plain_words(f"{where}.{key}", part)
    elif isinstance(value, list):
        for index, part in enumerate(value):
            _require_plain_words(f"{where}[{index}]", part)
    elif isinstance(value, str) and not _PLAIN_WORD.fullmatch(value):
        raise ValueError(
            f"{where} must be a plain word of up to 64 letters, digits, dashes and underscores, got {brief(value)}; "
            "register any other text with the environment, in an --env-module"
        )


class EvaluationSpec(Value):
    """How a job scores its policies."""

    every: Count | None = None
    """Steps between evaluations. By default it follows the cost of the last one."""
    episodes: Annotated[int, Field(ge=1, le=10_000)] | None = None
    """By default at least 10, and 1,000 steps. `max_environment_steps` may allow fewer."""
    max_steps: Count | None = None
    """The cap on an episode. By default the environment's time limit, or 1,000."""


class Period(Value):
    """The episodes that ended at or after `from`, and before `to`."""

    model_config = ConfigDict(serialize_by_alias=True)

    since: Time | None = Field(default=None, alias="from")
    until: Time | None = Field(default=None, alias="to")


class CanaryTerms(Value):
    share: Annotated[float, Field(gt=0, lt=1)] = 0.1
    """Of the alias's episodes of `decisions`."""
    promote: Literal["never", "when_better"] = "never"


class JobCanary(CanaryTerms):
    alias: Name = "production"


class JobSpec(Value):
    """A request to train."""

    model_config = ConfigDict(
        json_schema_extra={"examples": [{"env": "CartPole-v1"}, {"env": "Pendulum-v1", "target_return": -200}]}
    )

    env: Annotated[str, Field(max_length=200)] | None = None
    """An id from GET /v1/environments."""
    env_kwargs: Annotated[dict[str, Any], Field(max_length=64), AfterValidator(_plain_kwargs)] = Field(
        default_factory=dict
    )
    model: Name | None = None
    """By default the environment's id in lower case."""
    source: Literal["environment", "experience"] = "environment"
    experience: Period | None = None
    """The part of the log to learn from. By default all of it."""
    algorithm: Algorithm | None = None
    """By default the one that fits the action space."""
    preset: Preset = "default"
    steps: Count | None = None
    """Environment steps, or updates when learning from experience. By default 100,000, or by the log's size."""
    max_environment_steps: EnvironmentSteps | None = None
    """Bounds all calls to `step`. By default three times `steps`, or the least that holds two evaluation episodes."""
    time_limit: TimeLimit | None = None
    """Whether a time limit ends the return, or only cuts the episode. By default `ends` if a clock is observed."""
    history: Annotated[int, Field(ge=1, le=16)] = 1
    """How many recent observations, with the actions between them, the policy sees."""
    target_return: float | None = None
    """Ends the job once it is met and confirmed on fresh seeds."""
    seed: Annotated[int, Field(ge=0, lt=2**53)] | None = None
    init_from: Annotated[str, Field(max_length=201)] | None = None
    """A model reference whose weights the job starts from."""
    hyperparameters: GivenHyperparameters = GivenHyperparameters()
    evaluation: EvaluationSpec = EvaluationSpec()
    canary: JobCanary | None = None
    """Opens a canary with the job's result, unless its verdict is `worse`."""

    @model_validator(mode="after")
    def _complete_and_check(self) -> Self:
        if self.source == "environment" and self.env is None:
            raise ValueError('env is required, for example {"env": "CartPole-v1"}')
        if self.source == "experience" and self.model is None:
            raise ValueError("model is required: it names whose experience to learn from")
        if self.source != "experience" and self.experience is not None:
            raise ValueError('experience: a period of the log needs "source": "experience"')
        if self.model is None and self.env is not None:
            self.model = re.sub(r"[^a-z0-9_.-]", "-", self.env.lower()).strip("_.-")[:100] or "model"
        if self.source == "environment" and self.planned_steps >= (self.max_environment_steps or math.inf):
            raise ValueError(
                f"max_environment_steps: expected more than the {self.planned_steps:,} steps of training, "
                f"to leave some for evaluating and settling, got {self.max_environment_steps:,}"
            )
        return self

    @property
    def planned_steps(self) -> int:
        if self.source == "experience" or self.max_environment_steps is None:
            return self.steps or _DEFAULT_STEPS
        return self.steps or min(max(self.max_environment_steps // ENVIRONMENT_STEPS_PER_STEP, 1), _DEFAULT_STEPS)
