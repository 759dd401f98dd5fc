//! Submits the core's commands that send nothing. Each is durable if money or a person's word rests on it.

use std::time::Instant;

use futures_util::future::try_join_all;
use jiff::Timestamp;

use super::{
    handles::{Alerts, Cards, Decisions, Ledger, Queries},
    run::decide,
    store::{Mode, Result},
    tables::{challenges, intents, presences},
};
use crate::domain::{
    Account, Actor, Approve, Approved, Assent, Authorization, Charge, Code, Deny, Draft, Event,
    Facts, Finding, Inspection, Intent, IntentId, NotAllowed, Objection, Outcome, Preview,
    Question, Refund, Request, Response, Ruling, SetCard,
    approval::{
        approve::ApproveCalls,
        end::{Cancel, DenyCall, Resolve},
        enrol::Enrol,
        fresh_facts::TakeFreshFacts,
        halt::{ClearBreaker, ImposeHalt, Resume},
        person::Presence,
        presence::{ComeBack, GoAway, GreetApprovers},
        request_set::RequestSet,
        set::{MAX_MEMBERS, outline},
        sign::{Invitation, MakeChallenge, TakeSignature},
        vouch::TurnAway,
    },
    cards::commands::{Authorize, BookCharge, CardId, CloseCard},
    notices::{announce::RaiseAlert, bursts::ListBurst},
    passkey::Fingerprint,
    payment::{
        admit::{DryRun, Explain, LookAhead, Name, Outlook},
        ask_again::AskAgain,
        late_sale::FillInSale,
        recovery::{AlertIfStalled, EndResend, WeighEvidence},
        room::{AdmitRelayed, LogUnrouted},
        sweep::Sweep,
    },
};
use crate::system::random;

impl Ledger {
    pub async fn outlook(&self, request: &Request) -> Result<Outlook> {
        self.run(Mode::Read, LookAhead(request.clone())).await
    }

    pub async fn dry_run(&self, inspection: Inspection) -> Result<Preview> {
        self.run(Mode::Write, DryRun(inspection)).await
    }

    /// Returns the refusal, if there is one.
    pub async fn admit_relayed(
        &self,
        agent: &str,
        details: Draft,
        params: String,
    ) -> Result<Option<Finding>> {
        self.run(Mode::Write, AdmitRelayed { agent: agent.to_owned(), details, params }).await
    }

    pub async fn log_unrouted(&self, agent: String, tool: String, note: String) -> Result<()> {
        self.run(Mode::Write, LogUnrouted { agent, tool, note }).await
    }

    pub async fn cancel(&self, id: &IntentId) -> Result<Ruling> {
        self.run(Mode::Durable, Cancel(id.clone())).await
    }

    /// It takes the lock only if something is overdue.
    pub async fn sweep(&self) -> Result<()> {
        if self.fetch(intents::overdue).await?.is_empty() {
            return Ok(());
        }
        self.run(Mode::Durable, Sweep).await
    }

    pub async fn greet_approvers(&self) -> Result<()> {
        if self.policy().bots.is_empty() {
            return Ok(());
        }
        self.run(Mode::Write, GreetApprovers).await
    }

    pub async fn alert_if_stalled(&self, id: IntentId, can_be_followed: bool) -> Result<()> {
        self.run(Mode::Write, AlertIfStalled { id, can_be_followed }).await
    }

    pub async fn end_resend(&self, id: IntentId, deadline: Timestamp) -> Result<()> {
        self.run(Mode::Write, EndResend { id, deadline }).await
    }

    pub async fn weigh_evidence(&self, id: IntentId, listed: Vec<Refund>) -> Result<()> {
        self.run(Mode::Durable, WeighEvidence { id, listed }).await
    }
}

impl Queries {
    /// Decides for an operator, without acting or logging. The request comes back priced.
    pub async fn explain(&self, inspection: Inspection) -> Result<(Request, Preview)> {
        self.run(Mode::Read, Explain(inspection)).await
    }

    /// The approvers who are away now.
    pub async fn those_away(&self) -> Result<Vec<Presence>> {
        let away = |now| {
            presences::all().map(move |all| all.into_iter().filter(|it| it.is_away(now)).collect())
        };
        self.fetch(away).await
    }

    /// The oldest calls of a burst that still wait, as many as one set can have.
    pub async fn burst(&self, key: &str) -> Result<Vec<Intent>> {
        let mut members = self.run(Mode::Read, ListBurst(key.to_owned())).await?;
        members.truncate(MAX_MEMBERS);
        Ok(members)
    }
}

impl Decisions {
    pub async fn approve(&self, question: Question, command: Approve) -> Result<Ruling<Approved>> {
        self.run(Mode::Durable, ApproveCalls(question, command)).await
    }

    pub async fn approve_one(&self, id: &IntentId, command: Approve) -> Result<Ruling> {
        Ok(self.approve(Question::Approve(id.clone()), command).await?.and_then(Approved::only))
    }

    pub async fn request_set(&self, ids: Vec<IntentId>, by: Actor) -> Result<Ruling<SetCard>> {
        self.run(Mode::Durable, RequestSet { ids, by }).await
    }

    pub async fn deny(&self, id: &IntentId, deny: Deny) -> Result<Ruling> {
        self.run(Mode::Durable, DenyCall(id.clone(), deny)).await
    }

