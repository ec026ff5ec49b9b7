import re
import tomllib

import pytest
import yaml

import manifests
from berth.api.config import Config
from berth.runtime.settings import load_config
from manifests.rendering import render
from tests.support import make
from tests.support.chart import by_identity, rendered, run_helm
from tests.support.manual import ROOT, commands_in

VERSION = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["version"]
PARTS = ("controllers", "webhook", "extender")


def pods(**values):
    objects = rendered(**values | {"extender": {"enabled": True}})
    return {part: objects["Deployment", f"berth-{part}"]["spec"]["template"] for part in PARTS}


def mounted(objects, folder):
    for key, text in objects["ConfigMap", "berth-config"]["data"].items():
        (folder / key).write_text(text)
    return load_config(folder)


@pytest.mark.parametrize("extender", [False, True])
def test_the_defaults_give_the_objects_of_the_kustomize_base(extender):
    objects = rendered("--no-hooks", extender={"enabled": extender})

    kept = [key for key, obj in objects.items() if key[0] == "CustomResourceDefinition"]
    assert [objects[key]["metadata"].pop("annotations") for key in kept] == [{"helm.sh/resource-policy": "keep"}] * 6
    base = manifests.WITH_EXTENDER if extender else manifests.BASE
    assert objects == by_identity(render(base, f"kube-berth:{VERSION}"))


def test_the_hook_can_be_left_out():
    assert rendered(uninstallHook=False) == rendered("--no-hooks") == rendered(on_a_cluster=False) != rendered()


def test_the_releases_own_namespace_is_left_to_helm():
    assert rendered().keys() - rendered("--namespace=berth-system").keys() == {("Namespace", "berth-system")}


def test_rendering_leaves_nothing_to_drift():
    everything = {"certManager": {"enabled": True}, "config": {"steering": "pin", "limits": {"total": 3}}}
    templates = "".join(path.read_text() for path in (manifests.CHART / "templates").iterdir())

    assert rendered(**everything) == rendered("--is-upgrade", **everything)
    assert not re.findall(r"\b(?:lookup|rand[A-Z]\w+|gen[A-Z]\w+|uuidv4|now|Revision)\b", templates)
    assert templates.count("Capabilities") == 1  # Whether there is a cluster at all, which decides about the hooks.


@pytest.mark.parametrize(
    ("values", "cause"),
    [
        ({"image": {}}, "image.repository must name"),
        ({"replicas": 3}, "'replicas' not allowed"),
        ({"config": {"limits": {"perNod": 3}}}, "'perNod' not allowed"),
        ({"config": {"limits": {"total": 0}}}, "/config/limits/total"),
        ({"config": {"gateTimeout": "1 minute"}}, "/config/gateTimeout"),
        ({"config": {"gateTimeout": "500ms"}}, "/config/gateTimeout"),
        ({"config": {"interception": {"deadline": "0s"}}}, "/config/interception/deadline"),
        ({"config": {"protections": {"labelSelector": {"app": "web"}}}}, "'app' not allowed"),
        ({"webhook": {"port": 8080}}, "webhook.port and healthPort must differ"),
        ({"webhook": {"port": 443}}, "/webhook/port"),
    ],
)
def test_bad_values_are_refused_by_name(values, cause):
    done = run_helm("template", "berth", manifests.CHART, values={"image": {"repository": "x"}} | values)
    assert (done.returncode, cause in done.stderr) == (1, True), done.stderr


def test_the_manuals_configuration_comes_through_whole(tmp_path):
    config = yaml.safe_load(commands_in("reference/configuration.md", "yaml"))
    config["protections"]["priorityThreshold"] = 1_000_000_000
    config["holds"]["doNotDisrupt"] = False
    policy = make.policy(RemoveDuplicates={})

    loaded = mounted(rendered(config=config, policy=policy), tmp_path)

    assert (loaded.protections.priority_threshold, loaded.holds.do_not_disrupt) == (1_000_000_000, False)
    assert (loaded.interception, loaded.limits) == (Config().interception, Config().limits)
    assert loaded.rebalance.policy_file == str(tmp_path / "policy.yaml")
    assert yaml.safe_load((tmp_path / "policy.yaml").read_text()) == policy


def test_each_change_of_configuration_restarts_every_process():
    versions = [pods(config=config) for config in ({}, {"steering": "pin"}, {"steering": "nominate"})]
    assert [len({str(version[part]) for version in versions}) for part in PARTS] == [3, 3, 3]


