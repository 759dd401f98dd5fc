//! Shows who has access: approvers' passkeys, and agents' keys and sign-ins.

use askama::Template;
use axum::response::IntoResponse;

use super::{
    Shared, User,
    page::{Frame, Shown, render},
    reply::{Reply, refusal},
};
use crate::domain::{approval::enrol::Enrol, passkey::Fingerprint, visible};

const PAGE: &str = "/console/access";
/// A shop makes a key for each conversation, so one agent can have thousands.
const KEYS_LISTED: usize = 20;

#[derive(Template)]
#[template(path = "access.html")]
struct Page {
    frame: Frame,
    /// This is `None` if passkeys cannot work at the console's address.
    origin: Option<String>,
    passkeys: Vec<PasskeyRow>,
    agents: Vec<AgentRow>,
}

struct PasskeyRow {
    fingerprint: Fingerprint,
    made_by: String,
    made_at: String,
    /// The approver for whom the policy lists it.
    owner: Option<String>,
}

struct AgentRow {
    name: String,
    /// Its latest keys and sign-ins, and how many more it has.
    keys: Vec<String>,
    more: usize,
}

pub async fn show(console: Shared, user: User) -> Shown {
    let (queries, policy) = (&console.queries, console.queries.policy());
    let frame = console.frame(&user, "Access", PAGE.to_owned());
    let (frame, passkeys, keys) = tokio::try_join!(frame, queries.passkeys(), queries.agents())?;
    let passkeys = passkeys.iter().rev().map(|passkey| PasskeyRow {
        owner: policy.signer_with(passkey).map(|approver| approver.name.clone()),
        fingerprint: passkey.fingerprint(),
        made_by: visible(&passkey.made_by),
        made_at: policy.time_zone.show(passkey.made_at),
    });
    let agents = keys.chunk_by(|one, other| one.name == other.name).map(|keys| AgentRow {
        name: keys[0].name.clone(),
        keys: keys
            .iter()
            .rev()
            .take(KEYS_LISTED)
            .map(|key| key.describe(&policy.time_zone))
            .collect(),
        more: keys.len().saturating_sub(KEYS_LISTED),
    });
    let origin = policy.passkey_origin().map(|origin| origin.text());
    render(&Page { frame, origin, passkeys: passkeys.collect(), agents: agents.collect() })
}

pub async fn enrol(console: Shared, user: User) -> Shown {
    let [credential, public_key] =
        ["credential", "public_key"].map(|it| user.form.bytes(it).unwrap_or_default());
    let (by, policy) = (user.decider()?, console.queries.policy());
    let name = policy.person(&by).name;
    let made = console.decisions.enrol(Enrol { by, credential, public_key }).await?;
    let entry = policy.approvers.iter().find(|it| it.name == name && it.oidc_group.is_none());
    let place = match entry {
        Some(_) => "your entry in gateway.toml",
        None => "an [[approvers]] entry of your own in gateway.toml, which you do not have yet",
    };
    let next = |key| {
        // The line replaces the one that is there, so it must keep the earlier keys.
        let earlier = entry.iter().flat_map(|it| it.passkeys.iter()).filter(|it| **it != key);
        let keys = Vec::from_iter(earlier.chain([&key]).map(|it| format!("\"{it}\""))).join(", ");
        format!(
            "Your passkey is made. It counts once this line is in {place}, so pass it to \
             whoever keeps that file:\npasskeys = [{keys}]"
        )
    };
    Ok(made.map(next).map_err(refusal).into_response())
}

pub async fn revoke(console: Shared, user: User) -> Shown {
    let (by, agent) = (user.decider()?, user.form.value("agent").replace('\0', ""));
    match console.decisions.revoke_agent(agent, by).await? {
        Ok(text) => Reply::report(PAGE.to_owned(), &[text]).to(&user),
        refused => Reply::of(PAGE.to_owned(), refused).to(&user),
    }
}
