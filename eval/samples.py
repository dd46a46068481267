"""Makes a value that fits a JSON Schema, for the keywords that tool definitions commonly use.

A sample that does not fit is refused by the schema gate and counts as a failure, so a gap here cannot hide a fault.
"""

import math
import re

from driver import Json

TEXTS = ["sample", "a=b", "1", "sample/path", "A", "2030-01-02", "#aabbcc", "a" * 40]
FORMATS = {
    "date": "2030-01-02",
    "date-time": "2030-01-02T03:04:05Z",
    "email": "someone@example.com",
    "uri": "https://example.com/",
    "uuid": "00000000-0000-4000-8000-000000000000",
}


def arguments(schema: Json, *, optional: bool) -> Json:
    """Arguments for a tool: the required ones, or all. None is null, which a rule would read as absent."""
    properties = schema.get("properties", {})
    names = [*schema.get("required", []), *(properties if optional else [])]
    return {name: _value(properties.get(name, {}), schema) for name in names}


def _value(schema: Json | bool, root: Json) -> object:
    if isinstance(schema, bool):
        return TEXTS[0]
    if "$ref" in schema:
        target = root
        for key in schema["$ref"].split("/")[1:]:
            target = target[key]
        return _value(target, root)
    if "const" in schema:
        return schema["const"]
    if "enum" in schema:
        return next((choice for choice in schema["enum"] if choice is not None), None)
    for keyword in ("anyOf", "oneOf"):
        if keyword in schema:
            branch = next(branch for branch in schema[keyword] if branch.get("type") != "null")
            return _value({key: value for key, value in schema.items() if key != keyword} | branch, root)

    kinds = schema.get("type", "object" if "properties" in schema else "string")
    match kinds if isinstance(kinds, str) else next((kind for kind in kinds if kind != "null"), "null"):
        case "object":
            properties = schema.get("properties", {})
            return {name: _value(properties.get(name, {}), root) for name in schema.get("required", [])}
        case "array":
            leading = [_value(item, root) for item in schema.get("prefixItems", [])]
            return leading or [_value(schema.get("items", {}), root)] * max(1, schema.get("minItems", 1))
        case "integer" | "number":
            return _number(schema)
        case "boolean":
            return True
        case "string":
            return _text(schema)
        case _:
            return None


def _number(schema: Json) -> float:
    bounds = {"exclusiveMinimum": -math.inf, "exclusiveMaximum": math.inf} | schema
    low: float = bounds["minimum" if "minimum" in schema else "exclusiveMinimum"]
    high: float = bounds["maximum" if "maximum" in schema else "exclusiveMaximum"]
    inside = (number for number in (1, low + 1, high - 1) if low < number < high)
    return next(inside, low if "minimum" in schema else high if "maximum" in schema else (low + high) / 2)


def _text(schema: Json) -> str:
    if schema.get("format") in FORMATS:
        return FORMATS[schema["format"]]
    sized = [text.ljust(schema.get("minLength", 0), "a")[: schema.get("maxLength")] for text in TEXTS]
    return next((text for text in sized if re.search(schema.get("pattern", ""), text)), sized[0])
