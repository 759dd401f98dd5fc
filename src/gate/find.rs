//! `countersign_find_payments`: from the words of a ticket to the payments that they name. The index
//! only says where to look. Each payment is then read fresh from its provider.

use std::{
    sync::{Arc, LazyLock},
    time::Duration,
};

use futures_util::{StreamExt, stream};
use serde_json::{Value, json};
use tokio::time::{Instant, sleep, timeout};

use super::{Catalog, Gate, Tool, Upstream};
use crate::domain::{
    Delivery, Lookup, PartKind, Request, State,
    call::{facts::PaymentStatus, profile::Record},
    index::{FIND_TOOL, found, progress::Progress, query::SearchTerm},
    sentence,
};
use crate::ledger;

const MAX_PAYMENTS: usize = 20;
const READ_AT_ONCE: usize = 5;
/// A new index is given this long to fill, since a small shop's takes a moment.
const FIRST_PASS_WAIT: Duration = Duration::from_secs(3);
const FIRST_PASS_POLL: Duration = Duration::from_millis(100);
const ID_WAIT: Duration = Duration::from_secs(10);

const DESCRIPTION: &str = "Finds a customer's payments, to get the payment_id that a refund takes. \
    Each comes with what was bought and when, what is left, any dispute, and what became of earlier \
    calls about it. Matches are exact. An agent for one customer can leave the query out.";

static CATALOG: LazyLock<Catalog> = LazyLock::new(|| {
    let query =
        "One email address, invoice number, or id of an order, payment, subscription or invoice.";
    let definition = json!({
        "name": FIND_TOOL,
        "description": DESCRIPTION,
        "inputSchema": {
            "type": "object",
            "properties": {"query": {"type": "string", "description": query}},
            "additionalProperties": false,
        },
        "annotations": {"readOnlyHint": true},
    });
    Catalog::new(vec![definition], Value::Null, None)
});

/// The tool, if this upstream can serve it.
pub(super) fn tool_of(upstream: &dyn Upstream) -> Option<&'static Arc<Tool>> {
    upstream.search().and(CATALOG.tool(FIND_TOOL))
}

/// What a search has so far.
#[derive(Default)]
struct Results {
    payments: Vec<Value>,
    indexes: Vec<Value>,
    notes: Vec<String>,
}

impl Gate {
    /// `request` has been admitted.
    pub(super) async fn find_payments(&self, request: &Request) -> Delivery {
        let typed = request.call.arguments["query"].as_str().filter(|text| !text.trim().is_empty());
        let terms = match (typed, &request.bound_to) {
            (None, Some(customer)) => {
                let own = std::iter::once(customer).chain(&request.given_orders);
                own.map(|name| SearchTerm::of(name)).collect()
            }
            _ => match SearchTerm::parse(typed.unwrap_or_default()) {
                Ok(term) => vec![term],
                Err(problem) => return error(&problem.one_line()),
            },
        };
        let mut results = Results::default();
        for upstream in self.upstreams.iter().filter(|it| self.may_search(request, it.as_ref())) {
            if let Err(why) = self.search(upstream.as_ref(), request, &terms, &mut results).await {
                return error(&why.to_string());
            }
        }
        let Results { payments, indexes, mut notes } = results;
        if payments.is_empty() {
            notes.insert(0, "No payment was found. Matches are exact.".to_owned());
        }
        let found = json!({"payments": payments, "indexes": indexes, "note": notes.join(" ")});
        let content = [json!({"type": "text", "text": found.to_string()})];
        Delivery::Answered(json!({"content": content, "structuredContent": found}))
    }

    /// A rule that keeps an agent from an upstream keeps it from that upstream's payments.
    fn may_search(&self, request: &Request, upstream: &dyn Upstream) -> bool {
        let settings = upstream.settings();
        let policy = self.ledger.policy();
        let is_refused = |tool| policy.always_refuses(&request.agent, &settings.name, &tool);
        upstream.search().is_some()
            && !settings.profile.variants(FIND_TOOL).into_iter().any(is_refused)
    }

