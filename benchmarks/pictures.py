"""The cost of a step on Pong with the QR-DQN paper's network, beside sb3-contrib. It needs the extra `atari`."""

import os
import subprocess
import time

import examples.atari  # noqa: F401
from benchmarks.common import run_parts
from benchmarks.peers.harness import peer_process
from policyserve_trainer.training import loop
from tests.support.training import build

WARMUP_STEPS, STEPS = 250, 600


def pong_step():
    given = {"warmup_steps": 32, "epsilon_steps": 1, "threads": 1}
    spec = {"preset": "paper", "history": 4, "steps": 10_000, "evaluation": {"every": 10_000}}
    run, marks = build("AtariPong-v0", hyperparameters=given, **spec).run, []
    for _ in loop.train(run):
        marks += [(run.step, time.process_time())] * (run.step >= WARMUP_STEPS)
        if marks and run.step >= marks[0][0] + STEPS:
            break
    ours = 1000 * (marks[-1][1] - marks[0][1]) / (marks[-1][0] - marks[0][0])
    stored = sum(getattr(value, "nbytes", 0) for value in run.source.replay.state().values()) / run.step
    with peer_process("pong_step", STEPS, core=min(os.sched_getaffinity(0)), stdout=subprocess.PIPE) as peer:
        theirs = float(peer.stdout.read())
    yield {
        "ms": round(ours, 1),
        "sb3-contrib": round(theirs, 1),
        "ratio": round(theirs / ours, 2),
        "replay_bytes": round(stored),
    }


if __name__ == "__main__":
    run_parts(__doc__, pong_step=pong_step)
