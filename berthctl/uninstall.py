"""`berth uninstall`. Each step can be repeated, and none needs a part of Berth to be running.

A write that is refused is skipped, and named at the end.
"""

import time
from collections.abc import Iterator, Sequence
from contextlib import suppress
from datetime import UTC, datetime, timedelta

import click

from berth.api import keys
from berth.api.core import Node
from berth.api.drain import NodeDrain
from berth.api.job import PodMigrationJob
from berth.api.pod import Pod
from berth.api.reservation import Reservation
from berth.api.workloads import Deployment, ReplicaSet
from berth.drain.load_balancers import including
from berth.drain.maintenance import unlabelling
from berth.drain.nodes import uncordoning
from berth.drain.safety import plan_node_conditions
from berth.kube.client import Client
from berth.kube.errors import ApiError, Forbidden, NotFound
from berth.kube.kinds import collection_path, object_path, resource_path
from berth.model.plan import Action, Delete, LiftGate, Patch, Plan
from berth.model.snapshot import Snapshot
from berth.move.autoscalers import plan_destination
from berth.move.steps.evicting import withdraw_soft_eviction
from berth.move.unattended import Unfinished, remove_traces
from berth.move.verdict.callers import asked_at
from berth.reserve.seeking import plan_node_ids
from berth.workloads.release import ReleaseFate, fate_of, leave_ownerless, plan_released_pod, restore_record
from berthctl import options
from berthctl.canaries import DEPLOYMENTS
from berthctl.finishing import ROUND_SECONDS, Finisher, Writer, lift_taints, list_own
from berthctl.following import interrupt_once
from berthctl.pause import QUIET_SECONDS, resume_berth, switch_on
from berthctl.render.terminal import Progress
from berthctl.sources.session import wait_for
from certs.secret import CONFIGURATIONS

_PATIENCE = timedelta(seconds=15)
# kubectl asks again after five seconds, and cluster-autoscaler after ten.
_LAST_RETRY = timedelta(seconds=12)
_RBAC = "rbac.authorization.k8s.io/v1"
_RIGHTS = (
    f"{resource_path(_RBAC, 'clusterrolebindings')}/berth-controllers",
    f"{resource_path(_RBAC, 'clusterrolebindings')}/berth-previews",
    f"{resource_path(_RBAC, 'rolebindings', keys.HOLDS_NAMESPACE)}/berth-controllers",
)
_WEBHOOKS = tuple(object_path(kind, keys.WEBHOOK_CONFIGURATION) for kind in CONFIGURATIONS)
_PROCESSES = tuple(object_path(Deployment, key) for key in DEPLOYMENTS)
# Helm does not delete what a hook has created.
_POLICIES_OF_THE_CHARTS_HOOK = tuple(
    f"{resource_path('admissionregistration.k8s.io/v1', plural)}/{name}"
    for plural in ("validatingadmissionpolicybindings", "validatingadmissionpolicies")
    for name in ("berth-holds-only-hook", "berth-dry-runs-only-hook")
)


