"""callgate in front of a Streamable HTTP server on the official Python SDK, with and without TLS."""

import subprocess
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from datetime import UTC, datetime, timedelta
from ipaddress import ip_address
from pathlib import Path

import anyio
import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat

from driver import Bundle, Json, listening
from rig import decision, eventually, json_lines, over_stdio, python_server, text

pytestmark = pytest.mark.anyio

MANIFEST = """
[upstream.remote]
url = "URL"
tool.add = { effect = "read" }
tool.count = { effect = "read" }
tool.wait = { effect = "read" }

[agent.worker]
tools = ["remote.*"]
"""

STARTED, CANCELLED = {"tool": "wait", "state": "started"}, {"tool": "wait", "state": "cancelled"}

each_kind_of_reply = pytest.mark.parametrize("replies", ["sse", "json"])


class Upstream:
    """The server, named in the bundle's manifest. It keeps its port when it is started again."""

    def __init__(self, bundle: Bundle, log: Path, running: ExitStack) -> None:
        self._bundle, self._log, self._running = bundle, log, running
        self._port = "0"
        self._process: subprocess.Popen[bytes] | None = None

    def start(self, replies: str = "sse", tls: Path | None = None) -> None:
        flags = ["--port", self._port, "--replies", replies, *(["--tls", tls] if tls else [])]
        server = listening(python_server("http_upstream", self._log, *flags), self._log.parent)
        self._process, address = self._running.enter_context(server)
        self._port = address.rpartition(":")[2]
        self._bundle.write("callgate.toml", MANIFEST.replace("URL", f"{'https' if tls else 'http'}://{address}/mcp"))

    def kill(self) -> None:
        self._process.kill()
        self._process.wait()

    def events(self) -> list[Json]:
        return json_lines(self._log)


@pytest.fixture
def upstream(bundle: Bundle, tmp_path: Path) -> Iterator[Upstream]:
    with ExitStack() as running:
        yield Upstream(bundle, tmp_path / "events.jsonl", running)


@each_kind_of_reply
async def test_a_call_and_its_result_keep_their_digits(
    bundle: Bundle, upstream: Upstream, connect: Callable, replies: str
) -> None:
    upstream.start(replies)
    bundle.run("pin")
    async with connect("worker") as client:
        invalid = await client.call_tool("add", {"a": "one", "b": 2})
        result = await client.call_tool("add", {"a": 2**53 + 1, "b": 2})

    assert decision(invalid)["reason"] == "schema-invalid"
    assert result.structured_content == {"result": 2**53 + 3}
    assert upstream.events() == [{"tool": "add", "a": 2**53 + 1, "b": 2}]
    bundle.audit(decisions=2)


async def test_progress_is_relayed_while_the_call_runs(
    bundle: Bundle, upstream: Upstream, connect: Callable, tmp_path: Path
) -> None:
    upstream.start()
    bundle.run("pin")
    # The tool answers only after the client has seen its last step, so progress that is held back would hang.
    seen, all_seen = [], tmp_path / "all-seen"

    async def on_progress(progress: float, total: float | None, message: str | None) -> None:
        seen.append((progress, total, message))
        if progress == total:
            all_seen.touch()

    async with connect("worker") as client:
        result = await client.call_tool("count", {"steps": 3, "until": str(all_seen)}, progress_callback=on_progress)

    assert text(result) == "counted"
    assert seen == [(1, 3, "step 1"), (2, 3, "step 2"), (3, 3, "step 3")]


@each_kind_of_reply
async def test_cancellation_reaches_the_server(
    bundle: Bundle, upstream: Upstream, connect: Callable, replies: str
) -> None:
    upstream.start(replies)
    bundle.run("pin")
    async with connect("worker") as client:
        async with anyio.create_task_group() as calls:
            calls.start_soon(client.call_tool, "wait")
            await eventually(lambda: upstream.events() == [STARTED])
            calls.cancel_scope.cancel()
        await eventually(lambda: upstream.events() == [STARTED, CANCELLED])
        assert text(await client.call_tool("add", {"a": 1, "b": 2})) == "3"

    bundle.audit(decisions=2)


