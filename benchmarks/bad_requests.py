"""Damaged and outsized requests to a service of our own, whose API process has a cap on its memory."""

import collections
import contextlib
import copy
import itertools
import json
import random
import time

import httpx
import psutil

from benchmarks.common import temporary_service
from tests.support.service import INVENTORY, QUICK

_STOCK = {"weeks_left": 9, "on_hand": 30, "forecast": 28.5}
_EPISODE = {"id": "a", "observations": [[0, 0, 0]] * 2, "actions": [[1]], "rewards": [1], "terminated": True}
_SPACES = {
    "observation_space": {"type": "dict", "spaces": {"a": {"type": "box", "low": [0], "high": 1, "shape": [1]}}},
    "action_space": {"type": "multi_discrete", "nvec": [2, 3], "start": [0, 1]},
}
_SOUND = {
    "/v1/models/inventory-v0/act": {"observation": _STOCK, "action_mask": [1] * 9, "risk": {"alpha": 0.5}},
    "/v1/models/inventory-v0/quantiles": {"observations": [_STOCK], "action_masks": [[1] * 9], "explore": 0.1},
    "/v1/models/pendulum-v1/quantiles": {"observation": [0, 0, 0], "candidate_actions": [[1]], "alpha": 0.5},
    "/v2/models/pendulum-v1/infer": {
        "inputs": [{"name": "observation", "shape": [1, 3], "datatype": "FP32", "data": [0, 0, 0]}],
        "outputs": [{"name": "action", "parameters": {"binary_data": True}}],
    },
    "/v1/models/pendulum-v1/experience": {"episodes": [_EPISODE | {"version": 1, "ended_at": "2027-01-01"}]},
    "/v1/models": {"name": "declared"} | _SPACES,
    "/v1/jobs": {"env": "CartPole-v1", "env_kwargs": {"a": 1}, "init_from": "none", "hyperparameters": {"gamma": 1}},
    "/v1/models/pendulum-v1/aliases/production/rollback": {"from_version": 1},
}
_ODD = [None, True, -1, 0.5, 2**31, 2**63, 2**64, -(2**70), 1e39, 1e308, float("nan"), float("inf"), "", "x" * 5000]
_ODD += ["\0", "\ud800", "../x", "<script>", [], [[]], [None], [[1], 2], {}, {"a": {}}, [0] * 5000, [2**31] * 8]
_HEADROOM_BYTES = 512 * 2**20


def _places(value):
    for key in range(len(value)) if isinstance(value, list) else value if isinstance(value, dict) else ():
        yield value, key
        yield from _places(value[key])


def _damaged(document, rng):
    document = copy.deepcopy(document)
    holder, key = rng.choice(list(_places(document)))
    if rng.random() < 0.15:
        del holder[key]
    else:
        holder[key] = rng.choice(_ODD)
    text = json.dumps(document).encode()
    at = rng.randrange(len(text))
    return rng.choices([text, text[:at], text[:at] + rng.randbytes(3) + text[at:]], (8, 1, 1))[0]


def _outsized():
    yield b" " * (17 * 2**20)
    yield itertools.repeat(b"0," * 2**16, 2**14)
    yield b"[" * 2**23
    yield b'{"observation":' * 100_000
    yield b'{"observations":[%b[]]}' % (b"[]," * 5_000_000)
    yield b'{"observations":[%b0]}' % (b"0," * 8_000_000)


def bad_requests():
    """It ends once 10,000 have been refused: some damage leaves a request sound."""
    rng, statuses, slowest = random.Random(0), collections.Counter(), 0.0
    with temporary_service("--env-module", INVENTORY) as service:
        for env in ("Inventory-v0", "Pendulum-v1"):
            service.train(env=env, steps=100, hyperparameters=QUICK)
        (worker,) = service.api_workers()
        worker.rlimit(psutil.RLIMIT_DATA, (worker.memory_info().data + _HEADROOM_BYTES,) * 2)
        outsized = ((path, body) for path in _SOUND for body in _outsized())
        damaged = ((path, _damaged(_SOUND[path], rng)) for path in itertools.cycle(_SOUND))
        for path, body in itertools.chain(outsized, damaged):
            started, status = time.perf_counter(), "closed"
            # A refusal closes the connection, which the sender of a huge body may notice first.
            with contextlib.suppress(httpx.WriteError, httpx.ReadError):
                status = service.http.post(path, content=body).status_code
            assert status != 500, (path, service.log()[-3000:])
            statuses[str(status)] += 1
            slowest = max(slowest, time.perf_counter() - started)
            if statuses.total() - statuses["200"] - statuses["201"] == 10_000:
                break
        assert service.api_workers() == [worker]
        yield dict(statuses) | {"slowest_ms": round(slowest * 1e3), "megabytes": round(worker.memory_info().rss / 1e6)}
