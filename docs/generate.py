"""Writes the pages that come from the code: python docs/generate.py"""

from itertools import groupby
from pathlib import Path

from fedrig.launch.cli.reference import all_settings
from fedrig.launch.run import loading
from fedrig.node.strategies.compatibility import misfit
from fedrig.node.strategies.registry import BUILT_IN
from fedrig.protocols.topologies.registry import topology_of

HERE = Path(__file__).parent
MARK = "<!-- The rest is written by docs/generate.py. -->\n"
TOPOLOGIES = {
    "star": {},
    "full mesh": {"topology": "mesh"},
    "other mesh": {"topology": "mesh", "graph": "ring"},
    "fog": {"topology": "fog"},
    "fog, with `--fog-rounds`": {"topology": "fog", "fog_rounds": 2},
    "async": {"topology": "async"},
    "cloud": {"topology": "cloud"},
    "local": {"topology": "local"},
}


def table(headings, rows):
    return "".join(f"| {' | '.join(row)} |\n" for row in [headings, ["---"] * len(headings), *rows])


def row(setting):
    choices = ", ".join(f"`{choice}`" for choice in setting.choices)
    return [
        f"`{setting.key}`" + (" †" if setting.option else ""),
        setting.meaning + (f" Choices: {choices}." if choices else ""),
        setting.default_rule or (setting.default_value and f"`{setting.default_value}`"),
    ]


def settings():
    return "".join(
        f"\n## {topic}\n\n{table(['Key', 'Meaning', 'Default'], map(row, entries))}"
        for topic, entries in groupby(all_settings(), lambda setting: setting.topic)
    )


def pairings():
    given = [loading.load(None, {"edges": 4} | keys) for keys in TOPOLOGIES.values()]
    rows = [
        [f"`{name}`", *("no" if misfit(s, strategy, topology_of(s)) else "yes" for s in given)]
        for name, strategy in BUILT_IN.items()
    ]
    return "\n" + table(["Strategy", *TOPOLOGIES], rows)


def pages():
    made = {HERE / "settings.md": settings(), HERE / "strategies.md": pairings()}
    return {p: p.read_text("utf-8").partition(MARK)[0] + MARK + text for p, text in made.items()}


if __name__ == "__main__":
    for path, text in pages().items():
        path.write_text(text, "utf-8")