@each_kind_of_reply
async def test_calls_go_on_after_the_upstream_restarts_and_none_runs_twice(
    bundle: Bundle, upstream: Upstream, replies: str
) -> None:
    upstream.start(replies)
    bundle.run("pin")
    async with over_stdio(bundle, "worker") as client:
        assert text(await client.call_tool("add", {"a": 1, "b": 0})) == "1"

        upstream.kill()
        upstream.start(replies)
        assert text(await client.call_tool("add", {"a": 2, "b": 0})) == "2"

        upstream.kill()
        while_down = await client.call_tool("add", {"a": 3, "b": 0})
        assert decision(while_down)["outcome"] == "error"
        assert "did not run" in text(while_down)

        upstream.start(replies)
        assert text(await client.call_tool("add", {"a": 4, "b": 0})) == "4"

    assert [event["a"] for event in upstream.events()] == [1, 2, 4]
    bundle.audit(decisions=4)


@each_kind_of_reply
async def test_a_call_whose_upstream_dies_has_an_unknown_outcome(
    bundle: Bundle, upstream: Upstream, replies: str
) -> None:
    upstream.start(replies)
    bundle.run("pin")

    async def kill_once_started() -> None:
        await eventually(lambda: upstream.events() == [STARTED])
        upstream.kill()

    async with over_stdio(bundle, "worker") as client, anyio.create_task_group() as tasks:
        tasks.start_soon(kill_once_started)
        fields = decision(await client.call_tool("wait"))

    assert (fields["decision"], fields["outcome"]) == ("allow", "unknown")


async def test_an_https_upstream_is_called_only_while_its_authority_is_trusted(
    bundle: Bundle, upstream: Upstream, tmp_path: Path
) -> None:
    authority, server = issue_certificates(tmp_path / "trusted")
    other_authority, _ = issue_certificates(tmp_path / "other")
    upstream.start(tls=server)
    system = {name: value for name, value in bundle.env.items() if name not in ("SSL_CERT_FILE", "SSL_CERT_DIR")}

    bundle.env = system | {"SSL_CERT_FILE": str(authority)}
    bundle.run("pin")
    async with over_stdio(bundle, "worker") as client:
        assert text(await client.call_tool("add", {"a": 1, "b": 2})) == "3"

    for untrusting in (system, system | {"SSL_CERT_FILE": str(other_authority)}):
        bundle.env = untrusting
        assert "certificate" in bundle.run("pin", status=1).stderr
        async with over_stdio(bundle, "worker") as client:
            assert "did not run" in text(await client.call_tool("add", {"a": 3, "b": 4}))

    assert upstream.events() == [{"tool": "add", "a": 1, "b": 2}]


def issue_certificates(folder: Path) -> tuple[Path, Path]:
    """Makes a throwaway authority. Returns its certificate, and a loopback server's certificate with its key."""
    authority_key, server_key = ec.generate_private_key(ec.SECP256R1()), ec.generate_private_key(ec.SECP256R1())
    now = datetime.now(UTC)

    def issue(subject: str, key: ec.EllipticCurvePrivateKey, extension: x509.ExtensionType) -> bytes:
        builder = x509.CertificateBuilder(
            issuer_name=x509.Name.from_rfc4514_string("CN=Test authority"),
            subject_name=x509.Name.from_rfc4514_string(f"CN={subject}"),
            public_key=key.public_key(),
            serial_number=x509.random_serial_number(),
            not_valid_before=now - timedelta(hours=1),
            not_valid_after=now + timedelta(hours=1),
        )
        signed = builder.add_extension(extension, critical=False).sign(authority_key, hashes.SHA256())
        return signed.public_bytes(Encoding.PEM)

    folder.mkdir()
    authority, server = folder / "authority.pem", folder / "server.pem"
    authority.write_bytes(issue("Test authority", authority_key, x509.BasicConstraints(ca=True, path_length=0)))
    loopback = x509.SubjectAlternativeName([x509.IPAddress(ip_address("127.0.0.1"))])
    secret = server_key.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, NoEncryption())
    server.write_bytes(issue("Test server", server_key, loopback) + secret)
    return authority, server
