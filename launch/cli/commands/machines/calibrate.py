"""fedrig calibrate"""

from typing import Any

import click

from fedrig.launch import api
from fedrig.launch.cli.options import json_option, print_json
from fedrig.launch.terminal.streams import say


@click.command()
@click.option(
    "--hosts",
    "file",
    metavar="HOSTS.toml",
    help="Measure this file's machines over SSH, instead of this one.",
)
@click.option(
    "--out",
    metavar="FILE.toml|FOLDER",
    help="The file to write, or with --hosts a folder for the files.  [default: HOST.toml]",
)
@click.option(
    "--idle-watts",
    type=float,
    metavar="W",
    help="The power that the idle device draws, by your meter.",
)
@click.option(
    "--busy-watts", type=float, metavar="W", help="The power that it draws with one core busy."
)
@click.option(
    "--like",
    metavar="DEVICE",
    default="raspberry-pi-4",
    show_default=True,
    help="The built-in device to copy the radio's energy from, and any unknown watts.",
)
@json_option
def calibrate(file: str | None, as_json: bool, **given: Any) -> None:
    """Measure how fast this machine trains, and write that to a device profile.

    A run on any other machine can then model its edges as this device, with --devices.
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
