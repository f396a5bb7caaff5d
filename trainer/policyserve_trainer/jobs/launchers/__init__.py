"""The ways to give a job its process."""

from typing import Protocol

from policyserve.registry.leases import Claim


class Running(Protocol):
    def death(self) -> str | None:
        """None while the process lives, and then how it ended."""

    def interrupt(self) -> None:
        """Ask it to snapshot and go."""

    def kill(self) -> None: ...


class Launcher(Protocol):
    slots: int

    def busy_devices(self) -> set[str]:
        """Jobs that name one of these stay in the queue, where another trainer may take them."""

    def launch(self, claim: Claim) -> Running: ...
