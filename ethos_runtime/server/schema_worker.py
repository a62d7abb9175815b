"""Checks a value against a client's JSON Schema. As a program, it does so for the pair on its input.

Its argument is the seconds that it may take. It imports nothing of ours, so that it starts quickly.
"""

import json
import signal
import sys
from typing import Any

import jsonschema_rs


def problem_with(schema: Any, values: list[Any]) -> str:
    """What is wrong with the schema, or else with the first value that does not fit it. Empty if nothing is."""
    try:
        validator = jsonschema_rs.validator_for(schema, offline=True, validate_formats=True)
        for value in values:
            validator.validate(value)
    except jsonschema_rs.ValidationError as error:
        return f"{error.message[:1000]}, at {'.'.join(['$', *map(str, error.instance_path)])}"
    except (ValueError, jsonschema_rs.ReferencingError) as error:
        return str(error)[:1000]
    return ""


if __name__ == "__main__":
    signal.alarm(int(sys.argv[1]))
    json.dump(problem_with(*json.load(sys.stdin)), sys.stdout)
