"""The penalty that keeps a critic from favouring the actions that a log lacks (CQL; Kumar et al., arXiv 2006.04779)."""

import numpy as np

from policyserve.schema.spaces import Array
from policyserve_trainer.kernel import kernel

# In standard deviations of the returns: actions closer than this share the penalty.
TEMPERATURE = 0.02


@kernel
def add_penalty_gradient(outputs: Array, mean_from: int, taken: Array, weight: float, out: Array) -> None:
    """Of the batch's mean of weight · TEMPERATURE · -log softmax(Q / TEMPERATURE)[taken].

    `outputs` is (batch, actions, width), and Q is the average of its columns from `mean_from` on.
    """
    batch, count, width = outputs.shape
    odds = np.empty(count)
    for b in range(batch):
        for action in range(count):
            odds[action] = outputs[b, action, mean_from:].mean() / TEMPERATURE
        odds[:] = np.exp(odds - odds.max())
        odds /= odds.sum()
        odds[taken[b]] -= 1
        for action in range(count):
            out[b, action, mean_from:] += weight * odds[action] / (batch * (width - mean_from))
