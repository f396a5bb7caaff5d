"""Default jobs on the inventory example, beside the best (s, S) rule, and what `risk` trades there and on a wager."""

import itertools

import numpy as np

import tests.support.noisy_environments  # noqa: F401
from benchmarks.common import client_of, run_parts, temporary_service, train_all
from examples import inventory as shop
from policyserve.policy.answers import choose
from policyserve.policy.file import Policy
from policyserve.policy.query import Query
from tests.support.service import ALL_TEST_ENVIRONMENTS, INVENTORY
from tests.support.truth import acting, scores, wasserstein

ENV, SEEDS, SHARES = "Inventory-v0", range(5), (0.1, 0.25, 0.5)
SEASONS, STATES_A_WEEK, ROLLOUTS = 20_000, 3, 3000


def week(rng, on_hand, forecast, pallets):
    """The example's step for many seasons at once, which is a hundred times quicker."""
    sold, ordered = np.minimum(rng.poisson(rng.gamma(8, forecast / 8)), on_hand), shop.PALLET * pallets
    profit = shop.PRICE * sold - shop.HOLDING_COST * (on_hand - sold)
    profit -= shop.UNIT_COST * ordered + shop.DELIVERY_FEE * (ordered > 0)
    change = np.where(rng.random(len(sold)) < shop.COLLAPSE_CHANCE, 0.1, rng.lognormal(0, 0.15, len(sold)))
    return on_hand - sold + ordered, forecast * change, profit


def feeds(weeks_left, on_hand, forecast):
    seen = {"weeks_left": np.full(len(on_hand), weeks_left), "on_hand": on_hand, "forecast": forecast}
    fits = on_hand[:, None] + shop.PALLET * np.arange(shop.MOST_PALLETS + 1) <= shop.WAREHOUSE
    return {f"observation.{name}": value.astype(np.float32) for name, value in seen.items()} | {"action_mask": fits}


def seasons(policy, risk):
    """The sorted profits, and each week's states."""
    rng, profits, states = np.random.default_rng(0), 0, []
    on_hand, forecast = np.full(SEASONS, 30), 30 * rng.uniform(0.7, 1.3, SEASONS)
    for weeks_left in range(shop.WEEKS, 0, -1):
        states.append((weeks_left, on_hand, forecast))
        query = Query(feeds(*states[-1]), SEASONS, False, 1, risk_alpha=risk)
        pallets = choose(policy, query, (policy.predict if risk else policy.act)(query.feeds), rng)
        on_hand, forecast, profit = week(rng, on_hand, forecast, pallets)
        profits += profit
    return np.sort(profits), states


def distribution_error(policy, states):
    """The mean Wasserstein distance over visited states and allowed actions, in largest true deviations."""
    rng, distances, deviations = np.random.default_rng(1), [], []
    for (weeks_left, *state), index in itertools.product(states, range(STATES_A_WEEK)):
        state = [column[weeks_left * STATES_A_WEEK + index, None] for column in state]
        asked = feeds(weeks_left, *state)
        allowed, returns = np.flatnonzero(asked["action_mask"][0]), 0
        pallets = allowed.repeat(ROLLOUTS)
        state = [column.repeat(len(pallets)) for column in state]
        for step in range(weeks_left):
            *state, profit = week(rng, *state, policy.act(feeds(weeks_left - step, *state)) if step else pallets)
            returns += policy.metadata.gamma**step * profit
        for served, samples in zip(
            policy.predict(asked).quantiles[0, allowed], returns.reshape(-1, ROLLOUTS), strict=True
        ):
            distances.append(wasserstein(served, samples))
            deviations.append(samples.std())
    return round(float(np.mean(distances) / max(deviations)), 3)


def agreement(policy, states):
    """In what share of visited states the action has the highest served mean, and the observation is familiar."""
    highest, familiar = [], []
    for asked in (feeds(*state) for state in states):
        found = policy.predict(asked)
        means = np.where(asked["action_mask"], found.mean, -np.inf)
        highest.append(means[np.arange(SEASONS), found.action] >= means.max(axis=1))
        familiar.append(found.familiar)
    return {"highest_mean": round(float(np.mean(highest)), 4), "familiar": round(float(np.mean(familiar)), 4)}


def tails(returns):
    """Each share's mean without `risk`, and then with `risk` at that share. `returns` gives sorted ones for a risk."""
    plain = returns(None)
    row = {"mean": f"{plain.mean():.4g} ± {plain.std() / len(plain) ** 0.5:.2g}"}
    for share in SHARES:
        worst = slice(int(share * len(plain)))
        row[f"worst {share}"] = f"{plain[worst].mean():.4g} to {returns(share)[worst].mean():.4g}"
    return row


def figures(policy):
    states = seasons(policy, None)[1]
    row = tails(lambda risk: seasons(policy, risk)[0]) | agreement(policy, states)
    return row | {"wasserstein": distribution_error(policy, states)}


def rule():
    def choosing(*parameters):
        return lambda observation, _: shop.reorder_rule(observation, *parameters)

    grid = [(s, S, last) for s, S, last in itertools.product(range(20, 70, 10), range(40, 120, 10), (2, 3, 4)) if s < S]
    best = max(grid, key=lambda parameters: scores(ENV, choosing(*parameters), 400).mean())
    profits = np.sort(scores(ENV, choosing(*best), 4000))
    yield {"rule": str(best), "mean": round(profits.mean()), "worst 0.1": round(profits[:400].mean())}


def both_environments():
    return temporary_service("--env-module", INVENTORY, *ALL_TEST_ENVIRONMENTS, "--max-jobs", 2)


def inventory():
    with both_environments() as service:
        for job in train_all(service, [{"env": ENV, "seed": seed} for seed in SEEDS]):
            policy = Policy(service.http.get(f"/v1/models/{job['model']}/versions/best/policy.onnx").content)
            times = {name: round(job[name]) for name in ("train_seconds", "settling_seconds")}
            yield {"seed": job["seed"], **figures(policy), **times}


def wager():
    with both_environments() as service:
        for job in train_all(service, [{"env": "Stake-v0", "seed": seed, "steps": 10_000} for seed in SEEDS]):
            policy = client_of(service).download(job["model"])
            yield {"seed": job["seed"]} | tails(
                lambda risk, p=policy: np.sort(scores("Stake-v0", acting(p, risk=risk), 600))
            )


if __name__ == "__main__":
    run_parts(__doc__, rule=rule, inventory=inventory, wager=wager)
