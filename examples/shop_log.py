"""Stands for a real shop. Run this file to get shop.csv, the log of its old rule for ordering stock."""

import csv
from pathlib import Path

import numpy as np
from inventory import Inventory, reorder_rule

SEASONS, EXPLORATION = 1000, 0.2


def old_rule(observation, fits, rng):
    """It orders too much, and one week in five it tries any order that fits. Gives the order and its probability."""
    chances = EXPLORATION * fits / fits.sum()
    chances[reorder_rule(observation, 60, 100, 0)] += 1 - EXPLORATION
    pallets = rng.choice(len(chances), p=chances)
    return pallets, chances[pallets]


def run_shop(decide):
    """A row for each week: what was seen, what was ordered on seeing it, and the profit that followed."""
    shop = Inventory()
    for season in range(1, SEASONS + 1):
        (observation, info), over = shop.reset(seed=season), False
        while not over:
            pallets, probability = decide(observation, info["action_mask"])
            row = {"season": season} | {name: f"{value:.4g}" for name, value in observation.items()}
            observation, profit, over, _, info = shop.step(pallets)
            yield row | {
                "pallets": pallets,
                "probability": round(probability, 4),
                "profit": round(profit, 2),
                "season_over": over,
            }


def write_log(path):
    """Gives the profit of an average season."""
    rng = np.random.default_rng(0)
    rows = list(run_shop(lambda observation, fits: old_rule(observation, fits, rng)))
    with Path(path).open("w", newline="") as file:
        writer = csv.DictWriter(file, rows[0])
        writer.writeheader()
        writer.writerows(rows)
    return sum(row["profit"] for row in rows) / SEASONS


def average_profit(policy):
    rows = run_shop(lambda observation, fits: (policy.act(observation, action_mask=fits), 1))
    return sum(row["profit"] for row in rows) / SEASONS


if __name__ == "__main__":
    print(f"Wrote shop.csv. The old rule made {write_log('shop.csv'):.0f} a season.")
