"""The fields of a pod's spec that Berth knows, up to the Kubernetes version named here.

Each was looked at for whether the scheduler goes by it. Any other may decide where a pod can run.
"""

import re
from typing import Any

import msgspec

NEWEST_KNOWN = (1, 37)

_UNKNOWN = re.compile(r"Object contains unknown field `(.{0,63}).*` - at `\$\.(.*)`", re.DOTALL)


def _fields(names: str, **nested: Any) -> type[msgspec.Struct]:
    types = dict.fromkeys(names.split(), msgspec.Raw) | {name: each | None for name, each in nested.items()}
    fields = [(name, each, None) for name, each in types.items()]
    return msgspec.defstruct("Known", fields, forbid_unknown_fields=True, gc=False)


def _list(names: str, **nested: Any) -> Any:
    return list[_fields(names, **nested)]  # type: ignore[misc]


_RESOURCES = _fields("claims limits requests")
_CONTAINERS = _list(
    """args command env envFrom image imagePullPolicy lifecycle livenessProbe name ports readinessProbe resizePolicy
    restartPolicy restartPolicyRules securityContext startupProbe stdin stdinOnce terminationMessagePath
    terminationMessagePolicy tty volumeDevices volumeMounts workingDir""",
    resources=_RESOURCES,
)
_NODE_AFFINITY = _fields(
    "preferredDuringSchedulingIgnoredDuringExecution requiredDuringSchedulingIgnoredDuringExecution"
)
_POD_AFFINITY = _fields(
    "preferredDuringSchedulingIgnoredDuringExecution",
    requiredDuringSchedulingIgnoredDuringExecution=_list(
        "labelSelector matchLabelKeys mismatchLabelKeys namespaceSelector namespaces topologyKey"
    ),
)
_SPEC = _fields(
    """activeDeadlineSeconds automountServiceAccountToken dnsConfig dnsPolicy enableServiceLinks ephemeralContainers
    evictionResponders hostAliases hostIPC hostNetwork hostPID hostUsers hostname hostnameOverride imagePullSecrets
    nodeName nodeSelector os overhead preemptionPolicy priority priorityClassName readinessGates restartPolicy
    runtimeClassName schedulerName schedulingGates schedulingGroup securityContext serviceAccount serviceAccountName
    setHostnameAsFQDN shareProcessNamespace subdomain terminationGracePeriodSeconds workloadRef
    unknownField""",
    affinity=_fields("", nodeAffinity=_NODE_AFFINITY, podAffinity=_POD_AFFINITY, podAntiAffinity=_POD_AFFINITY),
    containers=_CONTAINERS,
    initContainers=_CONTAINERS,
    resourceClaims=_list("name resourceClaimName resourceClaimTemplateName"),
    resources=_RESOURCES,
    tolerations=_list("effect key operator tolerationSeconds value"),
    topologySpreadConstraints=_list(
        """labelSelector matchLabelKeys maxSkew minDomains nodeAffinityPolicy nodeTaintsPolicy topologyKey
        whenUnsatisfiable"""
    ),
    volumes=_list(
        """awsElasticBlockStore azureDisk azureFile cephfs cinder configMap csi downwardAPI emptyDir ephemeral fc
        flexVolume flocker gcePersistentDisk gitRepo glusterfs hostPath image iscsi name nfs persistentVolumeClaim
        photonPersistentDisk portworxVolume projected quobyte rbd scaleIO secret storageos vsphereVolume"""
    ),
)
_POD = msgspec.json.Decoder(msgspec.defstruct("KnownPod", [("spec", _SPEC | None, None)], gc=False))


def first_unknown_field(pod: bytes | msgspec.Raw) -> str:
    """Its path in the pod's JSON; empty if there is none."""
    try:
        _POD.decode(pod)
    except msgspec.ValidationError as error:
        if found := _UNKNOWN.fullmatch(str(error)):
            return f"{found[2]}.{found[1]}"
    return ""
