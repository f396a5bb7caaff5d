"""Putting a training run together from what a job asks for."""

import contextlib
import dataclasses
from collections.abc import Callable
from dataclasses import dataclass

import torch

from policyserve.encoding.actions import ActionCodec, Choices, action_codec
from policyserve.encoding.episodes import Episode
from policyserve.encoding.observations import ObservationCodec
from policyserve.errors import InvalidInput
from policyserve.schema.hyperparameters import ARCHITECTURE, EARLIER, Context, Hyperparameters, given_for
from policyserve.schema.job_spec import JobSpec
from policyserve.schema.spaces import MaskLayout, Space
from policyserve_trainer.agents.clock import Clock
from policyserve_trainer.agents.factory import Factory
from policyserve_trainer.control import Control
from policyserve_trainer.environments.rollouts import Player
from policyserve_trainer.environments.simulator import Simulator
from policyserve_trainer.environments.source import EnvironmentSource
from policyserve_trainer.environments.task import Task
from policyserve_trainer.logs.source import ExperienceSource, default_updates
from policyserve_trainer.resources import usable_cores
from policyserve_trainer.state import State
from policyserve_trainer.training.budget import Budget, Request
from policyserve_trainer.training.evaluation import Evaluator
from policyserve_trainer.training.memory import require_memory
from policyserve_trainer.training.run import Judging, Plan, Run, Source
from policyserve_trainer.training.schedule import Schedule
from policyserve_trainer.training.upgrades import upgrade


@dataclass(frozen=True)
class Log:
    """It is read only once it is known to fit in memory."""

    observation_space: Space
    action_space: Space
    episodes: int
    steps: int
    read: Callable[[], dict[str, Episode]]
    """Gives the episodes by their ids."""
    mask_layout: MaskLayout | None = None


@dataclass(frozen=True)
class Start:
    """What `init_from` names. A job with a snapshot no longer needs either part."""

    weights: State | None
    spaces: tuple[Space, Space] | None


@dataclass(frozen=True)
class Limits:
    observation_values: int = 4096
    memory_bytes: float = float("inf")
    snapshot_seconds: float = 30.0
    used_environment_steps: int = 0


@dataclass(frozen=True)
class Build:
    run: Run
    spec: JobSpec
    """The request with its defaults filled in."""
    simulator: Simulator | None

    @property
    def task(self) -> str | None:
        return self.simulator.fingerprint.of(self.spec.evaluation) if self.simulator else None

    def has_task(self, task: str | None, snapshot: State) -> bool:
        """Whether a snapshot that was stored under this hash is of the task that was built now."""
        if self.simulator and snapshot["format"] == 1:
            return task in (self.task, self.simulator.fingerprint.in_format_1(self.spec.evaluation))
        return task == self.task

    def restore(self, snapshot: State) -> None:
        self.run.restore(upgrade(snapshot, self.run.factory.observations.row_dtype))

    def close(self) -> None:
        if self.simulator:
            self.simulator.close()


def build_job(
    spec: JobSpec, limits: Limits, control: Control, log: Log | None = None, start: Start | None = None
) -> Build:
    with contextlib.ExitStack() as if_refused:
        simulator = None
        if spec.env is not None:
            task = Task(spec.env, spec.env_kwargs, spec.evaluation.max_steps)
            simulator = Simulator(task, limits.observation_values, control.alive)
            if_refused.callback(simulator.close)
        observations, actions = _spaces(spec, simulator, log, start)
        if log and not simulator and spec.steps is None:
            spec = spec.model_copy(update={"steps": default_updates(log.steps)})
        if start and start.weights:
            spec = _with_history_of(spec, start.weights)
        config = _hyperparameters(spec, observations, actions, start.weights if start else None)
        spec = _with_defaults(spec, simulator.task if simulator else None, actions, config)
        assert spec.seed is not None
        factory = Factory(observations, actions, config, spec.seed, history_length=spec.history)
        run = _build_run(spec, factory, limits, control, simulator, log, start)
        if_refused.pop_all()
    return Build(run, spec, simulator)


def _spaces(
    spec: JobSpec, simulator: Simulator | None, log: Log | None, start: Start | None
) -> tuple[ObservationCodec, ActionCodec]:
    played = (simulator.observations.space, simulator.actions.space) if simulator else None
    spaces = (log.observation_space, log.action_space) if log else played
    assert spaces is not None
    if played not in (None, spaces):
        raise InvalidInput(f"{spec.env} has other spaces than the model {spec.model}, so it cannot evaluate it")
    if start and start.spaces not in (None, spaces):
        raise InvalidInput(f"init_from: {spec.init_from} has other spaces than this job, so its weights do not fit")
    return ObservationCodec(spaces[0]), action_codec(spaces[1])


