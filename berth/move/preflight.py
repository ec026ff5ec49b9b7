"""The last look before a pod is disturbed, taken at the API server and not in the cache."""

from berth.api import keys
from berth.api.config import HoldConfig
from berth.api.pod import Pod
from berth.api.reservation import Reservation
from berth.kube.client import Client
from berth.kube.errors import ApiError
from berth.model.lookups import Preview
from berth.move.steps.evicting import Verify
from berth.reserve.holds import probe


def doubt_about(check: Verify, client: Client, config: HoldConfig, preview: Preview | None = None) -> str:
    """Why the room might not reach the replacement; empty if all is well. The preview must be fresh."""
    if preview and preview.over_quota and check.second_copy:
        return f"a second copy would be refused: {preview.over_quota}"
    if check.gated:
        shown = preview and preview.admitted and preview.replacement
        if doubt := _doubt_in(shown) if shown else webhook_doubt(client, config, check.reservation.uid):
            return doubt
    reservation = client.get(Reservation, check.reservation.key)
    if reservation is None or reservation.uid != check.reservation.uid or reservation.node != check.reservation.node:
        return f"Reservation {check.reservation.name} has just changed"
    for known in check.holds:
        hold = client.get(Pod, known.key)
        if hold is None or hold.uid != known.uid or not hold.active:
            return f"the hold {known.key} is gone"
    return ""


def webhook_doubt(client: Client, config: HoldConfig, reservation_uid: str = "") -> str:
    """For want of an admitted preview, by a dry run in Berth's own namespace."""
    try:
        return _doubt_in(client.create(Pod, probe(reservation_uid, config), dry_run=True))
    except ApiError as error:
        return f"the webhook cannot be probed: {error}"


def _doubt_in(pod: Pod) -> str:
    """The webhook fails open, so only its mark on a dry-run pod shows that it is being called."""
    answer = pod.annotations.get(keys.PROBE_ANSWER)
    if answer is None:
        return "the API server is not reaching the webhook, so the replacement would get no gate"
    return "" if answer == keys.PROBE_OK else f"the webhook is not ready: {answer}"