@click.command()
@options.duration_option(
    "--timeout", "How long to wait for the replacements of pods that have been evicted. 0 is no limit.", "90s"
)
@click.option(
    "--force", is_flag=True, help="Go on after --timeout, and give up the room that is reserved for those replacements."
)
@options.cluster_options
def uninstall(timeout: timedelta, force: bool) -> None:
    """Stop Berth and undo all that it has done to pods and nodes, even with its controllers gone.

    A move that has evicted its pod is finished first; if it cannot be, nothing is removed.
    Reservations, jobs and the other manifests stay, without effect, for you to delete.

    \b
    Example:
      berth uninstall && kubectl delete -k manifests/extender --ignore-not-found
    """
    interrupt_once()
    client = options.connect().client
    writer = Writer(client, "berth uninstall")
    finisher = Finisher(client, writer)
    _delete(client, *_RIGHTS, *_WEBHOOKS, *_PROCESSES, dry_run=True)  # So that a missing right fails before any change.
    _finish_in_a_pause(client, finisher, timeout, force=force)
    # Without its rights a controller is harmless at once, however long its pod takes to stop.
    _delete(client, *_RIGHTS, *_WEBHOOKS)
    click.echo("webhooks removed")
    _delete(client, *_PROCESSES)
    with suppress(Forbidden):  # These confine a ServiceAccount that has no rights now.
        _delete(client, *_POLICIES_OF_THE_CHARTS_HOOK)
    click.echo("processes stopped")

    click.echo(f"drains aborted: {sum(not drain.ended for drain in list_own(client, NodeDrain))}")
    left = writer.until_none_left(lambda: _endings_of_drains(client))
    click.echo(f"jobs aborted: {sum(not job.ended for job in list_own(client, PodMigrationJob))}")
    left += writer.until_none_left(lambda: _endings_of_jobs(client, finisher))
    released = {pod.uid for pod in client.each(Pod) if pod.release}
    left += writer.until_none_left(lambda: _undoings(client))
    if released and not left:  # Until a pod is adopted, its annotations keep GitOps tools from pruning it.
        wait_for(lambda: all(pod.controller for pod in client.each(Pod) if pod.release and pod.active), _PATIENCE)
    click.echo(f"surges undone: {len(released - {pod.uid for pod in client.each(Pod) if pod.released and pod.active})}")

    # Once more, for an eviction that was in flight, and for a released pod that could not be given back.
    given_up = _finish(finisher, min(timeout or _PATIENCE, _PATIENCE) if force else timeout, alone=True)
    if given_up and not force:
        raise _unfinished("Berth is stopped, but its placeholder pods and scheduling gates stay", [*left, *given_up])
    for why in given_up:
        click.echo(f"given up: {why}")
    left += _delete_holds(client, writer)
    # A nominated owner loses its room if the scheduler tries it while the hold is still there.
    wait_for(lambda: not client.list(Pod, keys.HOLDS_NAMESPACE), _PATIENCE)
    gated = {pod.uid for pod in _gated(client)}
    left += writer.until_none_left(lambda: ([LiftGate(pod)] for pod in _gated(client)))
    click.echo(f"gates lifted: {len(gated - {pod.uid for pod in _gated(client)})}")
    left += lift_taints(client, writer)
    marked = {pod.uid for pod in client.each(Pod) if remove_traces(pod)}
    left += writer.until_none_left(lambda: map(remove_traces, client.each(Pod)))
    click.echo(f"pods unmarked: {len(marked - {pod.uid for pod in client.each(Pod) if remove_traces(pod)})}")
    resume_berth(client)
    nodes = sorted({hold.node for hold in client.list(Pod, keys.HOLDS_NAMESPACE)})
    click.echo(
        f"placeholder pods deleted, but some are still stopping on: {', '.join(nodes)}"
        if nodes
        else "placeholder pods removed"
    )
    if left:
        lines = ("All else is removed. Run `berth uninstall` again once these writes are allowed:", *left)
        raise click.ClickException("\n  ".join(dict.fromkeys(lines)))


def _finish_in_a_pause(client: Client, finisher: Finisher, timeout: timedelta, *, force: bool) -> None:
    """The pause keeps further pods from being evicted. If this fails or is interrupted, Berth goes on as before."""
    ours = False
    with suppress(NotFound, Forbidden):  # If Berth's namespace is gone or terminating, so are the controllers.
        ours = switch_on(client)
    try:
        if (whys := _finish(finisher, timeout)) and not force:
            raise _unfinished("Nothing was removed, since moves have yet to finish", whys)
        _await_last_retries(client)
    except BaseException:
        if ours:
            resume_berth(client)
        raise


def _unfinished(state: str, whys: list[str]) -> click.ClickException:
    advice = "Run it again, with a longer --timeout, or with --force to give their room up."
    return click.ClickException("\n  ".join((f"{state}:", *whys)) + f"\n{advice}")


def _finish(finisher: Finisher, timeout: timedelta, *, alone: bool = False) -> list[str]:
    """Returns why moves are unfinished when the time is up."""
    began = time.monotonic()
    with Progress() as progress:
        while True:
            spent = time.monotonic() - began
            finisher.look()
            moves = [move for move in finisher.moves if alone or not _can_be_undone(move, finisher.snapshot)]
            if spent >= QUIET_SECONDS and (not moves or (timeout and spent >= timeout.total_seconds())):
                return list(map(finisher.describe, moves))
            finisher.step_in(moves, at_once=alone)
            progress.show({"Waiting": finisher.describe(moves[0])} if moves else {})
            time.sleep(ROUND_SECONDS)


def _can_be_undone(move: Unfinished, snapshot: Snapshot) -> bool:
    old = snapshot.pod_of(move.job) if move.job else None
    return old is not None and old.active and fate_of(old, snapshot) is ReleaseFate.RETURNS


