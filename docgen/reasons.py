"""The reasons, from the catalogue."""

from collections.abc import Iterator

from berth.api.reasons import catalogue
from docgen.markdown import code, described, link_to, prose, table

_WHERE = {
    "PodMigrationJob": "in a job's `status.reason`, in its conditions and in its events. While a job waits for room, "
    "it also shows the reasons of its [Reservation](#reservation). A job that has failed is not tried again: remove "
    "the cause, and create a new job. A drain creates its new jobs by itself",
    "Reservation": "in a Reservation's conditions and events",
    "NodeDrain": "in a NodeDrain's condition `Drained`, in its `status.nodes` and in its events",
    "Node": "in the conditions `Drained` and `DrainInProgress` that a drain sets on a node, and in the node's events",
    "Headroom": "in a Headroom's condition `Ready` and in its events. While room is missing, a Headroom also shows the "
    "reasons of its [Reservations](#reservation)",
    "MovePolicy": "in a MovePolicy's condition `Ready`. Those in its `status.waiting` are the reasons of "
    "[jobs](#podmigrationjob)",
    "Consolidation": "in a Consolidation's condition `Ready` and in its events",
    "Pod": "in the events of pods",
    "Eviction": "in the label `reason` of the [metrics](metrics.md) `berth_intercepted_evictions_total` and "
    "`berth_observed_evictions_total`. They say how Berth answered another tool's eviction of a pod",
}


def blocks() -> Iterator[str]:
    yield f"The reasons are listed by the object that shows them: {', '.join(map(link_to, catalogue()))}."
    for kind, reasons in catalogue().items():
        yield from (f"## {kind}", f"These reasons appear {_WHERE[kind]}.")
        rows = (
            (code(word), prose(described(f"The reason {word}", reason.meaning)), prose(reason.remedy) or "Nothing.")
            for word, reason in reasons.items()
        )
        yield table(("Reason", "What it means", "What to do"), rows)
