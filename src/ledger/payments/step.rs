//! The step that can move money: load what bears on a call, let the core decide, and apply that in
//! the same transaction. Permission to send a call is made here and nowhere else.

use jiff::Timestamp;

use crate::domain::{
    Access, Account, Claim, Decision, Draft, Event, Grant, Intent, IntentId, Period, Preview,
    ProviderKey, Report, Request, Settlement, Status, Step, Verdict, approval::resend_key,
    payment::flood, sentence,
};
use crate::ledger::{
    Inspection, Lease, Ledger, LedgerError, ReadPass, Result,
    store::{Mode, Tx},
};
use crate::system::random;

const NO_GRANT: &str = "is marked as approved, and the audit log does not prove that, so it was not \
    sent. Unless the audit key has just been changed, someone has written to the ledger; find \
    out who can. People are asked about it again.";

/// The process that would send a call, and how it would send it.
#[derive(Clone, Debug)]
pub struct Claimant {
    pub lease: Lease,
    /// How long it may take, once the call has left, to report on it.
    pub timeout: Period,
    /// Whether the provider would get an idempotency key.
    pub keyed: bool,
}

pub enum Admission {
    Read(ReadPass, Decision),
    /// It has no intent, since it is a read or one of a flood.
    Refused(Decision),
    /// It is on disk as `submitted`.
    Claimed(Intent, Box<Permit>),
    /// It is held or refused.
    Stopped(Intent),
    Replay(Intent),
}

/// Permission to send one stored call, once. It cannot be cloned.
#[must_use]
pub struct Permit {
    intent: IntentId,
    request: Request,
    provider_key: Option<String>,
    is_approved: bool,
    attempt: u32,
    valid_until: Timestamp,
}

impl Permit {
    fn new(intent: &Intent, provider_key: Option<String>, valid_until: Timestamp) -> Self {
        Self {
            intent: intent.id.clone(),
            request: intent.request.clone(),
            provider_key,
            is_approved: !intent.approvals.is_empty(),
            attempt: intent.recovery.postponed,
            valid_until,
        }
    }

    /// Whether a person has said yes to it.
    pub fn is_approved(&self) -> bool {
        self.is_approved
    }

    pub fn attempt(&self) -> u32 {
        self.attempt
    }

    pub fn intent(&self) -> &IntentId {
        &self.intent
    }

    pub fn request(&self) -> &Request {
        &self.request
    }

    /// The idempotency key that the claim promised the provider would get.
    pub fn provider_key(&self) -> Option<&str> {
        self.provider_key.as_deref()
    }

    /// Fails once the owner's lease may have lapsed, and others may have given the call up.
    pub fn check(&self, now: Timestamp) -> std::result::Result<(), String> {
        let why = "the gateway's lease ran out before the call could leave";
        if now < self.valid_until { Ok(()) } else { Err(why.to_owned()) }
    }
}

impl Ledger {
    pub async fn admit(&self, inspection: Inspection, claimant: Claimant) -> Result<Admission> {
        let is_read = inspection.request.access == Access::Read;
        let mode = if is_read { Mode::Write } else { Mode::Durable };
        self.step(
            mode,
            (inspection, claimant),
            |tx, (it, claimant)| tx.load_for_decision(&it.request, None, claimant),
            |tx, (inspection, claimant)| tx.admit(inspection, &claimant, None),
        )
        .await
    }

