// Runs PayPal's own MCP server, unchanged, and gives each write an idempotency key.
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
const axios = require("axios").default;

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

/** @type {AsyncLocalStorage<{ key: unknown, writes: number, debugId?: string }>} */
const currentCall = new AsyncLocalStorage();

/**
 * @param {import("axios").InternalAxiosRequestConfig} request
 * @returns {import("axios").InternalAxiosRequestConfig}
 */
function addRequestId(request) {
  const call = currentCall.getStore();
  if (typeof call?.key === "string" && request.method !== "get") {
    // One tool can write twice: create_invoice also sends the invoice.
    call.writes += 1;
    const key = call.writes === 1 ? call.key : `${call.key}-${call.writes}`;
    request.headers.set("PayPal-Request-Id", key);
  }
  return request;
}

/**
 * @param {import("axios").InternalAxiosRequestConfig} request
 * @returns {import("axios").InternalAxiosRequestConfig}
 */
function route(request) {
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
  axios.interceptors.request.use(addRequestId);
  axios.interceptors.request.use(route);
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
  const transport = new StdioServerTransport();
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
    const key = "params" in message ? message.params?._meta?.["countersign/request-id"] : undefined;
    currentCall.run({ key, writes: 0 }, () => handle?.(message));
  };
  process.stdin.on("end", () => process.exit(0));
}

main().catch((error) => {
  console.error(String(error));
  process.exit(1);
});
