//! Which HTTP requests a call permits. docs/reference/profiles.md has the forms of the templates.

use serde_json::{Value, json};

use crate::domain::{
    Call, Profile,
    call::profile::RequestSpec,
    values::json::{Path, scalar_text},
};
use crate::outbound::sender::HttpRequest;

/// Amounts in an order are compared in billionths.
const SCALE: i128 = 1_000_000_000;

/// What is left of the requests that one call permits.
#[derive(Debug)]
pub struct Allowance {
    arguments: Value,
    left: Vec<(RequestSpec, u32)>,
    /// The id of what the call's first write made.
    created: Option<String>,
}

impl Allowance {
    /// A tool that the profile maps to no requests is allowed none.
    pub fn of(call: &Call, profile: &Profile) -> Self {
        let specs = profile.requests_of(&call.tool).iter();
        Self {
            arguments: call.arguments.clone(),
            left: specs.map(|spec| (spec.clone(), spec.times.unwrap_or(1))).collect(),
            created: None,
        }
    }

    /// Uses up the part of the allowance that describes this request, if one does.
    pub fn take(&mut self, request: &HttpRequest) -> Option<RequestSpec> {
        let (arguments, created) = (&self.arguments, self.created.as_deref());
        let (spec, times) = self
            .left
            .iter_mut()
            .find(|(spec, times)| *times > 0 && describes(spec, request, arguments, created))?;
        *times -= 1;
        Some(spec.clone())
    }

    /// Whether this is a read that the call describes, however many of them it has made.
    pub fn describes_read(&self, request: &HttpRequest) -> bool {
        let is_described =
            |(spec, _): &(RequestSpec, u32)| describes(spec, request, &self.arguments, None);
        request.method == "GET" && self.left.iter().any(is_described)
    }

    pub fn note_answer(&mut self, body: &Value) {
        let id = body["href"].as_str().and_then(|it| it.rsplit('/').next()).or(body["id"].as_str());
        self.created = self.created.take().or(id.map(str::to_owned));
    }

    pub fn has_writes_left(&self) -> bool {
        self.left.iter().any(|(spec, times)| *times > 0 && spec.get.is_none())
    }
}

fn describes(
    spec: &RequestSpec,
    request: &HttpRequest,
    arguments: &Value,
    created: Option<&str>,
) -> bool {
    let template = match request.method.as_str() {
        "GET" => &spec.get,
        "POST" => &spec.post,
        "PUT" => &spec.put,
        "PATCH" => &spec.patch,
        _ => &None,
    };
    let (path, query) = request.path.split_once('?').unwrap_or((&request.path, ""));
    let is_argument = |pair: &str| {
        let mut pairs = url::form_urlencoded::parse(pair.as_bytes());
        pairs.all(|(name, value)| {
            arguments.get(&*name).and_then(scalar_text).is_some_and(|it| it == value)
        })
    };
    let has_body = match (&spec.body, &request.body) {
        (Some(template), body) => fits(template, body.as_ref(), arguments),
        (None, body) => body.is_none(),
    };
    template.as_ref().and_then(|it| filled(it, arguments, created)).is_some_and(|it| it == path)
        && (request.method == "GET" || is_argument(query))
        && has_body
}

/// It is `None` if a value could lead to another path.
fn filled(template: &str, arguments: &Value, created: Option<&str>) -> Option<String> {
    let mut parts = template.split(['{', '}']);
    let mut path = parts.next()?.to_owned();
    while let Some(name) = parts.next() {
        let value = if name == "created" { created? } else { arguments[name].as_str()? };
        let is_plain = !value.is_empty()
            && value.chars().all(|c| c.is_ascii_alphanumeric() || "_-".contains(c));
        path = path + Some(value).filter(|_| is_plain)? + parts.next()?;
    }
    Some(path)
}

fn fits(template: &Value, given: Option<&Value>, arguments: &Value) -> bool {
    let given = given.unwrap_or(&Value::Null);
    match (template, given) {
        (Value::String(word), _) => match word.as_str() {
            "*" => true,
            "$" => is_same(arguments, given),
            "~patch" => is_patch_of(given, arguments),
            "~order_total" => order_total(arguments)
                .zip(fixed(given))
                .is_some_and(|(exact, it)| (exact - it).abs() <= SCALE / 100),
            word => match word.strip_prefix("$.").map(|it| {
                it.split_once('|').map_or((it, None), |(path, default)| (path, Some(default)))
            }) {
                Some((path, default)) => {
                    match path.parse::<Path>().ok().and_then(|it| it.find(arguments)) {
                        Some(argument) => is_same(argument, given),
                        None => {
                            given.is_null()
                                || default.is_some_and(|it| {
                                    scalar_text(given).is_some_and(|given| given == it)
                                })
                        }
                    }
                }
                None => template == given,
            },
        },
        (Value::Object(wanted), Value::Object(fields)) => {
            fields.keys().all(|key| wanted.contains_key(key))
                && wanted.iter().all(|(key, it)| fits(it, fields.get(key), arguments))
        }
        // What may be anything may also be absent, together with the objects around it.
        (Value::Object(wanted), Value::Null) => {
            !wanted.is_empty() && leaves(template).iter().all(|leaf| *leaf == "*")
        }
        (Value::Array(wanted), Value::Array(items)) => {
            wanted.len() == items.len()
                && wanted.iter().zip(items).all(|(it, item)| fits(it, Some(item), arguments))
        }
        _ => template == given,
    }
}

