"""The console in headless Chromium. Set CALLGATE_SCREENSHOTS to a folder to keep a picture of every page."""

import json
import os
from concurrent.futures import ThreadPoolExecutor
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from threading import Thread

import anyio
from mcp import Client
from mcp.client.oauth import BearerAuth
from mcp.types import CallToolResult
from playwright.sync_api import Browser, Page, expect

from console.desk import Desk, running
from driver import Json
from rig import PATIENCE, decision, text, until

NOTES = {"path": "docs/notes.md", "content": "Agreed.\n"}
REFUND = {"order": 9007199254740993, "amount": 1840, "note": "Damaged in transit.\nThe courier confirmed it."}
MAIL = {"to": "billing@example.com", "subject": "Invoice 2291", "body": "The corrected invoice is attached."}


def call_over_mcp(desk: Desk, tool: str, arguments: Json) -> CallToolResult:
    async def call() -> CallToolResult:
        auth = BearerAuth(desk.agent("research"))
        async with Client(f"http://{desk.gateway}/mcp", auth=auth, read_timeout_seconds=2 * PATIENCE) as client:
            return await client.call_tool(tool, arguments)

    return anyio.run(call)


def test_a_real_clients_call_waits_is_approved_by_a_click_and_completes(desk: Desk, page: Page) -> None:
    written = desk.bundle.folder / NOTES["path"]
    desk.open(page, "/approvals", "approver")
    expect(page.get_by_text("Nothing is waiting")).to_be_visible()

    with ThreadPoolExecutor() as pool:
        call = pool.submit(call_over_mcp, desk, "write_file", NOTES)
        expect(page).to_have_title("(1) Approvals · callgate")
        page.get_by_role("link", name="files.write_file").click()
        assert json.loads(page.locator("#arguments").text_content() or "") == {**NOTES, "path": str(written)}
        assert not call.done()
        assert not written.exists()

        page.get_by_role("button", name="Approve once").click()
        assert not call.result(PATIENCE).is_error

    assert written.read_text() == NOTES["content"]
    expect(page.get_by_text("Approved and used")).to_be_visible()
    [vote] = desk.bundle.records("approval")
    assert (vote["body"]["operator"], vote["body"]["via"]) == ("olga", "console")


def test_another_server_on_the_same_host_learns_nothing_and_plain_links_still_work(
    desk: Desk, browser: Browser
) -> None:
    heard: list[str] = []

    class Neighbour(BaseHTTPRequestHandler):
        def do_GET(self) -> None:
            heard.append(f"{self.path} {self.headers}")
            self.send_response(200)
            self.send_header("Content-Type", "text/html")
            self.end_headers()
            self.wfile.write(f'<a href="{plain}">Request</a>'.encode())

    request = desk.call(desk.agent("support"), "mail.send", MAIL)["approval"]
    plain = f"http://{desk.console}/approvals/{request}"
    with ThreadingHTTPServer(("127.0.0.1", 0), Neighbour) as server, browser.new_context() as context:
        Thread(target=server.serve_forever, daemon=True).start()
        page = context.new_page()
        desk.open(page, "/approvals")
        [cookie] = context.cookies()
        for path in ["/", "/in/", "/approvals"]:
            page.goto(f"http://127.0.0.1:{server.server_port}{path}")
        assert page.evaluate("[document.cookie, localStorage.length]") == ["", 0]
        page.get_by_role("link", name="Request").click()
        expect(page.get_by_role("button", name="Approve once")).to_be_visible()
        expect(page).to_have_url(plain)
        server.shutdown()
        assert len(heard) >= 3
        assert not [one for one in heard if cookie["value"] in one or cookie["path"] in one]

        page.get_by_role("link", name="All requests").click()
        expect(page).to_have_url(f"http://{desk.console}/approvals")
        page.go_back()
        expect(page.get_by_role("button", name="Approve once")).to_be_visible()
        expect(page).to_have_url(plain)

        inbox = page.get_by_role("link", name="All requests")
        inbox.dispatch_event("contextmenu")
        expect(inbox).to_have_attribute("href", f"http://{desk.console}/approvals")

        page.get_by_role("button", name="Sign out").click()
        page.wait_for_url("**/signin")
        page.goto(plain)
        expect(page.locator("body")).to_have_css("opacity", "1")
        expect(page.get_by_label("Operator token")).to_be_focused()


