//! A scratch ledger with a clock that the caller sets, for trying a policy out. It runs the real
//! ledger's logic, and what it would send is dropped.

use jiff::Timestamp;

use crate::domain::{
    Actor, Claim, Decision, Delivery, Draft, Intent, IntentId, Outcome, Period, Policy, Profile,
    Report, Settlement, Status, Step,
};
use crate::ledger::{
    Admission, Claimant, Inspection, Lease, Result,
    store::{Mode, Sqlite, Tx, migrate},
};

pub struct ScratchLedger {
    store: Sqlite,
    policy: Policy,
}

pub enum ScratchDecision {
    Replay,
    Decided(Decision, Option<IntentId>),
}

impl ScratchLedger {
    pub fn new(policy: &Policy) -> Result<Self> {
        let mut store = Sqlite::scratch()?;
        migrate(&mut store)?;
        Ok(Self {
            store,
            policy: Policy {
                channels: Vec::new(),
                bots: Vec::new(),
                has_events: false,
                ..policy.clone()
            },
        })
    }

    /// A write that passes ends at once, as `outcome`. A recorded call keeps its `id`.
    pub fn arrive(
        &mut self,
        inspection: Inspection,
        id: Option<IntentId>,
        outcome: Outcome,
        at: Timestamp,
    ) -> Result<ScratchDecision> {
        let second = Period::seconds(1);
        let claimant =
            Claimant { lease: Lease::new(second, Vec::new()), timeout: second, keyed: false };
        let decided = |intent: Intent| {
            ScratchDecision::Decided(Decision::from_findings(intent.findings), Some(intent.id))
        };
        self.at(at, |tx| {
            tx.sweep()?;
            Ok(match tx.admit(inspection, &claimant, id)? {
                Admission::Replay(_) => ScratchDecision::Replay,
                Admission::Read(_, decision) | Admission::Refused(decision) => {
                    ScratchDecision::Decided(decision, None)
                }
                Admission::Stopped(intent) => decided(intent),
                Admission::Claimed(mut intent, _) => {
                    finish(tx, &mut intent, outcome)?;
                    decided(intent)
                }
            })
        })
    }

    /// Does to a held call what a person or its agent did. An approved one ends as `outcome`.
    pub fn decide(
        &mut self,
        id: &IntentId,
        step: Step,
        outcome: Outcome,
        at: Timestamp,
    ) -> Result<()> {
        self.at(at, |tx| {
            let Some(mut intent) = tx.current_intent(id)?.filter(|it| it.after(&step).is_some())
            else {
                return Ok(());
            };
            tx.apply(&mut intent, step, Draft::default())?;
            if intent.status() != Status::Approved {
                return Ok(());
            }
            let by = tx.policy.person(&Actor::Terminal(String::new()));
            intent.approvals.push(tx.policy.approval_of(&intent, by, None, at));
            tx.apply(&mut intent, Step::Claim(Claim::unowned(at)), Draft::default())?;
            finish(tx, &mut intent, outcome)
        })
    }

    /// Lowers a held call's amount, as a person did.
    pub fn lower(&mut self, id: &IntentId, amount: &str, at: Timestamp) -> Result<()> {
        self.at(at, |tx| {
            let lowered = tx.intent(id)?.and_then(|it| tx.policy.lowered(&it, amount, at).ok());
            lowered.map_or(Ok(()), |it| tx.save(&it))
        })
    }

    pub fn mark_suspicious(&mut self, id: &IntentId, at: Timestamp) -> Result<()> {
        self.at(at, |tx| {
            let Some(mut intent) = tx.intent(id)? else { return Ok(()) };
            intent.looks_like_attack = true;
            tx.save(&intent)
        })
    }

    pub fn clear_breaker(&mut self, agent: &str, at: Timestamp) -> Result<()> {
        self.at(at, |tx| tx.clear_breaker(agent))
    }

    fn at<T>(&mut self, now: Timestamp, command: impl FnOnce(&mut Tx) -> Result<T>) -> Result<T> {
        let mut tx = Tx::new(&mut self.store, Mode::Write, None, &self.policy).begin(
            &|| now,
            None,
            &|_| {},
        )?;
        tx.now = now;
        let value = command(&mut tx)?;
        tx.commit().map(|()| value)
    }
}

fn finish(tx: &mut Tx, intent: &mut Intent, outcome: Outcome) -> Result<()> {
    let report = match (outcome, Delivery::NeverSent(String::new())) {
        (Outcome::Failed, unsent) => {
            Report::of_delivery(&intent.request, &Profile::default(), unsent)
        }
        _ => Report::new(Settlement::Confirmed, None),
    };
    tx.settle(intent, report)
}
