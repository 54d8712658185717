"""Writes the pages that come from the code: python docs/generate.py"""

import json
from pathlib import Path
from typing import Literal, get_args, get_origin

from pydantic import BaseModel

from fedrig.launch.cli.options import OPTIONS
from fedrig.launch.run import loading
from fedrig.node.strategies.compatibility import misfit
from fedrig.node.strategies.registry import BUILT_IN
from fedrig.protocols.config.schema import Fault, Leg
from fedrig.protocols.emulation.profiles import Device
from fedrig.protocols.topologies.registry import topology_of

HERE = Path(__file__).parent
MARK = "<!-- The rest is written by docs/generate.py. -->\n"
TOPOLOGIES = {
    "star": {},
    "full mesh": {"topology": "mesh"},
    "other mesh": {"topology": "mesh", "graph": "ring"},
    "fog": {"topology": "fog"},
    "fog, inner rounds": {"topology": "fog", "fog_rounds": 2},
    "async": {"topology": "async"},
    "cloud": {"topology": "cloud"},
    "local": {"topology": "local"},
}


def table(headings, rows):
    return "".join(f"| {' | '.join(row)} |\n" for row in [headings, ["---"] * len(headings), *rows])


def fields(pairs):
    rows = []
    for key, field in pairs:
        kinds = [field.annotation, *get_args(field.annotation)]
        choices = [
            f"`{c}`" for kind in kinds if get_origin(kind) is Literal for c in get_args(kind)
        ]
        text = field.description + (f" One of {', '.join(choices)}." if choices else "")
        is_plain = not field.is_required() and not isinstance(field.default, BaseModel)
        default = f"`{json.dumps(field.default)}`" if is_plain and field.default is not None else ""
        rows.append([f"`{key}`" + (" †" if key in OPTIONS else ""), default, text])
    return table(["Key", "Default", "Meaning"], rows)


def settings():
    own = [
        pair
        for pair in loading.dotted_keys()
        if pair[0].count(".") < 2 and "faults." not in pair[0]
    ]
    parts = {"Keys": own, "A leg of `links`": Leg, "A device of your own": Device, "A fault": Fault}
    return "".join(
        f"\n## {title}\n\n{fields(part if part is own else part.model_fields.items())}"
        for title, part in parts.items()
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
