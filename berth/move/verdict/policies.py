"""What a pod's MovePolicies say about its move, before the application itself is asked."""

from collections.abc import Container, Iterator, Sequence
from dataclasses import replace
from datetime import datetime, timedelta

from berth.api import keys
from berth.api.config import Config
from berth.api.core import Node
from berth.api.drain import NodeDrain
from berth.api.job import AUTO, ITS_TURN, RESERVATION_FIRST, SURGE, PodMigrationJob
from berth.api.move_policy import MOVE, WAIVER, MovePolicy, common_opening, strictest_approval, strictest_mode
from berth.api.pod import Pod
from berth.api.selectors import LabelSelector
from berth.api.times import FAR_FUTURE, format_second, read_time
from berth.model import wakeups
from berth.model.snapshot import Snapshot
from berth.move.verdict.callers import last_moment
from berth.move.verdict.destination import why_node_is_dead
from berth.move.verdict.eligibility import mode_for, no_handover
from berth.move.verdict.flights import MoveInFlight
from berth.move.verdict.obstacle import GOES_LAST, INVALID_POLICY, OUTSIDE_WINDOW, UNMET_POLICY, Obstacle, most_lasting
from berth.move.verdict.request import MoveRequest
from berth.workloads.kinds import belongs_to_its_node
from berth.workloads.overlap import no_surge
from berth.workloads.pods import has_a_ready_sibling, profile_of


def binding_policies(
    request: MoveRequest, pod: Pod, snapshot: Snapshot, now: datetime, config: Config
) -> list[MovePolicy]:
    """The policies that may hold the move up. None may where the pod is about to be lost in any case."""
    policies, node = snapshot.move_policies_of(pod), snapshot.nodes.get(pod.node)
    if not policies or node is None or not pod.active or _is_waived(request, pod, snapshot):
        return []
    doomed = last_moment(pod, node, None, config.interception) or why_node_is_dead(node.name, snapshot)
    return [] if doomed or now >= _doomed_from(request.job, config) else policies


def _is_waived(request: MoveRequest, pod: Pod, snapshot: Snapshot) -> bool:
    """A drain's waiver also covers the jobs that it has found there."""
    drains = (drain.spec for drain in snapshot.drains_cordoning(pod.node) if drain.works_on(pod.node))
    waiving = (spec.pod_selector or LabelSelector() for spec in drains if spec.ignore_move_policies)
    return WAIVER in request.waived or any(selector.matches(pod.labels) for selector in waiving)


def _doomed_from(job: PodMigrationJob, config: Config) -> datetime:
    """Where an autoscaler will end the node at a known time, the move needs what is left."""
    end = read_time(job.annotations.get(keys.LAST_MOMENT, ""))
    return end - config.interception.deadline if end else FAR_FUTURE


def asks_its_application(pod: Pod, policies: Sequence[MovePolicy]) -> bool:
    return any(policy.spec.approval or policy.prepare_for(pod.labels) for policy in policies)


def policy_obstacle(move: MoveInFlight, pod: Pod, snapshot: Snapshot, now: datetime, config: Config) -> Obstacle | None:
    """Pods that move as one are judged by the first job, since none of them can stop once one has gone."""
    request, job = move.request, move.job
    if request.is_a_companion or job.has_disturbed or pod.release:
        return None
    if not snapshot.known_under(MovePolicy, "namespace", pod.namespace) or _others_await_the_node(job, snapshot):
        return None
    together, group = list(filter(None, map(snapshot.pod, request.moves_with))), request.companions_of(pod, snapshot)
    modes = [(pod, move.mode), *((each, RESERVATION_FIRST) for each in group)]
    modes += [(each, mode_for(replace(request, mode=AUTO), each, snapshot)) for each in together]
    policies = {each.uid: binding_policies(request, each, snapshot, now, config) for each, _ in modes}
    every = list({policy.uid: policy for its in policies.values() for policy in its}.values())
    obstacle = most_lasting(
        *(
            _wrong_mode(mode, each, policies[each.uid], snapshot)
            for each, mode in modes
            if request.leaves_the_mode_open
        ),
        *(_cannot_prepare(each, policies[each.uid]) for each, _ in modes),
        _invalid(pod, every),
        outside_window(pod, every, now),
        _behind_the_others(job, pod, policies, snapshot) if policies[pod.uid] else None,
    )
    if obstacle is None:
        return None
    waits = [
        *obstacle.waits,
        wakeups.on_move_policies(pod.namespace),
        wakeups.on(Node, pod.node),
        wakeups.on(NodeDrain),
    ]
    due = min(obstacle.due or FAR_FUTURE, _doomed_from(job, config))
    return replace(obstacle, waits=waits, due=due if due < FAR_FUTURE else None)


