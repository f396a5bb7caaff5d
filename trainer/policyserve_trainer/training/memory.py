"""Refusing a job that would not fit in memory, before it has taken any."""

import itertools

from policyserve.encoding.actions import Choices
from policyserve.errors import InvalidInput
from policyserve_trainer.agents.factory import Factory
from policyserve_trainer.training.settling import most_steps

# An Episode with its arrays, before their contents.
_EPISODE_BYTES = 1200
# A convolutional encoder with all its copies, for each pixel that it sees.
_BYTES_PER_PIXEL, _MOST_UNPOOLED = 8000, 2**16


def require_memory(factory: Factory, steps: int, logged_episodes: int, available: float) -> None:
    """`steps` is the length of the log, where there is one, and otherwise of the job."""
    config, actions, observations = factory.config, factory.actions, factory.observations
    heads = actions.count if isinstance(actions, Choices) else 1
    features = factory.fixed_encoder(config.normalise).features
    sizes = [features + actions.leaf.size, *config.hidden_sizes, heads * (config.quantiles + 1)]
    weights = sum(m * n for m, n in itertools.pairwise(sizes))
    # Each network has a target, a gradient and two moments; the contenders and settling have copies.
    needs = {"batch_size or hidden_sizes": 4 * (32 * weights + 16 * config.batch_size * sum(sizes))}
    pixels = sum(leaf.size for leaf in factory.pictures) * factory.history_length
    needs["batch_size or hidden_sizes"] += (
        min(pixels, _MOST_UNPOOLED) * _BYTES_PER_PIXEL + 40 * pixels * config.batch_size
    )
    others = 8 * actions.leaf.size + heads * (factory.has_masks or logged_episodes > 0) + 13
    step = factory.rows.dtype.itemsize * factory.rows.width + others
    if logged_episodes:
        as_read = (steps + logged_episodes) * (
            observations.working_dtype.itemsize * observations.width + others
        ) + logged_episodes * _EPISODE_BYTES
        needs["the length of the log"] = 2 * as_read + (steps + logged_episodes) * step
    else:
        # A resume holds the buffer twice while it is read.
        needs["buffer_size"] = 2 * step * min(config.buffer_size, steps)
        needs["settle_steps"] = 3 * step * (config.settle_steps or min(5 * steps, most_steps(factory))) * config.settle
    if (needed := sum(needs.values())) > available:
        raise InvalidInput(
            f"the job needs about {needed / 2**30:.3g} GiB and the trainer allows {available / 2**30:.3g} GiB: "
            f"lower {max(needs, key=needs.__getitem__)}, or raise POLICYSERVE_MAX_JOB_MEMORY"
        )
