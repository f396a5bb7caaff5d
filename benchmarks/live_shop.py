"""A simulated shop that goes from uniform play to a good policy by decisions, outcomes and one repeated job."""

import functools
import heapq
import itertools
import sys
import time
from dataclasses import dataclass, field
from http.client import HTTPConnection

import gymnasium
import numpy as np
import orjson
from gymnasium import spaces

from benchmarks.common import client_of, run_parts, temporary_service
from examples.inventory import Inventory
from policyserve.client.transport import to_json
from tests.support.service import eventually
from tests.support.truth import acting, scores

SEEDS, GOAL, MOST_ROUNDS = (11, 12, 13), 0.9, 6
VISITORS, EXPLORE, WINDOW_SECONDS = 64, 0.1, 10
JOB = {"source": "experience", "canary": {"share": 0.5, "promote": "when_better"}}
MOST_TURNS_LATE, REPEATED, TOO_LATE, LOST = 8, 0.1, 0.005, 0.005
BEST_SEASON = 885
"""The inventory example's exact optimum, by dynamic programming."""


class Offers(gymnasium.Env):
    """A visitor is shown one of four offers, and mostly buys nothing. Each offer suits one corner of the visitors."""

    observation_space, action_space = spaces.Box(0, 1, (2,)), spaces.Discrete(4)
    _CORNERS, _PROFITS = np.array([[0, 0], [0, 1], [1, 0], [1, 1]]), np.array([1.0, 1.5, 2.0, 1.0])

    @classmethod
    def expected_profits(cls, visitors):
        distances = ((visitors[..., None, :] - cls._CORNERS) ** 2).sum(axis=-1)
        return 0.02 * cls._PROFITS + 0.3 * np.exp(-3 * distances)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self._visitor = self.np_random.random(2, np.float32)
        return self._visitor, {}

    def step(self, action):
        profit = self._PROFITS[action]
        bought = self.np_random.random() < self.expected_profits(self._visitor)[action] / profit
        return self._visitor, profit * bought, True, False, {}


def offers_gain(policy):
    visitors = np.random.default_rng(0).random((20_000, 2), np.float32)
    profits = Offers.expected_profits(visitors)
    mean, uniform = profits[np.arange(len(visitors)), policy.act(visitors)].mean(), profits.mean()
    return mean, (mean - uniform) / (profits.max(axis=1).mean() - uniform)


def inventory_gain(policy):
    rng = np.random.default_rng(0)
    uniform = scores("Inventory-v0", lambda _, mask: rng.choice(np.flatnonzero(mask)), 4000).mean()
    mean = scores("Inventory-v0", acting(policy), 4000).mean()
    return mean, (mean - uniform) / (BEST_SEASON - uniform)


@dataclass
class Visit:
    env: gymnasium.Env
    episode: str | None
    observation: object
    info: dict
    """It holds the `action_mask`, if there is one."""


@dataclass
class Reporter:
    """The process that hears of rewards. It reports late, out of order, sometimes twice and sometimes never."""

    client: object
    rng: np.random.Generator
    due: list = field(default_factory=list)
    forgotten: list = field(default_factory=list)
    """These are sent in the next round, after their window."""

    def hear(self, turn, decision, reward, terminated):
        # No news means no reward, so only the end of a longer episode has to be reported without one.
        if not (reward or terminated) or (luck := self.rng.random()) < LOST:
            return
        outcome = {"decision": decision, "reward": float(reward), "terminated": terminated}
        if luck < LOST + TOO_LATE:
            self.forgotten.append(outcome)
            return
        for _ in range(1 + (self.rng.random() < REPEATED)):
            heapq.heappush(self.due, (turn + self.rng.uniform(0, MOST_TURNS_LATE), outcome))

    def report(self, turn):
        outcomes = []
        while self.due and self.due[0][0] <= turn:
            outcomes.append(heapq.heappop(self.due)[-1])
        refused = self.client.post_outcomes("shop", outcomes).refused
        assert all(refusal.reason == "late" for refusal in refused), refused

    def report_forgotten(self):
        recorded, self.forgotten = self.client.post_outcomes("shop", self.forgotten), []
        assert recorded.stored == 0, recorded


