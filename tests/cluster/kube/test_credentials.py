"""For one kubeconfig and environment, Berth and the real kubectl reach the same server, as the same user."""

import json
import os
import ssl
import subprocess
import sys
from contextlib import closing
from datetime import UTC, datetime, timedelta
from types import SimpleNamespace

import pytest
import urllib3
import yaml
from cryptography import x509
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import ec

from berth.kube.client import Client
from berth.kube.errors import ClusterError
from certs.authority import KeyPair
from sandbox.kubeconfig import write_kubeconfig
from sandbox.relay import Relay

WHO = "/apis/authentication.k8s.io/v1/selfsubjectreviews"
PLUGIN = """#!/bin/sh
echo run >> "$0.runs"
echo '{"apiVersion": "client.authentication.k8s.io/v1", "kind": "ExecCredential", "status": %s}'
"""


def config(current=None, **sections):
    named = {
        section: [{"name": name, section[:-1]: fields} for name, fields in entries.items()]
        for section, entries in sections.items()
    }
    return {"apiVersion": "v1", "kind": "Config", **named} | ({} if current is None else {"current-context": current})


def plugin(command, **fields):
    return {
        "exec": {"apiVersion": "client.authentication.k8s.io/v1", "command": command, "interactiveMode": "Never"}
        | fields
    }


def write_plugin(path, **status):
    path.write_text(PLUGIN % json.dumps(status))
    path.chmod(0o700)


@pytest.fixture
def parts(cluster, tmp_path):
    """Two spellings of the server's address tell apart which entry was taken, and two users likewise."""
    own = yaml.safe_load(cluster.kubeconfig.read_text())
    here, tenant = own["clusters"][0]["cluster"], cluster.kubectl("create", "token", "default").strip()
    (tmp_path / "1").mkdir()
    (tmp_path / "1/token").write_text(f"{tenant}\n")
    write_plugin(tmp_path / "1/login", token=tenant)
    there = here | {"server": here["server"].replace("127.0.0.1", "localhost"), "tls-server-name": "127.0.0.1"}
    return SimpleNamespace(here=here, there=there, admin=own["users"][0]["user"], tenant={"token": tenant})


def whole(name, server, user, current=True, **context):
    contexts = {name: {"cluster": name, "user": name, **context}}
    return config(name if current is True else current, clusters={name: server}, users={name: user}, contexts=contexts)


EXTRAS = {"as": "ann", "as-uid": "7", "as-groups": ["a", "b,c"], "as-user-extra": {"example.com/scope": ["x", "z"]}}
FILES = {
    "the first current context": lambda p: [whole("a", p.here, p.admin), whole("b", p.there, p.tenant, namespace="b")],
    "a blank one first": lambda p: [
        whole("a", p.here, p.admin, ""),
        whole("b", p.there, p.tenant, namespace="b"),
    ],
    "a blank one later": lambda p: [
        whole("a", p.here, p.admin, namespace="a"),
        whole("b", p.there, p.tenant, ""),
    ],
    "the first entry, whole": lambda p: [whole("a", p.here, p.tenant), whole("a", p.there, p.admin, namespace="b")],
    "empty and missing files": lambda p: [b"", None, b"# nothing\n", whole("a", p.there, p.tenant)],
    "a choice in its own file": lambda p: [
        config("b"),
        whole("a", p.here, p.admin),
        whole("b", p.there, p.tenant),
    ],
    "impersonation": lambda p: [whole("a", p.here, p.admin | EXTRAS)],
    "a token file beside its own kubeconfig": lambda p: [config("a"), whole("a", p.here, {"tokenFile": "token"})],
    "a token and a token file": lambda p: [config("a"), whole("a", p.here, p.admin | {"tokenFile": "token"})],
    "a plugin beside its own kubeconfig": lambda p: [config("a"), whole("a", p.here, plugin("./login", env=None))],
    "a token and a plugin": lambda p: [config("a"), whole("a", p.here, p.admin | plugin("./login"))],
    "blank fields": lambda p: [
        config("a"),
        whole("a", p.here, {"token": "", "as": "", **plugin("./login")}),
    ],
    "as Windows saves it": lambda p: [
        yaml.safe_dump(whole("a", p.here, p.admin, namespace="a")).replace("\n", "\r\n").encode("utf-16")
    ],
}


def use(files, tmp_path, monkeypatch):
    paths = [tmp_path / str(n) / "config" for n in range(len(files))]
    for path, file in zip(paths, files, strict=True):
        path.parent.mkdir(exist_ok=True)
        if file is not None:
            path.write_bytes(file if isinstance(file, bytes) else yaml.safe_dump(file).encode())
    monkeypatch.setenv("KUBECONFIG", os.pathsep.join(map(str, paths)))


def by_kubectl(cluster, tmp_path, *flags):
    def kubectl(*arguments):
        command = [cluster.sandbox.plane.kubectl_command()[0], f"--cache-dir={tmp_path / 'cache'}", *flags, *arguments]
        done = subprocess.run(command, capture_output=True, text=True, stdin=subprocess.DEVNULL)
        assert done.returncode == 0, done.stderr[-400:]
        return done

    asked = kubectl("auth", "whoami", "-o=json", "-v=6")
    server = next(word for word in asked.stderr.replace('"', " ").split() if word.endswith(WHO)).removesuffix(WHO)
    namespace = kubectl("config", "view", "--minify", "-o=jsonpath={..namespace}").stdout or "default"
    return server, json.loads(asked.stdout)["status"]["userInfo"], namespace


