"""`berth pause`, `berth resume` and `berth doctor`."""

import sys
from datetime import timedelta

import click

from berthctl.commands.cluster import cluster_options, connect, names_of
from berthctl.terminal import options
from berthctl.terminal.signals import interrupt_once

_drains = click.argument("drains", nargs=-1, metavar="[drain/NAME]...", shell_complete=names_of("drain"))


@click.command()
@_drains
@click.option(
    "--timeout",
    type=options.DurationType(),
    default="90s",
    show_default=True,
    help="How long to wait for moves that no controller is there to finish. 0 is no limit.",
)
@cluster_options
def pause(drains: tuple[str, ...], timeout: timedelta) -> None:
    """Stop gating, interception, drains and new moves, and lift Berth's gates. Held room stays held.

    A move that has evicted its pod still finishes. It works even with all of Berth down.
    Given NodeDrains, it pauses only those.

    \b
    Examples:
      berth pause
      berth pause drain/kernel-upgrade
    """
    from berthctl import pause as switch

    if drains:
        switch.set_paused(connect(), drains, paused=True)
    else:
        switch.pause_berth(connect().client, timeout)


@click.command()
@_drains
@cluster_options
def resume(drains: tuple[str, ...] = ()) -> None:
    """End a pause.

    \b
    Examples:
      berth resume
      berth resume drain/kernel-upgrade
    """
    from berthctl import pause as switch

    if drains:
        switch.set_paused(connect(), drains, paused=False)
    else:
        click.echo("Berth is resumed" if switch.resume_berth(connect().client) else "Berth was not paused")


@click.command()
@click.option(
    "--timeout",
    type=options.DurationType(),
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
