"""Finding room for many pods at once. The modules import numpy, so import them only when a plan is made."""

import math
from collections.abc import Callable
from dataclasses import dataclass


@dataclass
class Effort:
    """A search's budget. Each step is charged its usual seconds, so that the same input gives the same plan."""

    seconds: float
    on_the_clock: Callable[[], float] = lambda: math.inf
    """The seconds that are really left, for a caller with a deadline."""
    spent: float = 0

    def spend(self, seconds: float) -> None:
        self.spent += seconds

    def lasts(self, share: float = 1) -> bool:
        return self.spent < share * self.seconds and self.on_the_clock() > 0
