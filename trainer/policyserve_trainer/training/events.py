"""What the training loop yields."""

from dataclasses import dataclass

from policyserve.policy.file import Checkpoint
from policyserve.schema.job_spec import Phase, TimeLimit
from policyserve.schema.reports import Mean
from policyserve.schema.responses import Metric
from policyserve_trainer.state import State


@dataclass(frozen=True)
class Progress:
    phase: Phase
    step: int
    updates: int
    environment_steps: int
    max_environment_steps: int | None
    time_limit: TimeLimit
    train_seconds: float
    evaluation_seconds: float
    settling_seconds: float
    cut_episodes: int


@dataclass(frozen=True)
class Snapshot:
    """Its arrays are live: store them before asking for the next event."""

    step: int
    state: State


@dataclass(frozen=True)
class Outcome:
    finished: bool
    """False if it was stopped."""
    target_reached: bool = False
    test_return: Mean | None = None
    tested_score: float | None = None
    """After a stop, the evaluation of the policy that was tested. The registry may know of a better one."""


type Event = Progress | Metric | Checkpoint | Snapshot | Outcome
