"""`berth uninstall`. Each step can be repeated, and none needs a part of Berth to be running."""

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
from berth.cluster.client import Client
from berth.cluster.errors import Conflict, NotFound
from berth.cluster.kinds import collection_path, object_path, resource_path
from berth.engine.executor import Executor
from berth.rules.drains.conditions import plan_node_conditions
from berth.rules.jobs.evicting import withdraw_request
from berth.rules.jobs.guarding import plan_destination
from berth.rules.jobs.release import Fate, fate_of, leave_ownerless, plan_released_pod
from berth.rules.jobs.traces import erasure
from berth.rules.plan import Action, Patch, Plan
from berth.rules.reservations.exclusions import plan_node_ids
from berth.rules.snapshot import Snapshot
from berthctl.following import wait_for
from berthctl.own_pods import DEPLOYMENTS
from berthctl.pause import lift_gates, resume
from certs.secret import CONFIGURATIONS

_PATIENCE = timedelta(seconds=60)
_HOLDS_PATIENCE = timedelta(seconds=15)
_RBAC = "rbac.authorization.k8s.io/v1"


def uninstall(client: Client) -> Iterator[str]:
    """Yields a line for each step that is done."""
    _delete(client, *(object_path(kind, keys.WEBHOOK_CONFIGURATION) for kind in CONFIGURATIONS))
    yield "webhooks removed"
    # Without its rights a controller is harmless at once, however long its pod takes to stop.
    _delete(
        client,
        f"{resource_path(_RBAC, 'clusterrolebindings')}/berth-controllers",
        f"{resource_path(_RBAC, 'clusterrolebindings')}/berth-previews",
        f"{resource_path(_RBAC, 'rolebindings', keys.HOLDS_NAMESPACE)}/berth-controllers",
        *(object_path(Deployment, key) for key in DEPLOYMENTS),
    )
    yield "processes stopped"
    executor = Executor.for_command(client, "berth uninstall")
    yield f"drains aborted: {_end_drains(client, executor)}"
    yield f"jobs aborted: {_end_jobs(client, executor)}"
    released = sum(pod.release is not None for pod in client.list(Pod))
    if not wait_for(lambda: _undo_once(client, executor), _PATIENCE):
        raise click.ClickException("a released pod has not been adopted again; is kube-controller-manager running?")
    yield f"surges undone: {released}"
    _delete(client, collection_path(Pod, keys.HOLDS_NAMESPACE))
    yield f"gates lifted: {lift_gates(client)}"
    marked = sum(bool(erasure(pod)) for pod in client.each(Pod))
    if not wait_for(lambda: _erase_once(client, executor), _PATIENCE):
        raise click.ClickException("Berth's marks keep coming back to a pod; does a mutating webhook restore them?")
    yield f"pods unmarked: {marked}"
    resume(client)
    if wait_for(lambda: not client.list(Pod, keys.HOLDS_NAMESPACE), _HOLDS_PATIENCE):
        yield "holds removed"
    else:
        nodes = sorted({hold.node for hold in client.list(Pod, keys.HOLDS_NAMESPACE)})
        yield f"holds deleted, but some are still stopping on: {', '.join(nodes)}"


def _erase_once(client: Client, executor: Executor) -> bool:
    erasures = [actions for pod in client.each(Pod) if (actions := erasure(pod))]
    for actions in erasures:
        _apply(executor, actions)
    return not erasures


def _delete(client: Client, *paths: str) -> None:
    for path in paths:
        with suppress(NotFound):
            client.request("DELETE", path)


def _end_drains(client: Client, executor: Executor) -> int:
    """Their nodes stay cordoned, since one may be in the middle of its maintenance."""
    drains = []
    with suppress(NotFound):  # The CRD may be gone already.
        drains = client.list(NodeDrain)
    for drain in drains:
        finalizers = [finalizer for finalizer in drain.metadata.finalizers if finalizer != keys.DRAIN_FINALIZER]
        spec = {"keepCordoned": True} | ({} if drain.ended else {"abort": True})
        _apply(executor, [Patch(drain, {"spec": spec, "metadata": {"finalizers": finalizers}})])
    return sum(not drain.ended for drain in drains)


def _end_jobs(client: Client, executor: Executor) -> int:
    jobs = []
    with suppress(NotFound):  # The CRD may be gone already.
        jobs = client.list(PodMigrationJob)
    for job in jobs:
        if not job.ended or keys.FINALIZER in job.metadata.finalizers:
            _apply(executor, withdraw_request(job, client.get(Pod, job.move.pod.key) if job.under_way else None))
            finalizers = [finalizer for finalizer in job.metadata.finalizers if finalizer != keys.FINALIZER]
            _apply(executor, [Patch(job, {"spec": {"abort": True}, "metadata": {"finalizers": finalizers}})])
    return sum(not job.ended for job in jobs)


def _undo_once(client: Client, executor: Executor) -> bool:
    """Runs the controllers' own rules on a cluster with none of its kinds in it. True once they have nothing to do."""
    read = (Pod, ReplicaSet, Deployment, Node)
    snapshot = Snapshot(
        (obj for kind in read for obj in client.list(kind)), kinds=(*read, PodMigrationJob, NodeDrain, Reservation)
    )
    released = [pod for pod in snapshot.pods if pod.release and not pod.terminating]
    plans = [_plan_for(pod, snapshot) for pod in released]
    plans += [plan_destination(node.name, snapshot) for node in snapshot.nodes]
    plans += [plan_node_conditions(node.name, snapshot, datetime.now(UTC)) for node in snapshot.nodes]
    plans.append(plan_node_ids(snapshot))
    for plan in plans:
        _apply(executor, plan.actions)
    return not released and not any(plan.actions for plan in plans)


def _plan_for(pod: Pod, snapshot: Snapshot) -> Plan:
    """Nobody will be there to decide later."""
    if pod.release and fate_of(pod, snapshot) is Fate.UNDECIDED:
        return Plan([leave_ownerless(pod, pod.release)])
    return plan_released_pod(pod.key, snapshot)


def _apply(executor: Executor, actions: Sequence[Action]) -> None:
    with suppress(Conflict, NotFound):  # It has changed or gone, and the next round will see how.
        executor.apply(actions)
