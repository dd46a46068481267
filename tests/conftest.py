"""Fixtures for every test that drives the binary."""

import shutil
from collections.abc import Generator, Iterator
from pathlib import Path

import pytest
from playwright.sync_api import Browser, expect, sync_playwright

from driver import Bundle, default_binary

pytest.register_assert_rewrite("rig")

QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-sync", "--no-first-run"]


@pytest.fixture(scope="session")
def binary() -> Path:
    path = default_binary()
    if not path.is_file():
        pytest.fail(f"there is no binary at {path}; run scripts/test, or set CALLGATE_BIN", pytrace=False)
    return path


@pytest.fixture
def bundle(binary: Path, tmp_path: Path) -> Bundle:
    """An empty bundle folder with its own CALLGATE_STATE. It runs commands, and `serve` on a free port."""
    return Bundle(binary, tmp_path)


# Playwright keeps an event loop running, which the asynchronous tests of other modules cannot share.
@pytest.fixture(scope="module")
def browser() -> Iterator[Browser]:
    path = shutil.which("chromium")
    assert path, "chromium is not on the PATH; run scripts/peers"
    expect.set_options(timeout=30_000)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path, args=QUIET)


@pytest.fixture
def anyio_backend() -> str:
    return "asyncio"


@pytest.fixture(autouse=True)
def _no_proxy(monkeypatch: pytest.MonkeyPatch) -> None:
    """Every peer is on loopback, where a proxy from the developer's environment could not reach it."""
    monkeypatch.setenv("no_proxy", "127.0.0.1,localhost")


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport() -> Generator[None, pytest.TestReport, pytest.TestReport]:
    return _fail_if_skipped((yield))


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report() -> Generator[None, pytest.CollectReport, pytest.CollectReport]:
    return _fail_if_skipped((yield))


def _fail_if_skipped(report: pytest.TestReport | pytest.CollectReport) -> pytest.TestReport | pytest.CollectReport:
    if report.skipped:
        report.outcome = "failed"
        report.longrepr = f"a test that cannot run fails: {report.longrepr}"
    return report
