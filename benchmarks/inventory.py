"""Default jobs on the inventory example, beside the best (s, S) rule, and what `risk` trades there and on a wager."""

import itertools

import gymnasium
import numpy as np

import tests.support.environments  # noqa: F401
from benchmarks.common import client_of, run_parts, temporary_service, train_all
from examples.inventory import MOST_PALLETS, PALLET, WAREHOUSE, reorder_rule
from tests.support.service import INVENTORY, TEST_ENVIRONMENTS
from tests.support.truth import policy_error, scores

ENV, EPISODES, SEEDS, SHARES = "Inventory-v0", 10_000, range(5), (0.1, 0.25, 0.5)


def side_by_side(env_id, choose, count=EPISODES):
    """Sorted returns of episodes that are all as long, where `choose` takes a batch of observations and masks."""
    envs, returns = [gymnasium.make(env_id, disable_env_checker=True).unwrapped for _ in range(count)], 0
    (observations, infos), ended = (
        zip(*(env.reset(seed=50_000 + n) for n, env in enumerate(envs)), strict=True),
        [False],
    )
    while not ended[0]:
        masks = [info["action_mask"] for info in infos] if "action_mask" in infos[0] else None
        actions = choose(list(observations), masks)
        observations, rewards, ended, _, infos = zip(*map(type(envs[0]).step, envs, actions), strict=True)
        returns += np.array(rewards)
    return np.sort(returns)


def tails(env_id, policy):
    """Each share's mean without `risk`, and then with `risk` at that share."""

    def returns(risk):
        return side_by_side(env_id, lambda seen, masks: policy.act(seen, action_mask=masks, risk=risk))

    plain = returns(None)
    row = {"mean": round(plain.mean(), 1), "standard_error": round(plain.std() / EPISODES**0.5, 2)}
    for share in SHARES:
        worst = slice(int(share * EPISODES))
        row[f"worst {share}"] = f"{plain[worst].mean():.4g} to {returns(share)[worst].mean():.4g}"
    return row


def agreement(policy):
    """In what share of visited states the action has the highest served mean, and the observation is familiar."""
    highest, familiar = [], []

    def choose(seen, masks):
        returns = policy.quantiles(seen, action_mask=masks)
        highest.extend(returns.mean[np.arange(len(seen)), returns.action] >= np.nanmax(returns.mean, axis=1))
        familiar.extend(returns.familiar)
        return returns.action

    side_by_side(ENV, choose, 1000)
    return {"highest_mean": round(np.mean(highest), 4), "familiar": round(np.mean(familiar), 4)}


def fitting_orders(observation):
    return observation["on_hand"] + PALLET * np.arange(MOST_PALLETS + 1) <= WAREHOUSE


def rule():
    def choosing(*parameters):
        return lambda observation, _: reorder_rule(observation, *parameters)

    grid = [(s, S, last) for s, S, last in itertools.product(range(20, 70, 10), range(40, 120, 10), (2, 3, 4)) if s < S]
    best = max(grid, key=lambda parameters: scores(ENV, choosing(*parameters), 400).mean())
    profits = np.sort(scores(ENV, choosing(*best), EPISODES))
    yield {"rule": str(best), "mean": round(profits.mean()), "worst 0.1": round(profits[: EPISODES // 10].mean())}


def trained(specs):
    with temporary_service("--env-module", INVENTORY, "--env-module", TEST_ENVIRONMENTS, "--max-jobs", 2) as service:
        return [(job, client_of(service).download(job["model"])) for job in train_all(service, specs)]


def inventory():
    for job, policy in trained([{"env": ENV, "seed": seed} for seed in SEEDS]):
        times = {name: round(job[name]) for name in ("train_seconds", "settling_seconds")}
        error = round(policy_error(ENV, policy, fitting_orders, rollouts=2000), 3)
        yield {"seed": job["seed"], **tails(ENV, policy), **agreement(policy), "wasserstein": error, **times}


def wager():
    for job, policy in trained([{"env": "Stake-v0", "seed": seed, "steps": 20_000} for seed in SEEDS]):
        yield {"seed": job["seed"], **tails("Stake-v0", policy)}


if __name__ == "__main__":
    run_parts(__doc__, rule=rule, inventory=inventory, wager=wager)
