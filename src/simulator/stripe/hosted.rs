//! Stands in for Stripe's hosted MCP server, in the shapes that third parties have recorded. It
//! answers by hand, so that an injected fault can hang up on a call as it does on any request.

use hyper::header::HeaderValue;
use serde_json::{Value, json};

use super::{
    Handled, Reply, Request,
    wire::{ACCOUNT, text},
};
use crate::domain::values::json::scalar_text;

/// Marks a request as an agent's, to which an approval rule applies.
pub const AGENT_HEADER: &str = "simulated-agent";
const READ: &str = "stripe_api_read";
const WRITE: &str = "stripe_api_write";
const ACCOUNTS: &str = "list_available_accounts_or_orgs";

/// Each operation's tool, and the path that it stands for. A parameter takes the place of `{}`.
const OPERATIONS: [(&str, &str, &str); 9] = [
    ("PostRefunds", WRITE, "/v1/refunds"),
    ("PostChargesChargeRefunds", WRITE, "/v1/refunds"),
    ("GetCharges", READ, "/v1/charges"),
    ("GetChargesCharge", READ, "/v1/charges/{}"),
    ("GetPaymentIntentsIntent", READ, "/v1/payment_intents/{}"),
    ("GetRefunds", READ, "/v1/refunds"),
    ("GetRefundsRefund", READ, "/v1/refunds/{}"),
    ("GetDisputes", READ, "/v1/disputes"),
    ("GetCustomers", READ, "/v1/customers"),
];

pub fn answer(request: &Request, api: &mut dyn FnMut(Request) -> Handled) -> Handled {
    let message = &request.body;
    if request.method != "POST" || request.header("authorization").is_none() {
        return Ok(Reply::new(if request.method == "POST" { 401 } else { 405 }, Value::Null));
    }
    let (field, value) = match text(&message["method"]) {
        _ if message["id"].is_null() => return Ok(Reply::new(202, Value::Null)),
        "initialize" => {
            let server = json!({"name": "stripe-simulator", "version": "1"});
            (
                "result",
                json!({"protocolVersion": "2025-06-18", "capabilities": {"tools": {}}, "serverInfo": server}),
            )
        }
        "ping" => ("result", json!({})),
        "tools/list" => ("result", json!({"tools": tools()})),
        "tools/call" => ("result", call(request, api)?),
        _ => ("error", json!({"code": -32601, "message": "Method not found"})),
    };
    Ok(Reply::new(200, json!({"jsonrpc": "2.0", "id": message["id"], field: value})))
}

fn tools() -> Value {
    let for_operations = |tool: &str, purpose: &str| {
        let operations = OPERATIONS.iter().filter(|(_, of, _)| *of == tool).map(|(name, ..)| *name);
        json!({
            "name": tool,
            "description": format!("{purpose} The operations are {}.", Vec::from_iter(operations).join(", ")),
            "inputSchema": {
                "type": "object",
                "properties": {
                    "stripe_api_operation_id": {"type": "string"},
                    "parameters": {"type": "object"},
                    "stripe_context": {"type": "string"},
                    "livemode": {"type": "boolean"},
                },
                "required": ["stripe_api_operation_id", "parameters"],
            },
        })
    };
    json!([
        for_operations(READ, "Reads from Stripe's API. One record is named by the parameter id."),
        for_operations(WRITE, "Writes to Stripe's API. A refund takes charge or payment_intent, and amount in cents."),
        {"name": ACCOUNTS, "description": "Lists the accounts.", "inputSchema": {"type": "object"}},
    ])
}

/// An error is only text, with no status and no code.
fn call(request: &Request, api: &mut dyn FnMut(Request) -> Handled) -> Result<Value, Reply> {
    let result = |text: String, is_error: bool| json!({"content": [{"type": "text", "text": text}], "isError": is_error});
    let (tool, arguments) =
        (text(&request.body["params"]["name"]), &request.body["params"]["arguments"]);
    if tool == ACCOUNTS {
        return Ok(result(
            json!({"accounts": [{"stripe_context": ACCOUNT, "livemode": false}]}).to_string(),
            false,
        ));
    }
    let (operation, parameters) =
        (text(&arguments["stripe_api_operation_id"]), &arguments["parameters"]);
    let Some((.., path)) =
        OPERATIONS.iter().find(|(name, of, _)| (*name, *of) == (operation, tool))
    else {
        return Ok(result(format!("Operation {operation} is not available."), true));
    };
    let query = parameters.as_object().into_iter().flatten();
    let mut inner = Request {
        method: if tool == WRITE { "POST" } else { "GET" }.to_owned(),
        path: path.replace("{}", text(&parameters["id"])),
        query: query
            .filter_map(|(name, value)| Some((name.clone(), scalar_text(value)?.into())))
            .collect(),
        body: parameters.clone(),
        ..request.clone()
    };
    inner.headers.insert(AGENT_HEADER, HeaderValue::from_static("true"));
    let Reply { status, mut body } = api(inner)?;
    if status >= 400 {
        return Ok(result(format!("Stripe API error: {}", text(&body["error"]["message"])), true));
    }
    body.as_object_mut().map(|fields| fields.remove("parent"));
    body["simulated"] = true.into();
    Ok(result(body.to_string(), false))
}
