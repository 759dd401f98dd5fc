//! A call arrives: recognise a repeat, or decide, and claim it in the same breath if it may go.

use super::intents::describe;
use crate::domain::{
    audit::{Draft, Event},
    call::{Access, Call, Request},
    finding::{Decision, Finding, Kind, Verdict},
    intent::{Intent, Repeat, Status},
    intent_id::IntentId,
    text::quoted,
};
use crate::ledger::{
    Claimant, Ledger, Permit, Queries, Result,
    db::{Mode, Tx, params},
};
use crate::system::random;

/// A request, and what examining the call itself has found.
#[derive(Clone, Debug)]
pub struct Inspection {
    pub request: Request,
    pub findings: Vec<Finding>,
}

pub enum Admission {
    Read(ReadPass, Decision),
    ReadRefused(Decision),
    /// Claimed, and on disk as `submitted`.
    Claimed(Intent, Permit),
    /// Held or refused.
    Stopped(Intent),
    Replay(Intent),
}

/// The right to forward a read whose entry is committed.
pub struct ReadPass {
    call: Call,
    agent: String,
}

impl ReadPass {
    pub fn call(&self) -> &Call {
        &self.call
    }

    pub fn agent(&self) -> &str {
        &self.agent
    }
}

/// What would happen to a call.
pub enum Preview {
    Replay(Box<Intent>),
    Decision(Decision),
}

impl Ledger {
    pub async fn admit(&self, inspection: Inspection, claimant: Claimant) -> Result<Admission> {
        let mode =
            if inspection.request.access == Access::Read { Mode::Write } else { Mode::Durable };
        self.run(mode, move |tx| tx.admit(inspection, &claimant)).await
    }

    /// Whether the provider's facts could matter. They cannot to a replay, or to a call too many.
    pub async fn needs_facts(&self, request: &Request) -> Result<bool> {
        let request = request.clone();
        self.read(move |tx| {
            let calls = tx.calls_this_minute(&request.agent)?;
            let is_replay = tx
                .earlier(&request)?
                .is_some_and(|it| !it.is_overdue(tx.now) && it.repeat(&request) == Repeat::Replay);
            Ok(!is_replay && tx.policy.limits.rate_finding(calls).is_none())
        })
        .await
    }

    /// A resource or a prompt meets no rule, but does count as a call. Returns the refusal, if any.
    pub async fn admit_relayed(&self, agent: &str, draft: Draft) -> Result<Option<Finding>> {
        let agent = agent.to_owned();
        self.write(move |tx| {
            let refusal = tx.policy.limits.rate_finding(tx.calls_this_minute(&agent)?);
            if refusal.is_none() {
                tx.count_call(&agent)?;
            }
            tx.record(Event::Relayed, draft.with("note", refusal.as_ref().map(|it| &it.message)))
                .map(|()| refusal)
        })
        .await
    }

    /// Decides without acting. The question is logged, since it probes the rules.
    pub async fn dry_run(&self, inspection: Inspection) -> Result<Preview> {
        self.write(move |tx| {
            let Inspection { mut request, findings } = inspection;
            let preview = tx.preview(&mut request, findings)?;
            tx.count_unless_limited(&request.agent, &preview)?;
            let draft =
                describe(&request, Draft::default()).attach("arguments", &request.call.arguments);
            tx.record(Event::DryRun, draft)?;
            Ok(preview)
        })
        .await
    }
}

impl Queries {
    /// Decides for an operator, without acting or logging. The request comes back priced.
    pub async fn explain(&self, inspection: Inspection) -> Result<(Request, Preview)> {
        let Inspection { mut request, findings } = inspection;
        self.read(move |tx| tx.preview(&mut request, findings).map(|preview| (request, preview)))
            .await
    }
}

