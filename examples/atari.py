"""Atari games as the DQN papers prepare them: grey frames of 84 by 84, each action held for four frames.

It needs `policyserve[atari]`. Use it with `policyserve serve --env-module examples/atari.py`, and then
`policyserve train AtariPong-v0 --history 4 --steps 600000`. The job's `history` stacks the frames.
"""

import ale_py
import gymnasium
from gymnasium.wrappers import AtariPreprocessing

gymnasium.register_envs(ale_py)
GAMES = ("Pong", "Breakout", "SpaceInvaders", "Seaquest", "Qbert")
HALF_AN_HOUR = 27_000


def atari(game: str, sticky_actions: float = 0.0) -> gymnasium.Env:
    # The wrapper reads the screen itself, so the game need not also draw each frame in colour.
    options = {"frameskip": 1, "repeat_action_probability": sticky_actions, "obs_type": "grayscale"}
    return AtariPreprocessing(gymnasium.make(f"ALE/{game}-v5", **options))


for name in GAMES:
    gymnasium.register(f"Atari{name}-v0", atari, max_episode_steps=HALF_AN_HOUR, kwargs={"game": name})
