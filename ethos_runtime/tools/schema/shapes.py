"""What a JSON Schema says about one place in the arguments, with its references and unions followed."""

import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from functools import cached_property
from typing import Any
from urllib.parse import unquote

Schema = Mapping[str, Any]

_EVERY_TYPE = frozenset({"string", "integer", "number", "boolean", "array", "object"})
_TYPE_NAMES = {str: "string", int: "integer", float: "number", bool: "boolean", list: "array", dict: "object"}
_OTHER_KEYS = ("additionalProperties", "unevaluatedProperties")
_DEPENDING = ("dependentRequired", "dependentSchemas", "dependencies")
_NAMING_KEYS = ("properties", "required", *_DEPENDING)
_BRANCHING = frozenset({"$ref", "allOf", "anyOf", "oneOf", "if", "then", "else", "dependentSchemas", "dependencies"})


class Shape:
    """A value here may fit any one of `options`. With none, nothing is known of it."""

    def __init__(self, options: Sequence[Any], root: Schema) -> None:
        self._options = [option for option in options if option is not False]
        self._root = root

    @cached_property
    def types(self) -> frozenset[str]:
        """The JSON types that are allowed. "null" is among them only where the schema names it."""
        return frozenset().union(*(self._types(option, ()) for option in self._options)) or _EVERY_TYPE

    def item(self, index: int) -> "Shape":
        """The shape of one item of an array."""
        found = []
        for part in self._array_parts:
            leading, rest = part.get("prefixItems", ()), part.get("items")
            if isinstance(rest, list):  # a tuple, as older drafts write it
                leading, rest = rest, part.get("additionalItems")
            if (schema := leading[index] if index < len(leading) else rest) is not None:
                found.append(schema)
        return Shape(found, self._root)

    def of_object(self, given: Mapping[str, Any]) -> "ObjectShape":
        return self._plain_object or self._object(given)

    def every_object_part(self) -> list[Schema]:
        """All that may describe an object here, whatever the object holds."""
        return [part for option in self._options for part in self._parts(option, "object", None, ())]

    def _object(self, given: Mapping[str, Any]) -> "ObjectShape":
        parts = [part for option in self._options for part in self._parts(option, "object", given, ())]
        return ObjectShape(parts, self._root)

    @cached_property
    def _plain_object(self) -> "ObjectShape | None":
        """The usual object has the same shape whatever it holds, so that is worked out once."""
        plain = all(isinstance(option, Mapping) and _BRANCHING.isdisjoint(option) for option in self._options)
        return self._object({}) if plain else None

    @cached_property
    def _array_parts(self) -> list[Schema]:
        return [part for option in self._options for part in self._parts(option, "array", {}, ())]

    def _types(self, schema: Any, followed: tuple[str, ...]) -> frozenset[str]:
        if not isinstance(schema, Mapping):
            return _EVERY_TYPE
        if named := schema.get("type"):
            return frozenset([named] if isinstance(named, str) else named)
        if choices := _choices(schema):
            return frozenset(_TYPE_NAMES.get(type(choice), "null") for choice in choices)
        if (reference := schema.get("$ref")) and reference not in followed:
            return self._types(self._target(reference), (*followed, reference))
        if union := _union(schema):
            return frozenset().union(*(self._types(member, followed) for member in union))
        for member in schema.get("allOf", ()):
            if (types := self._types(member, followed)) != _EVERY_TYPE:
                return types
        return _EVERY_TYPE

    def _parts(
        self, schema: Any, kind: str, given: Mapping[str, Any] | None, followed: tuple[str, ...]
    ) -> Iterator[Schema]:
        """The schema, and every schema within it that describes the same array or object."""
        if not isinstance(schema, Mapping):
            return
        yield schema
        inner = [*schema.get("allOf", ()), *(schema[word] for word in ("if", "then", "else") if word in schema)]
        for word in ("dependentSchemas", "dependencies"):
            inner += schema.get(word, {}).values()
        if (reference := schema.get("$ref")) and reference not in followed:
            inner.append(self._target(reference))
            followed = (*followed, reference)
        for member in inner:
            yield from self._parts(member, kind, given, followed)

        members = [
            list(self._parts(member, kind, given, followed))
            for member in _union(schema)
            if kind in self._types(member, followed)
        ]
        possible = [parts for parts in members if given is None or not parts or _could_be(given, parts[0], parts)]
        for parts in possible or members:
            yield from parts
            if "properties" not in schema and not any("properties" in part or "required" in part for part in parts):
                yield {"additionalProperties": True}  # this member takes any object

    def _target(self, reference: str) -> Any:
        """What a reference points at. One that is more than a path within the schema may allow anything."""
        with suppress(LookupError, ValueError, TypeError):
            start, *steps = unquote(reference).split("/")
            if start == "#":
                node: Any = self._root
                for step in steps:
                    node = node[int(step) if isinstance(node, list) else step.replace("~1", "/").replace("~0", "~")]
                return node
        return {"additionalProperties": True}


