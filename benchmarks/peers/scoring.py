"""A peer's evaluation."""

import numpy as np

# The first ten seeds of policyserve's evaluation, so that both sides face the same starts.
SEEDS = range(1_000_000_000, 1_000_000_010)


def mean_return(act, envs):
    """The episodes run side by side, because a call of `act` costs far more than a step."""
    playing = {env: env.reset(seed=seed)[0] for env, seed in zip(envs, SEEDS, strict=True)}
    total = 0.0
    while playing:
        for env, action in zip(list(playing), act(np.stack(list(playing.values()))), strict=True):
            playing[env], reward, terminated, truncated, _ = env.step(action)
            total += float(reward)
            if terminated or truncated:
                del playing[env]
    return total / len(envs)
