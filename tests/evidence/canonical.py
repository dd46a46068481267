"""RFC 8785, with the standard library alone."""

import json
import math
from decimal import Decimal


def canonical(value: object) -> str:
    if isinstance(value, dict):
        names = sorted(value, key=lambda name: name.encode("utf-16-be"))
        return "{" + ",".join(f"{canonical(name)}:{canonical(value[name])}" for name in names) + "}"
    if isinstance(value, list):
        return "[" + ",".join(map(canonical, value)) + "]"
    if isinstance(value, int | float) and not isinstance(value, bool):
        return _number(float(value))
    return json.dumps(value, ensure_ascii=False)


def _number(value: float) -> str:
    """As ECMAScript writes it."""
    if not math.isfinite(value):
        raise ValueError(f"{value} is no JSON number")
    exact = Decimal(repr(value)).normalize()
    if not exact:
        return "0"
    return format(exact, "f" if -7 < exact.adjusted() < 21 else "e")
