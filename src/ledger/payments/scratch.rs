//! A scratch ledger with a clock that the caller sets, for trying a policy out. It runs the real
//! ledger's logic, and what it would send is dropped.

use std::sync::Arc;

use jiff::Timestamp;

use crate::domain::{
    Actor, Approval, Claim, Decision, Delivery, Draft, Intent, IntentId, Outcome, Period, Policy,
    Profile, Report, Settlement, Status, Step,
};
use crate::ledger::{
    Admission, Claimant, Inspection, Lease, Result,
    db::{Mode, Sqlite, Tx, migrate},
};

pub struct ScratchLedger {
    store: Sqlite,
    policy: Arc<Policy>,
    claimant: Claimant,
}

pub enum ScratchDecision {
    Replay,
    Decided(Decision, Option<IntentId>),
}

impl ScratchLedger {
    pub fn new(policy: &Policy) -> Result<Self> {
        let mut store = Sqlite::scratch()?;
        migrate(&mut store)?;
        let claimant = Claimant {
            lease: Lease::new(Period::seconds(1), Vec::new()),
            timeout: Period::seconds(1),
            keyed: false,
        };
        Ok(Self {
            store,
            policy: Arc::new(Policy { channels: Vec::new(), ..policy.clone() }),
            claimant,
        })
    }

    /// A write that passes ends at once, as `outcome`.
    pub fn arrive(
        &mut self,
        inspection: Inspection,
        outcome: Outcome,
        at: Timestamp,
    ) -> Result<ScratchDecision> {
        let claimant = self.claimant.clone();
        let decided = |intent: Intent| {
            ScratchDecision::Decided(Decision::from_findings(intent.findings), Some(intent.id))
        };
        self.at(at, |tx| {
            tx.sweep()?;
            Ok(match tx.admit(inspection, &claimant)? {
                Admission::Replay(_) => ScratchDecision::Replay,
                Admission::Read(_, decision) | Admission::ReadRefused(decision) => {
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
            let (by, call) =
                (tx.policy.person(&Actor::Terminal(String::new())), intent.request.hash.clone());
            intent.approvals.push(Approval {
                by,
                at,
                call,
                code_from: None,
                policy: String::new(),
                rules: Vec::new(),
            });
            tx.apply(&mut intent, Step::Claim(Claim::unowned(at)), Draft::default())?;
            finish(tx, &mut intent, outcome)
        })
    }

    fn at<T>(&mut self, now: Timestamp, command: impl FnOnce(&mut Tx) -> Result<T>) -> Result<T> {
        let mut tx = Tx::begin(&mut self.store, Mode::Write, None, &self.policy, &|| now)?;
        tx.now = now;
        let value = command(&mut tx)?;
        tx.commit().map(|()| value)
    }
}

fn finish(tx: &mut Tx, intent: &mut Intent, outcome: Outcome) -> Result<()> {
    let report = match outcome {
        Outcome::Failed => Report::of_delivery(
            &intent.request,
            &Profile::default(),
            Delivery::NeverSent(String::new()),
        ),
        _ => Report::new(Settlement::Confirmed, None),
    };
    tx.settle(intent, report)
}
