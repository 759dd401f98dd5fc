// Runs PayPal's own MCP server, unchanged, and hands its HTTP requests to the gateway's broker.
// It is CommonJS because the toolkit's CommonJS build shares that form of axios with us.
"use strict";

// The toolkit needs mathjs only to total a new order, yet loading it is over half of its start.
const mathjs = require.resolve("mathjs");
const lazyMathjs = new Proxy({}, {
  get(_, name) {
    if (require.cache[mathjs]?.exports === lazyMathjs) delete require.cache[mathjs];
    return require(mathjs)[name];
  },
});
require.cache[mathjs] = /** @type {NodeJS.Module} */ ({ loaded: true, exports: lazyMathjs });

const { AsyncLocalStorage } = require("node:async_hooks");
const { StdioServerTransport } = require("@modelcontextprotocol/sdk/server/stdio.js");
const { PayPalAgentToolkit } = require("@paypal/agent-toolkit/mcp");
const { default: axios, AxiosError } = require("axios");

const ACTIONS = {
  invoices: ["create", "list", "get", "send", "sendReminder", "cancel", "generateQRC"],
  products: ["create", "list", "update", "show"],
  subscriptionPlans: ["create", "list", "show"],
  plan: ["update"],
  subscriptions: ["create", "show", "cancel", "update"],
  shipment: ["create", "get", "update"],
  orders: ["create", "get", "capture"],
  disputes: ["list", "get", "create"],
  transactions: ["list"],
  payments: ["createRefund", "getRefunds"],
  insights: ["get"],
};

/** @typedef {import("axios").InternalAxiosRequestConfig} Request */
/** @typedef {{ result?: { status: number, body: string }, error?: { message: string } }} BrokerAnswer */

/** @type {AsyncLocalStorage<{ permit: unknown, debugId?: string }>} */
const currentCall = new AsyncLocalStorage();
/** @type {Map<unknown, (answer: BrokerAnswer) => void>} */
const waiting = new Map();
const transport = new StdioServerTransport();
let requests = 0;

/**
 * Takes the place of the network. The request goes to the gateway over standard output.
 * @param {Request} config
 * @returns {Promise<import("axios").AxiosResponse>}
 */
async function askBroker(config) {
  const [{ pathname, search }, id] = [new URL(axios.getUri(config)), `http-${++requests}`];
  const params = { permit: currentCall.getStore()?.permit, method: config.method?.toUpperCase(), path: pathname + search, body: config.data };
  /** @type {BrokerAnswer} */
  const { result, error } = await new Promise((resolve) => {
    waiting.set(id, resolve);
    void transport.send({ jsonrpc: "2.0", id, method: "countersign/http", params });
  });
  if (!result) throw new AxiosError(error?.message, AxiosError.ERR_NETWORK, config, {});
  const response = { status: result.status, statusText: "", headers: {}, data: result.body, config };
  if (result.status < 300) return response;
  throw new AxiosError(`Request failed with status code ${result.status}`, AxiosError.ERR_BAD_RESPONSE, config, {}, response);
}

/**
 * For a launcher that `command` starts, which holds the token and sends its own requests.
 * @param {Request} request
 * @returns {Request}
 */
function sendDirectly(request) {
  // Following a redirect would send the request a second time.
  request.maxRedirects = 0;
  // Without this, PayPal need not say what became of the capture.
  if (request.url?.endsWith("/capture")) request.headers.set("Prefer", "return=representation");
  const base = process.env.PAYPAL_API_URL;
  if (base) {
    const { pathname, search } = new URL(request.url ?? "");
    request.url = base + pathname + search;
    if (base.startsWith("http:")) request.proxy = false;
  }
  return request;
}

/** @returns {Promise<void>} */
async function main() {
  const accessToken = process.env.PAYPAL_ACCESS_TOKEN;
  if (!accessToken) throw new Error("PAYPAL_ACCESS_TOKEN is not set");
  if (process.env.COUNTERSIGN_BROKER) axios.defaults.adapter = askBroker;
  else axios.interceptors.request.use(sendDirectly);
  axios.interceptors.response.use(undefined, (error) => {
    Object.assign(currentCall.getStore() ?? {}, { debugId: error.response?.data?.debug_id });
    throw error;
  });

  const actions = Object.fromEntries(
    Object.entries(ACTIONS).map(([product, names]) => [
      product,
      Object.fromEntries(names.map((name) => [name, true])),
    ]),
  );
  const sandbox = process.env.PAYPAL_ENVIRONMENT !== "PRODUCTION";
  const server = new PayPalAgentToolkit({ accessToken, configuration: { actions, context: { sandbox } } });
  await server.connect(transport);

  // The toolkit drops the id that PayPal's support asks for.
  const send = transport.send.bind(transport);
  transport.send = (message) => {
    const [debugId, content] = [currentCall.getStore()?.debugId, "result" in message && message.result.content];
    if (debugId && Array.isArray(content)) content.push({ type: "text", text: `PayPal's debug_id: ${debugId}` });
    return send(message);
  };

  const handle = transport.onmessage;
  transport.onmessage = (message) => {
    if ("method" in message) {
      return currentCall.run({ permit: message.params?._meta?.["countersign/permit"] }, () => handle?.(message));
    }
    waiting.get(message.id)?.(/** @type {BrokerAnswer} */ (message));
    waiting.delete(message.id);
  };
  process.stdin.on("end", () => process.exit(0));
}

main().catch((error) => {
  console.error(String(error));
  process.exit(1);
});
