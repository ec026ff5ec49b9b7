"""Turning foreseen failures into one clear line."""

from typing import Any

import click

from berthctl.terminal.options import KubectlFlags


def printable(text: str) -> str:
    return "".join(char if char.isprintable() else char.encode("unicode_escape").decode() for char in text)


class ClearErrors(KubectlFlags):
    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except (click.ClickException, click.exceptions.Exit, click.Abort):
            raise
        except Exception as error:
            from berth.cluster.errors import ClusterError
            from berth.runtime.documents import BadFile
            from sandbox.errors import SandboxError

            if isinstance(error, ClusterError | BadFile | SandboxError):
                raise click.ClickException("\n".join(map(printable, str(error).splitlines()))) from error
            raise
