"""Who gets in, from where, and what each role may see and do."""

import os
import time
from urllib.parse import urlencode, urlsplit

import pytest

from console.desk import Desk, Visit, running, send
from driver import Bundle

MAIL = {"to": "billing@example.com", "body": "confidential-words"}
PROXY = "https://console.example.com"


def test_an_agents_token_opens_nothing_and_an_operators_calls_no_tool(desk: Desk) -> None:
    agent = desk.agent("support")
    request = desk.call(agent, "mail.send", MAIL)["approval"]

    refused = desk.sign_in(agent)
    assert (refused.status, refused.headers["Set-Cookie"]) == (401, None)
    assert desk.api(agent, f"approvals/{request}/approve", {}).status == 401
    assert desk.call(desk.operator("admin"), "mail.send", MAIL)["error"] == "token-unknown"
    assert send(desk.gateway, "GET", "/approvals", {}).status == 404
    assert desk.call(agent, "mail.send", MAIL)["decision"] == "pending"


def test_failed_sign_ins_are_recorded_at_a_bounded_rate(desk: Desk) -> None:
    start = time.monotonic()
    for _ in range(30):
        desk.sign_in("wrong")
    time.sleep(1.1)
    desk.api("wrong", "approvals")
    records = [record["body"] for record in desk.bundle.records("rejection")]
    assert len(records) <= time.monotonic() - start + 1
    assert (sum(body["count"] for body in records), {body["door"] for body in records}) == (31, {"console"})


def test_a_cookie_opens_only_pages_and_a_bearer_token_only_the_api(desk: Desk) -> None:
    token = desk.operator("admin")
    assert send(desk.console, "GET", "/api/approvals", {"Cookie": desk.visit(token).cookie}).status == 401
    answer = send(desk.console, "GET", "/approvals", {"Authorization": f"Bearer {token}"})
    assert answer.headers["Location"] == "/signin?next=%2Fapprovals"


def test_a_cookie_and_its_path_are_each_worthless_alone(desk: Desk) -> None:
    token = desk.operator("admin")
    own, other = desk.visit(token), desk.visit(token)
    for cookie, root in [(own.cookie, ""), (own.cookie, "/in/"), (own.cookie, other.root), ("", own.root)]:
        answer = Visit(desk.console, cookie, root).get("/approvals")
        assert answer.headers["Location"] == "/signin?next=%2Fapprovals"
        assert own.root not in str(answer.headers) + answer.text


def test_a_form_needs_its_own_csrf_token_and_the_consoles_own_origin(desk: Desk) -> None:
    agent, token = desk.agent("support"), desk.operator("admin")
    path = f"/approvals/{desk.call(agent, 'mail.send', MAIL)['approval']}/approve"
    visit, own = desk.visit(token), f"http://{desk.console}"

    def post(origin: str | None, csrf: str) -> int:
        headers = {"Cookie": visit.cookie} | ({"Origin": origin} if origin else {})
        return send(desk.console, "POST", visit.root + path, headers, urlencode({"csrf": csrf})).status

    assert [post(own, csrf) for csrf in ["", desk.visit(token).csrf()]] == [403, 403]
    for origin in [None, "null", PROXY, f"http://{desk.gateway}", f"https://{desk.console}"]:
        assert post(origin, visit.csrf()) == 403, origin
    assert send(desk.console, "POST", "/signin", {"Origin": f"http://{desk.gateway}"}, f"token={token}").status == 403
    assert visit.get(f"{path}?csrf={visit.csrf()}").status == 404
    assert desk.bundle.records("approval") == []
    assert post(own, visit.csrf()) == 303
    assert desk.call(agent, "mail.send", MAIL)["decision"] == "allow"


@pytest.mark.parametrize("flags", [["--allow-host", "console.example.com", "--allow-origin", PROXY]])
def test_only_known_hosts_are_answered_and_a_tls_proxys_cookie_is_secure(desk: Desk) -> None:
    assert send(desk.console, "GET", "/signin", {"Host": "rebound.example.org"}).status == 403
    headers = {"Host": "console.example.com", "Origin": PROXY}
    cookie = send(desk.console, "POST", "/signin", headers, f"token={desk.operator('viewer')}").headers["Set-Cookie"]
    assert cookie.startswith("callgate=")
    assert cookie.endswith("; HttpOnly; SameSite=Lax; Secure")