def decide_together(connections, visits, explore):
    """Each visitor has a connection, and all ask before any reads. Threads would cost more than the service does."""
    for connection, visit in zip(connections, visits, strict=False):
        body = {"observation": visit.observation, "episode": visit.episode, "explore": explore}
        connection.request("POST", "/v1/models/shop/decisions", to_json(body | visit.info))
    replies = [orjson.loads(connection.getresponse().read()) for connection in connections[: len(visits)]]
    assert all("id" in reply for reply in replies), replies
    return replies


def play(port, reporter, make_env, seeds, explore):
    """An episode for each seed, with many visitors at different steps. Gives the number of decisions."""
    connections = [HTTPConnection("127.0.0.1", port) for _ in range(VISITORS)]
    one_step, visits, decisions = make_env is Offers, [], 0
    for turn in itertools.count():
        for seed in itertools.islice(seeds, min(VISITORS - len(visits), VISITORS if one_step else 8)):
            env = make_env()
            visits.append(Visit(env, None if one_step else f"visitor-{seed}", *env.reset(seed=seed)))
        if not visits:
            break
        staying = []
        for visit, decision in zip(visits, decide_together(connections, visits, explore), strict=True):
            visit.observation, reward, terminated, _, visit.info = visit.env.step(decision["action"])
            reporter.hear(turn, decision["id"], reward, terminated and not one_step)
            staying += [] if terminated else [visit]
        decisions, visits = decisions + len(visits), staying
        reporter.report(turn)
    reporter.report(np.inf)
    for connection in connections:
        connection.close()
    return decisions


def loop(make_env, gain_of, first_episodes, seed):
    """Rounds of traffic, each twice the last and followed by the job, until production has reached the goal."""
    with temporary_service() as service, client_of(service) as client:
        env, reporter = make_env(), Reporter(client, np.random.default_rng(seed))
        client.declare("shop", env.observation_space, env.action_space, reward_window_seconds=WINDOW_SECONDS)
        gain_of_version = functools.cache(lambda version: gain_of(client.download(f"shop@{version}")))
        seeds, decisions, served = itertools.count(seed * 10**7), 0, None
        for number in range(1, MOST_ROUNDS + 1):
            started = time.monotonic()
            arrivals = itertools.islice(seeds, first_episodes * 2 ** (number - 1))
            decisions += play(service.port, reporter, make_env, arrivals, EXPLORE if served else 1)
            eventually(lambda: not client.experience("shop").decisions.pending, pause=0.5)
            reporter.report_forgotten()
            # The traffic may have let a canary be promoted, which makes another job needless.
            if served is None or gain_of_version(client.model("shop").serving_version)[1] < GOAL:
                print(client.train(model="shop", seed=seed, **JOB).wait().canary_result, file=sys.stderr)
            mean, gain = gain_of_version(served := client.model("shop").serving_version)
            print(f"Round {number}, {time.monotonic() - started:.0f} s: version {served}, {gain:.1%}.", file=sys.stderr)
            if gain >= GOAL:
                break
        counts = client.experience("shop").decisions
        assert counts.made == counts.rewarded + counts.defaulted == decisions, (counts, decisions)
        return {
            "seed": seed,
            "jobs": len(client.jobs()),
            "episodes": first_episodes * (2**number - 1),
            "decisions": decisions,
            "refused as late": counts.late_outcomes,
            "canaries": " ".join(canary.state for canary in reversed(client.canaries("shop"))),
            "mean return": round(float(mean), 3),
            "of the best gain": f"{gain:.1%}",
        }


def live_offers():
    return (loop(Offers, offers_gain, 4000, seed) for seed in SEEDS)


def live_inventory():
    return (loop(Inventory, inventory_gain, 2000, seed) for seed in SEEDS)


if __name__ == "__main__":
    run_parts(__doc__, live_offers=live_offers, live_inventory=live_inventory)
