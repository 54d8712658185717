"""The `fedrig` command: finds a subcommand, and turns errors into messages and exit statuses."""

import signal
import sys
from importlib import import_module
from typing import NoReturn

import click

from fedrig.errors import BadInput, RunFailed, suggestion
from fedrig.protocols.version import VERSION

# Listed here, so that --help imports none of them.
COMMANDS = {
    "run": "Run one experiment. With no arguments: four hospitals, a star, FedAvg.",
    "resume": "Finish an interrupted run.",
    "compare": "Run a grid of experiments, with intervals and paired tests.",
    "latency": "Measure response time at the edge, the fog and cloud-only.",
    "predict": "Predict for new rows.",
    "serve": "Keep answering predictions.",
    "data": "Show how a table is read, without training.",
    "synth": "Make rows like a table's, with a GAN.",
    "report": "Write one HTML page about runs or studies.",
    "reproduce": "Repeat a paper's experiments, beside its figures.",
    "node": "Start an edge by hand, with its own data if it has any.",
    "hosts": "Prepare and check other machines.",
}


class Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command:
        if cmd_name not in COMMANDS:
            raise BadInput(f'There is no command "{cmd_name}". {suggestion(cmd_name, COMMANDS)}')
        command: click.Command = import_module(f"fedrig.launch.cli.commands.{cmd_name}").command
        return command

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        with formatter.section("Commands"):
            formatter.write_dl(list(COMMANDS.items()))


@click.group(cls=Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(VERSION, prog_name="fedrig")
def fedrig() -> None:
    """A federated-learning testbed made of real processes and real sockets."""


def _leave(status: int, message: str) -> NoReturn:
    click.echo(message, err=True)
    sys.exit(status)


def main() -> None:
    for ending in (signal.SIGINT, signal.SIGTERM):
        signal.signal(ending, signal.default_int_handler)
    if hasattr(signal, "SIGHUP") and signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:  # nohup's
        signal.signal(signal.SIGHUP, signal.default_int_handler)
    try:
        fedrig(prog_name="fedrig", standalone_mode=False)
    except click.exceptions.NoArgsIsHelpError as error:
        click.echo(error.format_message())
    except click.ClickException as error:
        _leave(2, f"Error: {error.format_message()}")
    except BadInput as error:
        _leave(2, f"Error: {error}")
    except RunFailed as error:
        _leave(1, f"Error: {error}")
    except (click.Abort, KeyboardInterrupt):
        _leave(130, "Interrupted.")
