"""An agent loop on the official Anthropic SDK: python own_loop_anthropic.py "Which module is the largest?"."""

import asyncio
import sys

from anthropic import AsyncAnthropic

from ethos_runtime import create_agent_tools

MAX_STEPS = 20


async def run(tools, call):
    result = await tools.call_tool(call.name, call.input)
    images = [
        {"type": "image", "source": {"type": "base64", "media_type": image.media_type, "data": image.base64}}
        for image in result.images
    ]
    content = images or [{"type": "text", "text": result.text}]
    return {"type": "tool_result", "tool_use_id": call.id, "content": content, "is_error": result.is_error}


async def answer(question):
    messages = [{"role": "user", "content": question}]
    async with AsyncAnthropic() as client, create_agent_tools(".", read_only=True, code_mode=True) as tools:
        for _ in range(MAX_STEPS):
            reply = await client.messages.create(
                model="claude-sonnet-4-6", max_tokens=4096, messages=messages, tools=tools.anthropic_tools()
            )
            if not (calls := [block for block in reply.content if block.type == "tool_use"]):
                return "".join(block.text for block in reply.content if block.type == "text")
            results = await asyncio.gather(*(run(tools, call) for call in calls))
            messages += [{"role": "assistant", "content": reply.content}, {"role": "user", "content": results}]
    return f"No answer after {MAX_STEPS} steps."


if __name__ == "__main__":
    print(asyncio.run(answer(sys.argv[1])))
