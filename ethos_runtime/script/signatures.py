"""Spells tools as functions, with the shapes of their arguments and results."""

import re
from collections import Counter
from collections.abc import Iterable, Mapping
from typing import Any

from ..text import to_json
from ..tools import Tool

_TYPE_NAMES = {"string": "str", "integer": "int", "number": "float", "boolean": "bool", "null": "None"}
_MAX_DEPTH = 6
# References let a small schema stand for an enormous one.
_MAX_STEPS = 2_000
# A shorter shape costs less to repeat than to name.
_NAMED_FROM_CHARS = 30


def function_name(tool: str) -> str:
    return tool.replace("-", "_")


def signature(tool: Tool) -> str:
    """The tool's signature with every shape spelled out, so that it needs no definitions beside it."""
    shapes = Shapes()
    return f"{tool.name}({shapes.arguments(tool)}) -> {'data' if tool.data_schema else 'value'}: {shapes.result(tool)}"


class Shapes:
    """Spells tools' schemas. A shape that these results and arguments repeat gets a name, and is in `definitions`.

    With `terse`, a member's type is left out if it is str.
    """

    def __init__(self, results: Iterable[Tool] = (), arguments: Iterable[Tool] = (), *, terse: bool = False) -> None:
        self._terse = terse
        self._uses: Counter[str] = Counter()
        self._names: dict[str, str] = {}
        self.definitions: dict[str, str] = {}
        self._within: list[str] = []
        self._steps = 0
        self._is_counting = True
        for tool in results:
            self.result(tool)
        for tool in arguments:
            self.arguments(tool)
        self._is_counting = False

    def arguments(self, tool: Tool) -> str:
        self._steps = 0
        return self._members(tool.input_schema, tool.input_schema, 0)

    def result(self, tool: Tool) -> str:
        """What the function gives."""
        if not (schema := tool.data_schema):
            return "str"
        if key := tool.value_key:
            members = {key: {"type": "string"}, **schema.get("properties", {})}
            schema = {**schema, "properties": members, "required": [key, *schema.get("required", ())]}
        self._steps = 0
        return self._shape(schema, schema, tool.name, 0)

    def _members(self, schema: Mapping[str, Any], root: Mapping[str, Any], depth: int) -> str:
        members = []
        for name, inner in schema.get("properties", {}).items():
            shape, mark = self._shape(inner, root, name, depth + 1), "" if name in schema.get("required", ()) else "?"
            if self._terse and isinstance(inner, Mapping) and inner.get("default") is True:
                members.append(f"{name}=True")  # which nobody would guess
                continue
            members.append(name + mark if self._terse and shape == "str" else f"{name}{mark}: {shape}")
        return ", ".join(members)

    def _shape(self, schema: Any, root: Mapping[str, Any], label: str, depth: int) -> str:
        """`label` is the name of whatever holds it."""
        self._steps += 1
        if not isinstance(schema, Mapping) or depth > _MAX_DEPTH or self._steps > _MAX_STEPS:
            return "any"
        if reference := re.fullmatch(r"#/(\$defs|definitions)/(.+)", str(schema.get("$ref"))):
            return self._referred(root.get(reference[1], {}).get(reference[2]), root, reference[2], depth)
        if "enum" in schema:
            return " | ".join(map(to_json, schema["enum"]))
        if options := schema.get("anyOf") or schema.get("oneOf"):
            return " | ".join(self._shape(option, root, label, depth + 1) for option in options)
        kind = schema.get("type")
        if isinstance(kind, list):
            return " | ".join(self._shape({**schema, "type": one}, root, label, depth + 1) for one in kind)
        if kind == "array":
            return (
                f"[{self._shape(schema.get('items'), root, re.sub('ies$', 'y', label).removesuffix('s'), depth + 1)}]"
            )
        if schema.get("properties"):
            return self._object(schema, root, label, depth)
        if kind == "object":
            return f"{{str: {self._shape(schema.get('additionalProperties'), root, label, depth + 1)}}}"
        return _TYPE_NAMES.get(str(kind), "any")

    def _referred(self, schema: Any, root: Mapping[str, Any], name: str, depth: int) -> str:
        """A type that holds itself goes by its name there."""
        if name in self._within and not self._is_counting:
            return name
        self._within.append(name)
        try:
            return self._shape(schema, root, name, depth + 1)
        finally:
            self._within.pop()

    def _object(self, schema: Mapping[str, Any], root: Mapping[str, Any], label: str, depth: int) -> str:
        key = to_json([schema["properties"], schema.get("required")]) if self._is_counting or self._uses else ""
        if self._is_counting:
            self._uses[key] += 1
            if self._uses[key] > 1:
                return ""  # its members are spelled once, so they count once
        if key in self._names:
            return self._names[key]
        spelled = f"{{{self._members(schema, root, depth)}}}"
        if self._is_counting or self._uses[key] < 2 or len(spelled) < _NAMED_FROM_CHARS:
            return spelled
        name = "".join(word[:1].upper() + word[1:] for word in re.findall(r"[^\W_]+", label)) or "Item"
        name += str(len(self.definitions) + 1) if name in self.definitions else ""
        self._names[key], self.definitions[name] = name, spelled
        return name
