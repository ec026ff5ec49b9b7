"""`berth status`."""

from contextlib import suppress

import click
from rich.text import Text

from berth.api.config import LoadConfig
from berth.api.core import Node
from berth.api.drain import NodeDrain
from berth.api.headroom import Headroom
from berth.api.job import PodMigrationJob
from berth.api.meta import Json, oldest_first
from berth.api.pod import Pod
from berth.api.resources import Amounts, format_quantity
from berth.api.selectors import LabelSelector
from berth.fit.checks import allocatable_of, footprint, needed_by, with_devices
from berth.kube.kinds import OWN_KINDS
from berth.model.snapshot import ON_DEMAND, Snapshot
from berth.plan.lookups import ProviderDown, node_readings
from berth.reserve.ledger import beside_reserved_room, ledgers_on
from berthctl import options
from berthctl.render.terminal import Row, is_data, print_data, print_table, say
from berthctl.sources.session import Session

_PARTS = {"used": ("#", "blue"), "reserved": ("=", "yellow"), "free": (".", "green")}
_BAR_WIDTH = 20
_USUAL = ("cpu", "memory")

Split = dict[str, int]


@click.command()
@options.selector_option("Show only the nodes with these labels.")
@options.output_option()
@options.cluster_options
def status(selector: LabelSelector | None, output: str | None) -> None:
    """Show each node's used, reserved and free room, the Headrooms, the drains, and the moves in flight.

    Used is what pods request. Where the metrics API answers, what they really take is shown beside it.

    \b
    Examples:
      berth status
      berth status -l pool=gpu -o wide
    """

    (session := options.connect()).require_berth()
    snapshot = session.read((*OWN_KINDS, Node, Pod, *ON_DEMAND))
    measured = _measured_use(session)
    nodes = sorted((n for n in snapshot.nodes if not selector or selector.matches(n.labels)), key=lambda n: n.name)
    rooms = {node.name: _room(node, snapshot) for node in nodes}
    jobs = sorted((*snapshot.jobs_under_way(), *snapshot.jobs_not_started()), key=oldest_first)
    moves = [_move(job) for job in jobs]
    drains = [_drain(drain) for drain in sorted(snapshot.drains(), key=oldest_first)]
    headrooms = [_headroom(each) for each in sorted(snapshot.headrooms(), key=lambda each: each.key)]
    if is_data(output):
        listed = [_node(node, rooms[node.name], measured.get(node.name, {})) for node in nodes]
        data = {"paused": snapshot.paused, "nodes": listed, "headrooms": headrooms, "drains": drains, "moves": moves}
        print_data(data, output)
        return
    if snapshot.paused:
        say("Berth is paused.")
    rows: list[Row] = []
    for node in nodes:
        for resource, split in rooms[node.name].items():
            if output == "wide" or resource in _USUAL or "/" in resource or (split["reserved"] and resource != "pods"):
                name = f"{node.name} (cordoned)" if node.spec.unschedulable else node.name
                use = [_use(resource, measured.get(node.name, {}), node)] if measured else []
                amounts = (format_quantity(resource, n) for n in split.values())
                rows.append([name, resource, *amounts, _bar(split), *use])
    headings = ("NODE", "RESOURCE", "USED", "RESERVED", "FREE", "# USED  = RESERVED  . FREE")
    print_table((*headings, "MEASURED") if measured else headings, rows)
    for table in filter(None, (headrooms, drains)):
        say("")
        print_table([key.upper() for key in table[0]], ([str(cell) for cell in row.values()] for row in table))
    say("" if moves else "No pods are being moved.")
    if moves:
        print_table([key.upper() for key in moves[0]], (list(move.values()) for move in moves))


def _measured_use(session: Session) -> dict[str, Amounts]:
    """By node, without stale readings. Empty if the metrics API does not answer."""
    with suppress(ProviderDown):
        oldest, readings = session.now() - LoadConfig().max_age, node_readings(session.client)
        fresh = {node: each.use for node, each in readings.items() if each.time >= oldest}
        return {node: {name: int(n) for name, n in use.items()} for node, use in fresh.items()}
    return {}


def _room(node: Node, snapshot: Snapshot) -> dict[str, Split]:
    pods, accounts = snapshot.pods_on(node.name), beside_reserved_room(ledgers_on(node.name, snapshot))
    holds, whole = {pod.uid: pod for pod in pods if pod.hold_role}, allocatable_of(node, snapshot)
    used = with_devices(footprint(pod for pod in pods if not pod.hold_role), node, snapshot, {*holds, *accounts.gone})
    reserved = accounts.beside + needed_by((hold for uid, hold in holds.items() if uid not in accounts.gone), snapshot)
    free = whole - used - reserved
    resources = sorted(whole.amounts, key=lambda resource: (resource not in _USUAL, resource))
    return {name: {"used": used[name], "reserved": reserved[name], "free": free[name]} for name in resources}


def _node(node: Node, room: dict[str, Split], use: Amounts) -> Json:
    splits = {name: split | ({"measured": use[name]} if name in use else {}) for name, split in room.items()}
    resources = {name: {part: format_quantity(name, n) for part, n in split.items()} for name, split in splits.items()}
    return {"name": node.name, "cordoned": node.spec.unschedulable, "resources": resources}


def _use(resource: str, use: Amounts, node: Node) -> str:
    if resource not in use:
        return ""
    amount = use[resource] if resource == "cpu" else use[resource] >> 20 << 20
    return f"{format_quantity(resource, amount)} ({use[resource] / node.allocatable[resource]:.0%})"


def _headroom(headroom: Headroom) -> Json:
    return {
        "headroom": headroom.key,
        "workload": f"{headroom.workload.kind}/{headroom.workload.name}",
        "wanted": headroom.status.wanted or 0,
        "held": headroom.status.held or 0,
        "message": headroom.status.message,
    }


def _bar(split: Split) -> Text:
    bar, so_far, total = Text(), 0, sum(split.values())
    for part, (mark, colour) in _PARTS.items():
        so_far += split[part]
        bar.append(mark * (round(_BAR_WIDTH * so_far / total) - len(bar)), colour)
    return bar


def _drain(drain: NodeDrain) -> Json:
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
