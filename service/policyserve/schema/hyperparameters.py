"""Every hyperparameter, declared once: its range, its meaning, and its value in each preset."""

import itertools
from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Annotated, Any, Literal, NamedTuple, Self

from pydantic import Field, create_model

from policyserve.errors import InvalidInput
from policyserve.schema.refusals import DEVICE_PATTERN
from policyserve.schema.spaces import LARGEST_COUNT, Count, Share, Value

Algorithm = Literal["qrdqn", "ddpg"]
Preset = Literal["default", "paper"]
_Weight = Annotated[float, Field(ge=0, le=1e9)]
_Rate = Annotated[float, Field(gt=0, le=1e9)]
_Sizes = Annotated[list[Annotated[int, Field(ge=1, le=8192)]], Field(max_length=8)]

GRID_SIDE = 16
"""A picture with a shorter side than this is a grid, in which one cell is a whole object."""
# Multiply-adds of the encoder, for each pixel and each of its filters.
_WORK_PER_PIXEL = 20


class Context(NamedTuple):
    """All that a preset's value may depend on. The task's name is not part of it."""

    preset: Preset
    algorithm: Algorithm
    steps: int
    from_log: bool
    cores: int
    observation_size: int = 1
    action_size: int = 1
    """How many numbers one observation and one action hold."""
    picture_side: int = 0
    """The shorter side of the largest picture that is convolved, or 0."""

    @property
    def kind(self) -> Literal["pictures", "grid", "small", "body", "usual"]:
        """A body has many joints and sensors, and other continuous control is small."""
        if 0 < self.picture_side < GRID_SIDE:
            return "grid"
        if self.picture_side and self.observation_size >= 1024:
            return "pictures"
        if self.algorithm == "qrdqn" or self.from_log or self.picture_side:
            return "usual"
        return "body" if self.action_size > 2 and self.observation_size >= 10 else "small"


@dataclass(frozen=True, eq=False)
class Presets:
    """A value may be a dict by algorithm, or a function of the Context and of the hyperparameters above it."""

    default: Any
    paper: Any = None
    from_log: Any = None
    small: Any = None
    body: Any = None
    pictures: Any = None
    grid: Any = None
    """Where these six have no value, `default` applies. The last four refine it for those kinds of task."""
    earlier: Any = None
    """What jobs and weights from before it was declared ran with."""
    only: Algorithm | None = None
    """The other algorithm refuses it, and runs with the field's own default."""
    architecture: bool = False
    """It gives weights their shape or meaning, so `init_from` inherits it."""

    def value(self, job: Context, above: dict[str, Any]) -> Any:
        refined = self.paper if job.preset == "paper" else getattr(self, job.kind, None)
        choices = [self.from_log] * job.from_log + [refined, self.default]
        choices = [choice.get(job.algorithm) if isinstance(choice, dict) else choice for choice in choices]
        chosen = next((choice for choice in choices if choice is not None), None)
        return chosen(job, above) if callable(chosen) else chosen


