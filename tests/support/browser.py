"""A real Chromium, for the live page."""

import os
import shlex
import shutil
from contextlib import contextmanager
from pathlib import Path

import pytest
from playwright.sync_api import expect, sync_playwright

PROJECTOR, PHONE = {"width": 1280, "height": 720}, {"width": 390, "height": 844}
PATIENCE_MS = 180_000
expect.set_options(timeout=PATIENCE_MS)


@contextmanager
def browser(inside=()):
    """Yields a function that opens a tab. `inside` is the prefix of a network namespace.

    A script's error, a blocked resource or a request to any other host fails the test.
    """
    if not (program := shutil.which("chromium")):
        (pytest.fail if os.environ.get("FEDRIG_ALL_TESTS") else pytest.skip)("needs chromium")
    if inside:
        script = Path("chromium.sh").absolute()
        script.write_text(f'#!/bin/sh\nexec {shlex.join([*inside, program])} "$@"\n')
        script.chmod(0o755)
        program = script
    faults = []
    with sync_playwright() as driver:
        chromium = driver.chromium.launch(executable_path=program)

        def open_tab(url, size=PROJECTOR):
            tab, origin = chromium.new_page(viewport=size), url.partition("#")[0]
            tab.set_default_timeout(PATIENCE_MS)
            tab.on("pageerror", faults.append)
            tab.on("console", lambda m: "Security Policy" in m.text and faults.append(m.text))
            tab.on("request", lambda r: r.url.startswith(origin) or faults.append(r.url))
            tab.goto(url)
            return tab

        yield open_tab
        chromium.close()
    assert faults == []


def fits(tab):
    """Whether the page needs no scrolling sideways."""
    return tab.evaluate("document.documentElement.scrollWidth <= innerWidth")


def tile(tab, title):
    return tab.locator("#tiles > div", has=tab.get_by_text(title, exact=True)).locator(".value")


def keep_picture(tab, name):
    """For a look at the pages, set FEDRIG_SCREENSHOTS to a folder."""
    if folder := os.environ.get("FEDRIG_SCREENSHOTS"):
        tab.screenshot(path=Path(folder, f"{name}.png"), full_page=True)
