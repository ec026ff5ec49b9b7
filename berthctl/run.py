"""`berth run`: what the Deployments start."""

import importlib
from collections.abc import Callable
from pathlib import Path

import click

from berthctl.options import F

_MODULES = {"webhook": "webhook.app", "extender": "extender.app", "controllers": "controllers.main"}


def _address(_: click.Context, __: click.Parameter, value: str) -> str:
    host, _colon, port = value.rpartition(":")
    if not host or not port.isdecimal() or int(port) > 65535:
        raise click.BadParameter(f"{value!r} is not HOST:PORT")
    return value


def _address_option(name: str, default: str, variable: str, help_: str) -> Callable[[F], F]:
    return click.option(name, default=default, envvar=variable, show_envvar=True, callback=_address, help=help_)


@click.command(context_settings={"show_default": True})
@click.argument("part", type=click.Choice(list(_MODULES)))
@click.option(
    "--config", type=Path, envvar="BERTH_CONFIG", show_envvar=True, help="The configuration file, or its folder."
)
@click.option(
    "--kubeconfig", type=Path, help="The kubeconfig file. By default KUBECONFIG, or the pod's ServiceAccount."
)
@_address_option("--listen", "127.0.0.1:8443", "BERTH_LISTEN", "Where the webhook or the extender serves.")
@_address_option(
    "--health-listen", "127.0.0.1:8080", "BERTH_HEALTH_LISTEN", "Where /healthz, /readyz and /metrics are served."
)
def run(part: str, config: Path | None, kubeconfig: Path | None, listen: str, health_listen: str) -> None:
    """Run one of Berth's three processes.

    \b
    Example:
      berth run controllers --config config.yaml
    """
    from berth.runtime.settings import Settings, bindable, configure_logs, load_config

    configure_logs()
    settings = Settings(load_config(config), kubeconfig, bindable(listen), bindable(health_listen))
    importlib.import_module(_MODULES[part]).run(settings)
