"""Checks values against a stranger's JSON Schema. As a program, it does so for the pair on its input.

Its argument is the seconds that it may take. It imports nothing of ours, so that it starts quickly.
"""

import json
import signal
import sys
from typing import Any

import jsonschema_rs


def problems_with(schema: Any, values: list[Any]) -> list[str]:
    """What is wrong with the schema, and then with each value. A text is empty if nothing is."""
    try:
        validator = jsonschema_rs.validator_for(schema, offline=True, validate_formats=True)
    except (ValueError, jsonschema_rs.ReferencingError) as error:
        return [_in_words(error)] * (1 + len(values))
    return ["", *(_problem_with(validator, value) for value in values)]


def _problem_with(validator: Any, value: Any) -> str:
    try:
        validator.validate(value)
    except (ValueError, jsonschema_rs.ReferencingError) as error:
        return _in_words(error)
    return ""


def _in_words(error: Exception) -> str:
    if isinstance(error, jsonschema_rs.ValidationError):
        return f"{error.message[:1000]}, at {'.'.join(['$', *map(str, error.instance_path)])}"
    return str(error)[:1000]


if __name__ == "__main__":
    signal.alarm(int(sys.argv[1]))
    json.dump(problems_with(*json.load(sys.stdin)), sys.stdout)
