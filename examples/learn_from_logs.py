"""Improving on a running system from its logs alone. The service is never given the environment.

Start `policyserve serve`, then run this file.
"""

import numpy as np
from inventory import MOST_PALLETS, WAREHOUSE, WEEKS, Inventory, reorder_rule

from policyserve import Client

client, shop, rng = Client(), Inventory(), np.random.default_rng(0)
shop.reset(seed=0)


def run_shop(seasons, decide):
    """Stands for the real system. `decide` records its action, and the outcome is recorded here."""
    profit = 0.0
    with client.recorder("shop") as recorder:
        for _ in range(seasons):
            (observation, info), ended = shop.reset(), False
            while not ended:
                action = decide(recorder, observation, info["action_mask"])
                observation, reward, ended, _, info = shop.step(action)
                recorder.observe(observation, reward, ended, action_mask=info["action_mask"])
                profit += reward
    return round(profit / seasons)


def old_rule(recorder, observation, mask):
    """It orders too much, and one week in five somebody overrules it."""
    overruled = rng.random() < 0.2
    action = rng.choice(np.flatnonzero(mask)) if overruled else reorder_rule(observation, 60, 100, 0)
    recorder.log(observation, action, action_mask=mask)
    return action


def policy(explore=None):
    return lambda recorder, observation, mask: recorder.act(observation, action_mask=mask, explore=explore)


def learn_and_promote(**fields):
    client.train(model="shop", source="experience", steps=8000, seed=0, **fields).wait()
    version = client.version("shop@latest")
    predicted, logged = version.estimate.predicted_return, version.estimate.logged_return
    print(f"version {version.version} predicts {predicted:.0f} where the log made {logged:.0f}, both discounted")
    if predicted > logged:
        client.promote("shop", version.version)


highest = {"weeks_left": WEEKS, "on_hand": WAREHOUSE, "forecast": None}
observations = {name: {"type": "box", "low": 0, "high": high} for name, high in highest.items()}
client.declare("shop", {"type": "dict", "spaces": observations}, {"type": "discrete", "n": MOST_PALLETS + 1})

print("the old rule makes", run_shop(1000, old_rule))
learn_and_promote()
print("the first policy makes", run_shop(300, policy()))
print("while exploring it makes", run_shop(1000, policy(explore=0.2)))
learn_and_promote(init_from="shop")
print("the second policy makes", run_shop(300, policy()))
for drift in client.experience("shop").versions:
    print(f"version {drift.version} predicted {drift.predicted_return:.0f}, and {drift.realised_return:.0f} followed")
