"""The training loop in this process, without a registry."""

from dataclasses import dataclass

import tests.support.environments  # noqa: F401
from policyserve.client.local import LocalPolicy
from policyserve.policy.file import Checkpoint
from policyserve.schema.job_spec import JobSpec
from policyserve_trainer.control import Control
from policyserve_trainer.training import loop
from policyserve_trainer.training.build import Limits, build_job
from policyserve_trainer.training.events import Outcome
from policyserve_trainer.training.run import Run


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
