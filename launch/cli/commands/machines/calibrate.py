"""fedrig calibrate"""

from typing import Any

import click

from fedrig.launch import api
from fedrig.launch.cli.options import json_option, print_json
from fedrig.launch.terminal.streams import say


@click.command()
@click.option("--hosts", "file", metavar="HOSTS.toml", help="Time each of these over SSH.")
@click.option(
    "--out",
    metavar="FILE.toml|FOLDER",
    help="Where the profile goes, or with --hosts their folder.  [default: HOST.toml]",
)
@click.option("--idle-watts", type=float, help="As your power meter shows them.")
@click.option("--busy-watts", type=float, help="Likewise, with one core busy.")
@click.option(
    "--like",
    metavar="DEVICE",
    default="raspberry-pi-4",
    show_default=True,
    help="The built-in device whose radio it has, and whose watts if they are not known.",
)
@json_option
def calibrate(file: str | None, as_json: bool, **given: Any) -> None:
    """Time this machine, or those of a hosts file, and write each one's device profile.

    For example, run `fedrig calibrate --out pi.toml` on a Raspberry Pi. On any machine,
    `fedrig run --devices pi.toml` then models its edges at that speed.
    """
    found = api.calibrate(hosts=file, **given)
    if as_json:
        print_json(found)
        return

    from fedrig.coordinator.report.format import count_of, seconds
    from fedrig.launch.terminal.output import shown_path

    for each in found:
        device, slowdowns = each["device"], each["slowdowns"]
        say(f"{each['host']}: {each['cpu']}, {count_of(device['cores'], 'core')}")
        for kind, step in device["step_seconds"].items():
            against = f", {slowdowns[kind]:.3g} times this machine's" if slowdowns else ""
            say(f"  A {kind} model's training step takes {seconds(step)}{against}.")
        watts = f"{device['idle_watts']:g} W idle and {device['busy_watts']:g} W busy"
        say(f"  It draws {watts}: {each['watts']}.")
        say(f"  To use it: --devices {shown_path(each['file'])}")