/// JavaScript writes `1.0` as `1`, and has no other kind of number.
fn is_same(a: &Value, b: &Value) -> bool {
    match (a, b) {
        (Value::Number(a), Value::Number(b)) => {
            a == b || (a.as_f64().is_some() && a.as_f64() == b.as_f64())
        }
        (Value::Array(a), Value::Array(b)) => {
            a.len() == b.len() && a.iter().zip(b).all(|(a, b)| is_same(a, b))
        }
        (Value::Object(a), Value::Object(b)) => {
            a.len() == b.len() && a.iter().all(|(key, a)| b.get(key).is_some_and(|b| is_same(a, b)))
        }
        _ => a == b,
    }
}

fn leaves(value: &Value) -> Vec<&Value> {
    match value {
        Value::Array(items) => items.iter().flat_map(leaves).collect(),
        Value::Object(fields) => fields.values().flat_map(leaves).collect(),
        leaf => vec![leaf],
    }
}

/// A JSON patch with at most one change for each argument, that sets only values which the call has.
fn is_patch_of(patch: &Value, arguments: &Value) -> bool {
    let (usual, known) = (json!("USD"), leaves(arguments));
    let is_known = |leaf: &Value| {
        known
            .iter()
            .chain([&&usual])
            .any(|it| is_same(it, leaf) || scalar_text(it) == scalar_text(leaf))
    };
    let is_change = |it: &Value| {
        (it["op"] == "add" || it["op"] == "replace")
            && leaves(&it["value"]).into_iter().all(is_known)
    };
    let most = arguments.as_object().map_or(0, |it| it.len());
    patch.as_array().is_some_and(|changes| changes.len() < most && changes.iter().all(is_change))
}

fn fixed(number: &Value) -> Option<i128> {
    let text = scalar_text(number).filter(|it| !it.contains(['e', 'E']))?;
    let (whole, fraction) = text.split_once('.').unwrap_or((&text, ""));
    format!("{whole}{fraction:0<9.9}").parse::<i64>().ok().map(i128::from)
}

/// The exact total of `create_order`'s arguments. The server works it out in floats.
fn order_total(arguments: &Value) -> Option<i128> {
    let number = |of: &Value, name: &str, default| {
        of.get(name).filter(|it| !it.is_null()).map_or(Some(default), fixed)
    };
    let mut total = number(arguments, "shippingCost", 0)? - number(arguments, "discount", 0)?;
    for item in arguments["items"].as_array()? {
        let net = number(item, "itemCost", 0)? * number(item, "quantity", SCALE)? / SCALE;
        total = total
            .checked_add(net + net.checked_mul(number(item, "taxPercent", 0)?)? / SCALE / 100)?;
    }
    Some(total)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_call_permits_only_the_requests_that_describe_it() {
        let profile: Profile =
            toml::from_str(include_str!("../../../upstreams/paypal/profile.toml")).unwrap();
        let order = |total: &str, more: &str| {
            format!(
                r#"{{"intent":"CAPTURE","payment_source":{{"paypal":{{}}}},"purchase_units":[{{"amount":{{"value":"{total}","currency_code":"USD"}}{more}}}]}}"#
            )
        };
        let (refund, plan) = (
            ("create_refund", r#"{"capture_id":"C","n":1.0}"#),
            ("update_plan", r#"{"plan_id":"P","percentage":"5"}"#),
        );
        let lamps = (
            "create_order",
            r#"{"currencyCode":"USD","discount":1,"items":[{"itemCost":1.1,"quantity":3,"taxPercent":10}]}"#,
        );
        let cases = [
            (refund, "POST /v2/payments/captures/C/refund", r#"{"n":1,"capture_id":"C"}"#, true),
            (refund, "POST /v2/payments/captures/C/refund", r#"{"capture_id":"C"}"#, false),
            (refund, "POST /v2/payments/captures/C/refund?x=1", refund.1, false),
            (refund, "POST /v2/payments/captures/D/refund", refund.1, false),
            (refund, "PUT /v2/payments/captures/C/refund", refund.1, false),
            (("get_order", r#"{"id":"A"}"#), "GET /v2/checkout/orders/A", "", true),
            (("get_order", r#"{"id":"A"}"#), "GET /v2/checkout/orders/B", "", false),
            (("get_order", r#"{"id":"../A"}"#), "GET /v2/checkout/orders/../A", "", false),
            (lamps, "POST /v2/checkout/orders", &order("2.63", ""), true),
            (lamps, "POST /v2/checkout/orders", &order("2.65", ""), false),
            (lamps, "POST /v2/checkout/orders", &order("2.63", r#","payee":{}"#), false),
            (
                plan,
                "PATCH /v1/billing/plans/P",
                r#"[{"op":"add","path":"/taxes/percentage","value":"5"}]"#,
                true,
            ),
            (
                plan,
                "PATCH /v1/billing/plans/P",
                r#"[{"op":"add","path":"/taxes/percentage","value":"50"}]"#,
                false,
            ),
            (
                ("create_invoice", "{}"),
                "POST /v2/invoicing/invoices/I/send",
                r#"{"send_to_recipient":true}"#,
                false,
            ),
        ];
        for ((tool, arguments), line, body, expected) in cases {
            let mut allowance =
                Allowance::of(&Call::new("paypal", tool, arguments.parse().unwrap()), &profile);
            let (method, path) = line.split_once(' ').unwrap();
            let request = HttpRequest {
                method: method.into(),
                path: path.into(),
                body: body.parse().ok(),
                headers: Default::default(),
                timeout: Default::default(),
            };
            assert_eq!(
                [allowance.take(&request).is_some(), allowance.take(&request).is_some()],
                [expected, false],
                "{line} {body}"
            );
        }
    }
}
