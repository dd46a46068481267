"""Stand-ins for a team's systems, with synthetic data: a database of tickets and events, and an inventory API."""

import json
import random
import sqlite3
import threading
from contextlib import closing
from datetime import UTC, datetime, timedelta
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import parse_qs, urlsplit

SITES = ["waw", "krk", "gdn", "poz"]
HOSTS = [(f"{site}-{kind}-{n:02}", site) for site in SITES for kind in ("sw", "srv") for n in range(1, 7)]
DOWN = {"waw-sw-03", "krk-srv-02", "gdn-sw-05", "poz-sw-01"}
FAULTS = ["Link is flapping", "Brak łączności", "Disk is almost full", "Wysoka temperatura", "Backup failed"]
PAGE = 20


def make_database(path: Path) -> None:
    dice, now = random.Random(1), datetime.now(UTC)

    def within(days: int) -> str:
        return f"{now - timedelta(seconds=dice.randrange(days * 86400)):%Y-%m-%dT%H:%M:%SZ}"

    with closing(sqlite3.connect(path)) as db, db:
        db.execute("CREATE TABLE tickets (id INTEGER PRIMARY KEY, host, site, title, status, opened, reporter)")
        db.execute("CREATE TABLE events (host, site, message, severity, at)")
        for number in range(1, 401):
            status, reporter = "open" if number % 9 == 1 else "closed", f"customer{number}@mail.example.com"
            ticket = (number, *HOSTS[(number - 1) * 7 % len(HOSTS)], dice.choice(FAULTS), status, within(90), reporter)
            db.execute("INSERT INTO tickets VALUES (?, ?, ?, ?, ?, ?, ?)", ticket)
        events = [(*dice.choice(HOSTS), dice.choice(FAULTS), dice.randint(1, 5), within(30)) for _ in range(3000)]
        db.executemany("INSERT INTO events VALUES (?, ?, ?, ?, ?)", events)


def start_inventory(token: str) -> ThreadingHTTPServer:
    hosts = [
        {"name": name, "site": {"slug": site}, "address": f"192.0.2.{n}", "state": "down" if name in DOWN else "up"}
        for n, (name, site) in enumerate(HOSTS, 1)
    ]

    class Inventory(BaseHTTPRequestHandler):
        def do_GET(self) -> None:
            if self.headers["Authorization"] != f"Token {token}":
                self.send_error(401)
                return
            start = int(parse_qs(urlsplit(self.path).query).get("offset", ["0"])[0])
            following = f"/api/hosts?offset={start + PAGE}" if start + PAGE < len(hosts) else None
            body = json.dumps({"results": hosts[start : start + PAGE], "next": following}).encode()
            self.send_response(200)
            self.send_header("Content-Type", "application/json")
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body)

        def log_message(self, format: str, *arguments: object) -> None:
            pass

    server = ThreadingHTTPServer(("127.0.0.1", 0), Inventory)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    return server
