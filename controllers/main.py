"""The controllers' process. Every replica keeps a warm cache; the one that leads runs the loops."""

import gc
import logging
import os
import signal
import socket
import uuid
from datetime import UTC, datetime
from functools import partial

from prometheus_client import REGISTRY

from berth.api import core, keys, storage, workloads
from berth.api.config import Config
from berth.api.consolidation import Consolidation
from berth.api.core import AutoscalerStatus
from berth.api.drain import NodeDrain
from berth.api.headroom import Headroom
from berth.api.job import PodMigrationJob
from berth.api.move_policy import MovePolicy
from berth.api.pod import Pod
from berth.api.reservation import Reservation
from berth.consolidate.controller import consolidation_controller
from berth.drain.controller import drain_controllers, reuse_preview
from berth.engine import metrics
from berth.engine.executor import Executor
from berth.engine.loop import Controller, Loop, all_at_once, subscribe
from berth.engine.versions import version_controller
from berth.kube.cache import Cache, Watched
from berth.kube.client import Client
from berth.kube.election import Election
from berth.kube.events import Recorder
from berth.kube.on_demand import DeviceWatches
from berth.model.snapshot import OPTIONAL
from berth.move.controller import migration_controllers
from berth.move.failures import waiting_for
from berth.move.preflight import doubt_about
from berth.plan.lookups import look_for_victims
from berth.rebalance.controller import rebalance_controllers
from berth.reserve.controller import room_controllers
from berth.runtime.health import serve_health
from berth.runtime.settings import Settings
from certs.secret import CONFIGURATIONS, SECRET_KEY, plan_certificates
from controllers.state_metrics import StateCollector

log = logging.getLogger(__name__)

_WATCHED: tuple[Watched, ...] = (
    *(Pod, Reservation, PodMigrationJob, NodeDrain, Headroom, MovePolicy, Consolidation),
    *(core.Node, core.Namespace, core.RuntimeClass),
    *(storage.PersistentVolume, storage.PersistentVolumeClaim, storage.StorageClass, storage.CSINode),
    *(workloads.ReplicaSet, workloads.Deployment, workloads.StatefulSet, workloads.Job),
    *(workloads.PodDisruptionBudget, core.ResourceQuota, core.PriorityClass),
    *OPTIONAL,
    (core.Secret, SECRET_KEY),
    (core.ConfigMap, keys.PAUSE_KEY),
    (AutoscalerStatus, keys.AUTOSCALER_STATUS),
    *((kind, keys.WEBHOOK_CONFIGURATION) for kind in CONFIGURATIONS),
)


def feature_controllers(cache: Cache, config: Config) -> list[Controller]:
    return [
        *room_controllers(config),
        *migration_controllers(config, cache.clock, partial(look_for_victims, config=config), reuse_preview),
        *drain_controllers(config),
        consolidation_controller(config),
        *rebalance_controllers(cache.client, config),
    ]


def run(settings: Settings) -> None:
    # A pod's name is unique, and lets a restarted container take its own Lease back without waiting.
    identity = os.environ.get("POD_NAME") or f"{socket.gethostname()}_{uuid.uuid4()}"
    client = Client.connect(settings.kubeconfig, agent="berth-controllers")
    gc.freeze()  # What was imported is never garbage.
    cache = Cache(client, _WATCHED, profiles=settings.config.workloads)
    DeviceWatches(cache).start()
    cache.start()
    REGISTRY.register(StateCollector(cache))
    serve_health(settings.health_listen, cache)

    def lead() -> None:
        log.info("leading", extra={"identity": identity})
        verify = partial(doubt_about, settings.config.holds)
        # The engine retries by itself, from a new decision, and only for as long as this replica leads.
        executor = Executor(client.retrying(0), cache, Recorder(client, identity), lambda: election.leading, verify)
        certificates = partial(plan_certificates, config=settings.config.certificates, leading_since=datetime.now(UTC))
        controllers = [
            Controller("certificates", lambda _, snapshot, now: certificates(snapshot, now), all_at_once(core.Secret)),
            version_controller(),
            *feature_controllers(cache, settings.config),
        ]
        loops = [Loop(controller, cache, executor, waiting_for) for controller in controllers]
        subscribe(loops, cache)
        for loop in loops:
            loop.start()
        executor.leases.start()

    election = Election(client, identity, lead, cache)
    metrics.LEADER.set_function(lambda: election.leading)
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # As a container's first process, it would be ignored.
    try:
        cache.wait_until_fresh()
        election.run()
    except KeyboardInterrupt:
        election.resign()
        return
    raise SystemExit("lost the lead")
