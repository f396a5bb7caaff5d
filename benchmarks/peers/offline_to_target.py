"""Trains d3rlpy on a log until it meets a target or hits the cap, and prints the outcome as JSON.

Arguments: the log as a JSON file, the task, the target and the seed.
"""

import json
import sys
import time
from pathlib import Path

import d3rlpy
import gymnasium
import numpy as np

from benchmarks.peers.scoring import SEEDS, mean_return

_CAP_SECONDS, _UPDATES_BETWEEN_EVALUATIONS = 40, 250


def read(file):
    episodes = [
        d3rlpy.dataset.Episode(
            np.float32(episode["observations"][:-1]),
            np.array(episode["actions"]).reshape(len(episode["rewards"]), -1),
            np.float32(episode["rewards"])[:, None],
            episode["terminated"],
        )
        for episode in json.loads(Path(file).read_text())
    ]
    return d3rlpy.dataset.create_infinite_replay_buffer(episodes)


def build(env, dataset):
    """The same two methods as policyserve's, with its step size and batch: d3rlpy's own defaults are slower."""
    common = {"observation_scaler": d3rlpy.preprocessing.StandardObservationScaler(), "batch_size": 128}
    if isinstance(env.action_space, gymnasium.spaces.Discrete):
        config = d3rlpy.algos.DiscreteCQLConfig(learning_rate=1e-3, target_update_interval=100, **common)
    else:
        scaler = d3rlpy.preprocessing.MinMaxActionScaler(env.action_space.low, env.action_space.high)
        config = d3rlpy.algos.TD3PlusBCConfig(
            actor_learning_rate=1e-3, critic_learning_rate=1e-3, tau=0.02, action_scaler=scaler, **common
        )
    agent = config.create(device="cpu:0")
    agent.observation_scaler.fit_with_transition_picker(dataset.episodes, dataset.transition_picker)
    agent.build_with_dataset(dataset)
    return agent


if __name__ == "__main__":
    file, env_id, target, seed = sys.argv[1:]
    d3rlpy.seed(int(seed))
    envs, dataset = [gymnasium.make(env_id) for _ in SEEDS], read(file)
    agent, seconds, reached = build(envs[0], dataset), 0.0, False
    while not reached and seconds < _CAP_SECONDS:
        started = time.perf_counter()
        for _ in range(_UPDATES_BETWEEN_EVALUATIONS):
            agent.update(dataset.sample_transition_batch(agent.batch_size))
        seconds += time.perf_counter() - started
        reached = mean_return(agent.predict, envs) >= float(target)
    print(json.dumps({"seconds": seconds, "reached": reached}))
