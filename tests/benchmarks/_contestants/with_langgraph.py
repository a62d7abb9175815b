from contextlib import asynccontextmanager

from langchain.agents import create_agent
from langchain_core.messages import convert_to_messages
from langchain_openai import ChatOpenAI


@asynccontextmanager
async def agent(url, tools):
    graph = create_agent(ChatOpenAI(model="bench", base_url=url, api_key="none"), tools)

    async def prepare(history):
        messages = convert_to_messages(history)

        async def turn(prompt):
            chunks = graph.astream({"messages": [*messages, ("user", prompt)]}, stream_mode="messages")
            return "".join([chunk.content async for chunk, source in chunks if source["langgraph_node"] == "model"])

        return turn

    yield prepare
