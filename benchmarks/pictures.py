"""Pong and MinAtar: a step and a query beside sb3-contrib, and the scores of default jobs."""

import base64
import contextlib
import json
import math
import statistics
import subprocess
import time

import minatar.gym
import torch

from benchmarks.common import client_of, run_parts, temporary_service, train_all
from benchmarks.hard_tasks import played_over_http
from benchmarks.load import Request, measure
from benchmarks.peers.harness import our_service, peer_process, stop_job
from benchmarks.serving import SERVER_CORE, WRK_CORE, Server, start_peer
from examples.atari import atari
from policyserve.encoding.pictures import Picture
from tests.support.service import ROOT

minatar.gym.register_envs()
ATARI = ("--env-module", ROOT / "examples" / "atari.py")
PAPER = {"env": "AtariPong-v0", "model": "pong", "preset": "paper", "history": 4}
ROUNDS, SECONDS = 3, 5
DEVICES = ["cpu", "cuda"][: 1 + torch.cuda.is_available()]


def _our_step(service, device):
    """Milliseconds, between two looks at a job that is past its warm-up."""
    given, steps = {"warmup_steps": 32, "epsilon_steps": 1, "threads": 1, "device": device}, 100_000
    job = service.submit(**PAPER, steps=steps, hyperparameters=given, evaluation={"every": steps, "max_steps": 200})
    before = service.wait(job, until=lambda found: found["step"] > 100)
    time.sleep(SECONDS)
    after = service.get(f"/v1/jobs/{job}")
    stop_job(service, job)
    return 1000 * (after["train_seconds"] - before["train_seconds"]) / (after["step"] - before["step"])


def _peer_step(device):
    with peer_process("pong_step", SECONDS, device, core=SERVER_CORE, stdout=subprocess.PIPE) as peer:
        return float(peer.stdout.read())


def _compared(rounds):
    ours, theirs = (round(statistics.median(times), 2) for times in zip(*rounds, strict=True))
    return {"ms": ours, "sb3-contrib": theirs, "ratio": round(statistics.median(b / a for a, b in rounds), 2)}


def pong_step():
    with our_service(SERVER_CORE, *ATARI) as service:
        for device in DEVICES:
            rounds = [(_our_step(service, device), _peer_step(device)) for _ in range(ROUNDS)]
            yield {"device": device} | _compared(rounds)


def _as_png(service, frame):
    query = {"observation": Picture.of(frame.shape, frame.dtype).to_png(frame), "memory": None}
    query["memory"] = service.post("/v1/models/pong/act", query)["memory"]
    return Request(f"{service.url}/v1/models/pong/act", dict(service.http.headers), query)


def _as_tensors(service, frame, memory):
    inputs = [
        {"name": name, "datatype": "UINT8", "shape": shape, "parameters": {"binary_data_size": math.prod(shape)}}
        for name, shape in (("observation", frame.shape), ("memory", (len(memory),)))
    ]
    outputs = [{"name": "action"}, {"name": "next_memory", "parameters": {"binary_data": True}}]
    text = json.dumps({"inputs": inputs, "outputs": outputs}).encode()
    headers = {**service.http.headers, "inference-header-content-length": str(len(text))}
    return Request(f"{service.url}/v2/models/pong/infer", headers, text + frame.tobytes() + memory)


def pong_query():
    """Ours takes the newest frame with the memory of three more, and writes the next memory."""
    frame, _ = atari("Pong").reset(seed=0)
    with contextlib.ExitStack() as stack:
        service = stack.enter_context(our_service(SERVER_CORE, *ATARI))
        service.train(**PAPER, steps=10, evaluation={"max_steps": 10})
        png = _as_png(service, frame)
        forms = {"PNG": png, "binary tensors": _as_tensors(service, frame, base64.b64decode(png.body["memory"]))}
        peer = start_peer(stack, Server("serve_pictures", ready_path="/docs"))
        theirs = Request(f"{peer}/act", {}, {"observation": base64.b64encode(4 * frame.tobytes()).decode()})
        for form, ours in forms.items():
            rounds = [[measure(each, 1, 1, WRK_CORE).p50_us / 1000 for each in (ours, theirs)] for _ in range(9)]
            yield {"form": form} | _compared(rounds)


def pong():
    with temporary_service(*ATARI) as service:
        spec = {"env": "AtariPong-v0", "history": 4, "steps": 600_000, "target_return": 18}
        (job,) = train_all(service, [spec | {"hyperparameters": {"device": DEVICES[-1]}}])
        played = played_over_http(job["env"], client_of(service).policy(job["model"]), episodes=5)
        yield {name: job[name] for name in ("step", "train_seconds", "test_return")} | {"over_http": played}


def small_games():
    specs = [{"env": f"MinAtar/{game}-v0", "steps": 500_000} for game in ("Asterix", "Breakout", "SpaceInvaders")]
    with temporary_service("--env-module", "benchmarks.pictures") as service:
        for job in train_all(service, specs):
            yield {name: job[name] for name in ("env", "train_seconds", "test_return")}


if __name__ == "__main__":
    run_parts(__doc__, pong_step=pong_step, pong_query=pong_query, pong=pong, small_games=small_games)
