"""Other people's environments from PyPI, each trained briefly with default settings and then played over HTTP."""

import importlib
import os
import subprocess
import sys

import gymnasium
import numpy as np

from benchmarks.common import PEERS, client_of, run_parts, temporary_service, train_all
from tests.support.service import ROOT
from tests.support.truth import acting, play

PACKAGES = PEERS / "environments"
GLUE = ROOT / "benchmarks" / "peers" / "minigrid_without_mission.py"
ENVIRONMENTS = {
    "highway_env": ["highway-fast-v0", "parking-v0"],
    "minigrid": ["MiniGrid-Empty-5x5-v0", "MiniGrid-Empty-5x5-NoMission-v0"],
    "gym_anytrading": ["stocks-v0", "forex-v0"],
    "flappy_bird_gymnasium": ["FlappyBird-v0"],
    "popgym": ["popgym-RepeatPreviousEasy-v0", "popgym-BattleshipEasy-v0"],
    "gym_electric_motor": ["Cont-CC-PermExDc-v0", "Finite-SC-PermExDc-v0"],
    "mobile_env": ["mobile-small-central-v0"],
    "icu_sepsis": ["Sepsis/ICU-Sepsis-v2"],
}
SEPSIS_STEPS, SEPSIS_SEEDS = 100_000, range(10, 13)


def install():
    """Beside the project's environment, not into it."""
    if not PACKAGES.exists():
        options = ("--no-deps", "--target", PACKAGES, "--requirement", GLUE.with_name("requirements-environments.txt"))
        subprocess.run([sys.executable, "-m", "pip", "install", "--quiet", *options], check=True)
    sys.path.append(str(PACKAGES))
    os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, (os.environ.get("PYTHONPATH"), str(PACKAGES))))
    for module in (*ENVIRONMENTS, f"benchmarks.peers.{GLUE.stem}"):
        importlib.import_module(module)


def with_error(job, name):
    error = job[f"{name}_standard_error"]
    return f"{job[name]:.3g}" + ("" if error is None else f" ± {error:.2g}")


def packages():
    modules = [option for module in (*ENVIRONMENTS, GLUE) for option in ("--env-module", module)]
    with temporary_service(*modules, "--max-jobs", os.cpu_count()) as service:
        for job in train_all(service, [{"env": env, "steps": 2000} for ids in ENVIRONMENTS.values() for env in ids]):
            if job["state"] != "succeeded":
                yield {"env": job["env"], "refusal": job["error"]}
                continue
            env = gymnasium.make(job["env"], max_episode_steps=job["evaluation"]["max_steps"], disable_env_checker=True)
            served = play(env, acting(client_of(service).policy(job["model"])), seed=0)
            yield {
                **{name: job[name] for name in ("env", "environment_steps", "max_environment_steps", "time_limit")},
                "seconds": round(sum(job[f"{part}_seconds"] for part in ("train", "evaluation", "settling"))),
                "test_return": with_error(job, "test_return"),
                "over_http": round(sum(served["rewards"]), 2),
            }


def exact_value(sepsis, chances):
    """The chance of survival under a policy, given as (states, actions), from the task's own tables."""
    dynamics = sepsis.dynamics
    moves = np.einsum("sa,sat->st", chances, dynamics["tx_mat"])
    rewards = np.einsum("sa,sat,sat->s", chances, dynamics["tx_mat"], dynamics["r_mat"])
    living = ~np.isin(
        np.arange(len(moves)), list(importlib.import_module("icu_sepsis.utils.constants").STATES_TERMINAL)
    )
    values = np.linalg.solve(np.eye(len(moves)) - moves * living[:, None], rewards * living)
    return round(float(dynamics["d_0"] @ values), 4)


def sepsis():
    """Its episodes end in 0 or 1 and its policies differ little, so the best of many evaluations is mostly luck."""
    (env,) = ENVIRONMENTS["icu_sepsis"]
    task = gymnasium.make(env).unwrapped
    states, actions = task.num_states, task.num_actions
    with temporary_service("--env-module", "icu_sepsis", "--max-jobs", os.cpu_count()) as service:
        client = client_of(service)

        def exact(model, version):
            return exact_value(task, np.eye(actions)[client.download(f"{model}@{version}").act(np.arange(states))])

        for job in train_all(service, [{"env": env, "steps": SEPSIS_STEPS, "seed": seed} for seed in SEPSIS_SEEDS]):
            luckiest = max(client.versions(job["model"]), key=lambda version: version.evaluation.mean_return)
            yield {
                "seed": job["seed"],
                "highest_evaluation": round(luckiest.evaluation.mean_return, 3),
                "its_exact_value": exact(job["model"], luckiest.version),
                "best_return": with_error(job, "best_return"),
                "test_return": with_error(job, "test_return"),
                "exact_value_of_best": exact(job["model"], client.model(job["model"]).serving_version),
                "random_play": exact_value(task, np.full((states, actions), 1 / actions)),
            }


if __name__ == "__main__":
    install()
    run_parts(__doc__, packages=packages, sepsis=sepsis)
