"""The devices that ResourceSlices publish, and which of them a request can have."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

from berth.api.core import Node
from berth.api.devices import Device, DeviceClass, DeviceTaintRule, ExactRequest, ResourceSlice
from berth.api.selectors import Taint, untolerated
from berth.fit.devices import cel
from berth.model.snapshot import Snapshot

DeviceId = tuple[str, str, str]
"""The driver, the pool and the device's name."""

SEVERAL_NODES = "devices that several nodes can use"


class MatchingDevice(NamedTuple):
    id: DeviceId
    device: Device
    doubt: str
    """What keeps Berth from counting on the device; empty if nothing."""

    def attribute(self, qualified: str) -> str | None:
        domain, _, name = qualified.rpartition("/")
        attributes = self.device.attributes
        value = attributes.get(qualified, attributes.get(name) if domain == self.id[0] else None)
        return None if value is None else repr(value)


def slices_for(node: Node, snapshot: Snapshot) -> list[ResourceSlice]:
    """The slices that may have devices for the node."""
    slices = snapshot[ResourceSlice]
    return [
        each for each in (*slices.under("node", node.name), *slices.under("node", "")) if _is_current(each, snapshot)
    ]


def _is_current(resource_slice: ResourceSlice, snapshot: Snapshot) -> bool:
    spec, slices = resource_slice.spec, snapshot[ResourceSlice]
    entry = "pool", spec.driver, spec.pool.name
    latest = slices.memo(*entry).once("latest", lambda: max(s.spec.pool.generation for s in slices.under(*entry)))
    return spec.pool.generation == latest


def matching_on(node: Node, request: ExactRequest, snapshot: Snapshot) -> list[MatchingDevice]:
    """The devices that the request could get on the node if all were free, in the scheduler's order."""
    return [
        match
        for each in slices_for(node, snapshot)
        for match in matching_in(each, request, snapshot)
        if each.spec.reaches(node) or match.device.reaches(node)
    ]


def matching_in(resource_slice: ResourceSlice, request: ExactRequest, snapshot: Snapshot) -> list[MatchingDevice]:
    if (device_class := snapshot[DeviceClass].get(request.device_class_name)) is None:
        return []
    expressions = [selector.cel.expression for selector in (*device_class.spec.selectors, *request.selectors)]
    selected = resource_slice.memo.once("\0".join(expressions), lambda: list(_selected(resource_slice, expressions)))
    rules = snapshot[DeviceTaintRule] if snapshot.has(DeviceTaintRule) else ()
    return [
        match
        for match in selected
        if not ((match.device.taints or rules) and untolerated(_taints_of(match, rules), request.tolerations))
    ]


def _selected(resource_slice: ResourceSlice, expressions: list[str]) -> Iterator[MatchingDevice]:
    spec = resource_slice.spec
    for device in spec.devices:
        answers = {cel.selects(expression, spec.driver, device) for expression in expressions}
        doubts = {
            SEVERAL_NODES: not (spec.node_name or device.node_name),
            "a selector that Berth cannot evaluate": None in answers,
            "partitions of a device": device.consumes_counters,
            "shares of a device's capacity": device.allow_multiple_allocations,
        }
        if False not in answers:
            doubt = next((what for what, applies in doubts.items() if applies), "")
            yield MatchingDevice((spec.driver, spec.pool.name, device.name), device, doubt)


def _taints_of(match: MatchingDevice, rules: Iterable[DeviceTaintRule]) -> list[Taint]:
    """The scheduler ignores any other effect."""
    taints = list(match.device.taints)
    for rule in rules:
        if (selector := rule.spec.device_selector) is not None:
            named = zip((selector.driver, selector.pool, selector.device), match.id, strict=True)
            taints += [rule.spec.taint] * all(wanted in ("", own) for wanted, own in named)
    return [taint for taint in taints if taint.effect in ("NoSchedule", "NoExecute")]


def doubts_in(request: ExactRequest, snapshot: Snapshot) -> list[str]:
    """The doubts about the devices that the request could get anywhere."""

    def doubts() -> list[str]:
        current = (each for each in snapshot[ResourceSlice] if _is_current(each, snapshot))
        return sorted({match.doubt for each in current for match in matching_in(each, request, snapshot)} - {""})

    device_class = snapshot[DeviceClass].get(request.device_class_name)
    question = device_class and device_class.spec, request.selectors, request.tolerations
    return snapshot[ResourceSlice].memo().once(question, doubts)
