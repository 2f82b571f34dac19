"""A real browser for the page's tests: Debian's Chromium, driven by Playwright."""

import shutil

import pytest
from scripted import scripted
from support.serving import serve

BROWSERS = ("chromium-headless-shell", "chromium")


@pytest.fixture(scope="session")
def real(hearth_bin, synth):
    with serve(hearth_bin, synth("tiny-llama"), "-c", 1024, "--alias", "tiny", "--temp", 0.7) as server:
        yield server


@pytest.fixture(scope="session")
def shared_script(real):
    with scripted(real) as server:
        yield server


@pytest.fixture
def script(shared_script):
    shared_script.reset()
    return shared_script


@pytest.fixture(scope="module")
def browser():
    """Not for the session: while Playwright runs, no other test can start an event loop."""
    playwright = pytest.importorskip("playwright.sync_api")
    program = next(filter(None, map(shutil.which, BROWSERS)), None)
    if not program:
        pytest.skip("needs a browser: install chromium-headless-shell")
    with playwright.sync_playwright() as driver:
        yield driver.chromium.launch(executable_path=program)


@pytest.fixture
def visit(browser):
    """visit(url, **options) opens a Tab in a fresh profile, with the options of a Playwright context."""
    from tab import Profile  # not at the top, where a missing Playwright would be an error and no skip

    profiles = []

    def open_tab(url: str | None, before: str = "", **options):
        profiles.append(Profile(browser, before, options))
        return profiles[-1].open(url)

    yield open_tab
    for profile in profiles:
        profile.close()


@pytest.fixture
def tab(visit, script):
    return visit(script.url)
