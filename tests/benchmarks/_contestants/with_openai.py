import json
from contextlib import asynccontextmanager

from openai import AsyncOpenAI

SCHEMA = {"type": "object", "properties": {"n": {"type": "integer"}}, "required": ["n"]}


@asynccontextmanager
async def agent(url, tools):
    by_name = {tool.__name__: tool for tool in tools}
    specs = [
        {"type": "function", "function": {"name": name, "description": tool.__doc__, "parameters": SCHEMA}}
        for name, tool in by_name.items()
    ]

    async def prepare(messages):
        async def turn(prompt):
            messages.append({"role": "user", "content": prompt})
            while True:
                stream = await client.chat.completions.create(
                    model="bench", messages=messages, tools=specs, stream=True
                )
                deltas = [choice.delta async for chunk in stream for choice in chunk.choices]
                if not (calls := [call for delta in deltas for call in delta.tool_calls or ()]):
                    return "".join(delta.content or "" for delta in deltas)
                messages.append({"role": "assistant", "tool_calls": [call.model_dump() for call in calls]})
                for call in calls:
                    result = await by_name[call.function.name](**json.loads(call.function.arguments))
                    messages.append({"role": "tool", "tool_call_id": call.id, "content": result})

        return turn

    async with AsyncOpenAI(base_url=url, api_key="none") as client:
        yield prepare
