//! The only ways from one status of an intent to another.

use jiff::Timestamp;
use serde_json::Value;

use super::{Claim, Intent, Report, Settlement, Status};
use crate::domain::{call::outcome::Outcome, cards::VirtualCard};

#[derive(Clone, Debug)]
pub enum Step {
    /// These three follow a decision, whether on the call's arrival or at its re-check.
    Claim(Claim),
    Hold {
        remind_at: Timestamp,
    },
    Refuse,
    Approve,
    Deny(Remark),
    Expire,
    Cancel,
    /// What the provider said, or failed to say.
    Settle(Report),
    /// What a person says happened, which is never proof.
    Declare(Outcome, Remark),
    /// It was waiting in a backup that has been restored, so it may have been sent since.
    Doubt,
}

/// Who ended an intent, if a person did, and why.
#[derive(Clone, Debug, Default)]
pub struct Remark {
    pub by: Option<String>,
    pub note: Option<String>,
}

impl Intent {
    /// Where `step` leads, if it is possible. Only proof that the call did not happen leads back
    /// from a claim, and then nothing that is said about that claim counts for the next.
    pub fn after(&self, step: &Step) -> Option<Status> {
        use Status::*;
        Some(match (self.status, step) {
            (Approved, Step::Claim(_)) => Submitted,
            (Approved, Step::Hold { .. }) => AwaitingApproval,
            (Approved, Step::Refuse) => Refused,
            (AwaitingApproval, Step::Approve) => Approved,
            (AwaitingApproval | Approved, Step::Deny(_)) => Denied,
            (AwaitingApproval | Approved, Step::Expire) => Expired,
            (AwaitingApproval | Approved, Step::Cancel) => Cancelled,
            (AwaitingApproval | Approved, Step::Doubt) => Unknown,
            (Unknown | Pending, Step::Declare(Outcome::Confirmed, _)) => Confirmed,
            (Unknown | Pending, Step::Declare(Outcome::Failed, _)) => Failed,
            (_, Step::Settle(Report { attempt: Some(it), .. }))
                if *it != self.recovery.postponed =>
            {
                return None;
            }
            (status, Step::Settle(report)) => match (status, &report.settlement) {
                (Submitted, Settlement::Failed(proof))
                    if proof.is_transient() && !self.approvals.is_empty() =>
                {
                    Approved
                }
                (Submitted, Settlement::Unknown) => Unknown,
                (Submitted | Unknown, Settlement::Pending) => Pending,
                (Failed, Settlement::Pending) if self.is_suspect => Pending,
                // A payment that turns up overrides any failure.
                (Submitted | Unknown | Pending | Failed, Settlement::Confirmed) => Confirmed,
                (_, Settlement::Failed(proof)) if self.is_unsettled() && proof.covers(self) => {
                    Failed
                }
                (Confirmed, Settlement::Failed(proof)) if proof.undoes(self) => {
                    // The refund that has failed may have been a colleague's, and ours may yet be listed.
                    if self.is_id_guessed { Unknown } else { Failed }
                }
                _ => return None,
            },
            _ => return None,
        })
    }

    /// The one way in which a status changes. It is false, and changes nothing, if it is impossible.
    #[must_use]
    pub fn advance(&mut self, step: Step, now: Timestamp) -> bool {
        let Some(next) = self.after(&step) else { return false };
        if let Step::Settle(Report { settlement: Settlement::Failed(proof), result, .. }) = &step
            && let Some(key) = &mut self.provider_key
            && next != Status::Unknown
        {
            proof.mark(key, result.as_ref());
        }
        match step {
            Step::Claim(claim) => {
                self.claim = Some(claim);
                self.note = None;
            }
            Step::Settle(report) if next == Status::Approved => {
                self.claim = None;
                self.note = report.note;
                self.recovery.postponed += 1;
            }
            Step::Hold { remind_at } => {
                self.round += 1;
                self.remind_at = Some(remind_at);
                self.reminders = 0;
                self.approvals.clear();
            }
            Step::Deny(remark) | Step::Declare(_, remark) => {
                self.ended_by = remark.by;
                self.note = remark.note;
                self.is_suspect |= next == Status::Failed;
                self.recovery.looks = 0;
            }
            Step::Settle(report) => {
                let was_failed = self.is_suspect || self.status == Status::Failed;
                self.is_suspect = was_failed && next != Status::Failed;
                let accepted = self.result.take().filter(|_| self.status == Status::Pending);
                // An error that only said to wait must not be replayed as the answer to a success.
                let still_holds =
                    |result: &Value| next == Status::Confirmed && result["isError"] != true;
                self.result = report.result.or(accepted.filter(still_holds));
                if report.provider_id.is_some() && report.provider_id != self.provider_id {
                    self.provider_id = report.provider_id;
                    self.is_id_interim = report.is_id_interim;
                    self.is_id_guessed = report.is_id_guessed;
                }
                if (self.status, next) == (Status::Confirmed, Status::Unknown) {
                    self.provider_id = None;
                }
                self.note = report.note;
                self.ended_by = None;
                self.is_pruned = false;
                if next.counts() {
                    self.book_as_the_provider_says(report.amount);
                }
            }
            Step::Doubt => self.claim = Some(Claim::unowned(self.changed_at)),
            Step::Refuse | Step::Approve | Step::Expire | Step::Cancel => {}
        }
        self.status = next;
        self.changed_at = now;
        self.recovery.evidence = None;
        self.plan_next_look(now);
        if next == Status::Confirmed && self.provider_id.is_some() {
            self.card = VirtualCard::opened_by(&self.request, now);
        }
        true
    }
}