    /// Re-checks an approved intent. With no permit, it was refused, held again or already taken.
    pub async fn claim(
        &self,
        id: IntentId,
        fresh: Inspection,
        claimant: Claimant,
    ) -> Result<Option<Permit>> {
        let load = |tx: &mut Tx, (id, fresh, claimant): &(IntentId, Inspection, Claimant)| {
            tx.load_for_decision(&fresh.request, Some(id), claimant)?;
            tx.own_entries(id)?;
            tx.load_for_change(id)
        };
        self.step(Mode::Durable, (id, fresh, claimant), load, |tx, (id, fresh, claimant)| {
            let Inspection { mut request, findings } = fresh;
            let mut intent = tx.current_intent(&id)?.ok_or_else(|| missing(&id))?;
            if let (Some(facts), Some(earlier)) = (&mut request.facts, &intent.request.facts) {
                facts.recall(earlier);
            }
            let history = tx.history(&request, Some(&id))?;
            // A halt leaves it approved, to be checked again afterwards.
            if intent.status() != Status::Approved
                || history.halt.is_some()
                || !history.merchants.may_be_same(&intent.request.account, &request.account)
            {
                return Ok(None);
            }
            let grant = Grant::in_log(&tx.trail(&id)?, &request);
            if grant.is_empty() {
                tx.log_alert(&intent, format!("{} {NO_GRANT}", intent.request.headline()))?;
            }
            intent.approvals = grant.approvals();
            let decision = tx.policy.recheck(&grant, &mut request, findings, &history, tx.now);
            let details = Draft::default().attach("facts", &request.facts);
            if decision.verdict != Verdict::Refuse {
                intent.request = request;
            }
            tx.apply_decision(&mut intent, decision, &claimant, details)
        })
        .await
    }

    /// Permits an `unknown` call to be sent again under the key that its first attempt carried.
    /// The time that comes with the permit is for `end_resend`.
    pub async fn claim_resend(
        &self,
        id: IntentId,
        account: Account,
        claimant: Claimant,
    ) -> Result<Option<(Permit, Timestamp)>> {
        self.write_durably(move |tx| {
            let mut intent = tx.intent(&id)?.ok_or_else(|| missing(&id))?;
            let may_send = claimant.keyed && tx.halt_on(&intent.request.agent)?.is_none();
            let Some(last_chance) = intent.resend_deadline(&account, tx.now).filter(|_| may_send)
            else {
                return Ok(None);
            };
            let Some(key) = resend_key(&tx.trail(&id)?, &intent) else { return Ok(None) };
            let valid_until = tx.renew(&claimant.lease)?.min(last_chance);
            let deadline = claimant.timeout.after(valid_until);
            intent.recovery.resends += 1;
            intent.recovery.resending.push(deadline);
            tx.record_about(&intent, Event::Resent, Draft::of("provider_key", &key))?;
            tx.save(&intent)?;
            Ok(Some((Permit::new(&intent, Some(key), valid_until), deadline)))
        })
        .await
    }

    pub async fn settle(&self, id: IntentId, report: Report) -> Result<Intent> {
        let load = |tx: &mut Tx, (id, report): &(IntentId, Report)| {
            tx.with_provider_id(report.provider_id.as_deref())?;
            tx.load_for_change(id)
        };
        self.step(Mode::Durable, (id, report), load, |tx, (id, report)| {
            let mut intent = tx.intent(&id)?.ok_or_else(|| missing(&id))?;
            tx.settle(&mut intent, report).map(|()| intent)
        })
        .await
    }
}

