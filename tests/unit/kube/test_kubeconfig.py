import pytest

from berth.kube import credentials
from berth.kube.credentials import find_credentials
from berth.kube.errors import ClusterError
from sandbox.kubeconfig import write_kubeconfig

SERVER = {"server": "https://127.0.0.1:1"}


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("", "no such file, or it is empty"),
        ("- a list", "Expected `object`"),
        ("clusters: {a: b}", "clusters"),
        ("a: [", "while parsing"),
        ("users: [{name: a}, {name: a}]", "two users named 'a'"),
        ("contexts: [{name: a}]", "no current-context"),
        ("current-context: a", "no context named 'a'"),
        ("{current-context: a, contexts: [{name: a, context: {cluster: b}}]}", "names no cluster with a server"),
    ],
)
def test_a_bad_file_is_refused_with_its_fault(tmp_path, text, words):
    (tmp_path / "config").write_text(text)

    with pytest.raises(ClusterError, match=f"cannot read the kubeconfig {tmp_path}/config: .*{words}"):
        find_credentials(tmp_path / "config", None)


def test_groups_without_a_user_are_not_dropped_in_silence(tmp_path):
    with pytest.raises(ClusterError, match="need a user"):
        find_credentials(write_kubeconfig(tmp_path / "config", "a", SERVER, {"as-groups": ["viewers"]}), None)


@pytest.mark.parametrize(("server", "sent"), [("http://api.invalid", False), ("https://api.invalid", True)])
def test_a_token_does_not_leave_the_machine_in_the_clear(tmp_path, server, sent):
    found, _ = find_credentials(write_kubeconfig(tmp_path / "config", "a", {"server": server}, {"token": "t"}), None)

    assert bool(found.api_key) == sent


def test_in_a_pod_its_namespace_is_the_default(tmp_path, monkeypatch):
    (tmp_path / "token").write_text("t")
    (tmp_path / "namespace").write_text("shop\n")
    monkeypatch.setattr(credentials, "SERVICE_TOKEN_FILENAME", str(tmp_path / "token"))
    path = write_kubeconfig(tmp_path / "config", "a", SERVER, {})
    monkeypatch.delenv("POD_NAMESPACE", raising=False)

    monkeypatch.delenv("KUBERNETES_SERVICE_HOST", raising=False)
    assert find_credentials(path, None)[1] == ""
    monkeypatch.setenv("KUBERNETES_SERVICE_HOST", "127.0.0.1")
    assert find_credentials(path, None)[1] == "shop"
