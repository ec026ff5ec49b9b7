"""`berth doctor`: checks an installation by trying it."""

import json
import sys
from collections.abc import Callable
from contextlib import suppress
from datetime import UTC, datetime, timedelta

import click
import msgspec
from cryptography import x509

from berth.api import keys
from berth.api.core import MutatingWebhookConfiguration, Secret, ValidatingWebhookConfiguration
from berth.api.known_fields import NEWEST_KNOWN
from berth.api.meta import find_condition
from berth.api.move_policy import MovePolicy
from berth.api.workloads import Deployment
from berth.kube.errors import ApiError, Forbidden
from berth.kube.kinds import resource_path
from berth.model.lookups import major_and_minor
from berth.move.preflight import webhook_doubt
from berthctl import canaries, options
from berthctl.canaries import Part
from berthctl.following import interrupt_once
from berthctl.render.terminal import is_data, print_data, print_table, say
from berthctl.sources.session import Session, wait_for
from certs import paths
from certs.secret import CALLER_TOKEN, SECRET_KEY, tokens_in

OK, WARNING, FAILED = "ok", "warning", "failed"
TESTED_MINORS = range(30, 35)

_GUARD = "berth-dry-runs-only"
_HOLDS_GUARD = "berth-holds-only"
_NOT_NEEDED_FOR_A_HANDOVER = ("pods", "certificates", "interception", "previews", "holds", "policies")
_EXPIRY_WARNING = timedelta(days=14)
# A Ready webhook is called only once kube-proxy has its endpoints, and the API server has its CA.
_ROUTING_PATIENCE = timedelta(seconds=10)
_SIGTERM = (
    "A surge takes the old pod out of its Services before it stops. Where a dry run says that it cannot, an "
    "application that drops its connections on SIGTERM needs a preStop pause"
)

Result = tuple[str, str]


@click.command()
@options.duration_option("--timeout", "How long Berth's pods may take to start.", "2m")
@options.output_option()
@options.cluster_options
def doctor(timeout: timedelta, output: str | None) -> None:
    """Test the installation, and show which guarantees hold in this cluster.

    It creates two tiny pods, one of them in the namespace, and a Reservation, and removes them again.

    \b
    Example:
      berth doctor -n shop
    """
    interrupt_once()

    findings = _examine(options.connect(), timeout)
    promised = _promises(findings)
    if is_data(output):
        print_data({"checks": findings, "promises": promised}, output)
    else:
        print_table(("CHECK", "RESULT", "DETAIL"), ((f.check, f.result, f.detail) for f in findings))
        say("")
        print_table(("IN FORCE", "PROMISE"), (("yes" if p.holds else f"no, {p.detail}", p.promise) for p in promised))
        for caveat in (promise.caveat for promise in promised if promise.holds and promise.caveat):
            say("")
            say(f"{caveat}.")
    sys.exit(1 if any(finding.result == FAILED for finding in findings) else 0)


class Finding(msgspec.Struct):
    check: str
    result: str
    detail: str


class Promise(msgspec.Struct):
    promise: str
    holds: bool
    detail: str = ""
    caveat: str = ""


def _examine(session: Session, timeout: timedelta) -> list[Finding]:
    """`timeout` bounds the wait for Berth's own pods."""
    parts = _after_start_up(session, timeout)
    session.require_berth()
    checks: dict[str, Callable[[Session], Result]] = {
        "kubernetes": _version,
        "koordinator": _koordinator,
        **({"pods": lambda _: _pods(parts)} if parts else {}),  # In the sandbox, Berth does not run in pods.
        "leader": _leader,
        "certificates": _certificates,
        "webhook": _webhook,
        "interception": _interception,
        "extender": _extender,
        "previews": _previews,
        "holds": _holds,
        "policies": _policies,
        "handover": _handover,
    }
    findings: list[Finding] = []
    for name, check in checks.items():
        broken = [f.check for f in findings if f.result == FAILED and f.check not in _NOT_NEEDED_FOR_A_HANDOVER]
        skipped = name == "handover" and broken
        try:
            result = (FAILED, f"not tried, since the check {broken[0]} has failed") if skipped else check(session)
        except ApiError as error:
            result = FAILED, f"could not be checked: {error}"
        findings.append(Finding(name, *result))
    return findings


