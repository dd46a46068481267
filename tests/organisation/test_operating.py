"""TLS, metrics, traces, logs and the OpenAPI descriptions, each read by a library that others wrote."""

import base64
import json
import re
import ssl
import subprocess
import sys
from collections.abc import Callable
from datetime import UTC, datetime, timedelta
from http.server import BaseHTTPRequestHandler
from pathlib import Path

import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from google.protobuf.json_format import ParseDict  # type: ignore[import-untyped]
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from prometheus_client.openmetrics.parser import text_string_to_metric_families

from driver import ROOT, Bundle, Json
from organisation.office import Node, send, stand_in
from rig import until

MANIFEST = """
[upstream.app]
in_process = true
tool.read = { effect = "read" }
tool.pay = { effect = "write", approval = true }
[upstream.db]
sqlite = "empty.db"
[upstream.db.tool.find]
effect = "read"
description = "Fails, and quotes its argument"
statement = "SELECT json_extract('{}', :path) AS found"
params.path = { type = "string" }
[agent.a]
tools = ["*"]
"""


@pytest.fixture(autouse=True)
def _manifest(bundle: Bundle) -> None:
    bundle.write("callgate.toml", MANIFEST)
    bundle.write("empty.db", "")


def certify(bundle: Bundle) -> ssl.SSLContext:
    """Writes a new pair, and returns a client that trusts only it."""
    key, now = ec.generate_private_key(ec.SECP256R1()), datetime.now(UTC)
    name = x509.Name.from_rfc4514_string("CN=localhost")
    builder = x509.CertificateBuilder(
        name, name, key.public_key(), x509.random_serial_number(), now - timedelta(1), now + timedelta(1)
    )
    signed = builder.add_extension(x509.SubjectAlternativeName([x509.DNSName("localhost")]), critical=False).sign(
        key, hashes.SHA256()
    )
    pem = serialization.Encoding.PEM
    bundle.write(
        "key.pem", key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()).decode()
    )
    return ssl.create_default_context(cafile=bundle.write("cert.pem", signed.public_bytes(pem).decode()))


def test_both_listeners_take_up_a_new_certificate_and_keep_it_over_a_bad_one(
    bundle: Bundle, node: Callable[..., Node]
) -> None:
    first, only = certify(bundle), node("--tls-cert", "cert.pem", "--tls-key", "key.pem")
    only.start()
    urls = [
        url.replace("http://127.0.0.1", "https://localhost")
        for url in (f"{only.url}/healthz", f"{only.console}/signin")
    ]

    def serves(trust: ssl.SSLContext) -> bool:
        try:
            return all(send(url, tls=trust).status == 200 for url in urls)
        except ssl.SSLError:
            return False

    assert serves(first)
    form, origin = f"token={bundle.run('operator', 'issue', 'ewa').stdout.strip()}", urls[1].removesuffix("/signin")
    assert send(urls[1], body=form, tls=first, origin=origin).headers["set-cookie"].endswith("; Secure")
    second = certify(bundle)
    until(lambda: serves(second))
    assert not serves(first)
    bundle.write("key.pem", "half-written")
    until(lambda: serves(second) and "the old certificate stays" in only.log.read_text())
    assert "cannot read a key" in bundle.run("serve", *only.flags, status=2).stderr