def test_sign_in_leads_nowhere_else_and_every_answer_is_guarded(desk: Desk) -> None:
    token = desk.operator("viewer")
    for then in ["//example.org", "/\\example.org", "/\t/example.org", "https://example.org", "/\r\nX: y", ""]:
        answer = desk.sign_in(token, then)
        assert answer.headers["Location"] == Visit.admitted(desk.console, answer).root + "/"
    answers = [desk.visit(token).get(path) for path in ["/approvals", "/none", "/console.js"]]
    answers += [desk.api("", "none"), desk.sign_in("x" * 100_000)]
    assert [answer.status for answer in answers] == [200, 404, 200, 401, 413]
    for answer in answers:
        assert answer.headers["Content-Security-Policy"].startswith("default-src 'none'")
        assert "unsafe" not in answer.headers["Content-Security-Policy"]
        assert (answer.headers["Cache-Control"], answer.headers["X-Content-Type-Options"]) == ("no-store", "nosniff")


def test_revoking_and_signing_out_hold_at_once(desk: Desk) -> None:
    token = desk.operator("admin")
    leaving, staying = desk.visit(token), desk.visit(token)
    leaving.post("/signout")
    assert [visit.get("/approvals").status for visit in [leaving, staying]] == [303, 200]

    desk.bundle.run("operator", "revoke", token)
    assert staying.get("/approvals").status == 303
    assert desk.api(token, "approvals").status == 401


@pytest.mark.parametrize("role", ["viewer", "approver", "auditor", "admin"])
def test_each_role_sees_and_does_only_its_part(desk: Desk, role: str) -> None:
    agent, admin, token = desk.agent("support", "zofia"), desk.operator("admin"), desk.operator(role)
    earlier = desk.call(agent, "mail.send", {**MAIL, "to": "billing@example.org"}, session="sent-id")["record"]
    request = desk.call(agent, "mail.send", MAIL, justification="private-motive")["approval"]
    desk.api(admin, "freeze", {"kind": "user", "name": "zofia-two", "reason": "private-motive"})
    session = desk.api(admin, "sessions").json()["sessions"][0]["session"]
    visit, audits = desk.visit(token), role in {"auditor", "admin"}

    def reveals(path: str) -> bool:
        answer = desk.api(token, path) if not path.startswith("/") else visit.get(path)
        assert answer.status == 200, path
        return any(word in answer.text for word in ["zofia", "billing@", "confidential-words", "private-motive"])

    for path in ["/approvals", f"/approvals/{request}", "approvals", f"approvals/{request}"]:
        assert reveals(path) == (role != "viewer"), path
    pages = ["/decisions", f"/decisions/{earlier}", "/sessions", f"/sessions/{session}", "/agents", "/agents/support"]
    for path in [*pages, "sessions", "freezes", f"records/{earlier}"]:
        assert reveals(path) == audits, path
    refund = desk.call(agent, "shop.refund", {"order": 1, "amount": 900})["approval"]
    assert ("olga</bdi>)" in visit.get(f"/approvals/{refund}").text) == (role != "viewer")
    assert ("*.sh" in visit.get("/rules").text) == (role != "viewer")
    assert not any(map(reveals, ["/rules", "/upstreams", "decisions", "agents/support/risk"]))

    for name, value in [("user", "zofia"), ("target", "billing@example.com"), ("session", "sent-id")]:
        assert desk.api(token, f"decisions?{name}={value}").status == (200 if audits else 403)
        assert bool(desk.api(token, f"decisions?text={value}").json()["decisions"]) == audits
        assert ("data-row" in visit.get(f"/decisions?{name}={value}").text) == audits
    assert len(desk.api(token, "decisions?text=mail.send").json()["decisions"]) == 2

    assert visit.post(f"/approvals/{request}/approve").status == (303 if role in {"approver", "admin"} else 403)
    for path, fields in [(f"/sessions/{session}/elevate", {"for": "5m"}), ("/freeze", {"kind": "user", "name": "x"})]:
        assert visit.post(path, **fields).status == (303 if role == "admin" else 403)
        assert desk.api(token, path[1:], fields).status == (200 if role == "admin" else 403)


