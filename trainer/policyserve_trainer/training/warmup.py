"""Running every code path once, so that jobs forked afterwards start with everything imported and compiled."""

import numpy as np

from policyserve.encoding.episodes import Episode
from policyserve.schema.job_spec import JobSpec
from policyserve.schema.spaces import Box, Discrete
from policyserve_trainer.control import Control
from policyserve_trainer.environments.simulator import is_within
from policyserve_trainer.training.build import Limits, Log, build_job
from policyserve_trainer.training.loop import train


def warm_up() -> None:
    # One thread only: a process that has started torch's thread pool cannot be forked safely.
    small = {"threads": 1, "hidden_sizes": [8, 8], "batch_size": 4, "settle_updates": 1}
    spec = JobSpec.model_validate(
        {"model": "warm", "source": "experience", "steps": 1, "seed": 0, "hyperparameters": small}
    )
    for space, actions in ((Discrete(n=2), np.zeros(2, np.int64)), (Box(low=[-1, -1], high=[1, 1]), np.zeros((2, 2)))):
        episodes = {"only": Episode(np.eye(3, 2), actions, np.ones(2), terminated=True)}
        log = Log(Box(shape=[2]), space, episodes=1, steps=2, read=episodes.copy)
        for _ in train(build_job(spec, Limits(), Control(), log).run):
            pass
    is_within(*np.zeros((3, 1)))
