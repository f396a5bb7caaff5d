"""Improving on a running system from a CSV file of its past. The service is never given the environment.

Start `policyserve serve`, then run this file. docs/experience.md explains each step.
"""

from shop_log import average_profit, write_log

from policyserve import Client

client = Client()
print(f"The old rule made {write_log('shop.csv'):.0f} a season.")
client.upload_experience(
    "shop",
    "shop.csv",
    observation=["weeks_left", "on_hand", "forecast"],
    action="pallets",
    reward="profit",
    episode="season",
    terminated="season_over",
    probability="probability",
)
client.train(model="shop", source="experience", seed=0).wait()

version = client.version("shop@latest")
print(f"The verdict on version {version.version} is {version.estimate.verdict}. {version.estimate.reason}")
if version.estimate.verdict == "better":
    client.promote("shop", version.version)
    print(f"In the shop, the new policy makes {average_profit(client.download('shop')):.0f} a season.")