def test_a_caller_cannot_write_into_anothers_timeline(desk: Desk) -> None:
    admin = desk.operator("admin")
    agent = desk.agent("support")
    own = desk.call(agent, "shop.find_order", {"order": 1})["record"]
    session = desk.api(admin, "sessions").json()["sessions"][0]["session"]
    other = desk.call(desk.agent("support", "jan"), "shop.refund", {"order": 1, "amount": 1}, session=session)["record"]
    request = desk.call(agent, "mail.send", MAIL)["approval"]

    for path in [f"/sessions/{session}", f"/approvals/{request}", f"/decisions?session={session}"]:
        shown = desk.visit(admin).get(path).text
        assert (f'{own}"' in shown, f'{other}"' in shown) == (True, False), path
    for command in [("approvals", "show", request), ("log", "search", "--session", session)]:
        shown = desk.bundle.run(*command).stdout
        assert ("shop.find_order" in shown, "shop.refund" in shown) == (True, False), command
    assert "shop.refund" in desk.bundle.run("log", "search", session).stdout


def test_the_terminals_link_signs_in_once(desk: Desk) -> None:
    agent = desk.agent("support")
    request = desk.call(agent, "mail.send", MAIL)["approval"]
    with running(desk.bundle, "console", "--listen", "127.0.0.1:0", "--no-browser") as said:
        link = urlsplit(said(r"(http://\S+code=\w+)\s"))
        assert send(link.netloc, "GET", "/signin?code=guess", {}).status == 401
        first, second = (send(link.netloc, "GET", f"{link.path}?{link.query}", {}) for _ in range(2))
        assert (first.status, second.status) == (303, 401)
        said("a sign-in to the console failed")

        visit = Visit.admitted(link.netloc, first)
        assert "What the log last saw" in visit.get("/upstreams").text
        assert visit.post(f"/approvals/{request}/approve").status == 303
    assert desk.call(agent, "mail.send", MAIL)["decision"] == "allow"
    assert desk.bundle.records("approval")[0]["body"]["local"]


def test_the_console_opens_before_any_agent_has_started(bundle: Bundle) -> None:
    bundle.write("callgate.toml", "[agent.research]\ntools = []\n")
    with running(bundle, "console", "--listen", "127.0.0.1:0", "--no-browser") as said:
        link = urlsplit(said(r"(http://\S+code=\w+)\s"))
        visit = Visit.admitted(link.netloc, send(link.netloc, "GET", f"{link.path}?{link.query}", {}))
        assert "research" in visit.get("/agents").text


def test_enter_prints_a_new_link_in_place_of_the_old(desk: Desk) -> None:
    keyboard, terminal = os.openpty()
    with running(desk.bundle, "console", "--listen", "127.0.0.1:0", "--no-browser", stdin=terminal) as said:
        old = said(r"(http://\S+code=\w+)\s")
        os.write(keyboard, b"\n")
        links = map(urlsplit, [old, said(r"(?s)code=.*(http://\S+code=\w+)\s")])
        assert [send(link.netloc, "GET", f"{link.path}?{link.query}", {}).status for link in links] == [401, 303]
    os.close(keyboard)
    os.close(terminal)


def test_listening_beyond_loopback_is_refused_unless_asked_for(desk: Desk) -> None:
    assert "loopback only" in desk.bundle.run("console", "--listen", "0.0.0.0:0", "--no-browser", status=2).stderr
    refused = desk.bundle.run("serve", "--listen", "127.0.0.1:0", "--console", "0.0.0.0:0", status=2)
    assert "--plain-http" in refused.stderr
