"""On a stage, the parts of the scheduler, the kubelets and the workloads' controllers, each played on cue."""

from berth.api import keys
from berth.api.meta import to_json
from berth.move.preflight import refresh_preview
from berth.workloads.custom import custom_owners, read_custom_workloads
from tests.support import make
from tests.support.stage import Stage


def _owned_by(kind, name):
    return [
        {
            "apiVersion": "batch/v1" if kind == "Job" else "apps/v1",
            "kind": kind,
            "name": name,
            "uid": name,
            "controller": True,
        }
    ]


class Cast(Stage):
    """It starts with the nodes a and b, of 4 CPUs each."""

    def __init__(self, config=None, **options):
        super().__init__(config, **options)
        self._makers = {}
        for name in "ab":
            self.add_node(name)

    @property
    def _ready(self):
        ready = {"type": "Ready", "status": "True", "lastTransitionTime": self.now}
        return {"phase": "Running", "startTime": self.now, "conditions": [ready]}

    def add_node(self, name, cpu=4, labels=None):
        return self.add(
            make.node(name, cpu, {make.HOST: name, **(labels or {})}), {"allocatable": {"cpu": cpu, "pods": 110}}
        )

    def serving(self, name="web", kind="Deployment", replicas=1, node="a", spec=None, **fields):
        """A workload's first pod. All of them are Ready on the node, or on one each of a list of nodes."""
        self.add(make.workload(kind, name, None if kind == "Job" else replicas, spec=spec, **fields))
        owner, labels = _owned_by(kind, name), {"app": name} | fields.get("labels", {})
        if kind == "Deployment":
            own = {"selector": {"matchLabels": {"app": name, keys.TEMPLATE_HASH: "1"}}} | (spec or {})
            labels |= {keys.TEMPLATE_HASH: "1"}
            replica_set = make.workload("ReplicaSet", f"{name}-1", replicas, spec=own, **fields | {"labels": labels})
            self.add(replica_set, ownerReferences=owner)
            owner = _owned_by("ReplicaSet", f"{name}-1")
        self._makers[name] = owner, fields | {"labels": labels}
        nodes = [node] * replicas if isinstance(node, str) else node
        manifests = [make.pod(f"{name}-{n}", nodeName=on, **self._makers[name][1]) for n, on in enumerate(nodes)]
        first, *_ = (self.add(manifest, self._ready, ownerReferences=owner) for manifest in manifests)
        return first

    def operated(self, name, owner=("example.com/v1", "Thing"), node="a", app=None, uid=None, **fields):
        """A Ready pod that an operator controls. The owner has the app's name, which is also its UID unless given."""
        app = app or name
        reference = {"apiVersion": owner[0], "kind": owner[1], "name": app, "uid": uid or app, "controller": True}
        self._makers[app] = [reference], fields | {"labels": {"app": app} | fields.get("labels", {})}
        return self.add(make.pod(name, nodeName=node, **self._makers[app][1]), self._ready, ownerReferences=[reference])

    def custom(self, plural, owner, name, spec=None, **metadata):
        """A custom resource, which only Berth's lists see."""
        identity = {"name": name, "namespace": "default", "uid": name, "generation": 1, **metadata}
        body = {"apiVersion": owner[0], "kind": owner[1], "metadata": identity, "spec": spec or {}}
        self.store.custom.setdefault(plural, []).append(body)
        return body

    def read_owners(self):
        """As a command does before it judges."""
        for owner in read_custom_workloads(self.store, custom_owners(self.snapshot.pods, self.snapshot)):
            self.cache.note(owner)

    def budget(self, name, healthy, desired, app=None, **spec):
        status = {"currentHealthy": healthy, "desiredHealthy": desired, "disruptionsAllowed": max(healthy - desired, 0)}
        return self.add(make.budget(name, app, **spec), status)

    def quota(self, hard, used):
        return self.add(make.quota("cap", hard), {"hard": hard, "used": used})

    def move(self, pod, name="move", **fields):
        return self.add(make.job(name, {"metadata": to_json(pod.metadata)}, **fields))

    def preview(self, pod, job=None, refusal=None, **fields):
        """Admission now gives the pod's replacement these fields, or refuses it, and a dry run has just shown so."""
        new = make.pod("next", **self._makers[pod.labels["app"]][1] | fields)
        self.store.admission[pod.controller.uid] = refusal or new
        refresh_preview(self.cache, self.store, pod, job.uid if job else "")
        return job and self.patch(job, metadata={"annotations": {"previewed": str(fields)}})

    def reservation_of(self, job):
        return self.snapshot.reservations.get(self[job].reservation_name)

    def holds(self):
        return [pod for pod in self.snapshot.pods if pod.hold_role and not pod.terminating]

    def bind(self, pod, node):
        return self.patch(pod, spec={"nodeName": node}, status={"nominatedNodeName": None})

    def make_ready(self, pod):
        return self.patch(pod, status=self._ready)

    def stop_holds(self):
        for hold in [pod for pod in self.snapshot.pods if pod.hold_role and pod.terminating]:
            self.remove(hold)

    def _pending_hold(self, reservation):
        (hold,) = (hold for hold in self.holds() if hold.holds_for == reservation.uid and not hold.node)
        return hold

    def _refuse(self, hold):
        complaint = {"type": "PodScheduled", "status": "False", "reason": "Unschedulable", "message": "no cpu"}
        self.patch(hold, status={"conditions": [complaint]})

    def place(self, reservation, node="b"):
        """Binds its holds to the node: a seeker and then a keeper, or only a keeper that was planned for that node."""
        if (hold := self._pending_hold(reservation)).heading_for not in ("", node):
            self._refuse(hold)
        for _ in range(1 if hold.heading_for == node else 2):
            hold = self._pending_hold(reservation)
            assert not hold.gated
            self.bind(hold, node)
            self.stop_holds()
        return self[reservation]

    def find_no_room(self, reservation):
        """For its seeker, and before that for a keeper on a planned node."""
        (hold,) = self.snapshot.holds(reservation.uid)
        if hold.heading_for:
            self._refuse(hold)
            (hold,) = self.snapshot.holds(reservation.uid)
        self._refuse(hold)

    def with_room(self, pod, name="move", node="b", **fields):
        """A job that has just got its room, and has gone as far as it can."""
        job = self.move(pod, name, **fields)
        self.place(self.reservation_of(job), node)
        return self[job]

    def job_for(self, pod):
        return self.snapshot.open_job_for(pod)

    def give_room(self, pod, node="b"):
        """To the pod's open job, which is returned."""
        job = self.job_for(pod)
        self.place(self.reservation_of(job), node)
        return self[job]

    def replace(self, old, gated=True, same_name=False, owner_uid=None):
        """The controller's next pod, as the webhook leaves it."""
        app = old.labels["app"]
        owner, fields = self._makers[app]
        name = old.name if same_name or owner[0]["kind"] == "StatefulSet" else f"{old.name}-new"
        owner = [owner[0] | {"uid": owner_uid or owner[0]["uid"]}]
        gates = [{"name": keys.GATE}] if gated else []
        return self.add(make.pod(name, schedulingGates=gates, **fields), uid=f"{old.uid}-new", ownerReferences=owner)

    def hand_over(self, pod):
        """Binds it where it is nominated, once its gate is lifted."""
        self.stop_holds()
        assert not self[pod].gated
        return self.bind(pod, self[pod].status.nominated_node_name)

    def play_out(self, job):
        """Everything goes well for a job that evicts first."""
        old = self.snapshot.pod_of(self[job])
        self.place(self.reservation_of(job))
        assert self[old].terminating
        self.remove(old)
        self.make_ready(self.hand_over(self.replace(old)))
        return self[job]

    def adopt(self, pod):
        return self.patch(pod, metadata={"ownerReferences": self._makers[pod.labels["app"]][0]})

    def orphan(self, pod):
        return self.patch(pod, metadata={"ownerReferences": None})
