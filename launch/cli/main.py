"""The `fedrig` command: finds a subcommand, and turns errors into messages and exit statuses."""

import gc
import signal
import sys
from importlib import import_module
from typing import NoReturn

import click

from fedrig.errors import BadInput, RunFailed, suggestion
from fedrig.launch.cli import commands
from fedrig.launch.terminal.streams import outlive_readers, say
from fedrig.protocols.diagnostics import configure_logging
from fedrig.protocols.version import VERSION

# Each command's module and its line of help. Listed here, so that --help imports none of them.
COMMANDS = {
    "run": ("run", "Run one experiment. With no arguments: four hospitals, a star, FedAvg."),
    "resume": ("run", "Finish an interrupted run."),
    "compare": ("compare", "Run a grid of experiments, with intervals and paired tests."),
    "latency": ("latency", "Measure response time at the edge, the fog and cloud-only."),
    "predict": ("predict", "Predict for new rows."),
    "serve": ("predict", "Keep answering predictions."),
    "data": ("data", "Show how a table is read, without training."),
    "synth": ("synth", "Make rows like a table's, with a GAN."),
    "audit": ("synth", "Test whether a model or synthetic rows give away who was trained on."),
    "report": ("report", "Write one HTML page about runs or studies."),
    "reproduce": ("reproduce", "Repeat a paper's experiments, beside its figures."),
    "node": ("node", "Start an edge by hand, with its own data if it has any."),
    "calibrate": ("hosts", "Time a real device, and write its profile."),
    "hosts": ("hosts", "Prepare and check other machines."),
}


class Commands(click.Group):
    """The group of subcommands, each imported only when it is used."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        """Their names."""
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command:
        """Imports one."""
        if cmd_name not in COMMANDS:
            raise BadInput(f'There is no command "{cmd_name}". {suggestion(cmd_name, COMMANDS)}')
        command: click.Command = getattr(
            import_module(f"{commands.__name__}.{COMMANDS[cmd_name][0]}"), cmd_name
        )
        return command

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        """Their lines in --help."""
        with formatter.section("Commands"):
            formatter.write_dl([(name, text) for name, (_, text) in COMMANDS.items()])


@click.group(cls=Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(VERSION, prog_name="fedrig")
def fedrig() -> None:
    """A federated-learning testbed made of real processes and real sockets."""


def _leave(status: int, message: str) -> NoReturn:
    say(message, err=True)
    sys.exit(status)


def main() -> None:
    """The entry point of the `fedrig` command."""
    outlive_readers()
    for ending in (signal.SIGINT, signal.SIGTERM):
        signal.signal(ending, signal.default_int_handler)
    if hasattr(signal, "SIGHUP") and signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:  # nohup's
        signal.signal(signal.SIGHUP, signal.default_int_handler)
    try:
        configure_logging()
        fedrig(prog_name="fedrig", standalone_mode=False)
    except click.exceptions.NoArgsIsHelpError as error:
        say(error.format_message())
    except click.ClickException as error:
        _leave(2, f"Error: {error.format_message()}")
    except BadInput as error:
        _leave(2, f"Error: {error}")
    except RunFailed as error:
        _leave(1, f"Error: {error}")
    except click.Abort, KeyboardInterrupt:
        _leave(130, "Interrupted.")
    gc.freeze()  # or Python would spend a tenth of a second on collecting garbage as it exits
