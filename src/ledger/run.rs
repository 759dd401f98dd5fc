//! Load, decide, store. Every change to a payment goes through `decide`, and permission to send a
//! call is made here and nowhere else, once the decision has been committed.

use jiff::Timestamp;

use super::{
    handles::Ledger,
    load::load,
    permit::{Permit, ReadPass, Spent},
    save::save,
    store::{Db, LedgerError, Mode, Result, Tx},
};
use crate::domain::{
    self, Access, Account, Claimant, Command, Decision, Effect, Inspection, Intent, IntentId,
    Profile, Reading, Report, Request,
    decide::{decider::Decider, need::Undecided},
    payment::{
        admit::{Admit, Admitted, Name},
        claim::{ClaimApproved, Resend},
        settle::Settle,
    },
};
use crate::system::random;

/// Decides one command inside a transaction, and stores its effects.
pub(super) fn decide<C: Command>(tx: &mut Tx, command: &C) -> Result<C::Answer> {
    let (answer, effects) = consult(tx, command)?;
    save(tx, effects)?;
    Ok(answer)
}

/// Asks the core until it has all that it needs. Nothing is stored.
pub(super) fn consult<C: Command>(tx: &mut Tx, command: &C) -> Result<(C::Answer, Vec<Effect>)> {
    tx.drop_snapshot_if_outdated();
    let decided = until_decided(tx, command)?;
    #[cfg(test)]
    tests::check_against_a_fresh_snapshot(tx, command, &decided.1)?;
    Ok(decided)
}

fn until_decided<C: Command>(tx: &mut Tx, command: &C) -> Result<(C::Answer, Vec<Effect>)> {
    loop {
        match domain::decide::decide(command, &tx.snapshot, tx.policy, tx.now) {
            Err(Undecided::Needs(mut needs)) if needs.iter().any(|need| !tx.snapshot.has(need)) => {
                needs.extend(command.needs(tx.policy));
                load(tx, needs)?;
            }
            decided => return Ok(decided?),
        }
    }
}

/// For an entry or a notice that rests on nothing in the ledger.
pub(super) fn tell<T>(tx: &mut Tx, telling: impl FnOnce(&mut Decider) -> T) -> Result<T> {
    tx.drop_snapshot_if_outdated();
    let mut decider = Decider::new(&tx.snapshot, tx.policy, tx.now);
    let answer = telling(&mut decider);
    let effects = decider.into_effects();
    save(tx, effects)?;
    Ok(answer)
}

impl From<Undecided> for LedgerError {
    fn from(undecided: Undecided) -> Self {
        match undecided {
            Undecided::Damaged(why) => Self::Damaged(why),
            Undecided::Needs(needs) => Self::Unavailable(format!("{needs:?} cannot be loaded")),
        }
    }
}

impl Db {
    /// Runs a command on the ledger's thread. One that only reads has its effects dropped.
    pub(super) async fn run<C>(&self, mode: Mode, command: C) -> Result<C::Answer>
    where
        C: Command<Answer: Send + 'static> + Send + 'static,
    {
        let needs = command.needs(&self.policy());
        self.submit(mode, needs, move |tx| match mode {
            Mode::Read => consult(tx, &command).map(|(answer, _)| answer),
            Mode::Write | Mode::Durable => decide(tx, &command),
        })
        .await
    }
}

pub enum Admission {
    Read(ReadPass),
    /// It has no intent, since it is a read or one of a flood.
    Refused(Decision),
    /// It is on disk as `submitted`.
    Claimed(Intent, Permit),
    /// It is held or refused.
    Stopped(Intent),
    Replay(Intent),
}

impl Ledger {
    pub async fn admit(&self, inspection: Inspection, claimant: Claimant) -> Result<Admission> {
        let is_read = inspection.request.access == Access::Read;
        let mode = if is_read { Mode::Write } else { Mode::Durable };
        let command = Admit { inspection, claimant, name: Name::Random(random::bytes()) };
        Ok(match self.run(mode, command).await? {
            Admitted::Read(request, _) => Admission::Read(ReadPass::new(request)),
            Admitted::Refused(decision) => Admission::Refused(decision),
            Admitted::Claimed(cleared) => {
                Admission::Claimed(cleared.intent.clone(), Permit::new(cleared))
            }
            Admitted::Stopped(intent) => Admission::Stopped(intent),
            Admitted::Replay(intent) => Admission::Replay(intent),
        })
    }

    /// Checks an approved intent again. With no permit, it was refused, held again or already taken.
    pub async fn claim(
        &self,
        id: IntentId,
        fresh: Inspection,
        claimant: Claimant,
    ) -> Result<Option<Permit>> {
        Ok(self.run(Mode::Durable, ClaimApproved { id, fresh, claimant }).await?.map(Permit::new))
    }

    /// Permits an `unknown` call to be sent again. The time that comes with the permit is for
    /// `end_resend`.
    pub async fn claim_resend(
        &self,
        id: IntentId,
        account: Account,
        claimant: Claimant,
    ) -> Result<Option<(Permit, Timestamp)>> {
        let cleared = self.run(Mode::Durable, Resend { id, account, claimant }).await?;
        Ok(cleared.map(|cleared| {
            let deadline = cleared.deadline;
            (Permit::new(cleared), deadline)
        }))
    }

    /// Books what came of a permit. `request` is the call that it was for.
    pub async fn settle(
        &self,
        spent: &Spent,
        request: &Request,
        profile: &Profile,
    ) -> Result<Intent> {
        let report = spent.report(request, profile);
        let target = request.comparable_target();
        self.run(Mode::Durable, Settle { id: spent.intent().clone(), report, target }).await
    }

    /// Books the provider's own record of the payment whose id it gave in answer to this call.
    pub async fn settle_by_record(
        &self,
        id: IntentId,
        provider_id: &str,
        record: Reading,
    ) -> Result<Intent> {
        let report = Report::of_record(provider_id, record);
        self.run(Mode::Durable, Settle { id, report, target: None }).await
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A snapshot that has taken in earlier commands' effects must lead to the same decision as the
    /// store itself. The simulation runs every batch through this.
    pub fn check_against_a_fresh_snapshot<C: Command>(
        tx: &mut Tx,
        command: &C,
        effects: &[Effect],
    ) -> Result<()> {
        if tx.has_grown() {
            let kept = std::mem::take(&mut tx.snapshot);
            let (_, expected) = until_decided(tx, command)?;
            assert_eq!(format!("{effects:#?}"), format!("{expected:#?}"));
            tx.snapshot = kept;
        }
        Ok(())
    }
}
