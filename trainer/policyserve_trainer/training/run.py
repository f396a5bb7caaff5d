"""The parts of one training run, and the state that a snapshot keeps."""

import contextlib
import sys
import time
from collections.abc import Iterator, Sequence
from typing import NamedTuple, Protocol, get_args

from policyserve.encoding.episodes import Episode
from policyserve.policy.file import Checkpoint, Policy
from policyserve.schema.hyperparameters import ARCHITECTURE
from policyserve.schema.job_spec import Phase
from policyserve.schema.reports import Estimate, Standing
from policyserve_trainer.agents.agent import Agent, copy_weights
from policyserve_trainer.agents.clock import Clock
from policyserve_trainer.agents.critic import Critic, HeldOut
from policyserve_trainer.agents.factory import Factory
from policyserve_trainer.agents.replay import Replay
from policyserve_trainer.agents.support import Support
from policyserve_trainer.control import Control, Interrupted
from policyserve_trainer.environments.simulator import Simulator
from policyserve_trainer.state import State, Stateful, under, within
from policyserve_trainer.training import archive
from policyserve_trainer.training.budget import Budget
from policyserve_trainer.training.contenders import Contenders
from policyserve_trainer.training.evaluation import Evaluator, report
from policyserve_trainer.training.events import Progress
from policyserve_trainer.training.schedule import Schedule

_MOST_STORED_PIXELS = 2**21


class Source(Protocol):
    """Where transitions come from: an environment, or a log."""

    replay: Replay
    clock: Clock
    episode_length: int
    """0 between episodes."""
    longest_episode: int
    scores: list[float]
    """The returns of finished training episodes, until the reader clears them."""

    def advance(self, step: int) -> bool:
        """Take one step, and say whether an update is due."""

    def cut_episode(self) -> None: ...

    def settling_replay(
        self, policy: Policy, step: int, most_steps: int, most_kept: int, played: Sequence[Episode]
    ) -> tuple[Replay, int]:
        """The experience that this policy's returns are fitted to, and how many of its first steps are the policy's."""

    def support(self, agent: Agent) -> Support | None: ...

    def held_out(self, agent: Agent) -> HeldOut | None: ...


class Plan(NamedTuple):
    steps: int
    target: float | None
    snapshot_seconds: float
    has_canary: bool


class Judging(NamedTuple):
    """What a run has where there is an environment to evaluate on."""

    simulator: Simulator
    evaluator: Evaluator
    budget: Budget


class ExportedPolicy(Policy):
    """A policy that keeps its file, so that the very bytes that were evaluated are registered."""

    def __init__(self, file: bytes) -> None:
        super().__init__(file)
        self.file = file


class Run(Stateful):
    persistent = (
        *("agent", "source", "schedule", "contenders", "batches"),
        *("step", "updates", "cut_episodes", "confirming_scores", "seconds"),
    )

    def __init__(
        self,
        factory: Factory,
        agent: Agent,
        source: Source,
        judging: Judging | None,
        schedule: Schedule,
        plan: Plan,
        control: Control,
    ) -> None:
        self.factory, self.agent, self.source, self.judging = factory, agent, source, judging
        self.schedule, self.plan, self.control = schedule, plan, control
        self.contenders, self.batches = Contenders(), factory.generator("batches")
        self.step = self.updates = self.cut_episodes = 0
        self.confirming_scores: list[float] = []
        """From the fresh seeds that confirmed the target, once they have."""
        self.seconds: dict[Phase, float] = dict.fromkeys(get_args(Phase), 0.0)
        self._phase: Phase = "training"
        self._since: float | None = None
        """When the work began that `seconds` does not count yet."""

    def state(self) -> State:
        return super().state() | (under("budget", self.judging.budget.state()) if self.judging else {})

    def restore(self, state: State) -> None:
        super().restore(state)
        if self.plan.target is None:
            self.confirming_scores = []
        if self.judging:
            self.judging.budget.resume(within(state, "budget"), self.step)

    @property
    def is_trained(self) -> bool:
        return bool(self.confirming_scores) or self.schedule.evaluated_at >= self.plan.steps

    @property
    def settles(self) -> bool:
        return self.factory.config.settle and self.agent.critic.quantiles > 0

    @contextlib.contextmanager
    def doing(self, phase: Phase) -> Iterator[None]:
        self._phase, started = phase, time.monotonic()
        self._since = started
        try:
            yield
        finally:
            self._since = None
            self.seconds[phase] += time.monotonic() - started

    @contextlib.contextmanager
    def uncharged_if_interrupted(self) -> Iterator[None]:
        """For work that a resumed run does again."""
        charged = self.judging.budget.charged if self.judging else 0
        try:
            yield
        except Interrupted:
            if self.judging:
                self.judging.budget.charged = charged
            raise

    def export(self, agent: Agent, settled: Critic | None = None, replay: Replay | None = None) -> ExportedPolicy:
        """`replay` is what a settled critic was fitted to."""
        source = self.source
        file = self.factory.export(
            agent, replay or source.replay, settled, source.support(agent), source.clock.deadline
        )
        return ExportedPolicy(file)

    def checkpoint(
        self,
        agent: Agent,
        policy: ExportedPolicy,
        played: Sequence[Episode],
        scores: Sequence[float],
        standing: Standing = "contender",
        estimate: Estimate | None = None,
    ) -> Checkpoint:
        """`played` shows how well the policy predicts its returns, and `scores` how good it is."""
        evaluation = report(policy, scores, played) if played else None
        most_steps = _MOST_STORED_PIXELS // self.factory.observations.width if self.factory.pictures else sys.maxsize
        episode = played[0].part(0, max(most_steps, 1)).pack() if played else None
        shape = self.factory.config.model_dump(include=ARCHITECTURE) | {"history": self.factory.history_length}
        weights = archive.pack(copy_weights(agent) | shape)
        return Checkpoint(self.step, policy.file, policy.metadata, weights, episode, evaluation, estimate, standing)

    def progress(self) -> Progress:
        """Another thread may ask at any time."""
        budget = self.judging.budget if self.judging else None
        seconds, phase, since = dict(self.seconds), self._phase, self._since
        seconds[phase] += time.monotonic() - since if since else 0
        return Progress(
            phase=phase,
            step=self.step,
            updates=self.updates,
            environment_steps=budget.used if budget else 0,
            max_environment_steps=budget.bound if budget else None,
            time_limit=self.source.clock.time_limit,
            train_seconds=seconds["training"],
            evaluation_seconds=seconds["evaluating"],
            settling_seconds=seconds["settling"],
            cut_episodes=self.cut_episodes,
        )