def _promises(findings: list[Finding]) -> list[Promise]:
    results = {finding.check: finding.result for finding in findings}

    def given(promise: str, *checks: str, caveat: str = "") -> Promise:
        lacking = [c for c in checks if results.get(c) == FAILED or (c == "extender" and results[c] != OK)]
        return Promise(promise, not lacking, f"needs the {lacking[0]}" if lacking else "", caveat)

    return [
        given("Room first: a moved pod's replacement gets the room that was reserved", "leader", "webhook", "handover"),
        given("No downtime: a surge keeps the workload's Ready pods", "leader", "webhook", "handover", caveat=_SIGTERM),
        given("Pods of equal or lower priority cannot take reserved room as it is handed over", "handover"),
        given("Nor can pods of higher priority, or any pod after a scheduler restart", "handover", "extender"),
        given("Other tools' evictions become moves, where labelled", "leader", "webhook", "handover", "interception"),
    ]


def judge_version(version: dict[str, str]) -> Result:
    minor = "".join(filter(str.isdecimal, version["minor"]))  # Managed clusters say "30+".
    if version["major"] == "1" and minor and int(minor) in TESTED_MINORS:
        return OK, version["gitVersion"]
    if major_and_minor(version["gitVersion"]) > NEWEST_KNOWN:
        newer = f"{version['gitVersion']} is newer than {'.'.join(map(str, NEWEST_KNOWN))}, the last that Berth knows"
        return WARNING, f"{newer}. Pods with newer fields are listed as not checked; upgrade Berth"
    tested = f"1.{TESTED_MINORS[0]} and 1.{TESTED_MINORS[-1]}"
    return WARNING, f"{version['gitVersion']} is untested: it is not between {tested}. See the handover check"


def _after_start_up(session: Session, timeout: timedelta) -> list[Part]:
    with suppress(ApiError):  # The checks say what is refused or missing.
        if parts := canaries.wait_for_parts(session.client, timeout):
            if all(part.ready for part in parts):
                wait_for(lambda: _webhook(session)[0] == OK, _ROUTING_PATIENCE)
            return parts
    return []


def _pods(parts: list[Part]) -> Result:
    if troubled := [part for part in parts if not part.settled]:
        return WARNING if all(part.ready for part in troubled) else FAILED, "; ".join(map(str, troubled))
    return OK, f"{sum(part.ready for part in parts)} are Ready"


def _version(session: Session) -> Result:
    return judge_version(json.loads(session.client.request("GET", "/version")))


def _koordinator(session: Session) -> Result:
    definitions = resource_path("apiextensions.k8s.io/v1", "customresourcedefinitions")
    path = f"{definitions}/reservations.scheduling.koordinator.sh"
    labels = json.loads(session.client.request("GET", path))["metadata"].get("labels", {})
    signs = [] if labels.get("app.kubernetes.io/part-of") == "berth" else ["the Reservation CRD is not Berth's"]
    names = ("koord-scheduler", "koord-descheduler", "koord-manager")
    signs += [f"Deployment {d.key} exists" for d in session.client.list(Deployment) if d.name in names]
    if signs:
        return WARNING, f"Koordinator seems installed, and cannot share a cluster with Berth: {'; '.join(signs)}"
    return OK, "not installed"


def _leader(session: Session) -> Result:
    if not (leader := session.leader()):
        return FAILED, f"the Lease {keys.LEASE_KEY} is stale: see the controllers' pods"
    return (FAILED, "Berth is paused; `berth resume` ends that") if session.paused() else (OK, leader)


