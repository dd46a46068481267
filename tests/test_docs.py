"""The manifests and rules that the manual shows, as they are written there."""

import re

import pytest

from driver import ROOT, Bundle
from rig import node_peer

LAUNCHER = '"npx", "-y", "@modelcontextprotocol/server-filesystem"'


def blocks(page: str, language: str) -> list[str]:
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)


@pytest.mark.parametrize(("manifest", "rules"), [("README.md", "README.md"), ("docs/manifest.md", "docs/rules.md")])
def test_the_examples_pin_and_load_without_a_warning(bundle: Bundle, manifest: str, rules: str) -> None:
    text = blocks(manifest, "toml")[0].replace(LAUNCHER, f'"{node_peer("mcp-server-filesystem")}"')
    bundle.write("callgate.toml", text)
    bundle.write("rules.cedar", blocks(rules, "cedar")[0])
    bundle.run("pin")

    assert '"warnings":[]' in bundle.run("check", "--json").stdout


@pytest.mark.parametrize(
    "page",
    [
        "docs/mcp.md",
        "docs/data.md",
        "docs/approvals.md",
        "docs/risk.md",
        "docs/log.md",
        "docs/sources.md",
        "docs/assistant.md",
        "docs/shell.md",
        "docs/identity.md",
        "docs/operations.md",
        "docs/databases.md",
        "docs/http-sources.md",
    ],
)
def test_examples_that_need_other_servers_lack_only_their_lock(bundle: Bundle, page: str) -> None:
    for text in blocks(page, "toml"):
        bundle.write("callgate.toml", text)
        status = 1 if "tool." in text and not re.search("in_process|statement|request", text) else 0
        errors = re.findall(r"^error: .*", bundle.run("check", status=status).stderr, re.MULTILINE)

        assert all(error.endswith("is not pinned") for error in errors), errors
