"""Each loss as the gradient that it puts on a network's outputs, averaged over the batch.

A critic's outputs are (batch, heads, width): N quantiles, then the mean if it is learned.
"""

import numpy as np

from policyserve.schema.spaces import Array
from policyserve_trainer.kernel import kernel


@kernel
def bellman_targets(
    following: Array, returns: Array, discounts: Array, shift: float, scale: float
) -> tuple[Array, float, float]:
    """y = r + d · (shift + scale · following), with its mean and its mean square."""
    targets, total, squares = np.empty(following.shape, np.float32), 0.0, 0.0
    for b in range(len(following)):
        offset, factor = returns[b] + discounts[b] * shift, discounts[b] * scale
        for column in range(following.shape[1]):
            targets[b, column] = target = offset + factor * following[b, column]
            total += target
            squares += target * target
    return targets, total / targets.size, squares / targets.size


@kernel
def critic_gradient(
    outputs: Array, heads: Array, targets: Array, quantiles: int, kappa: float, mean_weight: float, out: Array
) -> float:
    """The quantile Huber loss (Dabney et al., arXiv 1710.10044) divided by kappa, plus squared loss on the mean.

    `targets` is (batch, width). Gives the mean squared difference between outputs and targets.
    """
    batch, count, width = outputs.shape
    if heads.min() < 0 or heads.max() >= count:
        raise IndexError("a stored action is outside its space")
    one = np.float32(1)
    # At kappa 0 the clipped error is its sign, which a huge slope gives without a second loop.
    slope = np.float32(1 / kappa if kappa > 1e-30 else 1e30)
    taus = ((np.arange(quantiles) + 0.5) / quantiles).astype(np.float32)
    pull = np.empty(quantiles, np.float32)
    out[:] = 0
    squares = 0.0
    for b in range(batch):
        predicted, target, gradient = outputs[b, heads[b]], targets[b], out[b, heads[b]]
        pull[:] = 0
        for j in range(quantiles):
            sample = target[j]
            for i in range(quantiles):
                error = (sample - predicted[i]) * slope
                error = one if error > one else error
                error = -one if error < -one else error
                pull[i] += (one - taus[i] if error < 0 else taus[i]) * error
        for i in range(quantiles):
            gradient[i] = pull[i] * np.float32(-1 / (quantiles * batch))
        if width > quantiles:
            gradient[quantiles] = mean_weight * (predicted[quantiles] - target[quantiles]) / batch
        for i in range(width):
            squares += (predicted[i] - target[i]) ** 2
    return float(squares / (batch * width))


@kernel
def best_heads(outputs: Array, mean_from: int, masks: Array) -> Array:
    """The allowed head with the highest mean, which is the average of the columns from `mean_from` on."""
    out = np.empty(len(outputs), np.int64)
    for b in range(outputs.shape[0]):
        best, best_total = -1, np.float32(0)
        for head in range(outputs.shape[1]):
            if masks.shape[1] == 0 or masks[b, head]:
                total = np.float32(0)
                for column in range(mean_from, outputs.shape[2]):
                    total += outputs[b, head, column]
                if best < 0 or total > best_total:
                    best, best_total = head, total
        out[b] = max(best, 0)
    return out


@kernel
def add_cross_entropy_gradient(
    outputs: Array, mean_from: int, heads: Array, temperature: float, weight: float, out: Array
) -> None:
    """weight * temperature * -log softmax(mean / temperature)[head].

    On Q-values this is the conservative penalty (CQL; Kumar et al., arXiv 2006.04779).
    """
    batch, count, width = outputs.shape
    odds = np.empty(count)
    for b in range(batch):
        for head in range(count):
            odds[head] = outputs[b, head, mean_from:].mean() / temperature
        odds[:] = np.exp(odds - odds.max())
        odds /= odds.sum()
        odds[heads[b]] -= 1
        for head in range(count):
            out[b, head, mean_from:] += weight * odds[head] / (batch * (width - mean_from))
