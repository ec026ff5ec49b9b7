"""The last checks before a pod is released or evicted. They ask the API server, and not the cache."""

from contextlib import suppress

from msgspec.structs import replace

from berth.api import keys
from berth.api.config import HoldConfig
from berth.api.core import EndpointSlice
from berth.api.pod import Pod
from berth.api.reservation import Reservation
from berth.api.selectors import Taint
from berth.engine.executor import is_outdated
from berth.fit.devices.claims import gets_devices
from berth.kube.cache import Behind, Cache
from berth.kube.client import Client
from berth.kube.errors import ApiError, Forbidden
from berth.model.lookups import Preview
from berth.move.steps.deregistering import VerifyDeregistered
from berth.move.steps.evicting import VerifyRoom
from berth.reserve.holds import probe
from berth.reserve.taint import tainting, tolerating
from berth.workloads.pods import profile_of
from berth.workloads.previews import has_a_preview, preview


def refresh_preview(cache: Cache, client: Client, pod: Pod, job_uid: str, reservation_uid: str = "") -> Preview:
    """Makes a dry run of the pod's replacement, and keeps the result in the cache, dated by the cache's clock."""
    with cache.reading() as snapshot:
        profile = profile_of(pod, snapshot)
    now, found = cache.clock.now(), preview(client, pod, profile, job_uid, reservation_uid)
    cache.note(dated := replace(found, metadata=replace(found.metadata, creation_timestamp=now)))
    return dated


def doubt_about(config: HoldConfig, check: VerifyRoom | VerifyDeregistered, client: Client, cache: Cache) -> str:
    """Why the job must not go on; empty if all is well."""
    if isinstance(check, VerifyDeregistered):
        return _still_listed(check, client)
    return _doubt_about_room(config, check, client, cache)


def _still_listed(check: VerifyDeregistered, client: Client) -> str:
    pod = check.target
    selector = f"{keys.SERVICE_NAME} in ({','.join(check.services)}),{keys.MANAGED_BY}={keys.ENDPOINT_SLICE_CONTROLLER}"
    with suppress(Forbidden):
        for part in client.each(EndpointSlice, pod.namespace, labelSelector=selector):
            if any(listed.uid == pod.uid for listed in part.pods):
                return f"Waiting for Kubernetes to remove pod {pod.key} from EndpointSlice {part.name}"
    return ""


def _doubt_about_room(config: HoldConfig, check: VerifyRoom, client: Client, cache: Cache) -> str:
    """Why the room might not reach the replacement."""
    fresh = None
    if check.pod and has_a_preview(check.pod):
        fresh = refresh_preview(cache, client, check.pod, check.job_uid, check.target.uid)
        if not check.agrees_with(fresh):
            raise Behind(f"the replacement of pod {check.pod.key} is no longer what it was")
    if fresh and fresh.over_quota and check.second_copy:
        return f"a second copy would be refused: {fresh.over_quota}"
    if check.gated:
        shown = fresh and fresh.admitted and fresh.replacement
        if doubt := _doubt_in(shown) if shown else webhook_doubt(client, config, check.target.uid):
            return doubt
    reservation = client.get(Reservation, check.target.key)
    if reservation is None or reservation.uid != check.target.uid or reservation.node != check.target.node:
        return f"Reservation {check.target.name} has just changed"
    for known in check.holds:
        hold = client.get(Pod, known.key)
        if hold is None or hold.uid != known.uid or not hold.active:
            return f"the placeholder pod {known.key} is gone"
    return _doubt_about_the_taint(check, client, cache)


def _doubt_about_the_taint(check: VerifyRoom, client: Client, cache: Cache) -> str:
    """Tries the writes that guard devices in a handover. The pod stands in for its replacement."""
    with cache.reading() as snapshot:
        node = snapshot.nodes.get(check.target.node)
        if node is None or not any(gets_devices(hold, node.name, snapshot) for hold in check.holds):
            return ""
    taint = Taint(keys.HANDOVER_TAINT, "NoSchedule", "dry-run")
    for write in (tainting(node, taint), *([tolerating(check.pod, taint)] if check.pod else [])):
        try:
            client.json_patch(write.target, write.operations, dry_run=True)
        except ApiError as error:
            if is_outdated(error):
                raise
            return f"its devices could not be guarded, since Berth may not add a taint or its toleration: {error}"
    return ""


def webhook_doubt(client: Client, config: HoldConfig, reservation_uid: str = "") -> str:
    """Probes the webhook with a dry run in Berth's own namespace, for when no replacement was admitted."""
    try:
        return _doubt_in(client.create(Pod, probe(reservation_uid, config), dry_run=True))
    except ApiError as error:
        return f"the webhook cannot be probed: {error}"


def _doubt_in(pod: Pod) -> str:
    """The webhook fails open, so only its annotation on a dry-run pod shows that it is being called."""
    answer = pod.annotations.get(keys.PROBE_ANSWER)
    if answer is None:
        return "the API server is not reaching the webhook, so the replacement would get no scheduling gate"
    return "" if answer == keys.PROBE_OK else f"the webhook is not ready: {answer}"