def _epsilon_steps(job: Context, _: object) -> int:
    longest = 20_000 if job.kind in ("pictures", "grid") else 2000 if job.algorithm == "qrdqn" else 5000
    return max(min(longest, job.steps // 4), 1)


def _body_n_step(job: Context, _: object) -> int:
    """With noise on many joints, the steps that follow an action say little of what the policy would have got."""
    return 1 if job.action_size >= 8 else 3


def _by_joints(fewer: float, twelve_or_more: float) -> Callable[[Context, object], float]:
    """A body with that many joints learns too slowly without bolder values, and one with fewer does worse with them."""
    return lambda job, _: twelve_or_more if job.action_size >= 12 else fewer


def _paper_layers(job: Context, _: object) -> list[int]:
    """For pictures, the encoder ends in the paper's one dense layer."""
    return [] if job.picture_side else [256, 256]


def _threads(job: Context, above: dict[str, Any]) -> int:
    """One more for each 16 million multiply-adds of a forward pass."""
    work: int = above["batch_size"] * sum(m * n for m, n in itertools.pairwise(above["hidden_sizes"]))
    work += above["batch_size"] * above["convolve"] * above["filters"] * _WORK_PER_PIXEL * job.observation_size
    return max(1, min(work // 16_000_000, job.cores, 8))


class Hyperparameters(Value):
    """The values that a job runs with."""

    gamma: Annotated[Share, Presets(0.99)]
    """The discount."""
    learning_rate: Annotated[_Rate, Presets(1e-3, paper={"qrdqn": 5e-5}, pictures=3e-4)]
    """Adam's step size for the critic."""
    adam_epsilon: Annotated[_Rate, Presets(1e-8, paper={"qrdqn": 0.01 / 32})]
    weight_decay: Annotated[_Weight, Presets(0.0, paper={"ddpg": 1e-2}, from_log={"qrdqn": 0.1})]
    """L2 penalty on the critic's weights."""
    batch_size: Annotated[
        int, Field(ge=1, le=65_536), Presets(128, paper={"qrdqn": 32, "ddpg": 64}, small=64, pictures=32, grid=32)
    ]
    hidden_sizes: Annotated[
        _Sizes, Presets([128, 128], {"qrdqn": _paper_layers, "ddpg": [400, 300]}, small=[64, 64], architecture=True)
    ]
    convolve: Annotated[bool, Presets(lambda job, _: job.picture_side > 0, earlier=False, architecture=True)]
    """Pass pictures through a convolutional encoder."""
    filters: Annotated[int, Field(ge=1, le=256), Presets(16, paper=32, architecture=True)]
    """The channels of that encoder's first layer. Its other layers grow in proportion."""
    patterns: Annotated[int, Field(ge=0, le=1024), Presets(0, grid=32, earlier=0, architecture=True)]
    """How many small patterns that encoder also looks for, wherever in a picture they lie."""
    device: Annotated[str, Field(pattern=DEVICE_PATTERN), Presets("cpu")]
    """Where that encoder runs: `cpu`, `cuda` or `cuda:N`."""
    layer_norm: Annotated[bool, Presets(True, paper=False, architecture=True)]
    """Normalise the critic's hidden layers."""
    normalise: Annotated[bool, Presets(True, paper=False, architecture=True)]
    """Standardise observations and returns."""
    buffer_size: Annotated[Count, Presets(1_000_000, pictures=200_000)]
    warmup_steps: Annotated[
        int,
        Field(ge=0, le=LARGEST_COUNT),
        Presets(
            lambda job, _: min(500, job.steps // 10),
            paper={"qrdqn": lambda job, _: job.steps // 50, "ddpg": 64},
            body=lambda job, _: min(5000, job.steps // 10),
        ),
    ]
    """Steps before the first update."""
    train_every: Annotated[
        Count, Presets(2, paper={"qrdqn": 4, "ddpg": 1}, body=1, pictures={"qrdqn": 4}, grid={"qrdqn": 4})
    ]
    """Environment steps per update."""
    n_step: Annotated[int, Field(ge=1, le=1000), Presets({"qrdqn": 5, "ddpg": 3}, paper=1, body=_body_n_step, grid=2)]
    tau: Annotated[
        float, Field(gt=0, le=1), Presets(0.02, paper={"qrdqn": 1.0, "ddpg": 0.001}, body=_by_joints(0.01, 0.02))
    ]
    """How far target networks move at each of their updates."""
    target_every: Annotated[Count, Presets(1, paper={"qrdqn": 10_000 // 4})]
    """Updates between moves of the target networks."""
    averaging: Annotated[Share, Presets(0.03, paper=0.0, from_log=0.0, earlier=0.0)]
    """Versions get the average of the weights over about this share of the updates so far. At 0 they get the last."""
    quantiles: Annotated[int, Field(ge=1, le=1000), Presets(32, paper=200, architecture=True)]
    kappa: Annotated[_Weight, Presets(0.05, paper=1.0)]
    """The Huber threshold; in standard deviations of the returns where they are normalised."""
    mean_weight: Annotated[_Weight, Presets(16.0, paper=0.0, architecture=True)]
    """The weight of the squared loss on the mean. At 0 the mean is the average of the quantiles."""
    epsilon: Annotated[Share, Presets(0.02, paper={"qrdqn": 0.01, "ddpg": 0.0}, body=0.0)]
    """The final chance of starting a random action."""
    epsilon_steps: Annotated[
        Count, Presets(_epsilon_steps, {"qrdqn": lambda job, _: job.steps // 10 or 1, "ddpg": 1}, body=1)
    ]
    """Steps over which that chance falls from 1."""
    await_reward: Annotated[bool, Presets(True, paper=False, earlier=False)]
    """Keep that chance at 1 until some reward is not zero, since a policy has nothing to go by until then."""
    longest_hold: Annotated[Count, Presets(100, paper=1, body=1)]
    """The most steps for which one random action is held."""
    imitation: Annotated[_Weight, Presets(0.0, from_log={"qrdqn": 6.0, "ddpg": 1.2})]
    """From experience: how strongly the policy is held to the logged actions."""
    cautious: Annotated[bool, Presets(False, from_log=True)]
    """From experience: also try policies that keep closer to the log, and stray only as far as the evidence goes."""
    settle: Annotated[bool, Presets(True, paper=False)]
    """End by fitting the distributions to the best policy."""
    settle_steps: Annotated[Count | None, Presets(None)]
    """Environment steps gathered for settling."""
    settle_updates: Annotated[Count | None, Presets(None)]
    threads: Annotated[int, Field(ge=1, le=256), Presets(_threads)]
    double_q: Annotated[bool, Presets(False, from_log=True, only="qrdqn")] = False
    """Choose the next action with the online network."""
    critic: Annotated[Literal["quantile", "scalar"], Presets("quantile", "scalar", only="ddpg", architecture=True)] = (
        "quantile"
    )
    twin: Annotated[bool, Presets(False, body=True, earlier=False, only="ddpg", architecture=True)] = False
    """Train two critics, and take each target from the one that expects less."""
    target_noise: Annotated[_Weight, Presets(0.0, body=0.2, earlier=0.0, only="ddpg")] = 0.0
    """The standard deviation of the noise on a target's action, which keeps the actor off a critic's narrow peaks."""
    actor_learning_rate: Annotated[_Rate, Presets(1e-3, paper=1e-4, body=_by_joints(3e-4, 1e-3), only="ddpg")] = 0.0
    actor_every: Annotated[Count, Presets(1, body=2, earlier=1, only="ddpg")] = 1
    """Updates of the critic for each one of the actor."""
    actor_layer_norm: Annotated[bool, Presets(False, body=True, earlier=False, only="ddpg", architecture=True)] = False
    saturation_penalty: Annotated[_Weight, Presets(1e-4, paper=0.0, body=5e-3, only="ddpg")] = 0.0
    """Keeps the actor out of the flat ends of tanh."""
    restraint: Annotated[_Weight, Presets(0.0, body=4.0, earlier=0.0, only="ddpg")] = 0.0
    """How much that penalty grows where the reward charges for large actions."""
    noise: Annotated[_Weight, Presets(0.15, paper=0.2, body=_by_joints(0.15, 0.3), only="ddpg")] = 0.0
    """The standard deviation of the noise, on actions scaled to [-1, 1]."""
    noise_reversion: Annotated[Share, Presets(1.0, paper=0.15, only="ddpg")] = 1.0
    """Ornstein-Uhlenbeck theta. At 1 the noise is Gaussian."""

    @classmethod
    def resolve(cls, job: Context, given: dict[str, Any]) -> Self:
        values: dict[str, Any] = {}
        for name, presets in PRESETS.items():
            if presets.only in (None, job.algorithm):
                values[name] = given[name] if name in given else presets.value(job, values)
        return cls(**values)


PRESETS = {
    name: next(part for part in field.metadata if isinstance(part, Presets))
    for name, field in Hyperparameters.model_fields.items()
}
EARLIER = {name: presets.earlier for name, presets in PRESETS.items() if presets.earlier is not None}
ARCHITECTURE = {name for name, presets in PRESETS.items() if presets.architecture}

if TYPE_CHECKING:
    GivenHyperparameters = Value
else:
    GivenHyperparameters = create_model(
        "Hyperparameters",
        __base__=Value,
        __doc__="Whatever is left out comes from the preset.",
        **{
            name: (field.rebuild_annotation() | None, Field(None, description=field.description))
            for name, field in Hyperparameters.model_fields.items()
        },
    )


def given_for(algorithm: str, given: GivenHyperparameters) -> dict[str, Any]:
    values = given.model_dump(exclude_none=True)
    if misplaced := sorted(name for name in values if PRESETS[name].only not in (None, algorithm)):
        raise InvalidInput(f"hyperparameters.{misplaced[0]} does not apply to {algorithm}: leave it out")
    return values
