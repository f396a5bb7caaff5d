"""Trains sb3-contrib's QR-DQN, and prints how far its quantiles are from the truth. Arguments: the task, the steps."""

import json
import sys

import numpy as np
import torch

import tests.support.environments
import tests.support.noisy_environments  # noqa: F401
from benchmarks.peers.agents import build
from tests.support.truth import distribution_error

if __name__ == "__main__":
    env, steps = sys.argv[1], int(sys.argv[2])
    # Its default rate and target period would leave it unconverged at this budget, and 200 quantiles only cost time.
    converging = {"learning_rate": 1e-3, "target_update_interval": 250, "policy_kwargs": {"n_quantiles": 32}}
    agent = build("sb3-contrib", env, seed=0, **converging).learn(steps, log_interval=None)

    def act(observations):
        return agent.predict(observations, deterministic=True)[0]

    def quantiles(observation):
        with torch.inference_mode():
            return enumerate(agent.quantile_net(agent.policy.obs_to_tensor(np.array(observation))[0])[0].T.numpy())

    arm = {"peer_arm": int(act(np.zeros(1, np.float32)))} if env == "TwoArms-v0" else {}
    print(json.dumps({"peer_error": round(distribution_error(env, act, quantiles, rollouts=2000), 3)} | arm))
