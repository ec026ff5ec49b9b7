"""The flags that choose a cluster, and what a command gets from them. Nothing slow is imported until then."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from berthctl.terminal.options import F

if TYPE_CHECKING:
    from berthctl.session import Session
    from berthctl.source import Source


_SETTINGS = "berth.cluster"


def _remember(ctx: click.Context, parameter: click.Parameter, value: object) -> None:
    if value is not None:
        ctx.meta.setdefault(_SETTINGS, {})[parameter.name] = value


def cluster_options(command: F) -> F:
    """As with kubectl, they may come before the command's name or after it."""
    shared: dict[str, Any] = {"expose_value": False, "callback": _remember}
    for option in (
        click.option("-n", "--namespace", help="By default, the context's.", **shared),
        click.option("--context", help="The kubeconfig context to use.", **shared),
        click.option("--kubeconfig", type=Path, help="By default KUBECONFIG, or ~/.kube/config.", **shared),
    ):
        command = option(command)
    return command


def connect(ctx: click.Context | None = None) -> "Session":
    from berthctl.session import Session

    return Session(**(ctx or click.get_current_context()).meta.get(_SETTINGS, {}))


def from_option(command: F) -> F:
    help_ = "Read the cluster from a snapshot, from kubectl's output or from its dump; - is standard input. Repeatable."
    return click.option("--from", "files", type=Path, multiple=True, metavar="FILE", help=help_)(command)


def source(files: Sequence[Path], *, dry_run: bool = True, keep_manifests: bool = False) -> "Source":
    if not files:
        return connect()
    if not dry_run:
        raise click.UsageError("--from needs --dry-run")
    from berthctl.recording import Recording

    return Recording(files, given_namespace(), keep_manifests=keep_manifests)


def for_acting(cluster: "Source") -> "Session":
    from berthctl.session import Session

    assert isinstance(cluster, Session), "files are only for dry runs"
    return cluster


def given_namespace() -> str:
    return str(click.get_current_context().meta.get(_SETTINGS, {}).get("namespace", ""))


def names_of(kind: str = "") -> Callable[[click.Context, click.Parameter, str], list[str]]:
    """Completes from the cluster. Without a kind, the command's `kind` argument gives it."""

    def complete(ctx: click.Context, _: click.Parameter, prefix: str) -> list[str]:
        from berth.cluster.errors import ClusterError
        from berthctl.source import KINDS_BY_WORD, NAMESPACED_WORDS

        word = kind or ctx.params.get("kind", "")
        try:
            connection = connect(ctx)
            found = connection.client.list(
                KINDS_BY_WORD[word], connection.namespace if word in NAMESPACED_WORDS else ""
            )
        except (ClusterError, KeyError):
            return []
        return [obj.name for obj in found if obj.name.startswith(prefix)]

    return complete
