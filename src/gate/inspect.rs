//! Examines a call before any rule sees it: its size, its schema, and what its profile can tell.

use serde_json::{Value, json};

use super::{Route, Upstream, find};
use crate::domain::{
    Access, Call, Facts, Finding, Inspection, Intent, Object, Profile, Request,
    call::finding::Kind, index::FIND_TOOL, visible,
};

pub const KEY_ARGUMENT: &str = "idempotency_key";
pub const REASON_ARGUMENT: &str = "reason";
pub const REFERENCE_ARGUMENT: &str = "reference";
pub const MAX_KEY_CHARS: usize = 255;
pub const MAX_REASON_CHARS: usize = 2000;

/// n8n adds these to every call. With its `toolCallId` in the hash, a retry would be a new payment.
pub const CLIENT_ARGUMENTS: [&str; 4] = ["toolCallId", "sessionId", "action", "chatInput"];

/// Drops the `ignored` arguments that the tool does not declare. `action` is also an ordinary
/// name, so it goes only with another of them, or with n8n's own value.
pub fn drop_ignored(
    arguments: &mut Object,
    ignored: &[impl AsRef<str>],
    is_declared: impl Fn(&str) -> bool,
) {
    let is_ignored =
        |name: &str| ignored.iter().any(|it| it.as_ref() == name) && !is_declared(name);
    let has_others = arguments.keys().any(|name| name != "action" && is_ignored(name));
    arguments.retain(|name, value| !(is_ignored(name) && (has_others || *value == "sendMessage")));
}

