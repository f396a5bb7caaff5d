"""Putting a training run together from what a job asks for."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch

from policyserve.actions import ActionCodec, Choices, action_codec
from policyserve.codec import ObservationCodec
from policyserve.episodes import Episode
from policyserve.errors import InvalidInput
from policyserve.spaces import Space
from policyserve.specs import JobSpec
from policyserve_trainer.control import Control
from policyserve_trainer.environments.rollouts import Arena
from policyserve_trainer.environments.task import Task
from policyserve_trainer.learning.config import Config
from policyserve_trainer.learning.learner import ARCHITECTURE
from policyserve_trainer.learning.normaliser import Normaliser
from policyserve_trainer.learning.state import State
from policyserve_trainer.training.blueprint import Blueprint
from policyserve_trainer.training.evaluation import Evaluator
from policyserve_trainer.training.loop import Plan, Training
from policyserve_trainer.training.presets import resolve
from policyserve_trainer.training.sources import EnvironmentSource, ExperienceSource, Source


@dataclass(frozen=True)
class Log:
    observation_space: Space
    action_space: Space
    episodes: Sequence[Episode]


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


@dataclass(frozen=True)
class Assembled:
    training: Training
    blueprint: Blueprint
    spec: JobSpec
    """The request with every default filled in."""
    task: str | None
    arena: Arena | None


def assemble(
    spec: JobSpec, limits: Limits, control: Control, log: Log | None = None, start: Start | None = None
) -> Assembled:
    assert spec.seed is not None
    task = None
    if spec.env is not None:
        task = Task(spec.env, spec.env_kwargs, spec.evaluation.max_steps, limits.observation_values)
    if log is not None:
        observations, actions = ObservationCodec(log.observation_space), action_codec(log.action_space)
        if task and (task.observations.space, task.actions.space) != (observations.space, actions.space):
            raise InvalidInput(f"{spec.env} has other spaces than the model {spec.model}, so it cannot evaluate it")
        masked = task.masked if task else any(episode.masks is not None for episode in log.episodes)
    else:
        assert task is not None
        observations, actions, masked = task.observations, task.actions, task.masked
    if start and start.spaces not in (None, (observations.space, actions.space)):
        raise InvalidInput(f"init_from: {spec.init_from} has other spaces than this job, so its weights do not fit")
    weights = start.weights if start else None

    steps, target = spec.planned_steps, spec.target_return
    if task and spec.steps is None and target is None and task.reward_threshold is not None:
        target = float(task.reward_threshold)
    values = _hyperparameters(spec, actions, steps, weights)
    blueprint = Blueprint(observations, actions, masked, Config(**values), spec.seed)
    stored_steps = sum(len(episode.rewards) for episode in log.episodes) if log else min(values["buffer_size"], steps)
    _require_memory(blueprint, stored_steps, limits.memory_bytes)
    torch.set_num_threads(blueprint.config.threads)

    learner, trained = blueprint.learner(weights), start is not None
    arena = Arena(task) if task else None
    source: Source
    if log is not None:
        source = ExperienceSource(blueprint, log.episodes, learner, trained)
    else:
        assert arena is not None
        source = EnvironmentSource(blueprint, arena, learner, steps, trained)
    evaluator = Evaluator(arena, spec.evaluation.episodes) if arena else None
    plan = Plan(steps, target, spec.evaluation.every, limits.snapshot_seconds, trained)
    filled = {
        "algorithm": actions.algorithm,
        "steps": steps,
        "target_return": target,
        "hyperparameters": values,
        "evaluation": spec.evaluation.model_dump() | {"max_steps": task.max_steps if task else None},
    }
    return Assembled(
        Training(blueprint, learner, source, evaluator, plan, control),
        blueprint,
        JobSpec.model_validate(spec.model_dump() | filled),
        task.fingerprint(spec.evaluation.episodes) if task else None,
        arena,
    )


def _hyperparameters(spec: JobSpec, actions: ActionCodec, steps: int, start: State | None) -> dict[str, Any]:
    if spec.algorithm not in (None, actions.algorithm):
        kind = "discrete" if isinstance(actions, Choices) else "continuous"
        raise InvalidInput(
            f"{spec.algorithm} cannot learn the {kind} actions of {spec.env or spec.model}: "
            f'set algorithm to "{actions.algorithm}", or leave it out'
        )
    spec.hyperparameters.require_for(actions.algorithm)
    given = spec.hyperparameters.model_dump(exclude_none=True)
    inherited = {name: start[name] for name in ARCHITECTURE} if start else {}
    if actions.algorithm == "qrdqn":
        inherited.pop("critic", None)
    for name, value in inherited.items():
        if given.get(name, value) != value:
            raise InvalidInput(f"{spec.init_from} has {name} {value}: leave hyperparameters.{name} out, or init_from")
    return resolve(spec.preset, actions.algorithm, steps, spec.source == "experience", inherited | given)


def _require_memory(blueprint: Blueprint, stored_steps: int, available: float) -> None:
    config, actions = blueprint.config, blueprint.actions
    heads = actions.count if isinstance(actions, Choices) else 1
    features = Normaliser(blueprint.observations, config.normalise).features
    sizes = [features + actions.leaf.size, *config.hidden_sizes, heads * (config.quantiles + 1)]
    # Each network has a target, a gradient and two moments; the champion and settling have copies.
    networks = 4 * (16 * sum(m * n for m, n in itertools.pairwise(sizes)) + 16 * config.batch_size * sum(sizes))
    step = 8 * blueprint.observations.width + 4 * actions.leaf.size + heads * blueprint.masked + 9
    # A snapshot holds the buffer twice more while it is written.
    needed = networks + 3 * step * stored_steps
    if needed > available:
        raise InvalidInput(
            f"the job needs about {needed / 2**30:.1f} GiB and the trainer allows {available / 2**30:.1f} GiB: lower "
            "buffer_size, batch_size or hidden_sizes, or raise POLICYSERVE_MAX_JOB_MEMORY"
        )
