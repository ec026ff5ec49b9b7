from prometheus_client import REGISTRY

from berth.runtime.serving import json_application, reply


def test_each_route_of_a_view_is_timed_by_itself():
    app = json_application(__name__)

    @app.get("/one")
    @app.get("/other")
    def view():
        return reply({})

    statuses = [app.test_client().get(path).status_code for path in ("/one", "/other", "/other", "/none")]

    counts = [
        REGISTRY.get_sample_value("berth_call_duration_seconds_count", {"route": path})
        for path in ("/one", "/other", "/none")
    ]
    assert (statuses, counts) == ([200, 200, 200, 404], [1, 2, None])
