"""`callgate import openapi`: what it drafts loads, is bounded, and is granted to nobody."""

import json
import tomllib

import pytest

from driver import Bundle, Json

DESCRIPTION = """
openapi: 3.1.0
info: { title: Inventory }
servers: [{ url: "https://{host}/v1/", variables: { host: { default: api.invalid } } }]
paths:
  /hosts:
    get:
      operationId: list-hosts
      summary: Hosts
      parameters:
        - { name: state, in: query, schema: { type: [string, "null"], enum: [on, off, null] } }
        - { name: "tag[]", in: query, explode: false, schema: { type: array, items: { type: string } } }
        - { name: callback_url, in: query, schema: { type: string } }
        - { name: offset, in: query, schema: { type: integer } }
        - { name: limit, in: query, schema: { type: integer, maximum: 50 } }
      responses:
        200:
          content:
            application/json:
              schema:
                properties: { total: { type: integer }, results: { items: { $ref: "#/components/schemas/Host" } } }
    post: {}
  /hosts/{host.id}:
    parameters: [{ name: host.id, in: path, schema: { type: integer, minimum: 1 } }]
    get:
      responses: { "200": { content: { application/json: { schema: { $ref: "#/components/schemas/Host" } } } } }
    delete: {}
  /circle: { get: { responses: { "200": { $ref: "#/paths/~1circle/get/responses/200" } } } }
  /remote: { get: { responses: { "200": { $ref: "other.yaml#/answer" } } } }
components:
  securitySchemes: { key: { type: apiKey, in: query, name: api_key } }
  schemas:
    Host:
      allOf:
        - $ref: "#/components/schemas/Host"
        - properties:
            id: { type: integer }
            password: { type: string }
            parent: { $ref: "#/components/schemas/Host" }
"""


def imported(bundle: Bundle, text: str) -> Json:
    report = bundle.report("import", "openapi", bundle.write("description", text), "--name", "inv")
    bundle.write("callgate.toml", report["manifest"])
    checked = bundle.report("check")
    assert (checked["tools"], checked["agents"]) == (len(report["tools"]), 0)
    return {**report, **tomllib.loads(report["manifest"])}


@pytest.mark.parametrize("text", [DESCRIPTION, "\ufeff" + DESCRIPTION.replace("\n", "\r\n")], ids=["plain", "windows"])
def test_reads_become_bounded_tools_and_the_rest_is_listed(bundle: Bundle, text: str) -> None:
    draft = imported(bundle, text)

    upstream, fields = draft["upstream"]["inv"], {"id": "id", "parent": "parent.id"}
    assert upstream["http"] == "https://api.invalid/v1"
    assert upstream["inject"] == {"query": {"api_key": {"env": "INV_CREDENTIAL"}}}
    tags = {"type": "array", "items": {"type": "string", "maxLength": 200}, "minItems": 1, "maxItems": 20}
    assert upstream["tool"]["list_hosts"]["params"] == {
        "state": {"type": "string", "enum": ["on", "off"], "required": False},
        "tag": {**tags, "required": False},
    }
    assert upstream["tool"]["list_hosts"]["request"] == {
        "path": "/hosts",
        "query": {"state": "{state}", "tag[]": {"value": "{tag}", "join": ","}, "limit": 50},
        "rows": "results",
        "fields": fields,
        "page": {"by": "offset", "param": "offset", "total": "total"},
    }
    assert upstream["tool"]["get_hosts_host_id"]["request"] == {"path": "/hosts/{host_id}", "fields": fields}
    left_out = [one["operation"] for one in draft["left_out"]]
    assert left_out == ["POST /hosts", "DELETE /hosts/{host.id}", "GET /circle", "GET /remote"]


def test_text_from_the_file_stays_text(bundle: Bundle) -> None:
    text = "x\"\\'''\r\n[agent.a]\ntools = ['inv.*']\x7f\x1b\u202e #"
    operation = {
        "operationId": text,
        "summary": text,
        "parameters": [{"name": text, "in": "query", "type": "string", "enum": [text]}],
        "responses": {"200": {"schema": {"properties": {text: {"type": "string"}}}}},
    }
    paths = {"/a": {"get": operation}, f"/{text}": {"get": operation, "put": {}}}
    draft = imported(bundle, json.dumps({"swagger": "2.0", "info": {"title": text}, "paths": paths}))

    (tool,) = draft["upstream"]["inv"]["tool"].values()
    assert [param["enum"] for param in tool["params"].values()] == [[text]]
    assert list(tool["request"]["query"]) == [text]
    assert all(line.isprintable() for line in draft["manifest"].split("\n"))


ALIASES = "a0: &a0 [x, x]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}, *a{n}]\n" for n in range(30))


@pytest.mark.parametrize(
    "text",
    ["", "openapi: 4.0", '{"a":' * 10_000, "- " * 10_000, ALIASES],
    ids=["empty", "4", "json", "yaml", "aliases"],
)
def test_a_file_that_cannot_be_used_is_named(bundle: Bundle, text: str) -> None:
    done = bundle.run("import", "openapi", bundle.write("description", text), status=2)

    assert "description: it " in done.stderr
    assert done.stdout == ""
