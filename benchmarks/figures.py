"""What a benchmark reports."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from statistics import median, quantiles
from typing import TypeVar

T = TypeVar("T")


@dataclass(frozen=True)
class Figure:
    what: str
    unit: str
    ours: Sequence[float]
    """One value for each repeat."""
    baseline: str = ""
    theirs: Sequence[float] = ()
    at_least: float | None = None
    at_most: float | None = None
    """Targets are for the ratio, or for the value itself where there is no baseline to divide by."""
    compared: bool = True
    """False for counts that stand side by side, and are no ratio."""

    @property
    def ratios(self) -> list[float]:
        """Each repeat against its own neighbour, so that the machine's drift cancels out."""
        return [a / b for a, b in zip(self.ours, self.theirs, strict=True)] if self.theirs and self.compared else []

    @property
    def result(self) -> float:
        return median(self.ratios) if self.ratios else max(self.ours)

    @property
    def share_of_target(self) -> float | None:
        """How much of the cost that its target allows it uses up."""
        if self.at_least:
            return self.at_least / self.result
        return self.result / self.at_most if self.at_most else None

    @property
    def missed(self) -> bool:
        too_low = self.at_least is not None and self.result < self.at_least
        return too_low or (self.at_most is not None and self.result > self.at_most)


def alternate(repeats: int, ours: Callable[[], T], theirs: Callable[[], T]) -> tuple[list[T], list[T]]:
    """Runs A B, B A, A B and so on, so that neither always follows the other."""
    results: tuple[list[T], list[T]] = ([], [])
    for repeat in range(repeats):
        for side in (0, 1) if repeat % 2 == 0 else (1, 0):
            results[side].append((ours, theirs)[side]())
    return results


def p99(values: Sequence[float]) -> float:
    return quantiles(values, n=100, method="inclusive")[98]
