"""Stocking a seasonal product for twelve weeks, when demand is uncertain and may collapse.

Use it with `policyserve serve --env-module examples/inventory.py`.
"""

from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces

WEEKS = 12
PALLET, MOST_PALLETS, WAREHOUSE = 10, 8, 140
PRICE, UNIT_COST, DELIVERY_FEE, HOLDING_COST = 10.0, 6.0, 20.0, 0.2
COLLAPSE_CHANCE = 0.07


class Inventory(gymnasium.Env):
    """Each week, order 0 to 8 pallets. They arrive next week, and whatever is left after week 12 is written off."""

    def __init__(self, first_forecast: float = 30.0) -> None:
        self.observation_space = spaces.Dict(
            {
                "weeks_left": spaces.Box(0, WEEKS, ()),
                "on_hand": spaces.Box(0, WAREHOUSE, ()),
                "forecast": spaces.Box(0, np.inf, ()),
            }
        )
        self.action_space = spaces.Discrete(MOST_PALLETS + 1)
        self._first_forecast = first_forecast

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[dict, dict]:
        super().reset(seed=seed)
        self._weeks_left, self._on_hand = WEEKS, 30
        self._forecast = self._first_forecast * self.np_random.uniform(0.7, 1.3)
        return self._observe()

    def step(self, action: int) -> tuple[dict, float, bool, bool, dict]:
        rng, ordered = self.np_random, PALLET * int(action)
        demand = rng.poisson(rng.gamma(8, self._forecast / 8))
        sold = min(demand, self._on_hand)
        self._on_hand -= sold
        profit = PRICE * sold - HOLDING_COST * self._on_hand - UNIT_COST * ordered - DELIVERY_FEE * (ordered > 0)
        self._on_hand += ordered
        self._forecast *= 0.1 if rng.random() < COLLAPSE_CHANCE else rng.lognormal(0, 0.15)
        self._weeks_left -= 1
        observation, info = self._observe()
        return observation, profit, self._weeks_left == 0, False, info

    def _observe(self) -> tuple[dict, dict]:
        observation = {"weeks_left": self._weeks_left, "on_hand": self._on_hand, "forecast": self._forecast}
        fits = self._on_hand + PALLET * np.arange(MOST_PALLETS + 1) <= WAREHOUSE
        return {name: np.array(value, np.float32) for name, value in observation.items()}, {"action_mask": fits}


def reorder_rule(observation: dict, reorder_point: int, order_up_to: int, last_order: int) -> int:
    """The usual (s, S) rule: at or below s, order up to S. It orders nothing in the season's last weeks."""
    on_hand = float(observation["on_hand"])
    if on_hand > reorder_point or observation["weeks_left"] < last_order:
        return 0
    return int(np.clip((min(order_up_to, WAREHOUSE) - on_hand) // PALLET, 0, MOST_PALLETS))


gymnasium.register("Inventory-v0", entry_point=Inventory)