def test_a_processes_own_values_win():
    shared = {"nodeSelector": {"pool": "system"}, "tolerations": [{"operator": "Exists"}], "priorityClassName": ""}
    own = {"nodeSelector": {"pool": "edge"}, "resources": {"limits": {"memory": "1Gi"}}, "podLabels": {"team": "b"}}
    image = {"digest": f"sha256:{'0' * 64}", "pullSecrets": ["registry"]}
    labels = {"team": "a", "app.kubernetes.io/name": "other"}

    controllers, webhook, _ = pods(**shared, podLabels=labels, webhook=own, image=image).values()

    assert [pod["spec"]["nodeSelector"]["pool"] for pod in (controllers, webhook)] == ["system", "edge"]
    assert [pod["metadata"]["labels"]["team"] for pod in (controllers, webhook)] == ["a", "b"]
    assert controllers["metadata"]["labels"]["app.kubernetes.io/name"] == "berth"
    assert (webhook["spec"]["tolerations"], "priorityClassName" in webhook["spec"]) == (shared["tolerations"], False)
    assert ["limits" in pod["spec"]["containers"][0]["resources"] for pod in (controllers, webhook)] == [False, True]
    assert webhook["spec"]["containers"][0]["image"] == f"kube-berth@{image['digest']}"
    hook = rendered(**shared, image=image)["Job", "berth-uninstall"]["spec"]["template"]["spec"]
    assert (hook["nodeSelector"], hook["imagePullSecrets"]) == ({"pool": "system"}, [{"name": "registry"}])


def test_the_host_network_gets_its_ports_and_its_pod_security_level():
    objects = rendered(webhook={"hostNetwork": True, "port": 10260, "healthPort": 10261, "replicas": 3})

    deployment = objects["Deployment", "berth-webhook"]["spec"]
    (container,) = deployment["template"]["spec"]["containers"]
    assert (deployment["replicas"], deployment["template"]["spec"]["hostNetwork"]) == (3, True)
    assert {port["name"]: port["containerPort"] for port in container["ports"]} == {"https": 10260, "health": 10261}
    assert {"name": "BERTH_LISTEN", "value": "[::]:10260"} in container["env"]
    assert (
        objects["Namespace", "berth-system"]["metadata"]["labels"]["pod-security.kubernetes.io/enforce"] == "privileged"
    )


@pytest.mark.parametrize(("issuer", "issuers"), [({}, 2), ({"name": "corporate", "kind": "ClusterIssuer"}, 0)])
def test_cert_manager_fills_the_secret_and_berth_leaves_it_alone(tmp_path, issuer, issuers):
    objects = rendered(certManager={"enabled": True, "issuerRef": issuer})

    certificate = objects["Certificate", "berth"]["spec"]
    assert (certificate["secretName"], certificate["issuerRef"]) == ("berth-certificates", issuer or {"name": "berth"})
    assert sum(kind == "Issuer" for kind, *_ in objects) == issuers
    assert not mounted(objects, tmp_path).certificates.managed


def test_monitoring_has_the_shipped_rules_and_dashboard_and_finds_every_process():
    wanted = {key: {"enabled": True} for key in ("podMonitor", "prometheusRule", "dashboard")}
    objects = rendered(monitoring=wanted)

    assert objects["PrometheusRule", "berth"]["spec"] == yaml.safe_load((manifests.ROOT / "alerts.yaml").read_text())
    assert (
        objects["ConfigMap", "berth-dashboard"]["data"]["berth.json"] == (manifests.ROOT / "dashboard.json").read_text()
    )
    monitor = objects["PodMonitor", "berth"]["spec"]
    for pod in pods().values():
        assert monitor["selector"]["matchLabels"].items() <= pod["metadata"]["labels"].items()
        assert monitor["podMetricsEndpoints"][0]["port"] in [
            port["name"] for port in pod["spec"]["containers"][0]["ports"]
        ]


@pytest.mark.parametrize("way", ["berth manifests", "kustomize", "helm"])
def test_each_policy_comes_before_the_right_that_it_confines(way):
    documents = render(manifests.WITH_EXTENDER, "image")
    guards = {each["metadata"]["name"]: each["spec"] for each in documents if each["kind"].endswith("AdmissionPolicy")}
    if way == "kustomize":
        folders = (manifests.BASE, manifests.WITH_EXTENDER)
        orders = [yaml.safe_load((folder / "kustomization.yaml").read_text())["sortOptions"] for folder in folders]
        assert orders == [{"order": "fifo"}] * 2
    if way == "helm":
        documents = sorted(rendered().values(), key=lambda each: "pre-install" not in str(each["metadata"]))
    early = documents[: next(n for n, each in enumerate(documents) if each["kind"].endswith("RoleBinding"))]
    bound = {each["spec"]["policyName"] for each in early if each["kind"].endswith("PolicyBinding")}
    in_force = [each["spec"] for each in early if each["kind"].endswith("Policy") and each["metadata"]["name"] in bound]
    assert [guards[name] in in_force for name in ("berth-holds-only", "berth-dry-runs-only")] == [True, True]


def test_the_configured_image_is_allowed_for_holds():
    namespace = rendered(config={"holds": {"image": "example.com/idle:1"}})["Namespace", "berth-holds"]
    assert namespace["metadata"]["annotations"] == {"berth.dev/hold-images": "example.com/idle:1"}


def test_the_manuals_values_turn_monitoring_on():
    added = rendered(**yaml.safe_load(commands_in("how-to/monitor.md", "yaml"))).keys() - rendered().keys()

    assert {kind for kind, *_ in added} == {"PodMonitor", "PrometheusRule", "ConfigMap"}