impl Tx<'_> {
    pub(super) fn admit(
        &mut self,
        inspection: Inspection,
        claimant: &Claimant,
    ) -> Result<Admission> {
        let Inspection { mut request, findings } = inspection;
        let mut preview = self.preview(&mut request, findings.clone())?;
        if let Preview::Replay(earlier) = &preview
            && earlier.is_overdue(self.now)
        {
            self.current_intent(&earlier.id)?;
            preview = self.preview(&mut request, findings)?;
        }
        self.count_unless_limited(&request.agent, &preview)?;
        let decision = match preview {
            Preview::Decision(decision) => decision,
            Preview::Replay(intent) => {
                self.record_about(
                    &intent,
                    Event::Replayed,
                    Draft::default().with("status", intent.status),
                )?;
                return Ok(Admission::Replay(*intent));
            }
        };
        let [input, resolved] =
            [&request.call.input, &request.call.resolved].map(|it| (!it.is_empty()).then_some(it));
        let details = Draft::default()
            .attach("arguments", &request.call.arguments)
            .attach("input", input)
            .attach("resolved", resolved);
        match (request.access, decision.verdict) {
            (Access::Read, Verdict::Allow) => {
                self.record(Event::Read, describe(&request, details))?;
                Ok(Admission::Read(ReadPass { call: request.call, agent: request.agent }, decision))
            }
            (Access::Read, Verdict::Refuse) => {
                let details = describe(&request, details).attach("findings", &decision.findings);
                self.record(Event::ReadRefused, details)?;
                Ok(Admission::ReadRefused(decision))
            }
            _ => self.open_intent(request, decision, details, claimant),
        }
    }

    /// A call that is refused for the rate does not count, or a loop could never recover.
    fn count_unless_limited(&mut self, agent: &str, preview: &Preview) -> Result<()> {
        let is_limited = matches!(preview, Preview::Decision(it) if it.findings.iter().any(|it| it.kind() == Kind::OverTheRate));
        if is_limited { Ok(()) } else { self.count_call(agent) }
    }

    fn preview(&mut self, request: &mut Request, mut findings: Vec<Finding>) -> Result<Preview> {
        let history = self.history(request, None)?;
        // A read is deduplicated only when it is held, or the agent could never collect it.
        if request.access == Access::Read {
            let decision = self.policy.decide(request, findings.clone(), &history, self.now);
            if decision.verdict != Verdict::Ask {
                return Ok(Preview::Decision(decision));
            }
        }
        if let Some(earlier) = self.earlier(request)? {
            match earlier.repeat(request) {
                Repeat::Replay => return Ok(Preview::Replay(Box::new(earlier))),
                Repeat::Conflict(field) => findings.push(Finding::flaw(format!(
                    "this idempotency_key belongs to {}, which differs in {}; \
                     repeat that call exactly, or use a new key for a different one",
                    earlier.id,
                    quoted(&field),
                ))),
                Repeat::Fresh => {}
            }
        }
        Ok(Preview::Decision(self.policy.decide(request, findings, &history, self.now)))
    }

    /// The intent that holds the request's key or, with no key, the latest like it that may replay.
    fn earlier(&mut self, request: &Request) -> Result<Option<Intent>> {
        let Request { account, agent, .. } = request;
        let (environment, account_id) = (account.environment.as_str(), &account.id);
        let since = self.policy.approval.retry_window.before(self.now);
        let mut found = match &request.idempotency_key {
            Some(key) => self.intents_where(
                "id = (SELECT intent FROM idempotency_keys
                       WHERE environment = ?1 AND account = ?2 AND agent = ?3 AND name = ?4)",
                params![environment, account_id, agent, key],
            ),
            // Of several, the agent must hear of one that moved money before one that did not.
            None => self.intents_where(
                "environment = ?1 AND account = ?2 AND agent = ?3 AND hash = ?4
                 AND status NOT IN ('failed', 'refused', 'expired', 'cancelled')
                 AND (status NOT IN ('confirmed', 'denied') OR changed_at >= ?5)
                 ORDER BY CASE WHEN counted_at IS NULL THEN 1 ELSE 0 END, changed_at DESC LIMIT 1",
                params![environment, account_id, agent, &request.hash, since],
            ),
        }?;
        Ok(found.pop())
    }

    fn open_intent(
        &mut self,
        request: Request,
        decision: Decision,
        details: Draft,
        claimant: &Claimant,
    ) -> Result<Admission> {
        let details = details
            .with("account", &request.account.id)
            .attach("idempotency_key", &request.idempotency_key)
            .attach("reason", &request.reason)
            .attach("facts", &request.facts)
            .attach("findings", &decision.findings);
        let status = match decision.verdict {
            Verdict::Allow => Status::Submitted,
            Verdict::Ask => Status::AwaitingApproval,
            Verdict::Refuse => Status::Refused,
        };
        self.count_arrival(&request, decision.verdict)?;
        let id = IntentId::new(self.now, random::bytes());
        let expires_at = self.policy.approval.expires.after(self.now);
        let mut intent = Intent::new(id, status, request, decision.findings, self.now, expires_at);
        self.take_key(&intent)?;
        if status != Status::Submitted {
            self.enter(&mut intent, details)?;
            return Ok(Admission::Stopped(intent));
        }
        let (permit, details) = self.issue_permit(&mut intent, claimant, details)?;
        self.enter(&mut intent, details)?;
        Ok(Admission::Claimed(intent, permit))
    }

    /// A malformed call takes no key, so that the agent can mend it and keep the key.
    fn take_key(&mut self, intent: &Intent) -> Result<()> {
        let Request { account, agent, idempotency_key: Some(key), .. } = &intent.request else {
            return Ok(());
        };
        let lacks_amount = intent.request.moves_money && intent.request.amount.is_none();
        let is_malformed = intent.findings.iter().any(|finding| finding.kind() == Kind::Arguments);
        if intent.status == Status::Refused && (is_malformed || lacks_amount) {
            return Ok(());
        }
        self.execute(
            "INSERT INTO idempotency_keys VALUES (?1, ?2, ?3, ?4, ?5)
             ON CONFLICT (environment, account, agent, name) DO UPDATE SET intent = ?5",
            params![account.environment.as_str(), &account.id, agent, key, &intent.id],
        )
        .map(drop)
    }
}
