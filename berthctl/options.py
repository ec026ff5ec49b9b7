"""The flags that commands share, and the cluster or files that those flags choose."""

from collections.abc import Callable, Sequence
from datetime import timedelta
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

import click

if TYPE_CHECKING:
    from berth.api.config import Config
    from berth.api.selectors import LabelSelector
    from berthctl.sources.session import Session
    from berthctl.sources.source import Source

F = TypeVar("F", bound=Callable[..., Any])

_MODES = ("Auto", "Surge", "ReservationFirst", "EvictDirectly")
_NAMESPACE = "The namespace. By default the context's, but an audit covers all of them."
_KUBECONFIG = "The kubeconfig file. By default KUBECONFIG, or ~/.kube/config."
_MODE = (
    "Surge starts the replacement before the pod stops. ReservationFirst reserves room and then evicts the pod. "
    "EvictDirectly evicts it with no room reserved. Auto surges where it can, and otherwise reserves first."
)
_SETTINGS = "berth.cluster"
_CONFIG = "berth.config"


class DurationType(click.ParamType[timedelta]):
    name = "duration"

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> timedelta:
        from berth.api.times import parse_duration

        try:
            return value if isinstance(value, timedelta) else parse_duration(value)
        except ValueError as error:
            self.fail(str(error), param, ctx)


class SelectorType(click.ParamType["LabelSelector"]):
    name = "selector"

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> "LabelSelector":
        from berth.api.selectors import LabelSelector, parse_selector

        try:
            requirements = parse_selector(value)
        except ValueError as error:
            self.fail(str(error), param, ctx)
        if not requirements:  # An unset shell variable must not select everything.
            self.fail("it is empty", param, ctx)
        return LabelSelector(match_expressions=requirements)


def output_option(*more_formats: str) -> Callable[[F], F]:
    formats = click.Choice(("json", "yaml", "wide", *more_formats))
    return click.option("-o", "--output", type=formats, help="The output format. By default, a table.")


def selector_option(help_: str) -> Callable[[F], F]:
    return click.option("-l", "--selector", type=SelectorType(), help=help_)


def duration_option(name: str, help_: str, default: str | None = None) -> Callable[[F], F]:
    return click.option(name, type=DurationType(), default=default, show_default=default not in (None, "0"), help=help_)


def require_names_or_selector(what: str, names: Sequence[str], selector: "LabelSelector | None") -> None:
    if bool(names) == bool(selector):
        raise click.UsageError(f"name the {what}, or give --selector, but not both")


def _remember(ctx: click.Context, parameter: click.Parameter, value: object) -> None:
    if value is not None:
        ctx.meta.setdefault(_SETTINGS, {})[parameter.name] = value


def cluster_options(command: F) -> F:
    """As with kubectl, these flags may come before the command's name or after it."""
    shared: dict[str, Any] = {"expose_value": False, "callback": _remember}
    for option in (
        click.option("-n", "--namespace", help=_NAMESPACE, **shared),
        click.option("--context", help="The kubeconfig context to use.", **shared),
        click.option("--kubeconfig", type=Path, help=_KUBECONFIG, **shared),
    ):
        command = option(command)
    return command


def connect(ctx: click.Context | None = None) -> "Session":
    from berthctl.sources.session import Session

    return Session(**(ctx or click.get_current_context()).meta.get(_SETTINGS, {}))


def _remember_config(ctx: click.Context, _: click.Parameter, value: Path | None) -> None:
    ctx.meta[_CONFIG] = value


def config_option(command: F) -> F:
    help_ = "A configuration file of Berth's to use in place of the cluster's, for example to try a profile."
    shared: dict[str, Any] = {"expose_value": False, "callback": _remember_config}
    return click.option("--config", type=Path, metavar="FILE", help=help_, **shared)(command)


def from_option(command: F) -> F:
    """--from and --config."""
    help_ = "Read the cluster from a snapshot or kubectl's output, in a file, a folder or - for stdin. Repeatable."
    return click.option("--from", "files", type=Path, multiple=True, metavar="FILE", help=help_)(config_option(command))


def dry_run_options(command: F) -> F:
    """--dry-run, --from, --output, and the flags that choose the cluster."""
    dry_run = click.option("--dry-run", is_flag=True, help="Change nothing, and show what would happen.")
    return dry_run(from_option(output_option()(cluster_options(command))))


def open_source(files: Sequence[Path], *, dry_run: bool = True, keep_manifests: bool = False) -> "Source":
    if files and not dry_run:
        raise click.UsageError("--from needs --dry-run")
    config = given_config(dry_run=dry_run)
    if files:
        from berthctl.sources.recording import Recording

        source: Source = Recording(files, given_namespace(), keep_manifests=keep_manifests)
    else:
        source = connect()
    source.given_config, source.is_a_dry_run = config, dry_run
    return source


def given_config(*, dry_run: bool = True) -> "Config | None":
    if (path := click.get_current_context().meta.get(_CONFIG)) is None:
        return None
    if not dry_run:
        raise click.UsageError("--config needs --dry-run: the controllers act by the installed configuration")
    from berth.runtime.settings import load_config

    return load_config(path)


def for_acting(source: "Source") -> "Session":
    from berthctl.sources.session import Session

    assert isinstance(source, Session), "files are only for dry runs"
    return source


def given_namespace() -> str:
    return str(click.get_current_context().meta.get(_SETTINGS, {}).get("namespace", ""))


def names_of(kind: str = "") -> Callable[[click.Context, click.Parameter, str], list[str]]:
    """Completes names from the cluster. Without a kind, the command's `kind` argument gives it."""

    def complete(ctx: click.Context, _: click.Parameter, prefix: str) -> list[str]:
        from berth.kube.errors import ClusterError
        from berthctl.sources.source import KINDS_BY_WORD, NAMESPACED_WORDS

        word = kind or ctx.params.get("kind", "")
        try:
            session = connect(ctx)
            found = session.client.list(KINDS_BY_WORD[word], session.namespace if word in NAMESPACED_WORDS else "")
        except (ClusterError, KeyError):
            return []
        return [obj.name for obj in found if obj.name.startswith(prefix)]

    return complete


mode_option = click.option("--mode", type=click.Choice(_MODES), default="Auto", show_default=True, help=_MODE)
ttl_option = duration_option("--ttl", "How long each move may take. By default, as the configuration says.")

ignore_move_policies_option = click.option(
    "--ignore-move-policies",
    is_flag=True,
    help="Move pods without waiting for their MovePolicies' windows, approvals and prepare calls.",
)
timeout_option = duration_option(
    "--timeout", "Abort what is unfinished after this long. By default, there is no limit.", "0"
)