def by_berth(context=None):
    client = Client.connect(context=context)
    return (
        client.configuration.host,
        json.loads(client.request("POST", WHO, {}))["status"]["userInfo"],
        client.namespace,
    )


@pytest.mark.parametrize("case", FILES)
def test_berth_and_kubectl_agree(cluster, parts, tmp_path, monkeypatch, case):
    use(FILES[case](parts), tmp_path, monkeypatch)

    assert by_berth() == by_kubectl(cluster, tmp_path)


def test_they_agree_on_a_context_that_is_named(cluster, parts, tmp_path, monkeypatch):
    use(FILES["the first current context"](parts), tmp_path, monkeypatch)

    assert by_berth("b") == by_kubectl(cluster, tmp_path, "--context=b") != by_berth()


def test_a_restricted_context_cannot_drain_and_a_drain_names_its_context(cluster, parts, tmp_path):
    cluster.add_nodes(a=1)
    cluster.kubeconfig = write_kubeconfig(tmp_path / "config", "staging", parts.here, parts.admin | {"as": "ann"})
    assert 'User "ann" cannot' in cluster.berth("drain", "a", status=1).stderr

    write_kubeconfig(cluster.kubeconfig, "staging", parts.here, parts.admin)
    assert "staging" not in cluster.berth("drain", "a", "--dry-run").stderr
    for command in (["drain", "a"], ["pause"], ["resume"], ["reserve", "--name=r", "--requests=cpu=1", "-l", "a=b"]):
        assert cluster.berth(*command).stderr.count(f"{parts.here['server']} (context staging)") == 1


@pytest.mark.parametrize(
    ("script", "words"),
    [
        ("echo 'Your session has expired' >&2; exit 1", "Your session has expired"),
        ("echo not json", "failed to decode"),
        (PLUGIN % "{}", "neither a token nor a certificate"),
        (None, "Install it from the portal"),
    ],
)
def test_a_failed_login_ends_the_command_in_the_plugins_words(cluster, parts, tmp_path, script, words):
    if script:
        (tmp_path / "login").write_text(f"#!/bin/sh\n{script}")
        (tmp_path / "login").chmod(0o700)
    user = plugin("./login", installHint="Install it from the portal")
    cluster.kubeconfig = write_kubeconfig(tmp_path / "config", "a", parts.here, user)

    assert words in cluster.berth("status", status=1).stderr


@pytest.mark.parametrize(("expiry", "runs"), [("2001-01-01T00:00:00Z", 3), ("2999-01-01T00:00:00Z", 1), (None, 1)])
def test_a_plugin_runs_again_only_when_its_answer_has_expired(parts, tmp_path, expiry, runs):
    write_plugin(tmp_path / "login", expirationTimestamp=expiry, **parts.tenant)
    client = Client.connect(write_kubeconfig(tmp_path / "config", "a", parts.here, plugin("./login")))

    assert len({client.username() for _ in range(3)}) == 1
    assert (tmp_path / "login.runs").read_text().count("run") == runs


def test_a_ca_without_key_identifiers_is_trusted_where_python_is_strict(cluster, tmp_path, monkeypatch):
    key, now = ec.generate_private_key(ec.SECP256R1()), datetime.now(UTC)

    def certificate(name, extension):
        issuer, subject = (x509.Name.from_rfc4514_string(f"CN={each}") for each in ("ca", name))
        builder = x509.CertificateBuilder(issuer, subject, key.public_key(), 1, now - timedelta(1), now + timedelta(1))
        return KeyPair(builder.add_extension(extension, critical=True).sign(key, hashes.SHA256()), key)

    ca = certificate("ca", x509.BasicConstraints(ca=True, path_length=None))
    leaf = certificate("api", x509.SubjectAlternativeName([x509.DNSName("localhost")]))
    (tmp_path / "ca").write_bytes(ca.certificate_pem)
    (tmp_path / "leaf").write_bytes(leaf.certificate_pem + leaf.key_pem)
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(tmp_path / "leaf")
    monkeypatch.setattr(urllib3.util.ssl_, "sys", SimpleNamespace(**vars(sys) | {"version_info": (3, 13, 0)}))

    class Secure(Relay):
        def get_request(self):
            connection, address = super().get_request()
            return tls.wrap_socket(connection, server_side=True), address

    with closing(Secure(cluster.client)) as relay:
        server = f"https://localhost:{relay.server_port}"
        with pytest.raises(urllib3.exceptions.SSLError, match="Key Identifier"):
            urllib3.PoolManager(ca_certs=tmp_path / "ca", retries=False).request("GET", f"{server}/livez")

        def ask(**fields):
            path = write_kubeconfig(tmp_path / "config", "a", {"server": server, **fields}, {})
            return Client.connect(path).request("GET", "/livez")

        assert ask(**{"certificate-authority": "ca"}) == ask(**{"insecure-skip-tls-verify": True}) == b"ok"
        with pytest.raises(ClusterError, match="CERTIFICATE_VERIFY_FAILED"):
            ask()
