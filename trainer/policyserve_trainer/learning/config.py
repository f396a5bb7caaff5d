"""The values that a learner runs with."""

from dataclasses import dataclass


@dataclass(frozen=True, kw_only=True)
class Config:
    """`policyserve.specs.Hyperparameters` says what each one means."""

    gamma: float
    learning_rate: float
    adam_epsilon: float
    weight_decay: float
    batch_size: int
    hidden_sizes: list[int]
    layer_norm: bool
    normalise: bool
    buffer_size: int
    warmup_steps: int
    train_every: int
    n_step: int
    tau: float
    target_every: int
    quantiles: int
    kappa: float
    mean_weight: float
    epsilon: float
    epsilon_steps: int
    longest_hold: int
    imitation: float
    settle: bool
    settle_steps: int | None = None
    settle_updates: int | None = None
    threads: int
    double_q: bool = False
    critic: str = "quantile"
    actor_learning_rate: float = 0.0
    saturation_penalty: float = 0.0
    noise: float = 0.0
    noise_reversion: float = 1.0
