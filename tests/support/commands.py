"""Running `berth` in the test's own process, for commands that need no cluster."""

import json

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
