"""True return distributions, by many rollouts, and how far a policy's quantiles are from them.

It needs only NumPy and Gymnasium, so the peers' benchmark uses it too.
"""

import copy

import gymnasium
import numpy as np


def wasserstein(quantiles, samples):
    taus = (np.arange(len(samples)) + 0.5) / len(samples)
    return float(np.abs(np.sort(samples) - np.sort(quantiles)[(taus * len(quantiles)).astype(int)]).mean())


def _visited(env_id, act, count):
    """Copies of the environment at states that the policy visits, each with its observation."""
    env, states, seed = gymnasium.make(env_id).unwrapped, [], 0
    while len(states) < 10 * count:
        observation, seed = env.reset(seed=seed)[0], seed + 1
        for _ in range(100):
            states.append((copy.copy(env), observation))
            observation, _, terminated, _, _ = env.step(act(np.array([observation]))[0])
            if terminated:
                break
    return [states[index] for index in np.random.default_rng(0).permutation(len(states))[:count]]


def _returns(state, first_action, act, gamma, rollouts, rng):
    envs, returns = {index: copy.copy(state) for index in range(rollouts)}, np.zeros(rollouts)
    actions = [first_action] * rollouts
    for env in envs.values():
        env.np_random = rng
    for step in range(300):
        outcomes = {index: env.step(action) for (index, env), action in zip(envs.items(), actions, strict=True)}
        returns[list(outcomes)] += gamma**step * np.array([outcome[1] for outcome in outcomes.values()])
        envs = {index: env for index, env in envs.items() if not outcomes[index][2]}
        if not envs:
            break
        actions = act(np.array([outcomes[index][0] for index in envs]))
    return returns


def distribution_error(env_id, act, quantiles, gamma=0.99, states=30, rollouts=3000):
    """The mean Wasserstein distance over visited states and judged actions, in units of the largest true deviation.

    `act` takes a batch. `quantiles` takes one observation, and gives pairs of an action and its quantiles.
    """
    rng, known, distances, deviations = np.random.default_rng(0), {}, [], []
    for state, observation in _visited(env_id, act, states):
        for action, predicted in quantiles(observation):
            if (key := (str(observation), str(action))) not in known:
                known[key] = _returns(state, action, act, gamma, rollouts, rng)
            distances.append(wasserstein(predicted, known[key]))
            deviations.append(known[key].std())
    return float(np.mean(distances) / max(deviations))


def policy_error(env_id, policy, **options):
    """For one of the client's policies."""

    def quantiles(observation):
        returns = policy.quantiles(observation)
        return zip(returns.actions, returns.quantiles, strict=True)

    return distribution_error(env_id, policy.act, quantiles, **options)


def play(env, choose, seed):
    """One episode in the form that is posted as experience. `choose` takes an observation and a mask or None."""
    observation, info = env.reset(seed=seed)
    episode = {"id": str(seed), "observations": [observation], "actions": [], "rewards": []}
    masks, ended = [info.get("action_mask")], False
    while not ended:
        episode["actions"].append(choose(observation, masks[-1]))
        observation, reward, terminated, truncated, info = env.step(episode["actions"][-1])
        episode["observations"].append(observation)
        episode["rewards"].append(float(reward))
        masks.append(info.get("action_mask"))
        ended = terminated or truncated
    return episode | {"terminated": bool(terminated)} | ({} if masks[0] is None else {"action_masks": masks})


def scores(env_id, choose, episodes, gamma=1.0):
    """Returns from a plain Gymnasium loop, on seeds that no job uses."""
    env = gymnasium.make(env_id, disable_env_checker=True)
    played = (play(env, choose, 50_000 + seed)["rewards"] for seed in range(episodes))
    return np.array([np.dot(rewards, gamma ** np.arange(len(rewards))) for rewards in played])


def acting(policy, **options):
    return lambda observation, mask: policy.act(observation, action_mask=mask, **options)
