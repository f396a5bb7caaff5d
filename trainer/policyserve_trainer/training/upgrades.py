"""Reading the snapshots of earlier releases."""

import math
from typing import Any

import numpy as np

from policyserve.schema.hyperparameters import EARLIER, PRESETS, GivenHyperparameters
from policyserve.schema.job_spec import JobSpec
from policyserve_trainer.agents.clock import Clock
from policyserve_trainer.agents.replay import CUT, LAST, TIMED_OUT
from policyserve_trainer.state import State, under, within


def as_it_ran(spec: JobSpec) -> JobSpec:
    """A job that has run records all its hyperparameters, so any that it lacks was declared later."""
    later = {name: value for name, value in EARLIER.items() if PRESETS[name].only in (None, spec.algorithm)}
    values = later | spec.hyperparameters.model_dump(exclude_none=True)
    return spec.model_copy(update={"hyperparameters": GivenHyperparameters.model_validate(values)})


def upgrade(state: State, row_dtype: np.dtype[Any]) -> State:
    """Format 1 kept one best policy, no clock and no budget, and observations in the agent's coordinates."""
    if state["format"] > 1:
        return state
    scores = state["best"][0] if "best" in state else []
    state = state | under("contenders.0", within(state, "champion"))
    state |= {
        "contenders.ranked": [(float(np.mean(scores)), -1)] if scores else [],
        "confirming_scores": scores if state["reached"] else [],
        "seconds": {
            "training": state["train_seconds"],
            "evaluating": state["evaluation_seconds"],
            "settling": state["settling_seconds"],
        },
    }
    state |= under("schedule", {"due": state["next_evaluation"], "evaluated_at": state["evaluated_at"]})
    state |= {"schedule.episode_length": 1, "source.longest_episode": 0}
    state |= {"source.least_error": math.inf, "source.is_held_out_unseen": False}
    if replay := within(state, "source.replay"):
        normaliser = within(state, "agent.encoder")
        state |= under("source.replay", _raw_replay(replay, normaliser, row_dtype))
        state |= under("source.clock", Clock(len(normaliser["origin"]), None).state())
    return state


def _raw_replay(replay: State, normaliser: State, dtype: np.dtype[Any]) -> State:
    def raw(stored: Any) -> Any:
        rows = stored * normaliser["unit"] + normaliser["origin"]
        return rows if dtype.kind == "f" else np.rint(rows)

    flags, size = replay["flags"], replay["size"]
    last = np.flatnonzero(flags & LAST)
    next_rows = (np.arange(size) + 1) % max(size, 1)
    next_rows[last] = size + np.arange(len(last))
    return {
        "observations": raw(replay["observations"]),
        "last_observations": raw(replay["next_observations"][last]),
        "next_rows": next_rows,
        # The two were not told apart, and nearly every cut was a time-out.
        "flags": np.where(flags & CUT, flags | TIMED_OUT, flags),
        "capacity": size,
        "cut_episodes": len(last),
    }
