"""The chat page, and the console's review of its questions, in Chromium."""

from playwright.sync_api import Browser, expect

from assistant.conftest import Desk
from assistant.model import call
from console.desk import running

MARKUP = "<img src=x onerror=alert(document.domain)>"


def test_a_user_asks_follows_a_figure_and_flags_and_an_operator_makes_it_a_case(ops: Desk, browser: Browser) -> None:
    ops.sql("UPDATE tickets SET title = ? WHERE id = 1", MARKUP)
    token = ops.bundle.token("helpdesk", "--user", "anna")
    operators = {
        role: ops.bundle.run("operator", "issue", role, "--role", role).stdout.strip() for role in ("viewer", "admin")
    }
    complaints: list[str] = []
    with (
        running(ops.bundle, "serve", "--listen", "127.0.0.1:0", "--console", "127.0.0.1:0") as said,
        browser.new_context() as context,
    ):
        page = context.new_page()
        page.on("pageerror", lambda error: complaints.append(str(error)))
        page.on("console", lambda message: None if "401" in message.text else complaints.append(message.text))
        address, console = said(r"listening on (http://\S+)\s"), said(r"console is at (http://\S+)\s")
        page.goto(f"{address}/chat")
        for secret in ("cg_wrong", token):
            page.get_by_label("Your token").fill(secret)
            page.get_by_role("button", name="Sign in").click()
            expect(page.locator("#who" if secret == token else "#refused")).to_contain_text(
                "anna" if secret == token else "unknown"
            )

        ops.model.will(call("ticket", id=1), "😀 <b>Ticket</b> 1 is about waw-sw-01.")
        page.get_by_label("Question").fill("What is ticket 1 about?")
        page.keyboard.press("Enter")
        expect(page.locator(".answer")).to_have_text("😀 <b>Ticket</b> 1 is about waw-sw-01.")
        page.get_by_role("link", name="waw-sw-01").click()
        expect(page.locator("td.found")).to_have_text("waw-sw-01")
        expect(page.get_by_role("cell", name=MARKUP)).to_be_visible()
        page.get_by_role("button", name="Wrong answer").click()
        expect(page.locator("footer")).to_contain_text("marked for review")

        ops.model.will(call("hosts"), "Nie działa 4711 hostów.")
        page.get_by_label("Question").fill("A co nie działa?")
        page.get_by_role("button", name="Ask").click()
        expect(page.locator(".notice.ungrounded")).to_contain_text("wstrzymana")
        expect(page.get_by_role("cell", name="waw-sw-03")).to_be_visible()
        assert ("4711" in page.content(), ops.model.requests[0]["messages"][1]["content"]) == (
            False,
            "What is ticket 1 about?",
        )

        for role, secret in operators.items():
            page.goto(f"{console}/questions")
            page.get_by_label("Operator token").fill(secret)
            page.get_by_role("button", name="Sign in").click()
            expect(page.locator(".row .badge")).to_have_text(["ungrounded", "wrong-answer"])
            assert ("ticket 1" in page.content()) == (role == "admin")
            if role == "viewer":
                page.get_by_role("button", name="Sign out").click()
        page.get_by_role("link", name="What is ticket 1 about?").click()
        expect(page.get_by_role("cell", name=MARKUP)).to_be_visible()
        page.get_by_role("button", name="Add to callgate.eval.toml").click()
        expect(page.get_by_role("status").last).to_contain_text("The case is in")
    assert 'tools = ["ops.ticket"]' in (ops.bundle.folder / "callgate.eval.toml").read_text()
    assert complaints == []
