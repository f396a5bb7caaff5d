"""The default preset with one choice changed at a time: mean steps to a confirmed target, on the ten tasks."""

import math
from statistics import geometric_mean, mean

from benchmarks.common import run_parts, train_all
from benchmarks.learning import busy_service, request
from benchmarks.tasks import TASKS

SEEDS = range(2)
CHANGES = {
    "default": {},
    "one-step returns": {"n_step": 1},
    "no layer norm": {"layer_norm": False},
    "no normalisation": {"normalise": False},
    "random actions not held": {"longest_hold": 1},
    "no averaged weights": {"averaging": 0},
}


def ablation():
    """A run that misses counts as its whole budget."""
    with busy_service() as service:
        for name, change in CHANGES.items():
            specs = [request(env, seed, hyperparameters=change | {"settle": False}) for env in TASKS for seed in SEEDS]
            jobs = train_all(service, specs)
            steps = {env: mean(job["step"] for job in jobs if job["env"] == env) for env in TASKS}
            yield {
                "change": name,
                "solved": f"{sum(job['target_reached'] for job in jobs)}/{len(jobs)}",
                "geometric_mean": math.ceil(geometric_mean(steps.values())),
                **steps,
            }


if __name__ == "__main__":
    run_parts(__doc__, ablation=ablation)
