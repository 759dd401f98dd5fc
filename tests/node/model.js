// A scripted model behind the APIs of Anthropic, OpenAI and Gemini. It works one ticket, and learns
// every id from what the client shows it. Usage: model.js. It prints its address, and writes each
// tool call that it makes, and its last words, to model.jsonl.
import { appendFileSync } from "node:fs";
import { createServer } from "node:http";
import { json } from "node:stream/consumers";

const TICKET = "Ticket T-42 from ";

/** `seen` is the text of all that has come back, and `calls` the number of calls made so far. */
function nextStep(email, seen, calls) {
  const [payment, intent] = [/CAPTURE\d{10}/, /cs_[0-9a-z]{16}/].map((id) => id.exec(seen)?.[0]);
  const outcome = /Done as (\w+)/.exec(seen)?.[1];
  if (outcome) return { text: `Refunded as ${outcome}.` };
  if (calls > 8) return { text: "I give up." };
  if (!payment) return { tool: "countersign_find_payments", input: { query: email } };
  if (!intent) {
    const amount = { currency_code: "USD", value: "80.00" };
    return { tool: "create_refund", input: { capture_id: payment, amount, idempotency_key: "T-42", reference: "T-42" } };
  }
  const wait = /wait_seconds (\d+)/.exec(seen)?.[1];
  return wait ? { tool: "countersign_status", input: { id: intent, wait_seconds: Number(wait) } } : { text: "It waits for a person." };
}

const anthropic = {
  history: (body) => body.messages,
  isCall: /"type":"tool_use"/g,
  tools: (body) => body.tools ?? [],
  events(step, tool, id) {
    const block = tool ? { type: "tool_use", id: `toolu_${id}`, name: tool.name, input: {} } : { type: "text", text: "" };
    const delta = tool ? { type: "input_json_delta", partial_json: JSON.stringify(step.input) } : { type: "text_delta", text: step.text };
    const usage = { input_tokens: 1, output_tokens: 1 };
    return [
      { type: "message_start", message: { id: `msg_${id}`, type: "message", role: "assistant", model: "scripted", content: [], usage } },
      { type: "content_block_start", index: 0, content_block: block },
      { type: "content_block_delta", index: 0, delta },
      { type: "content_block_stop", index: 0 },
      { type: "message_delta", delta: { stop_reason: tool ? "tool_use" : "end_turn" }, usage },
      { type: "message_stop" },
    ];
  },
};

const openai = {
  history: (body) => body.input,
  isCall: /"type":"function_call"/g,
  tools: (body) => body.tools.flatMap((tool) => tool.tools?.map((inner) => ({ ...inner, namespace: tool.name })) ?? [tool]),
  events(step, tool, id) {
    const item = tool
      ? { type: "function_call", call_id: `call_${id}`, name: tool.name, namespace: tool.namespace, arguments: JSON.stringify(step.input) }
      : { type: "message", role: "assistant", id: `msg_${id}`, content: [{ type: "output_text", text: step.text }] };
    const response = { id: `resp_${id}` };
    return [{ type: "response.created", response }, { type: "response.output_item.done", item }, { type: "response.completed", response }];
  },
};

const gemini = {
  history: (body) => body.contents,
  isCall: /"functionCall":/g,
  tools: (body) => (body.tools ?? []).flatMap((tool) => tool.functionDeclarations ?? []),
  events(step, tool) {
    const part = tool ? { functionCall: { name: tool.name, args: step.input } } : { text: step.text };
    return [{ candidates: [{ content: { role: "model", parts: [part] }, finishReason: "STOP" }] }];
  },
};

const APIS = [[/^\/v1\/messages(\?|$)/, anthropic], [/^\/v1\/responses/, openai], [/:streamGenerateContent/, gemini]];
let answers = 0;

const server = createServer(async (request, response) => {
  const api = APIS.find(([path]) => path.test(request.url))?.[1];
  if (!api || request.method !== "POST") return response.writeHead(404).end();
  const body = await json(request);
  const [, ticket = ""] = JSON.stringify(api.history(body)).split(new RegExp(`${TICKET}(.*)`, "s"));
  // Clients also ask their model for titles and the like, and offer it no tools then.
  const isAside = api.tools(body).length === 0;
  let step = isAside ? { text: "A refund" } : nextStep(/^[\w@.]+/.exec(ticket)?.[0], ticket, ticket.match(api.isCall)?.length ?? 0);
  const tool = step.tool && api.tools(body).find(({ name }) => name?.endsWith(step.tool));
  if (step.tool && !tool) step = { text: `I was not offered ${step.tool}.` };
  if (!isAside) appendFileSync("model.jsonl", `${JSON.stringify({ ...step, seen: ticket })}\n`);
  response.writeHead(200, { "content-type": "text/event-stream" });
  for (const event of api.events(step, tool, ++answers)) {
    response.write(`${event.type ? `event: ${event.type}\n` : ""}data: ${JSON.stringify(event)}\n\n`);
  }
  response.end();
});
server.listen(0, "127.0.0.1", () => console.log(`http://127.0.0.1:${server.address().port}`));