def _others_await_the_node(job: PodMigrationJob, snapshot: Snapshot) -> bool:
    """Once one of the pods that return has gone, it is down until the rest have too. So a window no longer counts."""
    others = snapshot.jobs_from(job.from_node) if job.returns else ()
    return any(other.returns and other.move.evict_time and other.drain_uid == job.drain_uid for other in others)


def _names(policies: Sequence[MovePolicy]) -> str:
    return " and ".join(f"MovePolicy {policy.name}" for policy in policies)


def _invalid(pod: Pod, policies: Sequence[MovePolicy]) -> Obstacle | None:
    if (policy := next((policy for policy in policies if policy.problem), None)) is None:
        return None
    return Obstacle(INVALID_POLICY, f"Pod {pod.key} stays while MovePolicy {policy.name} is invalid: {policy.problem}")


def outside_window(pod: Pod, policies: Sequence[MovePolicy], now: datetime) -> Obstacle | None:
    if (opening := common_opening(policies, now)) == now:
        return None
    names = _names([policy for policy in policies if policy.spec.window])
    if opening is None:
        message = f"Pod {pod.key} cannot move, since the windows of {names} are never open together"
        return Obstacle(OUTSIDE_WINDOW, message, due=now + timedelta(days=1))
    message = f"Pod {pod.key} waits for the window of {names}, which opens on {opening:%A}, {format_second(opening)}"
    return Obstacle(OUTSIDE_WINDOW, message, due=opening)


def _wrong_mode(mode: str, pod: Pod, policies: Sequence[MovePolicy], snapshot: Snapshot) -> Obstacle | None:
    wanted = strictest_mode(policies)
    if not wanted or (wanted == SURGE) == (mode == SURGE) or not pod.ready or belongs_to_its_node(pod, snapshot):
        return None
    why = no_surge(pod, snapshot) or no_handover(pod, snapshot) or "there is no node, or no quota, for a second copy"
    names = _names([policy for policy in policies if policy.spec.mode == wanted])
    detail = f", and it cannot surge: {why}" if wanted == SURGE else ""
    return Obstacle(UNMET_POLICY, f"Pod {pod.key} has the mode {wanted} from {names}{detail}", passes=False)


def _cannot_prepare(pod: Pod, policies: Sequence[MovePolicy]) -> Obstacle | None:
    for policy in policies:
        if why := why_it_cannot_be_called(policy, pod):
            message = f"Berth will not call the prepare of MovePolicy {policy.name} on pod {pod.key}: {why}"
            return Obstacle(UNMET_POLICY, message, passes=False)
    return None


def why_it_cannot_be_called(policy: MovePolicy, pod: Pod) -> str:
    """A tenant must not be able to make Berth call anything but their own pod."""
    if (prepare := policy.prepare_for(pod.labels)) is None:
        return ""
    if pod.spec.host_network:
        return "the pod has hostNetwork, so its address is its node's"
    running = (*pod.spec.containers, *(each for each in pod.spec.init_containers if each.is_sidecar))
    ports = {port.container_port for each in running for port in each.ports if port.protocol in ("", "TCP")}
    return "" if prepare.http_post.port in ports else f"no container declares the TCP port {prepare.http_post.port}"


def policies_putting_it_last(pod: Pod, snapshot: Snapshot) -> list[MovePolicy]:
    """Berth cannot hold back a pod that its operator removes at the cordon."""
    policies = [policy for policy in snapshot.move_policies_of(pod) if policy.puts_last(pod.labels)]
    return [] if policies and profile_of(pod, snapshot).acts_on_cordon else policies


