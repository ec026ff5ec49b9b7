"""The command tree. Commands import what they need when they run, so that `--help` is quick."""

import click

from berthctl.commands import run, sandbox
from berthctl.errors import ClearErrors


@click.group(cls=ClearErrors, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110})
@click.version_option(package_name="kube-berth", message="%(version)s")
def main() -> None:
    """Berth reserves room first, then moves the pod into it."""


for command in (sandbox.demo, sandbox.sandbox, run.run):
    main.add_command(command)
