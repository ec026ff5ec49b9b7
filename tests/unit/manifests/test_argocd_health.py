"""The checks in Lua 5.1, as Argo CD runs them, on the statuses that the rules write."""

import yaml
from lupa.lua51 import LuaRuntime

import manifests
from tests.support import make
from tests.support.cast import Cast

CHECKS = yaml.safe_load((manifests.ROOT / "argocd-health.yaml").read_text())["data"]


def health_of(body):
    lua, group = LuaRuntime(), body["apiVersion"].partition("/")[0]
    lua.execute("string, math, io, os = nil")  # Argo CD leaves these out, unless it is told otherwise.
    lua.globals().obj = lua.table_from(body, recursive=True)
    answer = lua.execute(CHECKS[f"resource.customizations.health.{group}_{body['kind']}"])
    return answer.status, answer.message


def health(stage, obj):
    return health_of(
        next(
            body
            for body in stage.manifests()
            if body["metadata"]["uid"] == obj.uid and body["kind"] == type(obj).__name__
        )
    )


def test_what_berth_has_not_seen_yet_is_progressing():
    fresh = [
        make.reservation("room"),
        make.job("move", {"metadata": {"namespace": "a", "name": "b"}}),
        make.drain("a"),
        make.headroom(),
        make.move_policy(),
    ]
    assert {health_of(body) for body in fresh} == {("Progressing", "Waiting for Berth")}


def test_a_reservation():
    stage = Cast()
    reservation = stage.add(make.reservation("room", ttl="1m"))
    stage.find_no_room(reservation)
    assert health(stage, reservation) == ("Progressing", "no cpu")
    stage.place(reservation)
    assert health(stage, reservation) == ("Healthy", "Held on node b")
    stage.advance(61)
    assert health(stage, reservation)[0] == "Degraded"


def test_a_job():
    stage = Cast()
    job, doomed = stage.move(stage.serving(), paused=True), stage.move(stage.serving("other"), "doomed", abort=True)
    assert (health(stage, job)[0], health(stage, doomed)) == ("Suspended", ("Degraded", "The job was aborted"))
    assert health(stage, stage.patch(job, spec={"paused": False}))[0] == "Progressing"
    assert health(stage, stage.play_out(job))[0] == "Healthy"


def test_a_drain():
    stage = Cast()
    stage.serving()
    busy = stage.add(make.drain("a"))
    assert health(stage, busy)[0] == "Progressing"
    stage.add_node("c")
    done = stage.add(make.drain("c", name="empty"))
    stage.patch(busy, spec={"abort": True})
    stage.advance(10)
    assert (health(stage, done)[0], health(stage, busy)[0]) == ("Healthy", "Degraded")


def test_a_headroom():
    stage = Cast()
    stage.serving()
    headroom = stage.add(make.headroom(replicas=1), generation=1)
    assert health(stage, headroom) == ("Progressing", "Looking for room")
    stage.place(*stage.snapshot.reservations)
    assert health(stage, headroom) == ("Healthy", "Room is reserved for all the spare replicas")
    body = next(body for body in stage.manifests() if body["kind"] == "Headroom")
    assert health_of(body | {"metadata": {"generation": 2}})[0] == "Progressing"
    assert health(stage, stage.patch(headroom, spec={"limits": {"cpu": "1m"}}))[0] == "Degraded"


def test_a_move_policy():
    stage = Cast()
    policy = stage.add(make.move_policy(), generation=1)
    assert health(stage, policy) == ("Healthy", "No move waits on it")
    assert health(stage, stage.patch(policy, spec={"window": {"timeZone": "Mars"}}))[0] == "Degraded"
