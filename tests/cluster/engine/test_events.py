from berth.api.pod import Pod
from berth.kube.events import Recorder
from tests.support import make


def test_an_event_that_repeats_is_written_once(cluster):
    pod = cluster.create(make.pod("p"))
    subject = cluster.sandbox.client.get(Pod, f"{cluster.namespace}/p")
    recorder = Recorder(cluster.sandbox.client, "test")

    for message in ("same", "same", "other", "same"):
        recorder.record(subject, "Noted", message)
    recorder.flush()

    assert [event["message"] for event in cluster.events(pod) if event["reason"] == "Noted"] == ["same", "other"]