def test_the_browser_is_signed_in_through_a_private_file(desk: Desk, browser: Browser, tmp_path: Path) -> None:
    launcher, told = tmp_path / "launcher", tmp_path / "told"
    launcher.write_text(f'#!/bin/sh\necho "$@" > {told}\n')
    launcher.chmod(0o700)
    desk.bundle.env["BROWSER"] = str(launcher)
    with running(desk.bundle, "console", "--listen", "127.0.0.1:0"), browser.new_context() as context:
        file = Path(until(lambda: told.read_text().strip() if told.exists() else ""))
        assert file.stat().st_mode & 0o777 == 0o600
        page = context.new_page()
        page.goto(file.as_uri())
        expect(page.get_by_text("Nothing is waiting")).to_be_visible()
    assert not file.exists()


def test_a_rejections_reason_reaches_the_agent(desk: Desk, page: Page) -> None:
    desk.open(page, "/approvals", "approver")
    with ThreadPoolExecutor() as pool:
        call = pool.submit(call_over_mcp, desk, "write_file", NOTES)
        page.get_by_role("link", name="files.write_file").click()
        page.get_by_label("Reason").fill("Put it in the wiki instead")
        page.get_by_role("button", name="Reject").click()
        result = call.result(PATIENCE)

    assert decision(result)["reason"] == "approval-rejected"
    assert "Put it in the wiki instead" in text(result)
    assert not (desk.bundle.folder / NOTES["path"]).exists()


def test_live_updates_keep_the_focus_and_what_was_typed(desk: Desk, page: Page) -> None:
    agent = desk.agent("support")
    first = desk.call(agent, "shop.refund", REFUND)["approval"]
    desk.open(page, "/approvals")
    page.keyboard.press("j")
    desk.call(agent, "mail.send", MAIL)
    expect(page.locator("#inbox .row")).to_have_count(2)
    expect(page.get_by_role("link", name="shop.refund")).to_be_focused()

    page.keyboard.press("Enter")
    page.get_by_label("Reason").press_sequentially("just / checking")
    desk.call(agent, "mail.send", {**MAIL, "subject": "Another"})
    expect(page.locator("#waiting")).to_have_text("3")
    expect(page.get_by_label("Reason")).to_be_focused()
    expect(page.get_by_label("Reason")).to_have_value("just / checking")

    desk.api(desk.operator("admin", "piotr"), f"approvals/{first}/reject", {"reason": "No"})
    expect(page.get_by_text("Rejected by piotr")).to_be_visible()
    expect(page.get_by_role("button", name="Approve once")).to_have_count(0)


def test_arguments_stay_text_and_hide_nothing(desk: Desk, page: Page) -> None:
    markup = '</pre><img src="/x"><script>document.title = "taken"</script>'
    arguments = {**REFUND, "note": f"{markup} gpj.\u202eexe \\u202e \U000e0041\u00ad {'long ' * 5000}end"}
    request = desk.call(desk.agent("support", "<i>anna"), "shop.refund", arguments, justification=markup)["approval"]
    desk.open(page, f"/approvals/{request}")

    shown = page.locator("#arguments")
    assert json.loads(shown.text_content() or "") == arguments
    assert shown.locator("mark").all_text_contents() == ["\\u202e", "\\udb40\\udc41", "\\u00ad"]
    expect(page.get_by_text("3 hidden characters")).to_be_visible()
    expect(page.locator("blockquote")).to_have_text(markup)
    for path in [f"/approvals/{request}", "/approvals", "/decisions", "/sessions"]:
        desk.follow(page, path)
        assert page.locator("main img, main script, main i").count() == 0
        assert "\u202e" not in page.content()


def test_the_keyboard_is_enough(desk: Desk, page: Page) -> None:
    agent = desk.agent("support")
    found = desk.call(agent, "shop.find_order", {"order": 1})["record"]
    desk.call(agent, "shop.find_order", {"order": 2})
    desk.call(agent, "shop.refund", {"order": 1, "amount": 5})
    desk.open(page, "/approvals")

    page.keyboard.press("Tab")
    expect(page.get_by_role("link", name="Skip to content")).to_be_in_viewport()
    page.keyboard.press("Enter")
    expect(page.locator("main")).to_be_focused()
    page.keyboard.press("/")
    expect(page.get_by_role("searchbox")).to_be_focused()
    page.keyboard.type("shop.find_order\n")
    expect(page.locator(".row")).to_have_count(2)
    page.wait_for_load_state()
    for key in ["Escape", "j", "j", "k", "j", "Enter"]:
        page.keyboard.press(key)
    page.wait_for_url(f"**/decisions/{found}")


def test_the_theme_follows_the_system_until_it_is_switched(desk: Desk, page: Page) -> None:
    page.emulate_media(color_scheme="dark")
    desk.open(page, "/approvals")
    expect(page.locator("body")).to_have_css("background-color", "rgb(14, 17, 22)")
    page.get_by_role("button", name="theme").click()
    page.reload()
    expect(page.locator("body")).to_have_css("background-color", "rgb(246, 247, 249)")