def _with_history_of(spec: JobSpec, weights: State) -> JobSpec:
    history = weights.get("history", 1)
    if spec.history not in (1, history):
        raise InvalidInput(f"{spec.init_from} has history {history}: leave history out, or init_from")
    return spec.model_copy(update={"history": history})


def _with_defaults(spec: JobSpec, task: Task | None, actions: ActionCodec, config: Hyperparameters) -> JobSpec:
    target = spec.target_return
    if task and spec.steps is None and target is None and task.spec.reward_threshold is not None:
        target = float(task.spec.reward_threshold)
    filled = {
        "algorithm": actions.algorithm,
        "steps": spec.planned_steps,
        "target_return": target,
        "hyperparameters": config.model_dump(exclude_unset=True),
        "evaluation": spec.evaluation.model_dump() | {"max_steps": task.max_steps if task else None},
    }
    return JobSpec.model_validate(spec.model_dump() | filled)


def _build_run(
    spec: JobSpec,
    factory: Factory,
    limits: Limits,
    control: Control,
    simulator: Simulator | None,
    log: Log | None,
    start: Start | None,
) -> Run:
    steps, trained = spec.planned_steps, start is not None
    if simulator and simulator.masks:
        factory = dataclasses.replace(
            factory, requires_mask=simulator.masks.required, mask_layout=simulator.masks.layout
        )
    require_memory(factory, log.steps if log else steps, log.episodes if log else 0, limits.memory_bytes)
    episodes = log.read() if log else {}
    if log and not simulator:
        masked = not factory.observed_mask and any(episode.masks is not None for episode in episodes.values())
        factory = dataclasses.replace(factory, requires_mask=masked, mask_layout=log.mask_layout or "combinations")
    torch.set_num_threads(factory.config.threads)

    agent, clock = factory.agent(start.weights if start else None), Clock(factory.observations.width, spec.time_limit)
    judging = None
    if simulator:
        player = Player(simulator, clock, control.check_in)
        request = Request(steps, not log, spec.target_return is not None, spec.max_environment_steps)
        budget = Budget(simulator, request, limits.used_environment_steps)
        judging = Judging(simulator, Evaluator(player, spec.evaluation.episodes), budget)
    source: Source = (
        ExperienceSource(
            factory, episodes, clock, agent, steps, (start.weights or {}) if start else None, control, not simulator
        )
        if log
        else EnvironmentSource(factory, player, clock, agent, steps, trained)
    )
    schedule = Schedule(steps, spec.evaluation.every, trained)
    plan = Plan(steps, spec.target_return, limits.snapshot_seconds, spec.canary is not None)
    return Run(factory, agent, source, judging, schedule, plan, control)


def _hyperparameters(
    spec: JobSpec, observations: ObservationCodec, actions: ActionCodec, start: State | None
) -> Hyperparameters:
    if spec.algorithm not in (None, actions.algorithm):
        kind = "discrete" if isinstance(actions, Choices) else "continuous"
        raise InvalidInput(
            f"{spec.algorithm} cannot learn the {kind} actions of {spec.env or spec.model}: "
            f'set algorithm to "{actions.algorithm}", or leave it out'
        )
    given = given_for(actions.algorithm, spec.hyperparameters)
    inherited = {name: value for name, value in (EARLIER | start).items() if name in ARCHITECTURE} if start else {}
    for name, value in inherited.items():
        if given.get(name, value) != value:
            raise InvalidInput(f"{spec.init_from} has {name} {value}: leave hyperparameters.{name} out, or init_from")
    from_log, sizes = spec.source == "experience", (observations.width, actions.leaf.size)
    sides = [min(leaf.picture.height, leaf.picture.width) for leaf in observations.leaves if leaf.picture]
    side = max(sides, default=0) * (inherited | given).get("convolve", True)
    if given.get("device", "cpu") != "cpu" and not side:
        raise InvalidInput("hyperparameters.device: only the encoder of pictures runs on a GPU, so leave it out")
    context = Context(spec.preset, actions.algorithm, spec.planned_steps, from_log, usable_cores(), *sizes, side)
    return Hyperparameters.resolve(context, inherited | given)
