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
from berthctl.html_output import HTML, with_a_page
from berthctl.render.audit import ADMISSION, AuditReport, reasons_of
from berthctl.render.audit_page import audit_page
from berthctl.render.page import print_page
from berthctl.render.terminal import is_data, print_data, print_table, say
from berthctl.sources.source import FOR_MOVES, Source

_TROUBLES = ("down", "stranded", "lost", "blocks", "gap", "stays", "preempts")

_PLANNING_SECONDS = 2


def _troubles(_: click.Context, __: click.Parameter, values: tuple[str, ...]) -> frozenset[str]:
    words = frozenset(word.strip().lower() for value in values for word in value.split(","))
    if unknown := sorted(words.difference(_TROUBLES)):
        raise click.BadParameter(f"{unknown[0]!r} is not one of {', '.join(_TROUBLES)}")
    return words


@with_a_page(
    "Print a row for each pod (wide), a self-contained web page (html), or data (json, yaml). "
    "By default, print a summary and a row for each workload."
)
@click.command()
@click.argument("nodes", nargs=-1, metavar="[NODE]...", shell_complete=options.names_of("node"))
@options.selector_option("Audit only the nodes with these labels. By default, audit every node.")
@click.option(
    "--together",
    is_flag=True,
    help="Judge the nodes as if they were all drained at once. By default, each is judged as if it alone were drained.",
)
@click.option(
    "--admission",
    is_flag=True,
    help="Also ask the API server, by dry runs, whether it would admit each workload's replacement pod. "
    "This needs the right to create pods, so by default it is not checked.",
)
@click.option(
    "--fail-on",
    multiple=True,
    callback=_troubles,
    metavar="OUTCOME,...",
    help=f"Exit with 1 if a pod has one of these outcomes: {', '.join(_TROUBLES)}. Exit status 1 always means such "
    "a finding, and 2 means that the audit could not be made. By default, no finding fails the command.",
)
@options.from_option
@options.output_option()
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
    """Show what a drain would break, with kubectl and with Berth, and how to fix it.

    Berth need not be installed, and the audit changes nothing. By default it lists the pods of every namespace.
    With --namespace it lists those of one, but what it says of a node still counts all the node's pods.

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
        raise click.UsageError("--admission needs a live API server, so it cannot be used with --from; leave one out")

    source, namespace = options.open_source(files), options.given_namespace()
    snapshot, unchecked = source.read_what_there_is(FOR_MOVES)
    gc.freeze()  # Otherwise each garbage collection would visit the whole snapshot again.
    chosen = _chosen(snapshot, nodes, selector)
    if namespace and not (snapshot.placed_in(namespace) or snapshot[Namespace].get(namespace)):
        raise click.ClickException(f"there is no namespace {namespace!r}; check the name, or leave out --namespace")
    if admission:
        unchecked += _add_previews(source, snapshot, (pod for node in chosen for pod in snapshot.pods_on(node)))
    for what in unchecked:
        say(f"Warning: not checked: {what}", aside=True)
    found = audit_nodes(snapshot, chosen, source.now(), source.config(), together=together)
    found = replace(found, consolidation=None if namespace else _savings(snapshot, chosen, source))
    found = replace(found, unchecked=unchecked + [ADMISSION] * (not admission))
    _show(report := AuditReport(found, len(snapshot.nodes), namespace), output)
    sys.exit(1 if _has_any(report.shown, fail_on) else 0)


def _chosen(snapshot: Snapshot, names: Sequence[str], selector: LabelSelector | None) -> list[str]:
    """Looks names up in the snapshot, since an audit may have the right to list nodes but not to get one."""
    nodes = list(dict.fromkeys(name.rpartition("/")[2] for name in names))
    if unknown := [name for name in nodes if not snapshot.nodes.get(name)]:
        raise click.ClickException(f"there is no Node {unknown[0]!r}; `kubectl get nodes` lists the nodes")
    if not (nodes := nodes or sorted(n.name for n in snapshot.nodes if not selector or selector.matches(n.labels))):
        unmatched = "no Node matches the selector; `kubectl get nodes --show-labels` lists the nodes' labels"
        raise click.ClickException(unmatched if selector else "the cluster has no node to audit")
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


def _has_any(found: Audit, outcomes: Collection[str]) -> bool:
    by_bad_luck = STRANDED in outcomes and any(each.most_stranded for each in found.order_matters)
    words = (w for node in found.nodes for p in node.pods for w in (p.kubectl, p.berth, "preempts" * p.preempts))
    return by_bad_luck or any(word in outcomes for word in words)


def _show(report: AuditReport, output: str | None) -> None:
    if is_data(output):
        print_data(report.shown, output)
        return
    if output == HTML:
        print_page(audit_page(report))
        return
    admission = [f"Not checked: {ADMISSION}."] * (ADMISSION in report.whole.unchecked)
    for line in (*report.scope(), *report.summary(), *report.first_to_fix(), *admission, ""):
        say(line)
    if output == "wide":
        header = ["POD", "NODE", "KUBECTL", "BERTH", "TO (ESTIMATE)", "WHY, AND THE FIX"]
        rows = [
            [f"{p.namespace}/{p.pod}", node, p.kubectl, p.berth, p.destination, _account(*reasons_of(p), p.fix)]
            for workload in report.workloads
            for node, p in workload.pods
        ]
    else:
        header = ["NAMESPACE", "WORKLOAD", "PODS", "KUBECTL", "BERTH", "WHY, AND THE FIX"]
        rows = [
            [w.namespace, w.name, w.extent, w.kubectl, w.berth, _account(*w.reasons, *w.fixes)]
            for w in report.workloads
        ]
    if rows:
        print_table(header, rows)


def _account(*sentences: str) -> str:
    return " ".join(filter(None, sentences))
