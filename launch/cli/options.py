"""Command-line options, made from the settings model."""

import json
import sys
import tomllib
from collections.abc import Callable, Mapping
from contextlib import redirect_stdout
from typing import Any

import click

from fedrig.errors import BadInput

SERIES_KEYS = ("time", "series", "window", "stride", "horizon")
DATA_KEYS = ("target", "site", "group", "drop")
EXAMPLE_KEYS = ("task", "event", *SERIES_KEYS)
SPLIT_KEYS = ("split", "test_data")
PRIVACY_KEYS = ("privacy", "epsilon", "secure_aggregation")
# The keys with an option of their own, and what each takes. Every other key is for --set.
OPTIONS = {
    "topology": "NAME",
    "edges": "N",
    "fogs": "N",
    "graph": "NAME|FILE",
    "fraction": "FRACTION",
    "selection": "random|fastest|loss|surplus",
    "buffer": "N",
    "fog_rounds": "N",
    "data": "NAME|FILE",
    "target": "COLUMN",
    "task": "classification|regression|survival",
    "event": "COLUMN",
    "site": "COLUMN",
    "group": "COLUMN",
    "drop": "COLUMNS",
    "time": "COLUMN",
    "series": "COLUMNS",
    "window": "LENGTH",
    "stride": "LENGTH",
    "horizon": "LENGTH",
    "split": "COLUMN",
    "test_data": "FILE",
    "test_sites": "A,B",
    "validation": "FRACTION",
    "partition": "site|iid|dirichlet|shards",
    "model": "NAME",
    "init": "RUN",
    "loss": "NAME",
    "strategy": "NAME",
    "compress": "NAME",
    "compress_down": "NAME",
    "privacy": "patient|edge",
    "epsilon": "EPSILON",
    "secure_aggregation": "",  # a flag
    "augment": "none|gan|oversample",
    "rounds": "N",
    "epochs": "N",
    "local_steps": "N",
    "finetune_epochs": "N",
    "evaluate_every": "N",
    "early_stop": "ROUNDS",
    "batch_size": "N",
    "optimizer": "sgd|adam",
    "learning_rate": "RATE",
    "lr_decay": "FACTOR",
    "momentum": "FACTOR",
    "weight_decay": "FACTOR",
    "links": "NAME",
    "devices": "NAME|FILE",
    "speeds": "DISTRIBUTION",
    "availability": "DISTRIBUTION",
    "clock": "modelled|measured",
    "deadline": "SECONDS",
    "quorum": "FRACTION",
    "seed": "N",
}


def option_name(key: str) -> str:
    """A setting's option, such as --batch-size."""
    return f"--{key.replace('_', '-')}"


def _reserve_output(context: click.Context, option: click.Parameter, as_json: bool) -> bool:
    """With --json, whatever the user's own code prints goes to standard error."""
    if as_json:
        context.meta["output"] = sys.stdout
        context.with_resource(redirect_stdout(sys.stderr))
    return as_json


json_option = click.option(
    "--json", "as_json", is_flag=True, callback=_reserve_output, help="Print the result as JSON."
)


set_option = click.option(
    "--set",
    "pairs",
    multiple=True,
    metavar="KEY=VALUE",
    help="Change any setting. May be repeated. `fedrig settings` lists the keys.",
)


processes_option = click.option(
    "--processes",
    type=int,
    metavar="N",
    help="How many processes the edges on each machine share.  "
    "[default: one for each edge up to 32 edges, else one for each core]",
)


def placement_options[F: Callable[..., Any]](command: F) -> F:
    """Adds --hosts, --slurm and --slurm-args."""
    command = click.option(
        "--slurm-args",
        metavar="TEXT",
        help='Use Slurm with these arguments, such as "-N 3 -p short".',
    )(command)
    command = click.option("--slurm", is_flag=True, help="Run the nodes on a Slurm cluster.")(
        command
    )
    return click.option(
        "--hosts", metavar="HOSTS.toml", help="Run the nodes on this file's machines, over SSH."
    )(command)


def listen_options[F: Callable[..., Any]](command: F) -> F:
    """Adds --listen and --wait."""
    command = click.option(
        "--wait",
        type=int,
        metavar="N",
        help="With --listen, start when this many edges have joined.",
    )(command)
    return click.option(
        "--listen", metavar="HOST:PORT", help="Let edges join at this address, with `fedrig node`."
    )(command)


def placement_in(given: Mapping[str, Any]) -> dict[str, Any]:
    """The options that say where nodes run, as the Python API's keywords."""
    chosen = {key: given[key] for key in ("hosts", "listen", "wait", "processes") if key in given}
    return chosen | {"slurm": given["slurm_args"] or given["slurm"]}


class SettingOption(click.Option):
    """An option whose help comes from the setting of its name.

    That help is looked up only when it is shown, since it loads every strategy and topology, and
    a run should first get TensorFlow's import under way.
    """

    def __init__(self, *declarations: Any, with_default: bool, **attributes: Any) -> None:
        super().__init__(*declarations, **attributes)
        self._with_default = with_default

    def get_help_record(self, ctx: click.Context) -> tuple[str, str] | None:
        """The option's line in --help."""
        from fedrig.launch.cli.reference import all_settings

        known = next(each for each in all_settings() if each.key == self.name)
        self.help = known.summary
        if self._with_default and known.default and not self.is_flag:
            self.help += f"  [default: {known.default}]"
        return super().get_help_record(ctx)


def setting_options[F: Callable[..., Any]](*keys: str, defaults: bool = True) -> Callable[[F], F]:
    """Options for these settings, or for all that have one, and --set."""

    def decorate(command: F) -> F:
        command = set_option(command)
        for key in reversed(keys or list(OPTIONS)):
            command = click.option(
                option_name(key),
                cls=SettingOption,
                with_default=defaults,
                metavar=OPTIONS[key],
                multiple=key == "drop",
                **({} if OPTIONS[key] else {"is_flag": True, "default": None}),
            )(command)
        return command

    return decorate


def overrides(given: Mapping[str, Any]) -> dict[str, Any]:
    """The settings among a command's arguments. Checking them is left to the settings model."""
    found: dict[str, object] = {}
    for key, value in given.items():
        if key in OPTIONS and value not in (None, ()):
            found[key] = ",".join(value) if key == "drop" else value
    for pair in given.get("pairs", ()):
        from fedrig.launch.run.loading import check_key

        key, value = key_and_value(pair, "--set")
        check_key(key, value)
        found[key] = typed(key, value)
    return found


def key_and_value(pair: str, option: str) -> tuple[str, str]:
    """The two sides of an option's KEY=VALUE."""
    key, equals, value = pair.partition("=")
    if not equals or not key.strip():
        raise BadInput(f'{option} takes KEY=VALUE, and "{pair}" is not of that form.')
    return key.strip(), value.strip()


def typed(key: str, text: str) -> object:
    """Lists and tables are read as TOML. Other text is left for its setting to interpret."""
    if text.startswith(("[", "{", '"')) or key.startswith("options."):
        try:
            return tomllib.loads(f"value = {text}")["value"]
        except tomllib.TOMLDecodeError:
            pass
    return text


def print_json(value: object) -> None:
    """Prints one JSON document on standard output."""
    click.echo(
        json.dumps(value, indent=2, allow_nan=False), click.get_current_context().meta.get("output")
    )