def test_metrics_count_what_happened_and_the_deployment_files_name_real_ones(
    bundle: Bundle, node: Callable[..., Node]
) -> None:
    only, token = node(), bundle.token("a")
    only.start()
    for tool in ("app.read", "app.read", "app.pay", "app.other"):
        only.decide(token, tool)
    send(f"{only.url}/v1/calls", token, {"tool": "db.find", "arguments": {"path": "$"}})
    send(f"{only.url}/v1/tools")
    text = send(f"{only.metrics}/metrics").text
    samples = [sample for family in text_string_to_metric_families(text) for sample in family.samples]  # type: ignore[no-untyped-call]

    def value(name: str, **labels: str) -> float:
        return float(
            sum(one.value for one in samples if one.name == f"callgate_{name}" and labels.items() <= one.labels.items())
        )

    assert [
        value("decisions_total", decision="allow"),
        value("decisions_total", gate="scope", reason="scope-tool"),
    ] == [3, 1]
    assert [value("pending_approvals"), value("store_up"), value("upstream_up", upstream="db")] == [1, 1, 1]
    assert value("flush_seconds_count") >= 5
    assert all(
        value("gate_seconds_count", gate=gate) for gate in ("schema", "scope", "policy", "data", "risk", "approval")
    )
    assert send(f"{only.url}/metrics").status == 404
    used = {
        name
        for file in ("alerts.yml", "grafana.json")
        for name in re.findall(r"callgate_\w+", (ROOT / "deploy" / file).read_text())
    }
    assert used - {sample.name for sample in samples} == {"callgate_mirror_age_seconds"}


def test_a_span_continues_the_callers_trace_and_no_argument_is_in_spans_or_logs(
    bundle: Bundle, node: Callable[..., Node]
) -> None:
    exports: list[Json] = []

    def collect(request: BaseHTTPRequestHandler, body: bytes) -> tuple[int, dict[str, str], object]:
        exports.extend([json.loads(body)] if (request.path, request.headers["key"]) == ("/v1/traces", "a b") else [])
        return 200, {}, {}

    only, token, trace, parent = node(), bundle.token("a", "--user", "żaneta"), "ab" * 16, "cd" * 8
    with stand_in(collect) as url:
        only.env = {
            "OTEL_EXPORTER_OTLP_ENDPOINT": url,
            "OTEL_EXPORTER_OTLP_HEADERS": "key=a%20b",
            "CALLGATE_LOG_FORMAT": "json",
        }
        only.start()
        for flags in ("00", "01"):
            call = {"tool": "db.find", "arguments": {"path": "synthetic-argument"}}
            answer = send(f"{only.url}/v1/calls", token, call, traceparent=f"00-{trace}-{parent}-{flags}").json
        until(lambda: exports)
    [span] = exports[0]["resourceSpans"][0]["scopeSpans"][0]["spans"]
    assert (span["traceId"], span["parentSpanId"], span["name"]) == (trace, parent, "tools/call db.find")
    assert {"key": "callgate.record", "value": {"stringValue": answer["record"]}} in span["attributes"]
    # OTLP's JSON differs from protobuf's only in writing ids as hex.
    span.update(
        {key: base64.b64encode(bytes.fromhex(span[key])).decode() for key in ("traceId", "spanId", "parentSpanId")}
    )
    assert ParseDict(exports[0], ExportTraceServiceRequest()).resource_spans[0].scope_spans[0].spans[0].status.code == 2
    lines = [json.loads(line) for line in only.log.read_text().splitlines()]
    assert any(line["level"] == "WARN" and "failed" in line["message"] for line in lines)
    assert not re.search(f"synthetic-argument|żaneta|{token}", json.dumps([lines, exports], ensure_ascii=False))


@pytest.mark.parametrize("side", ["agents", "operators"])
def test_schemathesis_finds_no_fault(bundle: Bundle, node: Callable[..., Node], side: str) -> None:
    only, agent = node(), bundle.token("a")
    only.start()
    only.decide(agent, "app.pay")
    operator = bundle.run("operator", "issue", "ewa", "--role", "admin").stdout.strip()
    url, token = (only.url, agent) if side == "agents" else (f"{only.console}/api", operator)
    checks = (
        "not_a_server_error,status_code_conformance,content_type_conformance,response_schema_conformance,ignored_auth"
    )
    command = [str(Path(sys.executable).with_name("schemathesis")), "run", f"{url}/openapi.json", "--checks", checks]
    command += [
        "--header",
        f"Authorization: Bearer {token}",
        "--max-examples",
        "25",
        "--seed",
        "1",
        "--phases",
        "examples,coverage,fuzzing",
    ]
    done = subprocess.run(command, cwd=bundle.folder.parent, capture_output=True, text=True, timeout=600, check=False)
    assert done.returncode == 0, done.stdout + done.stderr
    print(done.stdout[-700:])
