"""The pods that are to make way for a job's pod."""

from berth.api.meta import Object, Reference, Struct


class Victim(Struct, frozen=True):
    pod: Reference
    destination: str = ""
    """Empty if another job of the gang moves it."""
    no_gap: bool = False
    """Whether its job is to wait rather than leave a gap in service."""


class PreemptionPlan(Object, frozen=True):
    """What the planner has found for a preemption. It is kept in memory only, under the job's name and UID."""

    victims: tuple[Victim, ...] = ()
