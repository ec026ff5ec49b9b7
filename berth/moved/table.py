"""Where released modules and names are now."""

PACKAGES = {"berth.rules.rebalance": "berth.rules.planners.rebalance"}

MODULES = {
    "berth.rules.adoption": "berth.rules.reservations.preallocation",
    "berth.rules.claims": "berth.rules.handover.claims",
    "berth.rules.drain": "berth.rules.planners.drain",
    "berth.rules.fence": "berth.rules.handover.fence",
    "berth.rules.fit": "berth.rules.placement.fit",
    "berth.rules.forecast": "berth.rules.moves.forecast",
    "berth.rules.holds": "berth.rules.reservations.holds",
    "berth.rules.interception": "berth.rules.planners.interception",
    "berth.rules.ledger": "berth.rules.reservations.ledger",
    "berth.rules.moves.clock": "berth.rules.jobs.clock",
    "berth.rules.moves.destinations": "berth.rules.jobs.guarding",
    "berth.rules.moves.evicting": "berth.rules.jobs.evicting",
    "berth.rules.moves.lifecycle": "berth.rules.jobs.lifecycle",
    "berth.rules.moves.overlap": "berth.rules.workloads.overlap",
    "berth.rules.moves.packing": "berth.moved.planning",
    "berth.rules.moves.preemption": "berth.rules.jobs.preemption",
    "berth.rules.moves.protections": "berth.rules.workloads.protections",
    "berth.rules.moves.queue": "berth.rules.jobs.queue",
    "berth.rules.moves.release": "berth.rules.jobs.release",
    "berth.rules.moves.report": "berth.rules.jobs.report",
    "berth.rules.moves.reserving": "berth.rules.jobs.reserving",
    "berth.rules.moves.successor": "berth.rules.jobs.successor",
    "berth.rules.moves.surge": "berth.rules.jobs.surge",
    "berth.rules.moves.victims": "berth.moved.planning",
    "berth.rules.moves.workloads": "berth.rules.workloads.controllers",
    "berth.rules.offers": "berth.rules.reservations.offers",
    "berth.rules.orphans": "berth.rules.reservations.orphans",
    "berth.rules.owners": "berth.rules.reservations.owners",
    "berth.rules.podwrites": "berth.rules.reservations.podwrites",
    "berth.rules.ranking": "berth.rules.placement.ranking",
    "berth.rules.reservation_status": "berth.rules.reservations.reservation_status",
    "berth.rules.resizing": "berth.rules.reservations.resizing",
    "berth.rules.restriction": "berth.rules.placement.restriction",
    "berth.rules.seeking": "berth.rules.reservations.seeking",
    "berth.rules.standin": "berth.rules.reservations.standin",
    "berth.rules.topology": "berth.rules.placement.topology",
    "berth.rules.volumes": "berth.rules.placement.volumes",
    "berth.rules.waking": "berth.rules.handover.waking",
    "berthctl.completion": "berthctl.commands.completion",
    "berthctl.errors": "berthctl.terminal.errors",
    "berthctl.options": "berthctl.terminal.options",
    "berthctl.output": "berthctl.terminal.output",
    "berthctl.signals": "berthctl.terminal.signals",
    "controllers.evictor": "berth.engine.evictor",
    "controllers.executor": "berth.engine.executor",
    "controllers.keys": "berth.engine.keys",
    "controllers.loop": "berth.engine.loop",
    "controllers.metrics": "berth.engine.metrics",
    "controllers.preflight": "berth.engine.preflight",
    "controllers.queue": "berth.engine.queue",
    "controllers.waiters": "berth.engine.waiters",
}

_MERGED = "berth.moved.merged"
_CONDITIONS = (
    *("BOUND_POD_READY", "EVICTION", "POD_BOUND_RESERVATION", "POD_SCHEDULED", "PREEMPTION", "RELEASE"),
    *("RESERVATION_BOUND", "RESERVATION_CREATED", "RESERVATION_SCHEDULED"),
)
_RESULTS = ("MOVED", "EVICTED", "STAYED", "FAILED", "IGNORED", "STOPPED", "RELEASED", "UNFINISHED")

# By released module, the names that have left it: each with its module, and after a colon its name if that is new.
NAMES = {
    "berth.rules.forecast": {"Forecast": _MERGED, "Prospect": _MERGED},
    "berth.rules.handover": dict.fromkeys(("NUDGE_EVERY", "plan_handover"), "berth.rules.handover.steps"),
    "berth.rules.interception": {
        "Verdict": "berth.rules.planners.interception:Reply",
        "judge": "berth.rules.planners.interception:reply_to",
    },
    "berth.rules.moves.eligibility": {"refusal": _MERGED},
    "berth.rules.moves.limits": dict.fromkeys(("Hindrance", "hindrance", "too_unavailable"), _MERGED),
    "berth.rules.moves.overlap": {"crowds_itself_out": "berth.rules.moves.search"},
    "berth.rules.moves.report": dict.fromkeys(_CONDITIONS, "berth.api.job")
    | dict.fromkeys(("aborted", "failure", "forbidden", "success"), "berth.rules.jobs.endings"),
    "berth.rules.moves.reserving": {"unfit_for": _MERGED},
    "berth.rules.moves.template": {"as_recreated": "berth.rules.workloads.replacement"},
    "berth.rules.rebalance.survey": {"PREFER_NO_EVICTION": "berth.api.keys"},
    "berth.rules.reservations": dict.fromkeys(
        ("plan_collection", "plan_reservation"), "berth.rules.reservations.lifecycle"
    ),
    "berthctl.completion": {"complete_for_kubectl": "berthctl.main", "names_of": "berthctl.commands.cluster"},
    "berthctl.options": {
        "cluster_options": "berthctl.commands.cluster",
        "session": "berthctl.commands.cluster:connect",
    },
    "berthctl.drain": {"Drain": _MERGED, "Pace": _MERGED},
    "berthctl.migrate": {"abort": "berthctl.abort"},
    "berthctl.outcomes": dict.fromkeys(_RESULTS, "berth.api.outcome")
    | {"of_job": "berth.rules.drains.rows", "of_prospect": _MERGED},
    "berthctl.session": dict.fromkeys(("FOR_MOVES", "KINDS_BY_WORD"), "berthctl.source"),
    "controllers.loop": {"Controller": _MERGED},
}
