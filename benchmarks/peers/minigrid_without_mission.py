"""MiniGrid with the one wrapper that the service's refusal names."""

import gymnasium
import minigrid  # noqa: F401


def without_mission():
    return gymnasium.wrappers.FilterObservation(gymnasium.make("MiniGrid-Empty-5x5-v0"), ["direction", "image"])


gymnasium.register("MiniGrid-Empty-5x5-NoMission-v0", without_mission)
