"""The update rules in plain torch autograd: the oracle for the agents' written-out gradients."""

import torch
from torch.nn import functional


def parameters(network):
    return [torch.tensor(array, dtype=torch.float64, requires_grad=True) for layer in network.layers for array in layer]


def mlp(weights, inputs, layer_norm):
    for weight, bias in zip(weights[:-2:2], weights[1:-2:2], strict=True):
        inputs = inputs @ weight + bias
        inputs = torch.relu(functional.layer_norm(inputs, inputs.shape[1:]) if layer_norm else inputs)
    return inputs @ weights[-2] + weights[-1]


def quantile_loss(predicted, targets, kappa):
    count = predicted.shape[1]
    taus = (2 * torch.arange(1, count + 1, dtype=torch.float64) - 1) / (2 * count)
    errors = targets[:, None, :] - predicted[:, :, None]
    size = errors.abs()
    if kappa:
        size = torch.where(size <= kappa, errors**2 / 2, kappa * (size - kappa / 2)) / kappa
    return ((taus[None, :, None] - (errors < 0).double()).abs() * size).mean(2).sum(1).mean()


def critic_loss(predicted, targets, config):
    if config.critic == "scalar":
        return ((targets - predicted) ** 2 / 2).mean()
    count = config.quantiles
    loss = quantile_loss(predicted[:, :count], targets[:, :count], config.kappa)
    return loss + config.mean_weight * ((targets - predicted)[:, count:] ** 2 / 2).sum(1).mean()


def mean_of(outputs, config):
    return outputs[..., -1] if config.mean_weight or config.critic == "scalar" else outputs.mean(-1)
