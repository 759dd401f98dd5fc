"""An agent with a scripted model, in a real framework with its default settings.

It asks for a refund and polls as the gateway advises. It prints "polled" after its second poll.
Usage: frameworks.py (pydantic|openai) URL ARGUMENTS
"""

import asyncio
import json
import re
import sys

framework, url, refund = sys.argv[1], sys.argv[2], json.loads(sys.argv[3])


def next_call(results):
    """The model: the next tool call, given the results so far, or None when it is done."""
    if not results:
        return "create_refund", refund
    if len(results) == 3:
        print("polled", flush=True)
    if "status confirmed" in results[-1]:
        return None
    advice = re.search(r"(cs_\w+)\W+ and wait_seconds (\d+)", results[0])
    return "countersign_status", {"id": advice[1], "wait_seconds": int(advice[2])}


async def pydantic():
    from pydantic_ai import Agent
    from pydantic_ai.mcp import MCPToolset
    from pydantic_ai.messages import ModelResponse, TextPart, ToolCallPart
    from pydantic_ai.models.function import FunctionModel

    def model(messages, _):
        parts = (part for message in messages for part in message.parts)
        call = next_call([str(it.content) for it in parts if it.part_kind in ("tool-return", "retry-prompt")])
        return ModelResponse(parts=[ToolCallPart(*call) if call else TextPart("paid")])

    return (await Agent(FunctionModel(model), toolsets=[MCPToolset(url)]).run("Refund it")).output


async def openai():
    from agents import Agent, Model, ModelResponse, Runner, Usage, set_tracing_disabled
    from agents.mcp import MCPServerStreamableHttp
    from openai.types.responses import ResponseFunctionToolCall, ResponseOutputMessage, ResponseOutputText

    class Scripted(Model):
        async def get_response(self, system_instructions, input, *_, **__):
            call = next_call([str(it["output"]) for it in input if "output" in it])
            text = ResponseOutputText(type="output_text", text="paid", annotations=[])
            item = ResponseOutputMessage(id="m", type="message", role="assistant", status="completed", content=[text])
            if call:
                name, arguments = call[0], json.dumps(call[1])
                item = ResponseFunctionToolCall(type="function_call", call_id=str(len(input)), name=name, arguments=arguments)
            return ModelResponse(output=[item], usage=Usage(), response_id=None)

        def stream_response(self, *_, **__):
            raise NotImplementedError

    set_tracing_disabled(True)
    async with MCPServerStreamableHttp({"url": url}) as server:
        return (await Runner.run(Agent("support", model=Scripted(), mcp_servers=[server]), "Refund it")).final_output


print(asyncio.run({"pydantic": pydantic, "openai": openai}[framework]()))
