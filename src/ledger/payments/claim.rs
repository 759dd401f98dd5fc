//! Claims: the only source of permission to send a write.

use jiff::Timestamp;

use crate::domain::{
    account::Account,
    audit::{Draft, Event},
    call::{Call, Request},
    finding::Verdict,
    intent::{Claim, Intent, Status, Step},
    intent_id::IntentId,
    parse::Period,
};
use crate::ledger::{
    Inspection, Lease, Ledger, Result,
    db::{Tx, params},
};

/// The process that would send a call, and how it would send it.
#[derive(Clone, Debug)]
pub struct Claimant {
    pub lease: Lease,
    pub timeout: Period,
    /// Whether the provider would get an idempotency key.
    pub keyed: bool,
}

/// Permission to send one stored call, once. It cannot be cloned, and only this file makes one.
#[must_use]
#[derive(Debug)]
pub struct Permit {
    intent: IntentId,
    call: Call,
    agent: String,
    keyed: bool,
    valid_until: Timestamp,
}

impl Permit {
    fn new(intent: &Intent, keyed: bool, valid_until: Timestamp) -> Self {
        let Request { call, agent, .. } = &intent.request;
        Self {
            intent: intent.id.clone(),
            call: call.clone(),
            agent: agent.clone(),
            keyed,
            valid_until,
        }
    }

    pub fn intent(&self) -> &IntentId {
        &self.intent
    }

    pub fn call(&self) -> &Call {
        &self.call
    }

    pub fn agent(&self) -> &str {
        &self.agent
    }

    /// The idempotency key that the claim promised the provider would get.
    pub fn provider_key(&self) -> Option<&str> {
        self.keyed.then_some(self.intent.as_str())
    }

    /// Fails once the owner's lease may have lapsed, and others may have given the call up.
    pub fn check(&self, now: Timestamp) -> std::result::Result<(), String> {
        if now < self.valid_until {
            return Ok(());
        }
        Err("the gateway's lease ran out before the call could leave".to_owned())
    }
}

impl Ledger {
    /// The oldest approved intents that an upstream in this account could run.
    pub async fn approved(
        &self,
        upstream: &str,
        account: &Account,
        limit: u32,
    ) -> Result<Vec<Intent>> {
        let (upstream, account) = (upstream.to_owned(), account.clone());
        self.read(move |tx| {
            tx.intents_where(
                "status = 'approved' AND upstream = ?1 AND environment = ?2 AND account = ?3
                 AND NOT EXISTS (SELECT 1 FROM halts WHERE halts.agent IN ('*', intents.agent))
                 ORDER BY changed_at, seq LIMIT ?4",
                params![&upstream, account.environment.as_str(), &account.id, i64::from(limit)],
            )
        })
        .await
    }

    /// Re-checks an approved intent. With no permit, it was refused, held again or already taken.
    pub async fn claim(
        &self,
        id: &IntentId,
        fresh: Inspection,
        claimant: Claimant,
    ) -> Result<Option<Permit>> {
        let id = id.clone();
        self.write_durably(move |tx| tx.claim(&id, fresh, &claimant)).await
    }

    /// Permits an `unknown` call to be sent again under the key that its first attempt carried.
    pub async fn claim_resend(&self, id: &IntentId, claimant: Claimant) -> Result<Option<Permit>> {
        let id = id.clone();
        self.write_durably(move |tx| {
            let Some(mut intent) = tx.intent(&id)? else { return Ok(None) };
            let Some(deadline) =
                intent.resend_deadline().filter(|it| claimant.keyed && tx.now < *it)
            else {
                return Ok(None);
            };
            if tx.halt_on(&intent.request.agent)?.is_some()
                || intent.request.call.hash() != intent.request.hash
            {
                return Ok(None);
            }
            let valid_until = tx.renew(&claimant.lease)?.min(deadline);
            intent.recovery.resends += 1;
            tx.record_about(&intent, Event::Resent, Draft::default().with("provider_key", &id))?;
            tx.save(&intent)?;
            Ok(Some(Permit::new(&intent, true, valid_until)))
        })
        .await
    }
}

impl Tx<'_> {
    fn claim(
        &mut self,
        id: &IntentId,
        fresh: Inspection,
        claimant: &Claimant,
    ) -> Result<Option<Permit>> {
        let Inspection { mut request, findings } = fresh;
        let is_ours =
            |it: &Intent| it.status == Status::Approved && it.request.account == request.account;
        let Some(mut intent) = self.current_intent(id)?.filter(is_ours) else { return Ok(None) };
        // A halt leaves it approved, to be checked again after the halt.
        if self.halt_on(&request.agent)?.is_some() {
            return Ok(None);
        }
        if let (Some(facts), Some(earlier)) = (&mut request.facts, &intent.request.facts) {
            facts.recall(earlier);
        }
        let history = self.history(&mut request, Some(id))?;
        let decision = self.policy.recheck(&intent, &request, findings, &history, self.now);
        let details =
            Draft::default().attach("findings", &decision.findings).attach("facts", &request.facts);
        intent.findings = decision.findings;
        if decision.verdict == Verdict::Refuse {
            self.advance(&mut intent, Step::Refuse, details)?;
            return Ok(None);
        }
        intent.request = request;
        if decision.verdict == Verdict::Ask {
            intent.approvals.clear();
            self.advance(&mut intent, Step::AskAgain, details)?;
            return Ok(None);
        }
        let (permit, details) = self.issue_permit(&mut intent, claimant, details)?;
        self.advance(&mut intent, Step::Claim, details)?;
        Ok(Some(permit))
    }

    /// The caller saves the intent as `submitted`, with the details that come back.
    pub(super) fn issue_permit(
        &mut self,
        intent: &mut Intent,
        claimant: &Claimant,
        details: Draft,
    ) -> Result<(Permit, Draft)> {
        let Claimant { lease, timeout, keyed } = claimant;
        let valid_until = self.renew(lease)?;
        let deadline = timeout.after(valid_until);
        intent.claim =
            Some(Claim { owner: lease.process.clone(), at: self.now, deadline, keyed: *keyed });
        let permit = Permit::new(intent, *keyed, valid_until);
        let details =
            details.with("process", &lease.process).with("provider_key", permit.provider_key());
        Ok((permit, details))
    }
}
