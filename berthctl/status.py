"""`berth status`."""

from rich.text import Text

from berth.api.core import Node
from berth.api.drain import NodeDrain
from berth.api.job import PodMigrationJob
from berth.api.meta import Json, oldest_first
from berth.api.quantity import format_quantity
from berth.api.selectors import LabelSelector
from berth.rules.placement.fit import footprint
from berth.rules.reservations.ledger import beside_reserved_room, ledgers_on
from berth.rules.snapshot import Snapshot
from berthctl.terminal.output import Row, is_data, print_data, print_table, say

_PARTS = {"used": ("#", "blue"), "reserved": ("=", "yellow"), "free": (".", "green")}
_BAR_WIDTH = 20
_USUAL = ("cpu", "memory")

Split = dict[str, int]


def show_status(snapshot: Snapshot, selector: LabelSelector | None, output: str | None) -> None:
    nodes = sorted((n for n in snapshot.nodes if not selector or selector.matches(n.labels)), key=lambda n: n.name)
    rooms = {node.name: _room(node, snapshot) for node in nodes}
    jobs = sorted((*snapshot.jobs_under_way(), *snapshot.jobs_not_started()), key=oldest_first)
    moves = [_move(job) for job in jobs]
    drains = [_drain(drain) for drain in sorted(snapshot.drains(), key=oldest_first)]
    if is_data(output):
        listed = [
            {"name": n.name, "cordoned": n.spec.unschedulable, "resources": _quantities(rooms[n.name])} for n in nodes
        ]
        print_data({"paused": snapshot.paused, "nodes": listed, "drains": drains, "moves": moves}, output)
        return
    if snapshot.paused:
        say("Berth is paused.")
    rows: list[Row] = []
    for node in nodes:
        for resource, split in rooms[node.name].items():
            if output == "wide" or resource in _USUAL or (split["reserved"] and resource != "pods"):
                name = f"{node.name} (cordoned)" if node.spec.unschedulable else node.name
                rows.append([name, resource, *(format_quantity(resource, n) for n in split.values()), _bar(split)])
    print_table(("NODE", "RESOURCE", "USED", "RESERVED", "FREE", "# USED  = RESERVED  . FREE"), rows)
    if drains:
        say("")
        print_table([key.upper() for key in drains[0]], (list(drain.values()) for drain in drains))
    say("" if moves else "No moves in flight.")
    if moves:
        print_table([key.upper() for key in moves[0]], (list(move.values()) for move in moves))


def _room(node: Node, snapshot: Snapshot) -> dict[str, Split]:
    pods, accounts = snapshot.pods_on(node.name), beside_reserved_room(ledgers_on(node.name, snapshot))
    used = footprint(pod for pod in pods if not pod.hold_role)
    reserved = accounts.beside + footprint(pod for pod in pods if pod.hold_role and pod.uid not in accounts.gone)
    free = node.allocatable - used - reserved
    resources = sorted(node.allocatable.amounts, key=lambda resource: (resource not in _USUAL, resource))
    return {name: {"used": used[name], "reserved": reserved[name], "free": free[name]} for name in resources}


def _quantities(room: dict[str, Split]) -> Json:
    return {name: {part: format_quantity(name, n) for part, n in split.items()} for name, split in room.items()}


def _bar(split: Split) -> Text:
    bar, so_far, total = Text(), 0, sum(split.values())
    for part, (mark, colour) in _PARTS.items():
        so_far += split[part]
        bar.append(mark * (round(_BAR_WIDTH * so_far / total) - len(bar)), colour)
    return bar


def _drain(drain: NodeDrain) -> dict[str, str]:
    return {
        "drain": drain.name,
        "phase": drain.status.phase or "Pending",
        "strategy": drain.spec.strategy,
        "nodes": drain.status.nodes_drained,
        "message": drain.status.message,
    }


def _move(job: PodMigrationJob) -> dict[str, str]:
    return {
        "job": job.name,
        "pod": job.spec.pod_ref.key,
        "phase": job.status.phase or "Pending",
        "mode": job.move.mode or job.spec.mode,
        "from": job.move.source_node,
        "to": job.status.node_name,
        "message": job.status.message,
    }
