"""A peer's agent, from the arguments of its constructor."""

import importlib

import numpy as np
from stable_baselines3.common.logger import Logger
from stable_baselines3.common.noise import NormalActionNoise

_MODULES = {"SB3": "stable_baselines3", "sb3-contrib": "sb3_contrib", "SBX": "sbx"}


def build(library, env, noise=None, **arguments):
    module = importlib.import_module(_MODULES[library])
    if library == "sb3-contrib":
        agent = module.QRDQN("MlpPolicy", env, **arguments)
    elif noise is None:
        agent = module.SAC("MlpPolicy", env, **arguments)
    else:
        action_noise = NormalActionNoise(np.zeros(1), np.full(1, noise))
        agent = module.DDPG("MlpPolicy", env, action_noise=action_noise, **arguments)
    agent.set_logger(Logger(None, []))
    return agent
