//! Examines a call before any rule sees it: its size, its schema, and what its profile can tell.

use serde_json::{Value, json};

use super::{Route, Upstream};
use crate::{
    call::{Access, Call, Request},
    facts::Facts,
    intent::Intent,
    json::Object,
    ledger::Inspection,
    policy::Finding,
};

pub const KEY_ARGUMENT: &str = "idempotency_key";
pub const REASON_ARGUMENT: &str = "reason";
pub const MAX_KEY_CHARS: usize = 255;
pub const MAX_REASON_CHARS: usize = 2000;

impl Route {
    /// Whether the gateway adds this argument to the tool. An upstream keeps one that it has.
    pub fn adds_argument(&self, name: &str) -> bool {
        !self.tool.has_argument(name)
            && self.variants().iter().any(|variant| variant.access == Access::Write)
    }
}

/// Examines a call as an agent sent it.
pub fn arriving(agent: &str, route: &Route, mut arguments: Object, input: Object) -> Inspection {
    let settings = route.upstream.settings();
    let mut flaws = Vec::new();
    let is_blank =
        |key: &Value| key.is_null() || key.as_str().is_some_and(|it| it.trim().is_empty());
    let lacks_key = arguments.get(KEY_ARGUMENT).is_none_or(is_blank);
    let mut take = |name: &str, limit: usize| {
        let value = route.adds_argument(name).then(|| arguments.remove(name)).flatten();
        match value? {
            Value::Null => None,
            Value::String(text) if text.chars().count() <= limit => {
                Some(text).filter(|it| !it.trim().is_empty())
            }
            _ => {
                flaws.push(format!("{name} must be text of at most {limit} characters"));
                None
            }
        }
    };
    let (key, reason) =
        (take(KEY_ARGUMENT, MAX_KEY_CHARS), take(REASON_ARGUMENT, MAX_REASON_CHARS));
    let call = Call { input, ..Call::new(&settings.name, &route.tool.name, arguments.into()) };
    let mut request = Request::new(agent, call, settings.realm.clone());
    (request.idempotency_key, request.reason) = (key.map(|key| crate::text::visible(&key)), reason);
    let mut inspection = examine(request, route.upstream.as_ref(), flaws);
    if settings.require_idempotency_key && inspection.request.access == Access::Write && lacks_key {
        let why = format!(
            "this tool needs an {KEY_ARGUMENT}: a new one for each payment, the same one on a retry"
        );
        inspection.findings.push(Finding::flaw(why));
    }
    inspection
}

/// Examines a stored call again, under today's schema and profile.
pub fn stored(intent: &Intent, upstream: &dyn Upstream) -> Inspection {
    let Request { agent, call, realm, idempotency_key, reason, .. } = intent.request.clone();
    examine(
        Request { idempotency_key, reason, ..Request::new(&agent, call, realm) },
        upstream,
        Vec::new(),
    )
}

/// Asks the provider about a well-formed call's target. This happens outside any transaction.
pub async fn look_up(inspection: &mut Inspection, upstream: &dyn Upstream) {
    let Inspection { request, findings } = inspection;
    let lookup = upstream.settings().profile.lookup(&request.call).filter(|_| findings.is_empty());
    if let (Some(provider), Some(lookup), Some(target)) =
        (upstream.provider(), lookup, &request.target)
    {
        request.facts = Some(provider.facts(lookup, target).await);
    }
}

fn examine(mut request: Request, upstream: &dyn Upstream, mut flaws: Vec<String>) -> Inspection {
    let catalog = upstream.catalog();
    match (request.call.excess(), catalog.as_ref().and_then(|it| it.tool(&request.call.tool))) {
        (Some(excess), _) => {
            // The hash stays that of the whole call, which is never stored.
            (request.call.arguments, request.call.input) = (json!({}), Object::new());
            flaws.push(excess);
        }
        (None, Some(tool)) => {
            request.definition = upstream.settings().pins.then(|| tool.pin.digest.clone());
            flaws.extend(tool.flaws(&request.call.arguments));
        }
        (None, None) => flaws.push("the upstream no longer has this tool".to_owned()),
    }
    flaws.extend(upstream.settings().profile.classify(&mut request));
    let can_look_up =
        upstream.provider().and(upstream.settings().profile.lookup(&request.call)).is_some();
    request.facts =
        (can_look_up && flaws.is_empty()).then(|| Facts::missing("they were not looked up"));
    Inspection { request, findings: flaws.into_iter().map(Finding::flaw).collect() }
}