class ObjectShape:
    """The keys that an object may have."""

    def __init__(self, parts: Sequence[Schema], root: Schema) -> None:
        self._parts, self._root = parts, root
        self._values: dict[str, Shape | None] = {}
        self.required = [key for part in parts for key in part.get("required", ())]
        self.names = dict.fromkeys([*(key for part in parts for key in part.get("properties", ())), *self.required])

    def value(self, key: str) -> Shape | None:
        """The shape of a key's value, or None when the schema has no place for the key."""
        if key not in self.names:  # there is no end to such keys, so none is remembered
            return self._find_value(key)
        if key not in self._values:
            self._values[key] = self._find_value(key)
        return self._values[key]

    def _find_value(self, key: str) -> Shape | None:
        found = [part["properties"][key] for part in self._parts if key in part.get("properties", ())]
        if not found:
            patterns = [entry for part in self._parts for entry in part.get("patternProperties", {}).items()]
            found = [schema for pattern, schema in patterns if _matches(pattern, key)]
        if not found:
            found = [part[word] for part in self._parts for word in _OTHER_KEYS if part.get(word, False) is not False]
        has_place = found or key in self.names or key in self._in_rules or self._is_free_form()
        return Shape(found, self._root) if has_place else None

    @cached_property
    def _in_rules(self) -> set[str]:
        """Keys that are named only by a rule, such as one that forbids them. Dropping one would get round the rule."""
        parts = list(self._parts)
        for part in parts:  # it grows, since a `not` may hold another
            if isinstance(forbidden := part.get("not"), Mapping) and not any(forbidden is seen for seen in parts):
                parts += Shape([forbidden], self._root).every_object_part()
        keys = {key for part in parts for word in _NAMING_KEYS for key in part.get(word, ())}
        for needed in (needed for part in parts for word in _DEPENDING for needed in part.get(word, {}).values()):
            keys.update(needed if isinstance(needed, list) else ())
        return keys

    def _is_free_form(self) -> bool:
        # Empty `properties` at the top is a tool with no arguments. Further in, servers write it for "any object".
        at_top = bool(self._parts) and self._parts[0] is self._root
        return not any(
            part.get("properties") or (at_top and "properties" in part) or any(word in part for word in _OTHER_KEYS)
            for part in self._parts
        )


def _union(schema: Schema) -> list[Any]:
    return [*schema.get("anyOf", ()), *schema.get("oneOf", ())]


def _choices(schema: Any) -> Sequence[Any]:
    if not isinstance(schema, Mapping):
        return ()
    return [schema["const"]] if "const" in schema else schema.get("enum", ())


def _could_be(given: Mapping[str, Any], member: Schema, parts: Sequence[Schema]) -> bool:
    """False when a missing key, or a tag with another value, rules this member of a union out."""
    if any(_union(part) or "if" in part or "dependentSchemas" in part or "dependencies" in part for part in parts):
        parts = [member]  # the others may hold only in some cases
    for part in parts:
        if any(key not in given for key in part.get("required", ())):
            return False
        for key, schema in part.get("properties", {}).items():
            if given.get(key) is not None and (choices := _choices(schema)) and given[key] not in choices:
                return False
    return True


def _matches(pattern: str, key: str) -> bool:
    try:
        return re.search(pattern, key) is not None
    except re.error:  # JavaScript's dialect, which the validator knows
        return True
