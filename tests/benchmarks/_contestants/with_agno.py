from contextlib import asynccontextmanager

from agno.agent import Agent
from agno.models.message import Message
from agno.models.openai import OpenAIChat


@asynccontextmanager
async def agent(url, tools):
    runner = Agent(model=OpenAIChat(id="bench", base_url=url, api_key="none"), tools=tools, telemetry=False)

    async def prepare(history):
        messages = [Message(**message) for message in history]

        async def turn(prompt):
            events = runner.arun([*messages, Message(role="user", content=prompt)], stream=True, stream_events=True)
            return "".join([event.content or "" async for event in events if event.event == "RunContent"])

        return turn

    yield prepare
