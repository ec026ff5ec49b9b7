import subprocess

import yaml

import manifests
from sandbox.binaries import helm

ON_A_CLUSTER = "--api-versions=batch/v1/Job"


def run_helm(*arguments, values=None):
    command = [helm(), *arguments, "--kubeconfig=/dev/null", "--values=-"]
    return subprocess.run(command, input=yaml.safe_dump(values or {}), capture_output=True, text=True)


def rendered(*flags, chart=manifests.CHART, on_a_cluster=True, **values):
    """By kind and name, and then by namespace if that is not Berth's own."""
    values = values | {"image": {"repository": "kube-berth"} | values.get("image", {})}
    done = run_helm(
        "template", "berth", chart, "--kube-version=1.30.0", *[ON_A_CLUSTER] * on_a_cluster, *flags, values=values
    )
    assert done.returncode == 0, done.stderr
    return by_identity(filter(None, yaml.load_all(done.stdout, yaml.CSafeLoader)))


def by_identity(documents):
    def identity(kind, metadata):
        return kind, metadata["name"], *{metadata.get("namespace", "berth-system")} - {"berth-system"}

    return {identity(document["kind"], document["metadata"]): document for document in documents}
