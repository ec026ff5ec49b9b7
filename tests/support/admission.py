"""Somebody else's admission webhook, on loopback, which refuses, fails or alters Berth's writes on cue."""

import base64
import json
import ssl
import threading
from contextlib import contextmanager
from datetime import UTC, datetime, timedelta
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace

from berth.api import keys
from certs.authority import issue, new_authority
from tests.support import make
from tests.support.read import eventually

PATH = "/apis/admissionregistration.k8s.io/v1/mutatingwebhookconfigurations"
CAUSES = {"deny": "against the house rules", "fail": "failed calling webhook", "alter": "mutating admission webhook"}


def undoing(request):
    """A JSON patch that takes away what the write is for."""
    new, old = request["object"], request["oldObject"]
    if request.get("subResource") == "eviction":
        return [{"op": "add", "path": "/deleteOptions/dryRun", "value": ["All"]}]
    if old is None:
        return [{"op": "add", "path": "/metadata/labels", "value": {}}]
    metadata = new["metadata"] | {key: old["metadata"].get(key) for key in ("labels", "annotations", "finalizers")}
    parts = {"metadata": metadata} | {part: old.get(part, {}) for part in ("spec", "status", "data") if part in new}
    return [{"op": "add", "path": f"/{part}", "value": value} for part, value in parts.items()]


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, *_):
        pass

    def do_POST(self):
        review = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        request = review.pop("request")
        self.server.called.set()
        code, response = self.server.respond(request)
        body = json.dumps(review | {"response": {"uid": request["uid"], **response}}).encode()
        self.send_response(code)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)


class _Server(ThreadingHTTPServer):
    request_queue_size = 64

    def handle_error(self, *_):
        """The API server hangs up when it likes."""


@contextmanager
def meddler(cluster, resource, operation, condition="true", fault="deny"):
    """Gives the webhook, whose `fault` is a key of CAUSES, or None to let writes pass."""
    state = SimpleNamespace(fault=fault)

    def respond(request):
        fault = state.fault if request["userInfo"]["username"] == keys.CONTROLLERS_USER else None
        response = {"allowed": fault != "deny"}
        if fault == "deny":
            response["status"] = {"code": 403, "message": CAUSES["deny"]}
        elif fault == "alter":
            patch = base64.b64encode(json.dumps(undoing(request)).encode()).decode()
            response |= {"patchType": "JSONPatch", "patch": patch}
        return 500 if fault == "fail" else 200, response

    ours = f"request.userInfo.username == '{keys.CONTROLLERS_USER}' && ({condition})"
    with webhook(cluster, resource, operation, ours, respond):
        try:
            yield state
        finally:
            state.fault = None


@contextmanager
def webhook(cluster, resource, operation, condition, respond):
    """`respond` takes an admission request, and returns an HTTP status and the response."""
    now, day = datetime.now(UTC), timedelta(days=1)
    authority = new_authority("meddler", now, day)
    serving = issue(authority, "meddler", now, day, ["127.0.0.1"])
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(cluster.sandbox.plane.write("meddler.pem", serving.certificate_pem + serving.key_pem))
    with _Server(("127.0.0.1", 0), _Handler) as server:
        server.socket = tls.wrap_socket(server.socket, server_side=True, do_handshake_on_connect=False)
        server.respond, server.called = respond, threading.Event()
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        client = {
            "url": f"https://127.0.0.1:{server.server_port}",
            "caBundle": base64.b64encode(authority.certificate_pem).decode(),
        }
        webhooks = [
            _webhook("meddler.example.com", client, resource, operation, condition),
            _webhook("canary.example.com", client, "configmaps", "CREATE", "request.name == 'canary'"),
        ]
        cluster.request("POST", PATH, {"metadata": {"name": "meddler"}, "webhooks": webhooks})

        def is_called():
            server.called.clear()
            path = f"/api/v1/namespaces/{cluster.namespace}/configmaps"
            cluster.request("POST", path, {"metadata": {"name": "canary"}}, dryRun="All")
            return server.called.is_set()

        try:
            eventually(is_called)
            yield
        finally:
            cluster.request("DELETE", f"{PATH}/meddler")
            eventually(lambda: not is_called())
            server.shutdown()


def _webhook(name, client, resource, operation, condition):
    return {
        "name": name,
        "clientConfig": client,
        "rules": [_rule(resource, operation)],
        "matchConditions": [{"name": "concerned", "expression": condition}],
        "admissionReviewVersions": ["v1"],
        "sideEffects": "None",
    }


def _rule(resource, operation):
    return {"apiGroups": ["*"], "apiVersions": ["*"], "resources": [resource], "operations": [operation]}


@contextmanager
def policy_against(cluster, resource, operation, condition="true"):
    """A ValidatingAdmissionPolicy that denies those of Berth's writes for which the condition holds."""
    ours = f"request.userInfo.username == '{keys.CONTROLLERS_USER}' && ({condition})"
    policy, binding = make.admission_policy("house-rules", f"!(request.name == 'canary' || {ours})")
    policy["spec"]["matchConstraints"]["resourceRules"] = [_rule(resource, operation), _rule("pods", "CREATE")]
    policy["spec"]["matchConditions"] = [
        {"name": "concerned", "expression": f"request.name == 'canary' || request.operation == '{operation}'"}
    ]
    if resource.endswith("/eviction"):
        policy["spec"]["matchConditions"][0]["expression"] += " && request.?subResource.orValue('') != ''"
    del binding["spec"]["matchResources"]
    created = cluster.create_all([policy, binding])
    try:
        eventually(lambda: cluster.refusal_of(make.pod("canary")))
        yield
    finally:
        for obj in created:
            cluster.delete(obj)
        eventually(lambda: not cluster.refusal_of(make.pod("canary")))
