"""Running `berth` in the test's own process, for commands that need no cluster."""

import json

import msgspec
from click.testing import CliRunner

from berthctl.main import main


def berth(line, content=None, status=0):
    result = CliRunner().invoke(
        main, line.split(), content if isinstance(content, str | bytes) else json.dumps(content)
    )
    assert (result.exit_code, result.exception is None or type(result.exception) is SystemExit) == (status, True), (
        result.output
    )
    return result


def offline(stage, line, without=(), status=0):
    """The command's JSON for the stage's objects, but for those of the kinds `without`."""
    items = [each for each in stage.manifests() if each["kind"] not in without]
    return json.loads(
        berth(f"{line} --from - -o json", msgspec.json.encode({"kind": "List", "items": items}), status).stdout
    )
