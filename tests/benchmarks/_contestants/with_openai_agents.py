from contextlib import asynccontextmanager

from agents import Agent, OpenAIChatCompletionsModel, Runner, function_tool, set_tracing_disabled
from openai import AsyncOpenAI


@asynccontextmanager
async def agent(url, tools):
    set_tracing_disabled(True)

    async def prepare(history):
        async def turn(prompt):
            result = Runner.run_streamed(runner, [*history, {"role": "user", "content": prompt}], max_turns=20)
            async for _ in result.stream_events():
                pass
            return result.final_output

        return turn

    async with AsyncOpenAI(base_url=url, api_key="none") as client:
        model = OpenAIChatCompletionsModel("bench", client)
        runner = Agent(name="bench", model=model, tools=[function_tool(tool) for tool in tools])
        yield prepare
