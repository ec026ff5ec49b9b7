"""`berth audit`."""

import gc
import sys
from collections.abc import Collection, Iterable, Sequence
from pathlib import Path

import click
from msgspec.structs import replace

from berth.api.core import Namespace
from berth.api.pod import Pod
from berth.api.selectors import LabelSelector
from berth.model.snapshot import Snapshot
from berth.plan.audit.auditing import audit_nodes
from berth.plan.audit.findings import STRANDED, Audit, Savings
from berth.plan.packing import Effort
from berth.plan.prices import prices_of
from berth.plan.wishes import Wishes
from berth.workloads.kinds import behavior_of
from berthctl import options
from berthctl.render.audit import by_workload, render, summary_of
from berthctl.render.terminal import is_data, print_data, print_table, say
from berthctl.sources.source import FOR_MOVES, Source

_TROUBLES = ("down", "stranded", "lost", "blocks", "gap", "stays", "preempts")

_PLANNING_SECONDS = 2
_ADMISSION = "whether replacements would be admitted: --admission asks a cluster"


def _troubles(_: click.Context, __: click.Parameter, values: tuple[str, ...]) -> frozenset[str]:
    words = frozenset(word.strip().lower() for value in values for word in value.split(","))
    if unknown := sorted(words.difference(_TROUBLES)):
        raise click.BadParameter(f"{unknown[0]!r} is not one of {', '.join(_TROUBLES)}")
    return words


@click.command()
@click.argument("nodes", nargs=-1, metavar="[NODE]...", shell_complete=options.names_of("node"))
@options.selector_option("Judge the nodes with these labels.")
@click.option("--together", is_flag=True, help="Judge the nodes as leaving at once, and not each alone.")
@click.option("--admission", is_flag=True, help="Also ask, by dry runs, whether each workload's next pod is admitted.")
@click.option(
    "--fail-on",
    multiple=True,
    callback=_troubles,
    metavar="OUTCOME,...",
    help=f"Exit with 1 if a pod has one of: {', '.join(_TROUBLES)}.",
)
@options.from_option
@options.output_option("html")
@options.cluster_options
def audit(
    nodes: tuple[str, ...],
    selector: LabelSelector | None,
    together: bool,
    admission: bool,
    fail_on: frozenset[str],
    files: tuple[Path, ...],
    output: str | None,
) -> None:
    """Tell what a drain would break, with kubectl and with Berth. It needs nothing installed, and writes nothing.

    With --namespace, it shows only that namespace's pods.

    \b
    Examples:
      berth audit
      berth audit -l topology.kubernetes.io/zone=a --together
      berth audit -o html > report.html
      berth audit --from cluster.json --fail-on down,stranded
    """
    if nodes and selector:
        raise click.UsageError("name the nodes, or give --selector, but not both")
    if admission and files:
        raise click.UsageError("--admission asks a cluster, so it does not go with --from")

    source, namespace = options.open_source(files), options.given_namespace()
    snapshot, unchecked = source.read_what_there_is(FOR_MOVES)
    gc.freeze()  # Otherwise each garbage collection would visit the whole snapshot again.
    chosen = _chosen(snapshot, nodes, selector)
    if namespace and not (snapshot.placed_in(namespace) or snapshot[Namespace].get(namespace)):
        raise click.ClickException(f"there is no namespace {namespace!r}")
    if admission:
        unchecked += _add_previews(source, snapshot, (pod for node in chosen for pod in snapshot.pods_on(node)))
    for what in unchecked:
        say(f"Warning: not checked: {what}", aside=True)
    found = _within(audit_nodes(snapshot, chosen, source.now(), source.config(), together=together), namespace)
    found = replace(found, consolidation=None if namespace else _savings(snapshot, chosen, source))
    _show(replace(found, unchecked=unchecked + [_ADMISSION] * (not admission)), output, admission=admission)
    sys.exit(1 if _has_any(found, fail_on) else 0)