def goes_first(other: Pod, pod: Pod, policies: Sequence[MovePolicy], snapshot: Snapshot) -> bool:
    """`policies` put `pod` last. No such pod waits for another, so policies that disagree cannot deadlock."""
    shared = other.namespace == pod.namespace and any(each.spec.selector.matches(other.labels) for each in policies)
    return shared and not policies_putting_it_last(other, snapshot) and not belongs_to_its_node(other, snapshot)


def after_another(pod: Pod, other_key: str, policies: Sequence[MovePolicy]) -> Obstacle:
    return Obstacle(
        GOES_LAST, f"Pod {pod.key} moves only after pod {other_key}, since it is last in {_names(policies)}"
    )


def _behind_the_others(job: PodMigrationJob, pod: Pod, along: Container[str], snapshot: Snapshot) -> Obstacle | None:
    """Only for a job: a forecast plays the moves in that order. The pods that return to a node go as one."""
    if (
        not job.uid
        or job.returns
        or job.awaits == ITS_TURN
        or not (policies := policies_putting_it_last(pod, snapshot))
    ):
        return None
    drain, names = snapshot.drain_by_uid(job.drain_uid), {policy.name for policy in policies}
    siblings = (other for other in snapshot.placed_in(pod.namespace) if other.active and other.uid not in along)
    first = (other for other in siblings if goes_first(other, pod, policies, snapshot))
    to_go = (other.key for other in first if snapshot.open_job_for(other) or _is_yet_to_go(other, drain, snapshot))
    gone = (
        other for other in snapshot.jobs_under_way() if other.move.evict_time and not MoveInFlight.of(other).replaced
    )
    away = (o.move.pod.key for o in gone if o.move.pod.namespace == pod.namespace and names & {*o.move.policies})
    if (key := min((*to_go, *away), default=None)) is None:
        return None
    waits = [wakeups.on_readiness(pod.namespace), wakeups.on_movers_of(key)]

    return replace(after_another(pod, key, policies), waits=waits)


def _is_yet_to_go(other: Pod, drain: NodeDrain | None, snapshot: Snapshot) -> bool:
    """Whether the drain is to move a pod that has no open job: it has yet to try, or has failed."""
    state = drain.states.get(other.node) if drain else None
    if not (drain and state and state.cordon) or state.emptied or other.labels.get(keys.DRAIN_BEHAVIOUR) == "skip":
        return False
    if drain.rolls:  # A pod that returns gets its job only after this one has gone.
        tries = (job for job in snapshot.jobs_naming(other.key) if job.drain_uid == drain.uid)
        return any(job.pod_uid == other.uid and not job.returns for job in tries)
    return (drain.spec.pod_selector or LabelSelector()).matches(other.labels)


def left_to_the_application(pod: Pod, policies: Sequence[MovePolicy]) -> Iterator[str]:
    """What a forecast takes on trust."""
    if asking := strictest_approval(policies):
        policy, approval = asking
        fate = "moves even so" if approval.on_timeout == MOVE else "stays"
        yield f"whether its move is approved within {approval.timeout}, or else it {fate} (MovePolicy {policy.name})"
    for policy in (policy for policy in policies if policy.prepare_for(pod.labels)):
        yield f"whether the prepare of MovePolicy {policy.name} succeeds"


def prepares_to_leave_its_budget(pod: Pod, policies: Sequence[MovePolicy], snapshot: Snapshot) -> bool:
    """Whether `prepare` is meant to change a label, such as a role, that the pod's budget selects it by."""
    prepares = filter(None, (policy.prepare_for(pod.labels) for policy in policies))
    if not (changing := {each.key for prepare in prepares for each in prepare.selector.requirements}):
        return False
    selectors = (budget.spec.selector or LabelSelector() for budget in snapshot.budgets_of(pod))
    by_role = all(changing & {each.key for each in selector.requirements} for selector in selectors)
    return by_role and has_a_ready_sibling(pod, snapshot)
