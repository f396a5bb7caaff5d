"""What the API says about jobs, models and experience. The client gives back the same classes."""

from typing import Any, Literal

from pydantic import BaseModel, ConfigDict

from policyserve.schema.hyperparameters import Algorithm
from policyserve.schema.job_spec import JobCanary, JobState, Phase, TimeLimit
from policyserve.schema.reports import Estimate, Evaluation
from policyserve.schema.spaces import MaskLayout, Space

ENDED: tuple[JobState, ...] = ("stopped", "succeeded", "failed")


class View(BaseModel):
    model_config = ConfigDict(use_attribute_docstrings=True)


class Page[Item](BaseModel):
    """Pass `next` as `cursor` for the following page."""

    items: list[Item]
    next: str | None = None


class Job(View):
    """Defaults that depend on the environment are filled in when the job starts."""

    id: int
    state: JobState
    phase: Phase | None
    """What a running job is doing."""
    model: str
    source: Literal["environment", "experience"]
    experience: dict[str, str | None] | None = None
    env: str | None
    env_kwargs: dict[str, Any]
    algorithm: Algorithm | None
    preset: str
    seed: int
    init_from: str | None
    hyperparameters: dict[str, Any]
    evaluation: dict[str, int | None]
    canary: JobCanary | None = None
    canary_result: str | None = None
    """What was done about `canary` when the job succeeded, and why, in a sentence."""
    task: str | None
    step: int
    steps: int
    updates: int
    environment_steps: int | None
    """Calls to the environment's `step` so far, for any purpose. Null for a job from release 0.1.0."""
    max_environment_steps: int | None
    time_limit: TimeLimit | None
    history: int = 1
    target_return: float | None
    target_reached: bool
    train_seconds: float
    evaluation_seconds: float
    settling_seconds: float
    best_version: int | None
    best_return: float | None
    best_return_standard_error: float | None
    test_return: float | None
    """The best version's score on seeds that did not choose it."""
    test_return_standard_error: float | None
    cut_episodes: int
    """Episodes that a stop cut short. After one, a resumed job differs from an unbroken one."""
    snapshot_step: int | None
    """The step from which a resume goes on. Without a snapshot, it starts again at 0."""
    snapshot_expired: bool
    """Whether the job succeeded so long ago that its snapshot has been removed. It can then not be resumed."""
    restarts: int
    owner: str | None
    """The trainer that holds the job's lease."""
    error: str | None
    traceback: str | None
    resume_refusal: str | None
    """Why the last resume was undone. `error` says the same, unless the job had an error already."""
    created_at: str
    started_at: str | None
    ended_at: str | None


class Metric(View):
    step: int
    updates: int
    train_seconds: float
    loss: float | None
    """The critic's mean squared error against its targets, in normalised units."""
    train_return: float | None
    """The mean of the training episodes that ended since the last point, exploration included."""
    evaluation_return: float | None
    evaluation_return_standard_error: float | None


class Model(View):
    name: str
    description: str | None = None
    algorithm: Algorithm
    observation_space: Space
    action_space: Space
    example_observation: Any
    mask_layout: MaskLayout | None
    """How a flat mask is read where its length fits both layouts: as the latest version's environment meant it."""
    env: str | None
    aliases: dict[str, int]
    best_version: int | None
    latest_version: int | None
    serving_version: int | None
    """What the bare name means."""
    canaries: dict[str, int] = {}
    """For each alias that has a running canary, the version on trial."""
    reward_window_seconds: float = 600
    """How long a decision waits for its outcome."""
    default_reward: float = 0
    """The reward of a decision that gets none within the window."""
    created_at: str


class Version(View):
    model: str
    version: int
    job: int | None
    """Null for an imported version."""
    imported: bool = False
    """Whether it was trained elsewhere. It then gives actions, and no distributions."""
    step: int
    task: str | None
    sha256: str
    gamma: float
    quantiles: int
    requires_mask: bool
    requires_memory: bool = False
    """Whether it sees earlier steps too, so that each query must carry the `memory` of the last reply."""
    settled: bool
    evaluation: Evaluation | None
    estimate: Estimate | None
    created_at: str


