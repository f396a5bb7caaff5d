"""Writing a Stable-Baselines3 policy as an ONNX file that `policyserve import` takes.

It needs `pip install onnxscript`. docs/live.md explains it.
"""

import os

import torch
from stable_baselines3.common.base_class import BaseAlgorithm


class Acting(torch.nn.Module):
    """What `predict(observation, deterministic=True)` computes, but for the clipping, which the service adds."""

    def __init__(self, model: BaseAlgorithm) -> None:
        super().__init__()
        self.policy, self.normaliser = model.policy, model.get_vec_normalize_env()

    def forward(self, observation: torch.Tensor) -> torch.Tensor:
        if (normaliser := self.normaliser) is not None and normaliser.norm_obs:
            mean, variance = torch.as_tensor(normaliser.obs_rms.mean), torch.as_tensor(normaliser.obs_rms.var)
            observation = (observation - mean) / torch.sqrt(variance + normaliser.epsilon)
            observation = observation.clamp(-normaliser.clip_obs, normaliser.clip_obs)
        action = self.policy._predict(observation, deterministic=True)
        if not self.policy.squash_output:
            return action
        # SAC, TD3 and DDPG act in [-1, 1], and `predict` scales that to the environment's units outside the network.
        space = self.policy.action_space
        low, high = (torch.as_tensor(bound).flatten() for bound in (space.low, space.high))
        return (low + (action + 1) / 2 * (high - low)).reshape(-1, *space.shape)


def export(model: BaseAlgorithm, file: str | os.PathLike[str]) -> None:
    # The exporter cannot follow these checks, which branch on values.
    torch.distributions.Distribution.set_default_validate_args(False)
    # An example with one row would fix the batch's size at 1.
    example, _ = model.policy.to("cpu").obs_to_tensor([model.observation_space.sample() for _ in range(2)])
    torch.onnx.export(
        Acting(model).eval(),
        (example,),
        file,
        input_names=["observation"],
        output_names=["action"],
        dynamic_shapes=[{0: "batch"}],
        external_data=False,
        verbose=False,
    )
