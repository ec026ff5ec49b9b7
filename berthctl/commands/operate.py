"""`berth pause`, `berth resume` and `berth doctor`."""

import sys
from datetime import timedelta

import click

from berthctl.commands.cluster import cluster_options, connect
from berthctl.terminal import options
from berthctl.terminal.signals import interrupt_once


@click.command()
@cluster_options
def pause() -> None:
    """Stop gating, interception and new moves, and lift Berth's gates. Held room stays held.

    It works even with all of Berth down.

    \b
    Example:
      berth pause
    """
    from berthctl import pause as switch

    click.echo(f"Berth is paused; gates lifted: {switch.pause(connect().client)}")


@click.command()
@cluster_options
def resume() -> None:
    """End a pause.

    \b
    Example:
      berth resume
    """
    from berthctl import pause as switch

    click.echo("Berth is resumed" if switch.resume(connect().client) else "Berth was not paused")


@click.command()
@click.option(
    "--timeout",
    type=options.Duration(),
    default="2m",
    show_default=True,
    help="How long Berth's pods may take to start.",
)
@options.output_option()
@cluster_options
def doctor(timeout: timedelta, output: str | None) -> None:
    """Check the installation by trying it, and tell which promises hold here.

    It creates two tiny pods, one of them in the namespace, and a Reservation, and removes them again.

    \b
    Example:
      berth doctor -n shop
    """
    interrupt_once()
    from berthctl.doctor import FAILED, examine, promises
    from berthctl.terminal.output import is_data, print_data, print_table, say

    findings = examine(connect(), timeout)
    promised = promises(findings)
    if is_data(output):
        print_data({"checks": findings, "promises": promised}, output)
    else:
        print_table(("CHECK", "RESULT", "DETAIL"), ((f.check, f.result, f.detail) for f in findings))
        say("")
        print_table(("HOLDS", "PROMISE"), (("yes" if p.holds else f"no, {p.detail}", p.promise) for p in promised))
        for caveat in (promise.caveat for promise in promised if promise.holds and promise.caveat):
            say("")
            say(f"{caveat}.")
    sys.exit(1 if any(finding.result == FAILED for finding in findings) else 0)
