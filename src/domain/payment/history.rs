//! Gathers from the snapshot what bears on a call, for the policy to decide on.

use super::{intent::Intent, intent_id::IntentId};
use crate::domain::{
    call::{
        Access, Request,
        account::Merchants,
        finding::{Finding, Kind, Verdict},
    },
    decide::{
        decider::Decider,
        effect::Effect,
        need::{Decided, Need, Window},
        selection::{Related, Selection},
    },
    policy::{History, Policy},
};

/// What `of_read` reads.
pub fn needs_of_read(request: &Request, policy: &Policy) -> Vec<Need> {
    let mut needs = needs_of_rules(request, policy);
    needs.extend(policy.limits.calls_per_minute.map(|_| Need::Calls(request.agent.clone())));
    needs
}

/// What `of_arrival` reads.
pub fn needs_of_arrival(request: &Request, policy: &Policy) -> Vec<Need> {
    let mut needs = needs_of_read(request, policy);
    needs.extend(needs_of_earlier(request));
    needs.extend(policy.limits.held_per_agent.map(|_| Need::Holds {
        agent: request.agent.clone(),
        environment: request.account.environment,
    }));
    if request.access == Access::Write {
        needs.extend([Need::Halts, Need::LastRestore]);
        needs.extend(policy.limits.breaker.map(|_| Need::Intents(tripping(request))));
    }
    needs
}

/// What `of_stored` reads.
pub fn needs_of_stored(request: &Request, policy: &Policy) -> Vec<Need> {
    [needs_of_rules(request, policy), needs_of_earlier(request), vec![Need::Halts]].concat()
}

/// What `earlier` reads.
pub fn needs_of_earlier(request: &Request) -> Vec<Need> {
    let mut needs = Vec::from_iter(related_to(request).map(Need::Intents));
    needs.push(Need::Accounts);
    needs
}

fn needs_of_rules(request: &Request, policy: &Policy) -> Vec<Need> {
    let windows = policy.budgets_for(request).filter_map(|budget| Window::of(budget, request));
    let mut needs = Vec::from_iter(windows.map(Need::Spending));
    if !needs.is_empty() {
        needs.push(Need::Accounts);
    }
    needs.extend(policy.first_time_terms(request).into_iter().map(Need::KnownTerm));
    needs.extend(request.definition.as_ref().map(|_| Need::Pin {
        upstream: request.call.upstream.clone(),
        tool: request.call.tool.clone(),
    }));
    needs
}

/// Enough to let a read pass or to refuse it. One that is held needs `of_arrival`.
pub fn of_read(decider: &Decider, request: &Request) -> Decided<History> {
    let mut history = for_rules(decider, request)?;
    history.calls_this_minute = calls_this_minute(decider, &request.agent)?;
    Ok(history)
}

/// For a call that has just arrived. It includes how its agent has behaved lately.
pub fn of_arrival(decider: &mut Decider, request: &Request) -> Decided<History> {
    let snapshot = decider.snapshot;
    snapshot.require(needs_of_arrival(request, decider.policy))?;
    let mut history = of_read(decider, request)?;
    (history.earlier, history.merchants) = earlier(decider, request, None)?;
    if decider.policy.limits.held_per_agent.is_some() {
        let holds = snapshot.holds(&request.agent, request.account.environment)?;
        history.held = holds.held;
        history.cancelled = holds.cancelled;
    }
    if request.access == Access::Write {
        history.halt = snapshot.halt_on(&request.agent)?.cloned();
        history.restored_at = snapshot.last_restore()?;
        history.tripped_by = tripped_by(decider, request)?;
    }
    Ok(history)
}

/// For a call that is in the ledger already, as the intent `own`.
pub fn of_stored(decider: &mut Decider, request: &Request, own: &IntentId) -> Decided<History> {
    decider.snapshot.require(needs_of_stored(request, decider.policy))?;
    let mut history = for_rules(decider, request)?;
    (history.earlier, history.merchants) = earlier(decider, request, Some(own))?;
    history.halt = decider.snapshot.halt_on(&request.agent)?.cloned();
    history.is_attended = true;
    Ok(history)
}

