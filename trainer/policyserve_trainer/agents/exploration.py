"""How an agent's actions are varied while it gathers experience."""

from collections.abc import Callable

import numpy as np

from policyserve.encoding.actions import ActionCodec, Choices
from policyserve.schema.hyperparameters import Hyperparameters
from policyserve.schema.spaces import Array
from policyserve_trainer.state import Stateful

_HOLD_EXPONENT = 2


def random_action(actions: ActionCodec, mask: Array | None, rng: np.random.Generator) -> Array:
    """A uniform draw, encoded."""
    if not isinstance(actions, Choices):
        return rng.uniform(-1, 1, actions.leaf.size)
    return np.array([rng.integers(actions.count) if mask is None else rng.choice(np.flatnonzero(mask))])


class Explorer(Stateful):
    """Random actions held for a heavy-tailed time (Dabney et al., arXiv 2006.01782), and noise on continuous ones.

    A held action and the noise end with their episode.
    """

    def __init__(self, actions: ActionCodec, config: Hyperparameters, rng: np.random.Generator, trained: bool) -> None:
        self._actions, self._config, self.rng = actions, config, rng
        self._trained = trained
        """A policy that starts from trained weights has no use for the random opening."""
        self.is_waiting, self.opening = config.await_reward, config.warmup_steps
        """The steps that are all random."""
        self.persistent = ("rng", *("is_waiting", "opening") * config.await_reward)
        self.start_episode()

    def hear(self, step: int, reward: float) -> None:
        if self.is_waiting:
            self.is_waiting, self.opening = reward == 0, max(self.opening, step + 1)

    def start_episode(self) -> None:
        self._held, self._hold = np.zeros(1, np.int64), 0
        self._noise = np.zeros(self._actions.leaf.size)

    def epsilon(self, step: int) -> float:
        config = self._config
        if self._trained:
            return config.epsilon
        if step < self.opening:
            return 1.0
        left = max(1 - (step - self.opening) / config.epsilon_steps, 0)
        return config.epsilon + (1 - config.epsilon) * left**2

    def choose(self, step: int, greedy: Callable[[], Array], mask: Array | None) -> tuple[Array, bool]:
        """Gives the encoded action, and whether it was a random one."""
        config, rng = self._config, self.rng
        if mask is not None and not mask[self._held[0]]:
            self._hold = 0
        if self._hold == 0 and rng.random() < self.epsilon(step):
            self._held = random_action(self._actions, mask, rng)
            if config.longest_hold > 1 and not isinstance(self._actions, Choices):
                # Half the draws then lie at a bound: some outcomes take full force, which a uniform draw seldom gives.
                self._held = np.clip(2 * self._held, -1, 1)
            self._hold = min(int(rng.zipf(_HOLD_EXPONENT)), config.longest_hold)
        if self._hold > 0:
            self._hold -= 1
            return self._held, True
        if config.noise == 0:
            return greedy(), False
        self._noise = (1 - config.noise_reversion) * self._noise + rng.normal(0, config.noise, len(self._noise))
        return greedy() + self._noise, False
