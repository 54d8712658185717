"""fedrig settings"""

from itertools import groupby

import click

from fedrig.errors import BadInput, did_you_mean
from fedrig.launch.cli.help import write_section
from fedrig.launch.cli.reference import SettingHelp, all_settings
from fedrig.launch.terminal.streams import say

_FOOTER = (
    "Give a setting with --set KEY=VALUE, in an experiment file, or by its option if it has one. "
    "In a key, replace LINK, NODE and NAME, as in links.cloud.mbps."
)


# Unknown options are let through, so that `fedrig settings --batch-size` looks that one up.
@click.command(context_settings={"ignore_unknown_options": True})
@click.argument("word", default="", metavar="[WORD]")
@click.pass_context
def settings(context: click.Context, word: str) -> None:
    """List the settings of an experiment, with their meanings and defaults.

    With WORD, list only those whose key, topic or meaning mentions it.
    """
    known = all_settings()
    if not (found := [each for each in known if each.mentions(word)]):
        hint = did_you_mean(word, [each.key for each in known])
        raise BadInput(f'No setting mentions "{word}". {hint or "`fedrig settings` lists all."}')
    formatter = context.make_formatter()
    for topic, entries in groupby(found, lambda each: each.topic):
        write_section(formatter, topic, [(each.key, _text(each)) for each in entries])
    formatter.write_paragraph()
    formatter.write_text(_FOOTER)
    say(formatter.getvalue(), nl=False)


def _text(setting: SettingHelp) -> str:
    facts = {
        "choices": " | ".join(setting.choices),
        "default": setting.default,
        "option": setting.option,
    }
    shown = "; ".join(f"{name}: {fact}" for name, fact in facts.items() if fact)
    return f"{setting.meaning}  [{shown}]" if shown else setting.meaning