impl Tx<'_> {
    fn load_for_decision(
        &mut self,
        request: &Request,
        approved: Option<&IntentId>,
        claimant: &Claimant,
    ) -> Result<()> {
        if claimant.keyed && request.access == Access::Write {
            self.last_to_take_a_key(&ProviderKey::family_of(request))?;
        }
        self.history(request, approved).map(drop)
    }

    pub fn admit(
        &mut self,
        inspection: Inspection,
        claimant: &Claimant,
        id: Option<IntentId>,
    ) -> Result<Admission> {
        let Inspection { mut request, findings } = inspection;
        let preview = self.preview(&mut request, findings)?;
        self.count_unless_limited(&request.agent, &preview)?;
        let decision = match preview {
            Preview::Decision(decision) => decision,
            Preview::Replay(intent) => return self.log_replay(*intent),
        };
        if decision.verdict == Verdict::Refuse && !self.has_room_for_refusal(&request, &decision)? {
            return Ok(Admission::Refused(decision));
        }
        if decision.verdict != Verdict::Refuse && !self.has_room_for_call(&request)? {
            return Ok(Admission::Refused(Decision::from_findings(vec![flood::no_room()])));
        }
        if request.access == Access::Read && decision.verdict != Verdict::Ask {
            return self.log_read(request, decision);
        }
        let details = Draft::of_call(&request.call)
            .with("account", &request.account.id)
            .attach("idempotency_key", &request.idempotency_key)
            .attach("reason", &request.reason)
            .attach("customer", &request.bound_to)
            .attach("facts", &request.facts);
        self.count_arrival(&request, decision.verdict)?;
        let expires_at = self.policy.expiry(&request, self.now);
        let id = id.unwrap_or_else(|| IntentId::new(self.now, random::bytes()));
        let mut intent = Intent::new(id, request, self.now, expires_at);
        self.known.unsaved = Some(intent.id.clone());
        let permit = self.apply_decision(&mut intent, decision, claimant, details)?;
        self.remember_key(&intent)?;
        Ok(match permit {
            Some(permit) => Admission::Claimed(intent, permit.into()),
            None => Admission::Stopped(intent),
        })
    }

    /// Claims, holds or refuses a call, whether it has just arrived or has been approved.
    fn apply_decision(
        &mut self,
        intent: &mut Intent,
        decision: Decision,
        claimant: &Claimant,
        details: Draft,
    ) -> Result<Option<Permit>> {
        let details = details.attach("findings", &decision.findings);
        intent.findings = decision.findings;
        let step = match decision.verdict {
            Verdict::Refuse => Step::Refuse,
            Verdict::Ask => {
                self.prepare_to_hold(intent)?;
                Step::Hold { remind_at: self.policy.approval.remind_after.after(self.now) }
            }
            Verdict::Allow => {
                let (owner, keyed) = (claimant.lease.process.clone(), claimant.keyed);
                let valid_until = self.renew(&claimant.lease)?;
                let key = keyed.then(|| self.take_provider_key(intent)).transpose()?;
                let permit = Permit::new(intent, key, valid_until);
                let deadline = claimant.timeout.after(valid_until);
                let details =
                    details.with("process", &owner).with("provider_key", permit.provider_key());
                let claim = Claim { owner, at: self.now, deadline, keyed };
                return self.apply(intent, Step::Claim(claim), details).map(|()| Some(permit));
            }
        };
        self.apply(intent, step, details).map(|()| None)
    }

    /// Books a report. One that settles nothing is only logged.
    pub fn settle(&mut self, intent: &mut Intent, report: Report) -> Result<()> {
        let namesakes = match intent.provider_key {
            Some(_) => self.with_provider_id(report.provider_id.as_deref())?,
            None => Vec::new(),
        };
        let report = report.held_against(intent, &namesakes);
        let mut details = Draft::of("provider_id", &report.provider_id)
            .attach("note", &report.note)
            .attach("result", &report.result);
        if let Settlement::Failed(proof) = &report.settlement {
            details = details.with("proof", proof);
        }
        let (outcome, step) = (report.outcome(), Step::Settle(report));
        if intent.after(&step).is_none() {
            return self.record_about(
                intent,
                Event::Inconclusive,
                details.with("outcome", outcome),
            );
        }
        let known = intent.surprise();
        self.apply(intent, step, details)?;
        match intent.surprise().filter(|surprise| Some(surprise) != known.as_ref()) {
            Some(surprise) => self.log_alert(intent, sentence(&surprise)),
            None => Ok(()),
        }
    }

    /// Takes a step, with its audit entry, its effect on the budgets and its notices.
    pub fn apply(&mut self, intent: &mut Intent, step: Step, details: Draft) -> Result<()> {
        let before = intent.status();
        if !intent.advance(step, self.now) {
            return Err(LedgerError::Damaged(format!(
                "{} cannot go that way from {before}",
                intent.id
            )));
        }
        let event = match (before, intent.status()) {
            (Status::Submitted, Status::Approved) => Event::Postponed,
            (_, status) => Event::Became(status),
        };
        self.record_about(intent, event, details)?;
        self.save(intent)?;
        self.announce_change(intent, before)
    }
}

fn missing(id: &IntentId) -> LedgerError {
    LedgerError::Damaged(format!("{id} is missing"))
}
