"""An audit as one HTML file that loads nothing from outside."""

from collections import defaultdict
from itertools import count

from jinja2 import Environment, PackageLoader, StrictUndefined

from berth.rules.audit.findings import BERTH_OUTCOMES, KUBECTL_OUTCOMES, Audit, worst
from berthctl.audit_summary import by_workload, summary_of

_MEANINGS = {
    "fine": "keeps serving",
    "down": "no Ready pod for a time",
    "stranded": "its replacement would not run",
    "lost": "nothing brings it back",
    "blocks": "the drain waits for ever",
    "no gap": "keeps serving",
    "gap": "moves into held room, with a pause",
    "stays": "keeps running where it is",
}
# So that no outcome is told by its colour alone.
_SIGNS = dict(zip(_MEANINGS, "✓▼▲✕■✓◐●", strict=True))


def render(found: Audit) -> str:
    environment = Environment(
        loader=PackageLoader(__name__, "."), autoescape=True, undefined=StrictUndefined, trim_blocks=True
    )
    environment.policies["json.dumps_kwargs"] = {"separators": (",", ":")}
    return environment.get_template("page.html").render(
        found=found,
        summary=list(summary_of(found)),
        tools={"kubectl": KUBECTL_OUTCOMES, "berth": BERTH_OUTCOMES},
        meanings=_MEANINGS,
        signs=_SIGNS,
        data=_packed(found),
    )


def _packed(found: Audit) -> dict[str, object]:
    """Each text once, and its number everywhere else: most reasons, and all names of nodes, repeat."""
    number = defaultdict[str, int](count().__next__)
    workloads = [
        [
            number[workload.namespace],
            number[workload.name],
            [
                [
                    pod.pod,
                    *(
                        number[text]
                        for text in (node, pod.kubectl, pod.berth, pod.destination, pod.reason, pod.fix, pod.unchecked)
                    ),
                    int(pod.depends_on_order),
                ]
                for node, pod in workload.pods
            ],
        ]
        for workload in by_workload(found)
    ]
    nodes = [[node.name, *worst(node.pods), node.can_be_lost, node.cordoned, node.requested] for node in found.nodes]
    return {"texts": list(number), "workloads": workloads, "nodes": nodes, "signs": _SIGNS, "berth": BERTH_OUTCOMES}
