"""An agent on the OpenAI Agents SDK whose tools come through callgate. Usage: agent.py MODEL_URL MODEL QUESTION"""

import asyncio
import os
import sys

from agents import Agent, OpenAIChatCompletionsModel, Runner, set_tracing_disabled
from agents.mcp import MCPServerStreamableHttp
from openai import AsyncOpenAI


async def main(model_url: str, model: str, question: str) -> None:
    set_tracing_disabled(True)
    client = AsyncOpenAI(base_url=model_url, api_key=os.environ.get("OPENAI_API_KEY", "none"))
    url, token = os.environ.get("CALLGATE_URL", "http://127.0.0.1:8787"), os.environ["CALLGATE_TOKEN"]
    # Longer than the 45 s for which a call may wait for approval.
    gate = MCPServerStreamableHttp(
        {"url": f"{url}/mcp", "headers": {"Authorization": f"Bearer {token}"}}, client_session_timeout_seconds=60
    )
    async with gate:
        agent = Agent(name="reader", model=OpenAIChatCompletionsModel(model, client), mcp_servers=[gate])
        print((await Runner.run(agent, question)).final_output)


if __name__ == "__main__":
    asyncio.run(main(*sys.argv[1:]))