def _chosen(snapshot: Snapshot, names: Sequence[str], selector: LabelSelector | None) -> list[str]:
    """Looks names up in the snapshot, since an audit may have the right to list nodes but not to get one."""
    nodes = list(dict.fromkeys(name.rpartition("/")[2] for name in names))
    if unknown := [name for name in nodes if not snapshot.nodes.get(name)]:
        raise click.ClickException(f"there is no Node {unknown[0]!r}")
    if not (nodes := nodes or sorted(n.name for n in snapshot.nodes if not selector or selector.matches(n.labels))):
        raise click.ClickException("no Node matches the selector" if selector else "the cluster has no node")
    return nodes


def _add_previews(source: Source, snapshot: Snapshot, pods: Iterable[Pod]) -> list[str]:
    """One dry run stands for all of a controller's pods, unless each has a name and volumes of its own."""
    alike: dict[str, list[Pod]] = {}
    for pod in (pod for pod in pods if pod.active):
        shared = behavior_of(pod.controller).replaces_at_once
        own = not shared or any(volume.ephemeral for volume in pod.spec.volumes)
        alike.setdefault(pod.uid if own or not pod.controller else pod.controller.uid, []).append(pod)
    source.add_previews(snapshot, (first for first, *_ in alike.values()))
    turned_away: list[str] = []
    for first, *others in alike.values():
        if preview := snapshot.preview_of(first):
            turned_away += preview.unchecked[-1:] if preview.turned_away else ()
            for pod in others:
                snapshot.put(replace(preview, metadata=replace(preview.metadata, name=pod.name, uid=pod.uid)))
    return [f"for {len(turned_away)} workloads or pods, {turned_away[0]}"] if turned_away else []


def _savings(snapshot: Snapshot, nodes: Collection[str], source: Source) -> Savings | None:
    if not prices_of(snapshot.nodes, source.config().prices).hourly:
        return None
    from berth.plan.consolidation import plan_consolidation

    plan = plan_consolidation(snapshot, Wishes(set(nodes)), source.now(), source.config(), Effort(_PLANNING_SECONDS))
    return Savings(plan.summary, plan.near_misses)


def _within(found: Audit, namespace: str) -> Audit:
    if not namespace:
        return found
    nodes = [replace(node, pods=[pod for pod in node.pods if pod.namespace == namespace]) for node in found.nodes]
    doubtful = {node.name for node in nodes if any(pod.depends_on_order for pod in node.pods)}
    return replace(found, nodes=nodes, order_matters=[each for each in found.order_matters if doubtful & {*each.nodes}])


def _has_any(found: Audit, outcomes: Collection[str]) -> bool:
    by_bad_luck = STRANDED in outcomes and any(each.most_stranded for each in found.order_matters)
    words = (w for node in found.nodes for p in node.pods for w in (p.kubectl, p.berth, "preempts" * p.preempts))
    return by_bad_luck or any(word in outcomes for word in words)


def _show(found: Audit, output: str | None, *, admission: bool) -> None:
    if is_data(output):
        print_data(found, output)
        return
    if output == "html":
        sys.stdout.buffer.write(render(found).encode())
        return
    for line in (*summary_of(found), *[f"Not checked: {_ADMISSION}."] * (not admission), ""):
        say(line)
    workloads = by_workload(found)
    if output == "wide":
        header = ["POD", "NODE", "KUBECTL", "BERTH", "TO (ESTIMATE)", "WHY, AND THE FIX"]
        rows = [
            [f"{p.namespace}/{p.pod}", node, p.kubectl, p.berth, p.destination, _account(p.reason, p.fix, p.unchecked)]
            for workload in workloads
            for node, p in workload.pods
        ]
    else:
        header = ["NAMESPACE", "WORKLOAD", "PODS", "KUBECTL", "BERTH", "WHY, AND THE FIX"]
        rows = [[w.namespace, w.name, w.extent, w.kubectl, w.berth, _account(w.reason, w.fix)] for w in workloads]
    if rows:
        print_table(header, rows)


def _account(reason: str, fix: str, unchecked: str = "") -> str:
    reason = ". ".join(filter(None, (reason, unchecked and f"Not checked: {unchecked}")))
    return f"{reason}. {fix}".strip() if reason else fix
