"""The `fedrig` command: finds a subcommand, and turns errors into messages and exit statuses."""

import gc
import signal
import sys
from importlib import import_module
from typing import NoReturn

import click

from fedrig.errors import BadInput, RunFailed, suggestion
from fedrig.launch.cli import commands
from fedrig.launch.cli.help import add_examples
from fedrig.launch.terminal.streams import outlive_readers, say
from fedrig.protocols.diagnostics import configure_logging
from fedrig.protocols.version import VERSION

# The packages of commands, and their headings in --help.
HEADINGS = {
    "training": "Train",
    "results": "Look at results",
    "inference": "Use a trained model",
    "data_sets": "Work with data",
    "machines": "Use several machines",
}
# Each command's package and its line of help. Listed here, so that --help imports none of them.
COMMANDS = {
    "run": ("training", "Run one experiment. With no arguments, run a demo."),
    "resume": ("training", "Finish an interrupted run, or train it for more rounds."),
    "compare": ("training", "Compare settings over several seeds, with statistical tests."),
    "reproduce": ("training", "Repeat a paper's experiments, and check its claims."),
    "settings": ("training", "List the settings, with their meanings and defaults."),
    "watch": ("results", "Follow a run on a live page, or replay it."),
    "report": ("results", "Write one HTML page about runs or studies."),
    "audit": ("results", "Test whether a model reveals whose data it was trained on."),
    "predict": ("inference", "Predict for new data."),
    "serve": ("inference", "Answer requests for predictions over the network."),
    "latency": ("inference", "Measure how fast the edge, the fog and the cloud answer."),
    "data": ("data_sets", "Show how fedrig reads your data, without training."),
    "synth": ("data_sets", "Generate synthetic rows that resemble a table's, with a GAN."),
    "node": ("machines", "Join a run from this machine, as one of its edges."),
    "hosts": ("machines", "Install fedrig on other machines over SSH, and check them."),
    "calibrate": ("machines", "Measure a real device, so that runs can model its speed."),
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
        module = import_module(f"{commands.__name__}.{COMMANDS[cmd_name][0]}.{cmd_name}")
        command: click.Command = getattr(module, cmd_name)
        add_examples(command, cmd_name)
        return command

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        """Their lines in --help."""
        width = max(map(len, COMMANDS))
        for package, heading in HEADINGS.items():
            with formatter.section(heading):
                formatter.write_dl(
                    [
                        (name.ljust(width), text)
                        for name, (home, text) in COMMANDS.items()
                        if home == package
                    ]
                )


@click.group(
    cls=Commands,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)
@click.version_option(VERSION, prog_name="fedrig")
def fedrig() -> None:
    """Run federated-learning experiments with real processes and real sockets.

    Several edges, such as hospitals, train one model together without sharing their data. fedrig
    measures its accuracy, and what it cost in time, bytes, energy and privacy.
    """


add_examples(fedrig, "")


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
