"""The layout that lets a newcomer find their way, and the seam for adding a strategy."""

import ast
import subprocess
import sys
from collections import Counter
from pathlib import Path

from shell import write

from fedrig.protocols.version import package_files

MODULES = {
    name: ast.parse(file.read_text()) for name, file in package_files() if name.endswith(".py")
}
CLASSES = [
    (name, node)
    for name, tree in MODULES.items()
    for node in ast.walk(tree)
    if isinstance(node, ast.ClassDef)
]


def test_no_folder_has_more_than_ten_modules():
    sizes = Counter(str(Path(name).parent) for name in MODULES if not name.endswith("__init__.py"))
    assert {folder: size for folder, size in sizes.items() if size > 10} == {}


def test_every_module_and_class_says_what_it_is_for():
    silent = [name for name, tree in MODULES.items() if not ast.get_docstring(tree)]
    assert (
        silent + [f"{name}: {node.name}" for name, node in CLASSES if not ast.get_docstring(node)]
        == []
    )


def test_no_two_classes_have_one_name():
    assert [
        name for name, times in Counter(node.name for _, node in CLASSES).items() if times > 1
    ] == []


def test_one_new_file_adds_a_strategy_with_its_own_setting():
    strategy = """
        from fedrig.node.strategies.base import Strategy
        from fedrig.protocols.config.section import OwnSettings, setting

        class ShrinkSettings(OwnSettings):
            shrink_by: float = setting(0.5, "How much.", le=1)

        STRATEGIES = {"shrink": Strategy(settings=ShrinkSettings)}
    """
    script = """
        import fedrig.node.strategies
        fedrig.node.strategies.__path__.append("more")  # as if the file lay among the others
        from fedrig.launch.run import loading, relevance
        print(loading.load(None, {"strategy": "shrink", "shrink_by": "0.25"}).shrink_by)
        print(relevance.idle_keys(loading.load(None, {"shrink_by": 1})))
        from fedrig.launch.cli.main import fedrig
        fedrig(["run", "--help"])
    """
    write("more/shrink.py", strategy)
    value, note, *help = subprocess.check_output(
        [sys.executable, write("s.py", script)], text=True
    ).splitlines()
    assert (value, note) == ("0.25", "{'shrink_by': '--strategy shrink'}")
    assert "shrink," in " ".join(help)
