"""Fixtures for the console's tests: a gateway with a console, and a page that tolerates no complaint."""

from collections.abc import Iterator

import pytest
from playwright.sync_api import Browser, Page

from console.desk import MANIFEST, RULES, Desk, running
from driver import Bundle, quoted
from rig import node_peer


@pytest.fixture
def flags() -> list[str]:
    """More flags for `serve`."""
    return []


@pytest.fixture
def desk(bundle: Bundle, flags: list[str]) -> Iterator[Desk]:
    bundle.write("callgate.toml", MANIFEST.replace("COMMAND", quoted([node_peer("mcp-server-filesystem"), "."])))
    bundle.write("rules.cedar", RULES)
    bundle.write("docs/guide.md", "A guide.\n")
    bundle.run("pin")
    with running(bundle, "serve", "--listen", "127.0.0.1:0", "--console", "127.0.0.1:0", *flags) as said:
        yield Desk(bundle, said(r"listening on http://(\S+)\s"), said(r"console is at http://(\S+)\s"))
    bundle.run("log", "verify")
    bundle.run("replay")


@pytest.fixture
def page(browser: Browser, desk: Desk) -> Iterator[Page]:
    """Fails its test on a script error, a violation of the content security policy, or a request to another origin."""
    complaints: list[str] = []
    own = f"http://{desk.console}/"
    with browser.new_context(viewport={"width": 1280, "height": 800}) as context:
        page = context.new_page()
        page.on("console", lambda message: complaints.append(message.text))
        page.on("pageerror", lambda error: complaints.append(str(error)))
        page.on("request", lambda request: None if request.url.startswith(own) else complaints.append(request.url))
        yield page
    assert complaints == []