def _certificates(session: Session) -> Result:
    secret = session.client.get(Secret, SECRET_KEY)
    data = secret.data if secret else {}
    try:
        expiry = min(x509.load_pem_x509_certificate(data[name]).not_valid_after_utc for name in ("ca.crt", "tls.crt"))
    except (KeyError, ValueError):
        return FAILED, f"the Secret {SECRET_KEY} has no usable certificate; the controllers fill it"
    mutating = session.client.get(MutatingWebhookConfiguration, keys.WEBHOOK_CONFIGURATION)
    validating = session.client.get(ValidatingWebhookConfiguration, keys.WEBHOOK_CONFIGURATION)
    if mutating is None or validating is None:
        return FAILED, "a webhook configuration is missing; apply the manifests again"
    for webhook in (*mutating.webhooks, *validating.webhooks):
        if data["ca.crt"] not in webhook.client_config.ca_bundle:
            return FAILED, f"the caBundle of {webhook.name} lacks Berth's CA"
    left = expiry - datetime.now(UTC)
    return OK if left > _EXPIRY_WARNING else WARNING if left > timedelta() else FAILED, f"valid until {expiry:%Y-%m-%d}"


def _webhook(session: Session) -> Result:
    doubt = webhook_doubt(session.client, session.config().holds)
    return (FAILED, doubt) if doubt else (OK, "the API server calls it")


def _interception(session: Session) -> Result:
    secret = session.client.get(Secret, SECRET_KEY) or Secret()
    validating = session.client.get(ValidatingWebhookConfiguration, keys.WEBHOOK_CONFIGURATION)
    tokens, key = tokens_in(validating) if validating else [], secret.data.get(CALLER_TOKEN, b"")
    if not tokens or not all(paths.is_valid(token, key, datetime.now(UTC)) for token in tokens):
        return FAILED, "the route for evictions has no valid path; the controllers renew it"
    return OK, "the route for evictions has a valid path"


def _extender(session: Session) -> Result:
    called = canaries.extender_is_called(session)
    if called is None:
        return WARNING, "cannot tell: the test pod fits on no node"
    return (OK, "the scheduler calls it") if called else (WARNING, "the scheduler does not call it; it is optional")


def _policies(session: Session) -> Result:
    """A tenant's mistake is no fault of the installation, but it will hold up a drain."""
    try:
        policies = session.client.list(MovePolicy)
    except Forbidden as error:
        return WARNING, f"cannot tell: {error}"
    for policy in policies:
        if policy.problem or find_condition(policy.status.conditions, "Ready").status == "False":
            return WARNING, f"MovePolicy {policy.key}: {policy.problem or policy.status.message}"
    return OK, f"MovePolicies: {len(policies)}, none with a fault"


def _handover(session: Session) -> Result:
    worked, detail = canaries.hand_over(session)
    return OK if worked else FAILED, detail


def _previews(session: Session) -> Result:
    refusal = canaries.refusal_of_a_real_pod(session)
    if not refusal:
        return FAILED, f"Berth can create real pods in any namespace: apply the policy {_GUARD} and its binding"
    if _GUARD in refusal:
        return OK, "Berth may create pods as a dry run, and a real one is refused"
    if f'User "{keys.CONTROLLERS_USER}" cannot' in refusal:
        return WARNING, "Berth may not try a replacement out, and judges by the template; apply the manifests again"
    return WARNING, f"cannot tell: {refusal}"


def _holds(session: Session) -> Result:
    refusal = canaries.refusal_of_a_privileged_hold(session)
    if not refusal:
        return FAILED, f"Berth can create any pod in berth-holds: apply the policy {_HOLDS_GUARD} and its binding"
    if _HOLDS_GUARD in refusal:
        return OK, "in berth-holds, Berth may create only placeholder pods"
    return WARNING, f"cannot tell: {refusal}"
