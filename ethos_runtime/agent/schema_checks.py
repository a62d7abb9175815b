"""Holds an answer to the JSON Schema that a client or a script sent."""

import asyncio
import json
import re
import sys
from asyncio.subprocess import DEVNULL, PIPE
from contextlib import suppress
from typing import Any

from ..errors import ConfigError
from .output import JsonSchema

_MOST_CHARS = 200_000
# A check takes at most the schema's size times the value's, unless the schema has one of these.
_MAY_TAKE_FOR_EVER = re.compile(r'"(\$ref|\$dynamicRef|\$recursiveRef|pattern\w*|unevaluated\w+|regex)"')
_MOST_CHARS_ON_THE_LOOP, _MOST_WORK_ON_THE_LOOP = 10_000, 5_000_000
_MOST_PROCESSES = 4
_SECONDS = 5


class SchemaChecks:
    """A few lines of schema can keep a validator busy for years, so such a check runs in a process that is timed."""

    def __init__(self) -> None:
        self._processes = asyncio.Semaphore(_MOST_PROCESSES)

    async def output_for(self, schema: dict[str, Any]) -> JsonSchema:
        """Raises ConfigError for a schema that no answer could be checked against."""
        if (size := len(json.dumps(schema))) > _MOST_CHARS:
            raise ConfigError(f"The JSON Schema has {size:,} characters, and the limit is {_MOST_CHARS:,}.")
        if problem := (await self._problems_with(schema, []))[0]:
            error = ConfigError(f"The JSON Schema cannot be used: {problem}.")
            error.public = str(error)  # what looks like a path or an address in it is the sender's own pointer
            raise error
        # The values that come while a process is at work share the next one, since starting it is most of the cost.
        waiting: dict[object, Any] = {}
        problems: dict[object, str] = {}
        checking = asyncio.Lock()

        async def problem_with(value: Any) -> str:
            waiting[ticket := object()] = value
            async with checking:
                if ticket not in problems:
                    taken = {ticket: value} | waiting
                    waiting.clear()
                    found = await self._problems_with(schema, list(taken.values()))
                    problems.update(zip(taken, found[1:], strict=True))
            return problems.pop(ticket)

        return JsonSchema(schema, problem_with)

    async def _problems_with(self, schema: dict[str, Any], values: list[Any]) -> list[str]:
        from . import schema_worker

        text = json.dumps(schema)
        is_small = (
            len(text) <= _MOST_CHARS_ON_THE_LOOP and len(text) * len(json.dumps(values)) <= _MOST_WORK_ON_THE_LOOP
        )
        if is_small and not _MAY_TAKE_FOR_EVER.search(text):
            return schema_worker.problems_with(schema, values)
        async with self._processes:
            command = sys.executable, "-P", schema_worker.__file__, str(_SECONDS)
            process = await asyncio.create_subprocess_exec(*command, stdin=PIPE, stdout=PIPE, stderr=DEVNULL)
            try:
                answer, _ = await process.communicate(json.dumps([schema, values]).encode())
            finally:
                with suppress(ProcessLookupError):
                    process.kill()
                await process.wait()
        if process.returncode:
            raise ConfigError(f"The JSON Schema could not be checked within {_SECONDS} s. Simplify it.")
        return list(json.loads(answer))
