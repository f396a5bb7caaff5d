"""The network that every server runs. NumPy is the fastest way for a peer to run it that users commonly take."""

import itertools

import numpy as np

INPUTS, HIDDEN_SIZES, ACTIONS, QUANTILES = 4, [256, 256], 2, 32

_rng = np.random.default_rng(0)
_LAYERS = [
    (_rng.normal(0, m**-0.5, (m, n)).astype(np.float32), _rng.normal(0, 0.1, n).astype(np.float32))
    for m, n in itertools.pairwise([INPUTS, *HIDDEN_SIZES, ACTIONS * QUANTILES])
]


def act(observations):
    values = np.array(observations, np.float32).reshape(-1, INPUTS)
    for layer in _LAYERS:
        values = values @ layer[0]
        values += layer[1]
        if layer is not _LAYERS[-1]:
            np.maximum(values, 0, out=values)
    return values.reshape(-1, ACTIONS, QUANTILES).sum(axis=2).argmax(axis=1).tolist()
