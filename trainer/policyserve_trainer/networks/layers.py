"""The loops between a network's matrix products, forward and back. They work in place."""

import numpy as np

from policyserve.schema.spaces import Array
from policyserve_trainer.kernel import kernel

NORM_EPSILON = 1e-5


@kernel
def add_bias(values: Array, bias: Array) -> None:
    for row in range(values.shape[0]):
        for unit in range(values.shape[1]):
            values[row, unit] += bias[unit]


@kernel
def sum_rows(values: Array, out: Array) -> None:
    out[:] = 0
    for row in range(values.shape[0]):
        for unit in range(values.shape[1]):
            out[unit] += values[row, unit]


@kernel
def relu(values: Array, bias: Array) -> None:
    for row in range(values.shape[0]):
        for unit in range(values.shape[1]):
            value = values[row, unit] + bias[unit]
            values[row, unit] = np.float32(0) if value < 0 else value


@kernel
def relu_back(gradient: Array, values: Array) -> None:
    for row in range(values.shape[0]):
        for unit in range(values.shape[1]):
            # A choice here would become a masked store, which is slow on AMD's processors.
            gradient[row, unit] *= np.float32(values[row, unit] > 0)


@kernel
def norm_relu(values: Array, bias: Array, normalised: Array, inverse_stds: Array) -> None:
    rows, units = values.shape
    for row in range(rows):
        total = np.float32(0)
        for unit in range(units):
            total += values[row, unit] + bias[unit]
        mean = total / np.float32(units)
        squares = np.float32(0)
        for unit in range(units):
            centred = values[row, unit] + bias[unit] - mean
            normalised[row, unit] = centred
            squares += centred * centred
        inverse_stds[row] = np.float32(1) / np.sqrt(squares / np.float32(units) + np.float32(NORM_EPSILON))
    for row in range(rows):
        inverse_std = inverse_stds[row]
        for unit in range(units):
            value = normalised[row, unit] * inverse_std
            normalised[row, unit] = value
            values[row, unit] = np.float32(0) if value < 0 else value


@kernel
def norm_relu_back(gradient: Array, normalised: Array, inverse_stds: Array) -> None:
    rows, units = gradient.shape
    for row in range(rows):
        total, along = np.float32(0), np.float32(0)
        for unit in range(units):
            passed = gradient[row, unit] * np.float32(normalised[row, unit] > 0)
            gradient[row, unit] = passed
            total += passed
            along += passed * normalised[row, unit]
        total, along, inverse_std = total / np.float32(units), along / np.float32(units), inverse_stds[row]
        for unit in range(units):
            gradient[row, unit] = (gradient[row, unit] - total - normalised[row, unit] * along) * inverse_std
