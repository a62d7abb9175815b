"""Shorthands for reading what a turn did."""

import json
from textwrap import dedent


async def events_of(turn):
    """Run a turn to its end, and give its events and its result."""
    async with turn:
        events = [event async for event in turn]
    return events, turn.result


def of_type(events, kind):
    return [event for event in events if event.type == kind]


async def printed(runtime, code, /, **options):
    """What a script printed, read as JSON. The script must succeed."""
    result = await runtime.run_script(dedent(code), **options)
    assert not result.is_error, result.text
    return json.loads(result.value)