def test_a_limited_approval_and_the_controls_need_no_script(desk: Desk, browser: Browser) -> None:
    agent = desk.agent("support")
    request = desk.call(agent, "mail.send", MAIL)["approval"]
    with browser.new_context(java_script_enabled=False) as context:
        page = context.new_page()
        desk.open(page, f"/approvals/{request}", scripted=False)
        page.get_by_role("button", name="Allow").click()
        expect(page.get_by_text("It covers this tool and these targets until")).to_be_visible()
        assert desk.call(agent, "mail.send", {**MAIL, "body": "Other words."})["decision"] == "allow"
        assert desk.call(agent, "mail.send", {**MAIL, "to": "other@example.com"})["decision"] == "pending"

        page.get_by_role("link", name="Timeline").click()
        for button, entry in [
            ("Elevate", "Session elevated"),
            ("End the elevation", "Elevation ended"),
            ("Reset risk history", "Risk history reset"),
            ("Reset session", "Session reset"),
        ]:
            page.get_by_role("button", name=button).click()
            expect(page.locator(".row").get_by_text(entry)).to_be_visible()

        page.get_by_role("link", name="Agents").click()
        page.get_by_role("link", name="support").click()
        for button, reason in [("Freeze agent", "scope-frozen"), ("Unfreeze", "allowed")]:
            page.get_by_role("button", name=button).click()
            expect(page.get_by_role("button", name=button)).to_have_count(0)
            assert desk.call(agent, "shop.find_order", {"order": 1})["reason"] == reason


def a_mornings_work(desk: Desk) -> dict[str, str]:
    """Returns an address for each kind of page."""
    support, research, admin = desk.agent("support"), desk.agent("research", "marek"), desk.operator("admin")
    for order in range(4):
        desk.call(desk.agent("reporting", "ewa"), "shop.find_order", {"order": 7100 + order})
    desk.call(research, "files.read_text_file", {"path": "docs/guide.md"})
    for name in ["payroll.csv", "keys.txt"]:
        desk.call(research, "files.read_text_file", {"path": f"private/{name}"})
    denied = desk.call(research, "files.write_file", {"path": "docs/deploy.sh", "content": "x" * 300})["record"]
    desk.call(research, "files.write_file", NOTES)
    desk.call(support, "shop.find_order", {"order": REFUND["order"]})
    desk.call(support, "mail.send", {**MAIL, "to": "someone@example.org"})
    desk.api(admin, f"approvals/{desk.call(support, 'mail.send', MAIL)['approval']}/approve", {})
    allowed = desk.call(support, "mail.send", MAIL)["record"]
    again = desk.call(support, "mail.send", MAIL)["approval"]
    why = "The customer sent photos of the damage and asked for a full refund."
    request = desk.call(support, "shop.refund", REFUND, justification=why)["approval"]
    desk.api(admin, "freeze", {"kind": "user", "name": "jan", "reason": "Left the company"})
    session = desk.api(admin, "sessions?agent=support").json()["sessions"][0]["session"]
    return {
        **{name: f"/{name}" for name in ["approvals", "decisions", "sessions", "agents", "rules", "upstreams"]},
        "request": f"/approvals/{request}",
        "repeat": f"/approvals/{again}",
        "denied": f"/decisions/{denied}",
        "allowed": f"/decisions/{allowed}",
        "nothing": "/decisions?tool=none",
        "session": f"/sessions/{session}",
        "agent": "/agents/research",
        "signin": "/signin",
    }


def test_every_page_renders_cleanly_and_fits_a_phone(desk: Desk, page: Page) -> None:
    desk.open(page, "/approvals")
    for name, path in a_mornings_work(desk).items():
        desk.follow(page, path)
        assert page.locator("h1").count() == 1
        assert page.locator("[href^='/']:not(base, link), [action^='/']").count() == (name == "signin")
        assert page.get_by_text("An identical call already ran").count() == (name == "repeat")
        for look, scheme, width in [("light", "light", 1280), ("dark", "dark", 1280), ("phone", "light", 390)]:
            page.emulate_media(color_scheme=scheme)
            page.set_viewport_size({"width": width, "height": 900})
            assert page.evaluate("document.documentElement.scrollWidth") <= width, name
            if folder := os.environ.get("CALLGATE_SCREENSHOTS"):
                page.screenshot(path=Path(folder, f"{look}-{name}.png"), full_page=True, caret="initial")
