"""The same queries through a bare httpx call, the client, tritonclient and the command line."""

import time
from statistics import median

import httpx
import numpy as np
import tritonclient.http as triton

from benchmarks.common import client_of, run_parts, temporary_service
from benchmarks.scale import UNTRAINED
from tests.support.service import run_command


def timed(work, calls, repeats):
    """The calls take turns, so that drift falls on them all alike."""
    seconds = {name: [] for name in calls}
    for _ in range(repeats):
        for name, call in calls.items():
            started = time.perf_counter()
            call()
            seconds[name].append(time.perf_counter() - started)
    return [{"work": work, "through": name, "ms": round(median(found) * 1e3, 3)} for name, found in seconds.items()]


def query_calls(service, http, server, route, rows):
    body = {"observation": rows[0].tolist()} if len(rows) == 1 else {"observations": rows.tolist()}
    method, output = getattr(client_of(service).policy("m"), route), "action" if route == "act" else route

    def infer(binary):
        tensor = triton.InferInput("observation", rows.shape, "FP32").set_data_from_numpy(rows, binary)
        return server.infer("m", [tensor], outputs=[triton.InferRequestedOutput(output, binary)]).as_numpy(output)

    return {
        "httpx": lambda: http.post(f"/v1/models/m/{route}", json=body).json(),
        "client": lambda: method(rows[0] if len(rows) == 1 else rows),
        "tritonclient, JSON": lambda: infer(False),
        "tritonclient, binary": lambda: infer(True),
    }


def interfaces():
    with temporary_service() as service, httpx.Client(base_url=service.url, trust_env=False) as http:
        service.train(env="CartPole-v1", model="m", **UNTRAINED)
        server = triton.InferenceServerClient(f"127.0.0.1:{service.port}")
        for route in ("act", "quantiles"):
            for count, repeats in ((1, 2000), (1024, 100)):
                rows = np.random.default_rng(0).random((count, 4), np.float32)
                yield from timed(f"{route} x {count:,}", query_calls(service, http, server, route, rows), repeats)
        commands = (["--help"], ["jobs"], ["act", "m", "[0,0,0,0]"])
        calls = {words[0]: lambda words=words: run_command(*words, url=service.url) for words in commands}
        yield from timed("command line", calls, 10)


if __name__ == "__main__":
    run_parts(__doc__, interfaces=interfaces)