def _await_last_retries(client: Client) -> None:
    """Waits out other tools' retries: without the webhook, a retry would evict a successor of the same name."""
    now = datetime.now(UTC)
    ends = [now]
    for job in list_own(client, PodMigrationJob):
        recent = asked_at(job) and now < (job.status.completion_time or now) + _LAST_RETRY
        pod = client.get(Pod, job.spec.pod_ref.key) if recent else None
        if pod and job.pod_uid not in ("", pod.uid):
            ends.append(min(pod.created, now) + _LAST_RETRY)
    time.sleep((max(ends) - now).total_seconds())


def _delete(client: Client, *paths: str, dry_run: bool = False) -> None:
    for path in paths:
        with suppress(NotFound):
            client.request("DELETE", path, {"dryRun": ["All"]} if dry_run else None)


def _delete_holds(client: Client, writer: Writer) -> list[str]:
    with suppress(ApiError):  # A refusal ends this request. The holds that remain are then deleted singly.
        client.request("DELETE", collection_path(Pod, keys.HOLDS_NAMESPACE))
    return writer.until_none_left(
        lambda: ([Delete(hold)] for hold in client.each(Pod, keys.HOLDS_NAMESPACE) if not hold.terminating)
    )


def _endings_of_drains(client: Client) -> Iterator[Sequence[Action]]:
    """A standing Consolidation's nodes are uncordoned first, since nobody would hand them back."""
    snapshot = Snapshot((*client.list(Node), *list_own(client, NodeDrain)), kinds=(Node, NodeDrain))
    for drain in snapshot.drains():
        states = drain.status.nodes if drain.consolidates and not drain.spec.keep_cordoned else ()
        yield [write for state in states for write in uncordoning(drain, state, snapshot)] or _ending_of_drain(drain)


def _ending_of_drain(drain: NodeDrain) -> list[Action]:
    """The drain's nodes stay cordoned, since one may be in the middle of its maintenance."""
    finalizers = [finalizer for finalizer in drain.metadata.finalizers if finalizer != keys.DRAIN_FINALIZER]
    if keys.DRAIN_FINALIZER not in drain.metadata.finalizers and (drain.ended or drain.spec.abort):
        return []
    spec = {"keepCordoned": True} | ({} if drain.ended else {"abort": True})
    return [Patch(drain, {"spec": spec, "metadata": {"finalizers": finalizers}})]


def _endings_of_jobs(client: Client, finisher: Finisher) -> Iterator[Sequence[Action]]:
    finisher.look()
    for job in list_own(client, PodMigrationJob):
        if keys.FINALIZER in job.metadata.finalizers or not (job.ended or job.spec.abort or job.problem):
            pod = finisher.snapshot.pod_of(job) if job.under_way else None
            finalizers = [finalizer for finalizer in job.metadata.finalizers if finalizer != keys.FINALIZER]
            ending = Patch(job, {"spec": {"abort": True}, "metadata": {"finalizers": finalizers}})
            # The pod is repaired first, since a deleted job disappears with its finalizer.
            mending = restore_record(job, pod, finisher.snapshot) or withdraw_soft_eviction(job, pod)
            yield mending or [ending]


def _undoings(client: Client) -> list[Sequence[Action]]:
    """Runs the controllers' clean-up rules on a snapshot that has no jobs, drains or Reservations."""
    read = (Pod, ReplicaSet, Deployment, Node)
    snapshot = Snapshot(
        (obj for kind in read for obj in client.list(kind)), kinds=(*read, PodMigrationJob, NodeDrain, Reservation)
    )
    plans = [plan_destination(node.name, snapshot) for node in snapshot.nodes]
    plans += [plan_node_conditions(node.name, snapshot, datetime.now(UTC)) for node in snapshot.nodes]
    plans += [plan_node_ids(snapshot), *(Plan([*including(node), *unlabelling(node)]) for node in snapshot.nodes)]
    return [*(_undoing(pod, snapshot) for pod in snapshot.pods if pod.release), *(plan.actions for plan in plans)]


def _undoing(pod: Pod, snapshot: Snapshot) -> Sequence[Action]:
    """A released pod whose fate is undecided is left without an owner, since no controller will decide later."""
    if pod.release and not pod.terminating and fate_of(pod, snapshot) is ReleaseFate.UNDECIDED:
        return [leave_ownerless(pod, pod.release)]
    return plan_released_pod(pod.key, snapshot).actions


def _gated(client: Client) -> list[Pod]:
    pods = client.each(Pod, fieldSelector="spec.nodeName=")
    return [pod for pod in pods if pod.gated and pod.active and not pod.hold_role]