class Evidence(View):
    """The undiscounted returns of a canary's episodes, against those of its baseline in the same period."""

    version: int
    baseline_version: int
    episodes: int
    """Of both versions. An episode counts once the window of its last decision has ended."""
    canary_episodes: int
    baseline_episodes: int
    canary_return: float | None
    canary_return_standard_error: float | None = None
    baseline_return: float | None
    baseline_return_standard_error: float | None = None
    difference: float | None
    interval: list[float] | None
    """It holds the true difference with 95% confidence, however often it is read. Null until episodes can tell."""
    verdict: Literal["better", "worse", "unknown"]


class AliasMove(View):
    action: Literal["set", "rollback", "delete"]
    version: int | None
    at: str
    reason: str | None = None
    """Why the service made the move. Null for a move by hand."""
    evidence: Evidence | None = None
    """Of the canary that this move promoted."""


class Alias(View):
    model: str
    alias: str
    version: int | None
    previous_version: int | None
    """Where a rollback leads."""
    history: list[AliasMove]
    """The newest 100 moves, newest first."""


class EpisodeStep(View):
    step: int
    observation: Any
    action_mask: list[bool] | None = None
    memory: str | None = None
    """What a query at this step carries, for a version that `requires_memory`."""
    action: Any
    reward: float
    mean: float
    p10: float | None
    p50: float | None
    p90: float | None
    realised_return: float | None
    """The discounted rewards that followed. Null where the episode was cut too soon afterwards to tell."""


class Stored(View):
    stored: int
    duplicates: int


class EpisodeSummary(View):
    id: str
    steps: int
    total_reward: float
    terminated: bool
    version: int | None
    explored: bool
    ended_at: str


class Drift(View):
    """Discounted returns over the logged steps of each episode that a version played without exploring."""

    version: int
    day: str | None
    """Null in a version's total."""
    episodes: int
    cut_episodes: int
    predicted_return: float
    """For a cut episode, the prediction at its start less the discounted prediction at the cut."""
    realised_return: float
    realised_return_standard_error: float | None
    realised_return_interval: list[float] | None = None
    """95%, as `gap_interval` is. Both are null below 30 episodes."""
    gap: float = 0
    """Realised minus predicted. A steady gap is a bias of the prediction, and no drift."""
    gap_interval: list[float] | None = None
    changed: bool | None = None
    """Whether the gap has changed: within the version's days, or by this day. Null while they cannot tell."""
    changed_on: str | None = None
    """The first day after the change."""
    change: float | None = None
    """The gap from `changed_on` onwards, minus the gap before it."""


class Unfamiliar(View):
    """Steps whose observation lay far from all that the acting version had learned from, explored ones included."""

    version: int
    day: str | None
    """Null in a version's total."""
    steps: int
    """How many the version could judge."""
    unfamiliar: int


class DecisionCounts(View):
    """Since the model was made, whatever the period."""

    made: int = 0
    pending: int = 0
    """Their window or their episode is still open, so they count nowhere else yet."""
    rewarded: int = 0
    """Closed with a reward from an outcome."""
    defaulted: int = 0
    """Closed with the model's `default_reward`."""
    late_outcomes: int = 0
    unknown_outcomes: int = 0


class LeftOut(View):
    """Episodes that are not compared with a prediction, by the reason."""

    no_version: int
    explored: int
    no_prediction: int
    """The version was imported or had been deleted, or the episode is one cut step without the masks that it needs."""


class Experience(View):
    model: str
    episodes: int
    steps: int
    versions: list[Drift]
    days: list[Drift]
    left_out: LeftOut
    unfamiliar: list[Unfamiliar] = []
    """By version. One that cannot tell has no entry."""
    unfamiliar_days: list[Unfamiliar] = []
    decisions: DecisionCounts = DecisionCounts()
