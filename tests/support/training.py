"""The training loop in this process, without a registry."""

from dataclasses import dataclass

import numpy as np
import pytest
import torch

import tests.support.altered_environments
import tests.support.encoder_environments
import tests.support.environments
import tests.support.noisy_environments  # noqa: F401
from policyserve.client.local import LocalPolicy
from policyserve.encoding.episodes import Episode
from policyserve.policy.file import Checkpoint
from policyserve.schema.job_spec import JobSpec
from policyserve.schema.spaces import parse_space
from policyserve_trainer.control import Control
from policyserve_trainer.training import archive, loop
from policyserve_trainer.training.build import Limits, Log, build_job
from policyserve_trainer.training.events import Outcome, Progress, Snapshot
from policyserve_trainer.training.run import Run

needs_gpu = pytest.mark.skipif(not torch.cuda.device_count(), reason="there is no CUDA GPU")


@dataclass
class Trained:
    run: Run
    events: list

    def of(self, kind):
        return [event for event in self.events if isinstance(event, kind)]

    @property
    def last(self):
        return self.of(Checkpoint)[-1]

    @property
    def outcome(self):
        return self.of(Outcome)[0]

    @property
    def policy(self):
        return LocalPolicy(self.last.file)


def build(env, log=None, start=None, limits=None, **spec):
    return build_job(JobSpec.model_validate({"env": env, "seed": 0} | spec), limits or Limits(), Control(), log, start)


def train(env, **spec):
    run = build(env, **spec).run
    return Trained(run, list(loop.train(run)))


def train_with_a_stop(env, after_step, **spec):
    """A second run goes on from the packed snapshot of the first."""
    first, saved = build(env, **spec).run, None
    for event in loop.train(first):
        if isinstance(event, Progress) and event.step > after_step:
            first.control.stop(wants_version=True)
            first.control.allow(60)
        if isinstance(event, Snapshot):
            saved = list(archive.pack_in_pieces(event.state))
    assert after_step < first.step < first.plan.steps
    second = build(env, limits=Limits(used_environment_steps=first.progress().environment_steps), **spec)
    second.restore(archive.unpack_pieces(saved[0], saved[1:]))
    return Trained(second.run, list(loop.train(second.run)))


def train_from_log(system, episodes, **spec):
    """`episodes` are in the form in which they are posted."""

    def unpack(posted):
        rows = np.reshape(posted["observations"], (len(posted["observations"]), -1)).astype(float)
        probabilities = np.array(posted["probabilities"]) if "probabilities" in posted else None
        played = np.array(posted["actions"]), np.array(posted["rewards"], float)
        return Episode(rows, *played, posted["terminated"], probabilities=probabilities)

    by_id = {posted["id"]: unpack(posted) for posted in episodes}
    spaces = map(parse_space, (system.observation_space, system.action_space))
    log = Log(*spaces, len(by_id), sum(episode.steps for episode in by_id.values()), by_id.copy)
    return train(None, log=log, model="logged", source="experience", **spec)