    /// Says how many were denied and names the others, a line each, and whether all of them were.
    pub async fn deny_all(&self, ids: &[IntentId], deny: Deny) -> Result<(Vec<String>, bool)> {
        let rulings = try_join_all(ids.iter().map(|id| self.deny(id, deny.clone()))).await?;
        let mut denied = Vec::new();
        let mut lines = Vec::new();
        for (id, ruling) in ids.iter().zip(rulings) {
            match ruling {
                Ok(intent) => denied.push(intent),
                Err(why) => lines.push(format!("{id} was left out: {why}.")),
            }
        }
        lines.insert(0, format!("Denied: {}.", outline(&denied)));
        Ok((lines, denied.len() == ids.len()))
    }

    pub async fn resolve(
        &self,
        id: &IntentId,
        outcome: Outcome,
        by: Actor,
        code: Option<Code>,
        note: Option<String>,
    ) -> Result<Ruling> {
        let assent = code.map_or(Assent::None, Assent::Code);
        self.run(Mode::Durable, Resolve { id: id.clone(), outcome, by, assent, note }).await
    }

    pub async fn enrol(&self, command: Enrol) -> Result<Ruling<Fingerprint>> {
        self.run(Mode::Durable, command).await
    }

    pub async fn make_challenge(&self, command: MakeChallenge) -> Result<Ruling<Invitation>> {
        self.run(Mode::Write, command).await
    }

    pub async fn take_signature(&self, command: TakeSignature) -> Result<Ruling<Approved>> {
        // Anyone can send a guess, so a wrong one must not take the lock.
        let query = challenges::with_nonce(&command.nonce);
        if self.fetch(|_| query).await?.is_none() {
            return Ok(Err(Objection::ChallengeGone));
        }
        self.run(Mode::Durable, command).await
    }

    pub async fn ask_again(&self, id: IntentId, by: Actor, facts: Option<Facts>) -> Result<Ruling> {
        self.run(Mode::Durable, AskAgain { id, by, facts, name: Name::Random(random::bytes()) })
            .await
    }

    pub async fn go_away(&self, by: Actor, until: Option<String>) -> Result<Ruling<String>> {
        self.run(Mode::Durable, GoAway { by, until }).await
    }

    pub async fn come_back(&self, by: Actor) -> Result<Ruling<String>> {
        self.run(Mode::Durable, ComeBack(by)).await
    }

    pub async fn turn_away(&self, by: Actor, about: Option<Intent>, why: NotAllowed) -> Result<()> {
        self.run(Mode::Write, TurnAway { by, about, why }).await.map(drop)
    }

    pub async fn take_fresh_facts(&self, id: IntentId, facts: Facts) -> Result<()> {
        self.run(Mode::Write, TakeFreshFacts { id, facts }).await
    }

    pub async fn fill_in_sale(&self, id: IntentId, facts: Facts) -> Result<()> {
        self.run(Mode::Write, FillInSale { id, facts }).await
    }

    pub async fn halt(&self, agent: Option<String>, by: Actor) -> Result<Ruling<String>> {
        self.run(Mode::Durable, ImposeHalt { agent, by, can_log: true }).await
    }

    pub async fn halt_without_key(
        &self,
        agent: Option<String>,
        by: Actor,
    ) -> Result<Ruling<String>> {
        self.write_durably(move |tx| {
            tx.needs_no_key = true;
            decide(tx, &ImposeHalt { agent, by, can_log: false })
        })
        .await
    }

    pub async fn resume(
        &self,
        agent: Option<String>,
        imposed_at: Option<Timestamp>,
        by: Actor,
        code: Option<Code>,
    ) -> Result<Ruling<String>> {
        self.run(Mode::Durable, Resume { agent, imposed_at, by, code }).await
    }

    pub async fn clear_breaker(
        &self,
        agent: String,
        by: Actor,
        code: Option<Code>,
    ) -> Result<Ruling<String>> {
        self.run(Mode::Durable, ClearBreaker { agent, by, code }).await
    }
}

impl Cards {
    /// The answer is on disk before it is given. It is `None` for a card that we did not open.
    pub async fn authorize(
        &self,
        account: &Account,
        card: &str,
        charge: String,
        asked: Authorization,
        deadline: Instant,
    ) -> Result<Option<Response>> {
        let card = card_id(account, card);
        self.write_durably(move |tx| {
            decide(tx, &Authorize { card, charge, asked, is_late: Instant::now() >= deadline })
        })
        .await
    }

    /// Logs a charge that was declined without a look at any card.
    pub async fn log_decline(&self, details: Draft) -> Result<()> {
        self.write(move |tx| tx.record(Event::CardDeclined, details)).await
    }

    /// Says whether that changed what is held, captured or returned.
    pub async fn book_charge(&self, account: &Account, card: &str, charge: Charge) -> Result<bool> {
        let command = BookCharge { card: card_id(account, card), charge };
        Ok(self.run(Mode::Durable, command).await? == Some(true))
    }

    pub async fn card_closed(&self, account: &Account, card: &str) -> Result<()> {
        self.run(Mode::Durable, CloseCard(card_id(account, card))).await
    }
}

fn card_id(account: &Account, id: &str) -> CardId {
    CardId { account: account.clone(), id: id.to_owned() }
}

impl Alerts {
    /// `request` is the server's own text, which only the log gets.
    pub async fn raise(
        &self,
        about: Option<IntentId>,
        text: String,
        request: String,
    ) -> Result<()> {
        self.run(Mode::Durable, RaiseAlert { about, text, request }).await
    }
}
