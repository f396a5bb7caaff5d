"""Decisions and outcomes through two replicas that keep being killed, and the account of what became of them."""

import contextlib
import itertools
import random
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import httpx
import psutil

from policyserve.registry import aliases, canaries, experience, models
from policyserve.schema.job_spec import CanaryTerms
from tests.support.live import declare_with_versions
from tests.support.service import eventually

_MODEL = "/v1/models/battered"


class _Caller:
    """Sends each call again, to either replica, until one acknowledges it."""

    def __init__(self, replicas, seed):
        self._urls, self._rng, self._seed = [replica.url for replica in replicas], random.Random(seed), seed
        self.episodes, self.retries = [], 0

    def _post(self, http, route, body, key=""):
        while True:
            with contextlib.suppress(httpx.TransportError):
                url = f"{self._rng.choice(self._urls)}{_MODEL}/{route}"
                if (reply := http.post(url, json=body, headers={"idempotency-key": key})).status_code != 503:
                    return reply.raise_for_status().json()
            self.retries += 1
            time.sleep(0.01)

    def play(self, done):
        # A request for a worker that is starting waits in its queue, so the caller gives up and asks the other.
        with httpx.Client(trust_env=False, timeout=1) as http:
            for number in itertools.takewhile(lambda _: not done.is_set(), itertools.count()):
                name, steps, played = f"{self._seed}-{number}", self._rng.randint(1, 4), []
                for step in range(steps):
                    body = {"observation": [self._rng.randrange(2**20)], "episode": name, "explore": 0.2}
                    made = self._post(http, "decisions", body, f"{name}-{step}")
                    outcome = {
                        "decision": made["id"],
                        "reward": self._rng.randint(1, 9),
                        "terminated": step == steps - 1,
                    }
                    assert not self._post(http, "outcomes", {"outcomes": [outcome]})["refused"]
                    played.append(made | {"observation": body["observation"][0], "reward": outcome["reward"]})
                self.episodes.append(played)


def _kill_one(replicas, rng):
    """An API worker, the process in which it closes decisions, or a whole replica. Gives which."""
    replica, (kind,) = rng.choice(replicas), rng.choices(("worker", "closer", "replica"), (3, 2, 1))
    if kind == "replica":
        replica.kill()
        replica.start()
        return kind
    with contextlib.suppress(IndexError, psutil.Error):
        worker = replica.api_workers()[0]
        closers = [child for child in worker.children() if "--multiprocessing-fork" in child.cmdline()]
        (worker if kind == "worker" else closers[0]).kill()
        eventually(lambda: _answers(replica))
        return kind
    return None


def _answers(replica):
    with contextlib.suppress(httpx.TransportError):
        return replica.http.get("/healthz").is_success


def decide_through_kills(database, replicas, kills, callers, window_seconds, longest_pause):
    """It fails on any loss, and gives the counts. The alias and its canary change places after every kill.

    The window must be longer than any call is held up, or an episode is rightly cut.
    """
    declare_with_versions(database, "battered", [0, 1], reward_window_seconds=window_seconds)
    rng, done, killed = random.Random(0), threading.Event(), []
    players = [_Caller(replicas, seed) for seed in range(callers)]
    with ThreadPoolExecutor(callers) as pool:
        playing = [pool.submit(player.play, done) for player in players]
        try:
            while len(killed) < kills:
                baseline, canary = (1, 2) if len(killed) % 2 else (2, 1)
                aliases.point(database, "battered", "production", baseline)
                canaries.put(database, "battered", "production", canary, CanaryTerms(share=0.5))
                time.sleep(rng.uniform(0.3, 1) * longest_pause)
                killed += filter(None, [_kill_one(replicas, rng)])
        finally:
            done.set()
    for each in playing:
        each.result()
    models.describe(database, "battered", {}, reward_window_seconds=0.001)
    eventually(lambda: not experience.summarise(database, "battered", None, None).decisions.pending)
    counts = _audit(database, [episode for player in players for episode in player.episodes])
    counts["retries"] = sum(player.retries for player in players)
    return {f"{kind}_kills": killed.count(kind) for kind in sorted(set(killed))} | counts


def _audit(database, told):
    """The log must hold exactly what the callers were told."""
    stored, after = {}, 0
    while part := experience.read_between(database, "battered", None, after, 2**62):
        stored |= {episode_id.partition("@")[2]: episode for _, episode_id, episode in part}
        after = part[-1][0]
    for played in told:
        episode = stored.pop(played[0]["id"])
        assert len({made["version"] for made in played}) == 1, played
        assert episode.terminated, played
        for field, array in (
            ("observation", episode.observations[:-1, 0]),
            ("action", episode.actions),
            ("reward", episode.rewards),
            ("probability", episode.probabilities),
        ):
            assert array.tolist() == [made[field] for made in played], played
    summary, decisions = experience.summarise(database, "battered", None, None), sum(map(len, told))
    assert not stored
    assert (summary.episodes, summary.steps) == (len(told), decisions)
    assert summary.decisions.made == summary.decisions.rewarded == decisions
    return {"episodes": len(told), "decisions": decisions, "versions": len({played[0]["version"] for played in told})}