fn for_rules(decider: &Decider, request: &Request) -> Decided<History> {
    let Decider { snapshot, policy, .. } = decider;
    let mut history = History { pin: pin_finding(decider, request)?, ..History::default() };
    for budget in policy.budgets_for(request) {
        let mut spending = Vec::new();
        if let Some(window) = Window::of(budget, request) {
            spending = snapshot.spending(window)?.to_vec();
            history.merchants = snapshot.accounts()?.clone();
        }
        history.spending.push(spending);
    }
    for term in policy.first_time_terms(request) {
        if snapshot.exists(Need::KnownTerm(term.clone()))? {
            history.known.push(term);
        }
    }
    Ok(history)
}

/// The same merchant's intents, apart from `own`, that the request could repeat or resemble.
pub fn earlier(
    decider: &mut Decider,
    request: &Request,
    own: Option<&IntentId>,
) -> Decided<(Vec<Intent>, Merchants)> {
    decider.snapshot.require(needs_of_earlier(request))?;
    let account = &request.account;
    let mut merchants = decider.snapshot.accounts()?.clone();
    if let Some(merchant) = request.facts.as_ref().and_then(|facts| facts.merchant.clone())
        && !merchants.0.contains(&(account.clone(), merchant.clone()))
    {
        merchants.0.push((account.clone(), merchant.clone()));
        decider.push(Effect::NoteMerchant { account: account.clone(), merchant });
    }
    let mut earlier = Vec::new();
    for selection in related_to(request) {
        earlier.extend(decider.copies(&selection)?);
    }
    earlier.retain(|intent| {
        Some(&intent.id) != own && merchants.may_be_same(&intent.request.account, account)
    });
    // Selections can overlap. The sort is stable, so calls of one moment keep their order.
    earlier.sort_by_key(|intent| intent.created_at);
    let mut seen = std::collections::HashSet::new();
    earlier.retain(|intent| seen.insert(intent.id.clone()));
    Ok((earlier, merchants))
}

fn related_to(request: &Request) -> impl Iterator<Item = Selection> {
    let others = request.related_targets().into_iter().map(Selection::OnTarget);
    std::iter::once(Selection::Related(Related::to(request))).chain(others)
}

pub fn calls_this_minute(decider: &Decider, agent: &str) -> Decided<i64> {
    match decider.policy.limits.calls_per_minute {
        Some(_) => decider.snapshot.calls(agent),
        None => Ok(0),
    }
}

/// The agent's latest intent that has tripped the breaker, if that is still open. What one
/// customer's conversation has done holds only that customer's calls.
pub fn tripped_by(decider: &Decider, request: &Request) -> Decided<Option<Intent>> {
    let Some(length) = decider.policy.limits.breaker else { return Ok(None) };
    let tripping = decider.copies(&tripping(request))?.into_iter();
    let open = tripping.filter(|intent| intent.changed_at >= length.before(decider.now));
    Ok(open.max_by_key(|intent| intent.changed_at))
}

fn tripping(request: &Request) -> Selection {
    Selection::Tripping {
        agent: request.agent.clone(),
        environment: request.account.environment,
        bound_to: request.bound_to.clone(),
    }
}

/// An upstream that has never been seen has nothing to differ from.
fn pin_finding(decider: &Decider, request: &Request) -> Decided<Option<Finding>> {
    let Some(digest) = &request.definition else { return Ok(None) };
    let why = match decider.snapshot.pin(&request.call.upstream, &request.call.tool)? {
        Some("") => "this tool is new",
        Some(pinned) if pinned != digest => "this tool's definition has changed",
        _ => return Ok(None),
    };
    let message = format!("{why}, and nobody has accepted it with `countersign pin`");
    Ok(Some(Finding::new(Verdict::Ask, Kind::Pin, message).about(digest)))
}
