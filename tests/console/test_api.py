"""The operator API, and the pages' figures."""

import re
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

from console.desk import Desk
from driver import Api
from rig import until

REFUND = {"order": 9007199254740993, "amount": 900}


def test_requests_are_listed_shown_and_answered(desk: Desk) -> None:
    agent, olga, piotr = desk.agent("support"), desk.operator("approver"), desk.operator("approver", "piotr")
    first, second = (desk.call(agent, "shop.refund", {**REFUND, "amount": sum})["approval"] for sum in [900, 901])
    assert [request["id"] for request in desk.api(olga, "approvals").json()["approvals"]] == [first, second]
    assert desk.api(olga, f"approvals/{first}").json()["arguments"] == REFUND

    outsider = desk.api(piotr, f"approvals/{first}/approve", {})
    assert (outsider.status, "finance" in outsider.json()["message"]) == (403, True)
    assert "Approve once" not in desk.visit(piotr).get(f"/approvals/{first}").text
    for body in [{"fro": "1h"}, {"for": "soon"}, {"for": "99d"}, {"for": 60}]:
        assert desk.api(olga, f"approvals/{first}/approve", body).status == 400, body
    assert desk.api(olga, "approvals/none/approve", {}).status == 404

    assert desk.api(olga, f"approvals/{first}/approve", {}).json()["status"] == "approved"
    assert desk.api(olga, f"approvals/{second}/reject", {"reason": "Too much"}).json()["status"] == "rejected"
    assert desk.api(olga, f"approvals/{second}/approve", {}).status == 409
    assert desk.call(agent, "shop.refund", REFUND)["decision"] == "allow"
    assert "Too much" in desk.call(agent, "shop.refund", {**REFUND, "amount": 901})["message"]
    assert [one["status"] for one in desk.api(olga, "approvals?all=true").json()["approvals"]] == ["rejected", "used"]


def test_controls_hold_from_the_next_decision(desk: Desk) -> None:
    agent, admin = desk.agent("support"), desk.operator("admin")
    desk.call(agent, "shop.refund", REFUND)
    for number in range(8):
        desk.call(agent, "mail.send", {"to": f"person{number}@example.org"})
    raised = desk.api(admin, "agents/support/risk").json()
    path = f"sessions/{raised['session']}"

    desk.api(admin, f"{path}/reset-history", {})
    assert desk.api(admin, "agents/support/risk").json()["score"] < raised["score"]
    desk.api(admin, f"{path}/elevate", {"for": "10m", "reason": "An incident"})
    assert desk.api(admin, "sessions?agent=support").json()["sessions"][0]["elevated_until"]
    assert desk.api(admin, f"{path}/reset", {}).json() == {"cancelled": 1}
    assert desk.api(admin, "sessions").json()["sessions"][0]["elevated_until"] is None

    assert desk.api(admin, "freeze", {"kind": "agent", "name": "suport"}).status == 400
    for verb, frozen, reason in [("freeze", 1, "scope-frozen"), ("unfreeze", 0, "allowed")]:
        desk.api(admin, verb, {"kind": "tool", "name": "shop.*"})
        assert len(desk.api(admin, "freezes").json()["freezes"]) == frozen
        assert desk.call(agent, "shop.find_order", {"order": 1})["reason"] == reason
    assert {record["body"]["via"] for record in desk.bundle.records("control")} == {"api"}


def test_no_caller_is_crowded_out_by_later_ones(desk: Desk) -> None:
    agent, admin = desk.agent("support"), desk.operator("admin")
    for number in range(8):
        desk.call(agent, "mail.send", {"to": f"person{number}@example.org"})
    raised = desk.api(admin, "agents/support/risk").json()
    for number in range(210):
        desk.call(desk.agent("support", f"user{number}"), "shop.find_order", {"order": 1})

    assert desk.api(admin, "agents/support/risk").json() == raised
    assert [one["session"] for one in desk.api(admin, "sessions?skip=210").json()["sessions"]] == [raised["session"]]
    visit, seen, older = desk.visit(admin), [], ["agents/support"]
    while older:
        page = visit.get("/" + older[0].replace("&#38;", "&")).text
        seen += re.findall(r'id="session-(\w+)"', page)
        older = re.findall(r'href="([^"]+)" rel="next"', page)
    assert (len(set(seen)), seen[-1]) == (211, raised["session"])


def test_decisions_are_searched_page_by_page(desk: Desk) -> None:
    agent, auditor = desk.agent("support"), desk.operator("auditor")
    records = [desk.call(agent, "shop.find_order", {"order": order})["record"] for order in range(60)]
    read = desk.call(desk.agent("research"), "files.read_text_file", {"path": "docs/guide.md"})["record"]

    first = desk.api(auditor, "decisions?agent=support&since=1h&limit=40").json()
    second = desk.api(auditor, f"decisions?agent=support&limit=40&before={first['before']}").json()
    assert [hit["record"]["id"] for hit in first["decisions"] + second["decisions"]] == records[::-1]
    assert second["before"] is None
    for query in ["agnet=support", "limit=0", "since=never", "before=x"]:
        assert desk.api(auditor, f"decisions?{query}").status == 400, query
    assert until(lambda: desk.api(auditor, f"records/{read}").json()["outcome"])["status"] == "ok"

    visit = desk.visit(auditor)
    newest = visit.get("/decisions?agent=support").text
    older = visit.get("/" + re.findall(r'href="([^"]+)" rel="next"', newest)[0].replace("&#38;", "&")).text
    assert re.findall(r'href="decisions/([^"]+)"', newest + older) == records[::-1]


def test_an_upstream_that_fails_shows_as_down(desk: Desk) -> None:
    visit = desk.visit(desk.operator("admin"))
    until(lambda: ">connected<" in visit.get("/upstreams").text)
    manifest = (desk.bundle.folder / "callgate.toml").read_text()
    desk.bundle.write("callgate.toml", re.sub(r"command = .*", 'command = ["false"]', manifest))
    desk.bundle.run("reload")
    desk.call(desk.agent("research"), "files.read_text_file", {"path": "docs/guide.md"})
    until(lambda: ">down<" in visit.get("/upstreams").text)


def test_an_index_that_is_far_behind_shows_its_progress_and_holds_up_no_approval(desk: Desk) -> None:
    agent, admin = desk.agent("reporting"), desk.operator("admin")

    def fill(_: int) -> None:
        with closing(Api(desk.gateway, agent)) as api:
            for _ in range(700):
                api.decide("shop.find_order", {"order": 1})

    with ThreadPoolExecutor(32) as pool:
        list(pool.map(fill, range(32)))
    request = desk.call(desk.agent("support"), "shop.refund", REFUND)["approval"]
    visit = desk.visit(admin)

    def without_an_index() -> str:
        (desk.bundle.folder.parent / "state" / "index.sqlite").unlink(missing_ok=True)
        return visit.get("/decisions").text

    # `serve` may index the log again before the page is asked for.
    until(lambda: "Indexing the log" in without_an_index())
    assert "Approve once" in visit.get(f"/approvals/{request}").text
    until(lambda: "shop.refund" in visit.get("/decisions").text)
