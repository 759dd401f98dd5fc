//! An intent's state in plain words and figures, the same for agents, chat and terminals.

use crate::domain::{
    intent::{Intent, Status},
    person::Approval,
    text::{clipped, visible},
};

impl Intent {
    /// One sentence on where it stands.
    pub fn summary(&self) -> String {
        let by = self.ended_by.as_deref().map(|name| format!(" by {}", visible(name)));
        let by = by.unwrap_or_default();
        let id = self.provider_id.as_deref().map(|id| format!(" as {}", visible(&clipped(id, 80))));
        let id = id.unwrap_or_default();
        match self.status() {
            Status::Refused => "Refused".to_owned(),
            Status::AwaitingApproval => "Waiting for a person's approval".to_owned(),
            Status::Denied => format!("Denied{by}"),
            Status::Expired => "Expired before it could run".to_owned(),
            Status::Cancelled => "Cancelled by the agent".to_owned(),
            Status::Approved if self.recovery.postponed > 0 => {
                "Approved, and to be tried again shortly".to_owned()
            }
            Status::Approved => "Approved, and about to run".to_owned(),
            Status::Submitted => "Sent, with no answer yet".to_owned(),
            Status::Pending => format!("Accepted by the provider{id}, but not finished"),
            Status::Confirmed if self.ended_by.is_some() => format!("Declared done{by}"),
            Status::Confirmed => format!("Done{id}"),
            Status::Failed if self.ended_by.is_some() => format!("Declared failed{by}"),
            Status::Failed => "Failed".to_owned(),
            Status::Unknown => "Sent, but the outcome is unknown".to_owned(),
        }
    }

    /// How long it waited until a person approved or denied it.
    pub fn waited_millis(&self) -> Option<i64> {
        let denied_at = (self.status() == Status::Denied).then_some(self.changed_at);
        let decided_at = self.approvals.last().map(|approval| approval.at).or(denied_at)?;
        Some((decided_at.as_millisecond() - self.created_at.as_millisecond()).max(0))
    }

    /// Who has said yes, if anyone has.
    pub fn approvers(&self) -> Option<String> {
        let name = |approval: &Approval| {
            let trust = if approval.by.verified { "" } else { " at a terminal, unverified" };
            format!("{}{trust}", visible(&approval.by.name))
        };
        let names: Vec<String> = self.approvals.iter().map(name).collect();
        (!names.is_empty()).then(|| names.join(" and "))
    }

    /// One sentence on whether money moved.
    pub fn effect(&self) -> &'static str {
        match (self.status(), self.request.moves_money) {
            (Status::Confirmed, _) if self.card.is_some() => {
                "A card was opened, and money moves when it is charged."
            }
            (Status::Confirmed, true) => "The money has moved.",
            (Status::Confirmed, false) => "The call was carried out.",
            (Status::Pending, true) => "The money is on its way.",
            (status, true) if status.counts() => "Money may have moved.",
            (status, false) if status.counts() => "The call may have been carried out.",
            _ => "Nothing was carried out, and no money moved.",
        }
    }
}
