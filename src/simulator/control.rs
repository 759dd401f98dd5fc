//! Serves the routes under `/simulator`, with which tests inject faults and see what was received.

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::{Handled, Records, Reply, Request};
use crate::domain::Glob;
use crate::system::random;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Effect {
    /// Act, then close the connection without a reply.
    LoseReply,
    /// Close the connection without acting.
    LoseRequest,
    /// Answer with this status without acting.
    Reject(u16),
    /// Act, then answer with this status.
    FailAfter(u16),
    /// Act, then wait this many milliseconds before replying.
    Delay(u32),
    /// Act, then reply once `POST /simulator/release` is called.
    Hold,
    /// Accept the payment without finishing it.
    Pending,
}

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct Fault {
    #[serde(default = "random::token")]
    id: String,
    /// This is matched against the method and the path, as in `POST */refund`.
    request: Glob,
    effect: Effect,
    #[serde(default = "once")]
    times: u32,
}

fn once() -> u32 {
    1
}

pub fn handle(records: &Records, request: &Request, path: &[&str]) -> Option<Handled> {
    let done = |()| Reply::new(204, Value::Null);
    Some(match (request.method.as_str(), path) {
        ("POST", ["faults"]) => match Fault::deserialize(&request.body) {
            Ok(fault) => records.put("faults", &fault.id, &json!(fault)).map(done),
            Err(error) => Err(Reply::new(400, json!({"message": error.to_string()}))),
        },
        ("POST", ["release"]) => Ok(done(())),
        ("GET", ["records", kind]) => records.all(kind).map(|all| Reply::new(200, all.into())),
        ("PUT", ["records", kind, id]) if request.body.is_object() => {
            records.put(kind, id, &request.body).map(done)
        }
        ("DELETE", ["records", kind]) => records.remove(kind, None).map(done),
        _ => return None,
    })
}

/// Uses up the oldest fault that matches a request.
pub fn take_fault(records: &Records, request: &Request) -> Result<Option<Effect>, Reply> {
    let line = format!("{} {}", request.method, request.path);
    let mut faults =
        records.all("faults")?.into_iter().filter_map(|fault| Fault::deserialize(fault).ok());
    let Some(mut fault) = faults.find(|fault| fault.request.matches(&line)) else {
        return Ok(None);
    };
    fault.times = fault.times.saturating_sub(1);
    match fault.times {
        0 => records.remove("faults", Some(&fault.id))?,
        _ => records.put("faults", &fault.id, &json!(fault))?,
    }
    Ok(Some(fault.effect))
}