    async fn search(
        &self,
        upstream: &dyn Upstream,
        request: &Request,
        terms: &[SearchTerm],
        results: &mut Results,
    ) -> ledger::Result<()> {
        self.wait_for_first_pass(upstream).await?;
        let mut ids = Vec::new();
        let mut progress = None;
        for term in terms {
            progress = self.add_candidates(upstream, term, &mut ids, &mut results.notes).await?;
        }
        let has_more = ids.len() > MAX_PAYMENTS;
        ids.truncate(MAX_PAYMENTS);
        let reads = Vec::from_iter(ids.iter().map(|id| self.read_payment(upstream, request, id)));
        let read: Vec<_> = stream::iter(reads).buffered(READ_AT_ONCE).collect().await;
        let mut payments = Vec::new();
        for payment in read {
            payments.extend(payment?);
        }
        // That another customer has many payments is not for this agent to know.
        if has_more && !payments.is_empty() {
            let note = format!(
                "These are the latest {MAX_PAYMENTS}. Find an older one by its invoice number or id."
            );
            results.notes.push(note);
        }
        results.payments.extend(payments);
        results.notes.push(reach(progress.as_ref()));
        results.indexes.push(json!({
            "upstream": upstream.settings().name,
            "since": progress.as_ref().map(|progress| progress.since),
            "until": progress.as_ref().map(|progress| progress.until),
        }));
        Ok(())
    }

    async fn wait_for_first_pass(&self, upstream: &dyn Upstream) -> ledger::Result<()> {
        let source = upstream.settings().source();
        let deadline = Instant::now() + FIRST_PASS_WAIT;
        loop {
            let part = self.monitor.part(PartKind::Index, &source.upstream);
            let indexes = self.queries.indexes().await?;
            if indexes.iter().any(|(of, progress)| *of == source && progress.has_reached_back())
                || part.is_some_and(|part| part.state != State::Ok)
                || Instant::now() >= deadline
            {
                return Ok(());
            }
            sleep(FIRST_PASS_POLL).await;
        }
    }

    /// Adds the payments that a term names, by the provider and by the index. Returns how far that reaches.
    async fn add_candidates(
        &self,
        upstream: &dyn Upstream,
        term: &SearchTerm,
        ids: &mut Vec<String>,
        notes: &mut Vec<String>,
    ) -> ledger::Result<Option<Progress>> {
        let source = upstream.settings().source();
        let mut found = Vec::new();
        if let Some(search) = upstream.search() {
            match timeout(ID_WAIT, search.payments_of(&term.spelling)).await {
                Ok(Ok(named)) => found = named,
                _ => notes.push(
                    "The provider could not be asked about this id, so try again later.".to_owned(),
                ),
            }
        }
        let indexed = self.queries.search_index(term.clone(), MAX_PAYMENTS as u32 + 1).await?;
        let own = indexed.payments.into_iter().filter(|(of, _)| *of == source);
        for id in found.into_iter().chain(own.map(|(_, row)| row.payment.unwrap_or(row.id))) {
            if !ids.contains(&id) {
                ids.push(id);
            }
        }
        Ok(indexed.searched.into_iter().find(|(of, _)| *of == source).map(|(_, progress)| progress))
    }

    /// It is `None` for a payment that does not exist, and for one that this agent may not see.
    async fn read_payment(
        &self,
        upstream: &dyn Upstream,
        request: &Request,
        id: &str,
    ) -> ledger::Result<Option<Value>> {
        let Some(provider) = upstream.provider() else { return Ok(None) };
        if request.bound_to.is_some()
            && !request.may_see(&provider.owner(Record::Capture, id).await)
        {
            return Ok(None);
        }
        let facts = provider.facts(Lookup::Capture, id).await;
        if facts.status == Some(PaymentStatus::NotFound) {
            return Ok(None);
        }
        let settings = upstream.settings();
        let mut calls = Vec::new();
        let other_ids = facts.ids.iter().filter(|other| *other != id);
        let disputes = facts.disputes.iter().map(|dispute| &dispute.id);
        for target in other_ids.chain(disputes).map(String::as_str).chain([id]) {
            let environment = settings.account.environment;
            calls.extend(self.queries.calls_on(environment, &target.to_uppercase()).await?);
        }
        calls.sort_by_key(|intent| intent.created_at);
        let mut payment = found::describe(request, id, facts, &calls);
        payment["upstream"] = settings.name.as_str().into();
        Ok(Some(payment))
    }
}

fn reach(progress: Option<&Progress>) -> String {
    match progress {
        Some(Progress { since, until, .. }) => format!(
            "Email addresses and invoice numbers find payments from {since:.0} until {until:.0}. \
             For an earlier or later one, search for its order or transaction id."
        ),
        None => {
            "The payments have not been indexed, so only an id finds one. Ask the customer for \
                 the order or transaction id."
                .to_owned()
        }
    }
}

fn error(why: &str) -> Delivery {
    let text = format!("Countersign: {}", sentence(why));
    Delivery::Answered(json!({"content": [{"type": "text", "text": text}], "isError": true}))
}
