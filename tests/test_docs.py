import contextlib
import io
import re
import runpy
import shlex
import shutil
import tomllib
from pathlib import Path

import pytest
from memory import play
from shell import ROOT, write

from fedrig.launch.cli.main import fedrig
from fedrig.launch.run import loading
from fedrig.protocols.config.files import as_table, flattened

PAGES = [ROOT / "README.md", *(ROOT / "docs").rglob("*.md")]


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", page.read_text(), re.DOTALL)


def test_the_generated_pages_are_current():
    for path, text in runpy.run_path(ROOT / "docs/generate.py")["pages"]().items():
        assert path.read_text() == text, "run python docs/generate.py"


def test_links_and_named_files_exist():
    for page in PAGES:
        text = page.read_text()
        linked = [page.parent / path for path in re.findall(r"\]\(([^)#:]+)[)#]", text)]
        named = [
            ROOT / path
            for path in re.findall(r"`(\w+/[\w/]+\.(?:py|sh))`", text)
            if "runs/" not in path
        ]
        assert [path for path in linked + named if not path.exists()] == []


def anchors(page):
    """Those that GitHub makes of the headings."""
    prose = re.sub(r"```.*?```", "", page.read_text(), flags=re.DOTALL)
    headings = re.findall(r"^#+ (.+)", prose, re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def test_links_lead_to_headings_that_exist():
    broken = [
        f"{page.name}: {path}#{anchor}"
        for page in [*PAGES, ROOT / "CHANGELOG.md", ROOT / "datasets/builtin/README.md"]
        for path, anchor in re.findall(r"\]\(([^)#:]*)#([^)]+)\)", page.read_text())
        if anchor not in anchors(page.parent / path if path else page)
    ]
    assert broken == []


def test_the_readme_lists_every_page():
    readme = (ROOT / "README.md").read_text()
    pages = [f"docs/{page.name}" for page in (ROOT / "docs").glob("*.md")]
    assert [page for page in pages if f"]({page})" not in readme] == []


def test_the_experiment_files_and_snippets_load():
    texts = [block for page in PAGES for block in blocks(page, "toml") if "[[host]]" not in block]
    texts += [file.read_text() for file in (ROOT / "launch").rglob("*.toml")]
    for text in texts:
        Path("e.toml").write_text(text)
        written, loaded = (
            flattened(tomllib.loads(text)),
            flattened(as_table(loading.load(Path("e.toml")))),
        )
        assert len(written.pop("faults", [])) == len(loaded["faults"])
        if isinstance(written.get("links"), str):
            written["links.profile"] = written.pop("links")
        spelled_out = [key for key in written if key.startswith(("factors.", "columns."))]
        assert all(any(known.startswith(key) for known in loaded) for key in spelled_out)
        written = {key: value for key, value in written.items() if key not in spelled_out}
        assert {key: loaded[key] for key in written} == written
    assert len(texts) >= 10


@pytest.mark.slow
@pytest.mark.parametrize("page", ["own-strategy", "compression"])
def test_the_plugins_in_the_manual_learn(page):
    found = blocks(ROOT / f"docs/{page}.md", "python")
    for code in found:
        key = "compress" if page == "compression" else "strategy"
        played = play(real=True, packed=True, rounds=10, **{key: write("mine.py", code) + ":MINE"})
        assert played.result["personalised"]["accuracy"] > 0.7
    assert found


def test_the_commands_for_your_own_code_run():
    """In this process, so that TensorFlow is imported once."""
    shutil.copytree(ROOT / "examples", "examples")
    lines = "".join(blocks(ROOT / "docs/extending.md", "sh")).splitlines()
    for line in lines:
        with contextlib.redirect_stdout(printed := io.StringIO()):
            fedrig(shlex.split(line)[1:], standalone_mode=False)
        assert "Folder" in printed.getvalue()
    assert lines
