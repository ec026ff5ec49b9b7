"""The MovePolicy kind, and what holds where several select one pod."""

from collections.abc import Mapping, Sequence
from datetime import datetime, timedelta

from berth.api.job import RESERVATION_FIRST, SURGE
from berth.api.meta import Condition, Object, Struct
from berth.api.selectors import LabelSelector
from berth.api.times import parse_duration
from berth.api.window import Window

STAY, MOVE = "Stay", "Move"
READY = "Ready"
WAIVER = "movePolicies"
"""In a job's annotation `keys.WAIVE`."""
# Windows repeat weekly, and a change of the clocks can shift one against another.
_SEARCHED = timedelta(days=15)


class Approval(Struct, frozen=True):
    timeout: str = "10m"
    on_timeout: str = STAY


class HttpPost(Struct, frozen=True):
    port: int = 0
    path: str = "/"
    body: str = ""


class Prepare(Struct, frozen=True):
    http_post: HttpPost = HttpPost()
    selector: LabelSelector = LabelSelector()
    timeout: str = "2m"


class MovePolicySpec(Struct, frozen=True):
    selector: LabelSelector = LabelSelector()
    window: Window | None = None
    mode: str = ""
    last: LabelSelector | None = None
    approval: Approval | None = None
    prepare: Prepare | None = None


class WaitingMove(Struct, frozen=True):
    pod: str = ""
    job: str = ""
    reason: str = ""
    message: str = ""


class MovePolicyStatus(Struct, frozen=True):
    pods: int | None = None
    waiting: tuple[WaitingMove, ...] = ()
    message: str = ""
    conditions: tuple[Condition, ...] = ()
    observed_generation: int = 0


class MovePolicy(Object, frozen=True):
    spec: MovePolicySpec = MovePolicySpec()
    status: MovePolicyStatus = MovePolicyStatus()
    problem: str = ""
    """Not an API field: why the spec is invalid. The spec then has only its selector, or selects every pod."""

    def puts_last(self, labels: Mapping[str, str]) -> bool:
        return self.spec.last is not None and self.spec.last.matches(labels)

    def prepare_for(self, labels: Mapping[str, str]) -> Prepare | None:
        return self.spec.prepare if self.spec.prepare and self.spec.prepare.selector.matches(labels) else None


def strictest_mode(policies: Sequence[MovePolicy]) -> str:
    """Two copies at once may corrupt data, which is worse than a gap. Empty if no policy names a mode."""
    modes = {policy.spec.mode for policy in policies}
    return next((mode for mode in (RESERVATION_FIRST, SURGE) if mode in modes), "")


def strictest_approval(policies: Sequence[MovePolicy]) -> tuple[MovePolicy, Approval] | None:
    """The one under which the pod is least likely to move: Stay with the shortest timeout, or Move with the longest."""

    def leniency(approval: Approval) -> tuple[bool, timedelta]:
        moves, timeout = approval.on_timeout == MOVE, parse_duration(approval.timeout)
        return moves, -timeout if moves else timeout

    asking = ((policy, policy.spec.approval) for policy in policies if policy.spec.approval)
    return min(asking, key=lambda each: leniency(each[1]), default=None)


def common_opening(policies: Sequence[MovePolicy], now: datetime) -> datetime | None:
    """The first moment, from now on, at which all their windows are open. None if they never are."""
    windows, moment = [policy.spec.window for policy in policies if policy.spec.window], now
    while moment < now + _SEARCHED:
        opening = max((window.next_span(moment)[0] for window in windows), default=moment)
        if opening <= moment:
            return moment
        moment = opening
    return None


def first_closing(policies: Sequence[MovePolicy], now: datetime) -> datetime | None:
    return min((policy.spec.window.next_span(now)[1] for policy in policies if policy.spec.window), default=None)
