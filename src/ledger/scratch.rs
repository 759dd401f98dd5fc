//! A scratch ledger with a clock that the caller sets, for trying a policy out. It runs the real
//! ledger's commands, and what it would send is dropped.

use std::sync::Arc;

use jiff::Timestamp;

use super::{
    run::decide,
    store::{Mode, Result, Sqlite, Tx, migrate},
    tables::windows,
};
use crate::domain::{
    Claimant, Decision, Inspection, Intent, IntentId, Lease, Outcome, Period, Policy, Step,
    payment::{
        admit::{Admit, Admitted, Name},
        rehearsal::Rehearse,
        sweep::Sweep,
    },
};
use crate::system::random;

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
        let silent =
            Policy { channels: Vec::new(), bots: Vec::new(), has_events: false, ..policy.clone() };
        Ok(Self { store, policy: silent })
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
        let lease =
            Lease { process: "scratch".to_owned(), length: second, upstreams: Arc::new([]) };
        let claimant = Claimant { lease, timeout: second, keyed: false };
        let name = id.map_or_else(|| Name::Random(random::bytes()), Name::Given);
        let decided = |intent: Intent| {
            ScratchDecision::Decided(Decision::from_findings(intent.findings), Some(intent.id))
        };
        self.at(at, |tx| {
            windows::move_all(tx)?;
            decide(tx, &Sweep)?;
            Ok(match decide(tx, &Admit { inspection, claimant, name })? {
                Admitted::Replay(_) => ScratchDecision::Replay,
                Admitted::Read(_, decision) | Admitted::Refused(decision) => {
                    ScratchDecision::Decided(decision, None)
                }
                Admitted::Stopped(intent) => decided(intent),
                Admitted::Claimed(cleared) => {
                    decide(tx, &Rehearse::Finish(cleared.intent.id.clone(), outcome))?;
                    decided(cleared.intent)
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
        self.rehearse(&Rehearse::Answer(id.clone(), step.into(), outcome), at)
    }

    pub fn rehearse(&mut self, command: &Rehearse, at: Timestamp) -> Result<()> {
        self.at(at, |tx| decide(tx, command))
    }

    fn at<T>(&mut self, now: Timestamp, work: impl FnOnce(&mut Tx) -> Result<T>) -> Result<T> {
        let mut tx = Tx::new(&mut self.store, Mode::Write, None, &self.policy, now);
        tx.begin(&|| now, None, Vec::new())?;
        tx.now = now;
        let value = work(&mut tx)?;
        tx.commit().map(|()| value)
    }
}
