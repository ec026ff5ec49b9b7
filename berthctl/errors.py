"""Turning foreseen failures into one clear line."""

from typing import Any

import click


class ClearErrors(click.Group):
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
                raise click.ClickException(str(error)) from error
            raise
