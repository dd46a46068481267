"""The operations example as a bundle, with its stand-in systems running."""

from collections.abc import Iterator
from contextlib import contextmanager

from driver import ROOT, Bundle
from systems import make_database, start_inventory


@contextmanager
def operations(bundle: Bundle, model: str = "http://127.0.0.1:9/v1") -> Iterator[None]:
    bundle.env["INVENTORY_TOKEN"] = "synthetic"
    inventory = start_inventory(bundle.env["INVENTORY_TOKEN"])
    make_database(bundle.folder / "ops.db")
    manifest = (ROOT / "examples" / "operations" / "callgate.toml").read_text(encoding="utf-8")
    manifest = manifest.replace(":8790", f":{inventory.server_port}").replace("http://127.0.0.1:8080/v1", model)
    bundle.write("callgate.toml", manifest)
    try:
        yield
    finally:
        inventory.shutdown()
        inventory.server_close()