impl Route {
    /// Whether the agent must give this argument, and the gateway is the one to say so in the schema.
    pub fn requires_argument(&self, name: &str) -> bool {
        let settings = self.upstream.settings();
        self.adds_argument(name)
            && demands(&settings.profile, settings.require_idempotency_key, &self.tool.name, name)
    }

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
    drop_ignored(&mut arguments, &settings.ignored_arguments, |name| route.tool.has_argument(name));
    let lacks =
        lacks(&settings.profile, settings.require_idempotency_key, &route.tool.name, &arguments);
    let mut take = |name: &str, limit: usize| {
        let value = route.adds_argument(name).then(|| arguments.shift_remove(name)).flatten();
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
    let reference = take(REFERENCE_ARGUMENT, MAX_KEY_CHARS);
    let mut call = Call { input, ..Call::new(&settings.name, &route.tool.name, arguments.into()) };
    // A write's arguments are never converted, since one of them may be an amount.
    if settings.profile.access(&call) == Access::Read
        && call.excess().is_none()
        && let Some(converted) = route.tool.input().converted(&call.arguments)
    {
        call.arguments = converted;
    }
    call.resolved = resolve(&call, route.upstream.as_ref()).unwrap_or_else(|flaw| {
        flaws.push(flaw);
        Object::new()
    });
    let mut request = Request::new(agent, call, settings.account.clone());
    (request.idempotency_key, request.reason) = (key.as_deref().map(visible), reason);
    request.reference = reference.as_deref().map(visible);
    let mut inspection = examine(request, route.upstream.as_ref(), flaws);
    if inspection.request.access == Access::Write {
        inspection.findings.extend(lacks);
    }
    inspection
}

/// What a write would be refused for, among the gateway's own arguments.
pub fn lacks(profile: &Profile, needs_key: bool, tool: &str, arguments: &Object) -> Vec<Finding> {
    let is_blank = |it: &Value| it.is_null() || it.as_str().is_some_and(|it| it.trim().is_empty());
    let flaws = [
        (KEY_ARGUMENT, "an idempotency_key: a new one for each payment, the same one on a retry"),
        (REASON_ARGUMENT, "a reason"),
    ];
    flaws
        .into_iter()
        .filter(|(name, _)| arguments.get(*name).is_none_or(is_blank))
        .filter(|(name, _)| demands(profile, needs_key, tool, name))
        .map(|(_, what)| Finding::flaw(format!("this tool needs {what}")))
        .collect()
}

fn demands(profile: &Profile, needs_key: bool, tool: &str, argument: &str) -> bool {
    (argument == KEY_ARGUMENT && needs_key) || profile.requires(tool, argument)
}

/// Examines a stored call again, under today's schema, profile and credentials.
pub fn stored(intent: &Intent, upstream: &dyn Upstream) -> Inspection {
    let Request {
        agent,
        call,
        idempotency_key,
        reason,
        reference,
        original,
        bound_to,
        consent_by,
        ..
    } = intent.request.clone();
    let account = upstream.settings().account.clone();
    let flaw = match resolve(&call, upstream) {
        Ok(resolved) if resolved == call.resolved => None,
        Ok(_) => Some("the configuration now gives this call another recipient or other terms than were approved; \
                       make it again under a new idempotency_key".to_owned()),
        Err(flaw) => Some(flaw),
    };
    examine(
        Request {
            idempotency_key,
            reason,
            reference,
            original,
            bound_to,
            consent_by,
            ..Request::new(&agent, call, account)
        },
        upstream,
        Vec::from_iter(flaw),
    )
}

fn resolve(call: &Call, upstream: &dyn Upstream) -> Result<Object, String> {
    upstream.provider().map_or(Ok(Object::new()), |provider| provider.resolve(call))
}

/// Asks the provider about a well-formed call's target. This happens outside any transaction.
pub async fn look_up(inspection: &mut Inspection, upstream: &dyn Upstream) {
    let Inspection { request, findings } = inspection;
    let lookup =
        upstream.settings().profile.lookup(&request.call).filter(|_| is_well_formed(findings));
    if let (Some(provider), Some(lookup), Some(target)) =
        (upstream.provider(), lookup, &request.target)
    {
        request.facts = Some(provider.facts(lookup, target).await);
        findings.extend(upstream.settings().profile.apply_facts(request));
    }
}

/// Asks the provider whose records a call names, if its agent is for one customer.
pub async fn check_owner(inspection: &mut Inspection, upstream: &dyn Upstream) {
    if inspection.request.bound_to.is_none() {
        return;
    }
    let records = upstream.settings().profile.records_in(&inspection.request.call);
    let mut owners = None;
    if let Some((records, provider)) = records.zip(upstream.provider()) {
        let asked = records.iter().map(|(record, id)| provider.owner(*record, id));
        owners = Some(futures_util::future::join_all(asked).await);
    }
    inspection.check_owners(owners.as_deref());
}

fn is_well_formed(findings: &[Finding]) -> bool {
    findings.iter().all(|finding| finding.kind() != Kind::Arguments)
}

fn examine(mut request: Request, upstream: &dyn Upstream, mut flaws: Vec<String>) -> Inspection {
    let catalog = upstream.catalog();
    let is_search = request.call.tool == FIND_TOOL;
    let tool = match &catalog {
        _ if is_search => find::tool_of(upstream),
        Some(catalog) if upstream.settings().profile.offered.admits(&request.call.tool) => {
            catalog.tool(&request.call.tool)
        }
        _ => None,
    };
    match (request.call.excess(), tool) {
        (Some(excess), _) => {
            // The hash stays that of the whole call, which is never stored.
            request.call = Call::new(&request.call.upstream, &request.call.tool, json!({}));
            flaws.push(excess);
        }
        (None, Some(tool)) => {
            request.definition =
                (upstream.settings().pins && !is_search).then(|| tool.pin.digest.clone());
            flaws.extend(tool.flaws(&request.call.arguments));
        }
        (None, None) => flaws.push("the upstream no longer has this tool".to_owned()),
    }
    let classified = upstream.settings().profile.classify(&mut request);
    let findings: Vec<_> = flaws.into_iter().map(Finding::flaw).chain(classified).collect();
    let can_look_up =
        upstream.provider().and(upstream.settings().profile.lookup(&request.call)).is_some();
    request.facts = (can_look_up && is_well_formed(&findings))
        .then(|| Facts::missing("they were not looked up"));
    Inspection { request, findings }
}
