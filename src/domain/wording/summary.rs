//! An intent's state in plain words and figures, the same for agents, chat and terminals.

use crate::domain::{
    approval::person::Approval,
    call::{
        facts::Sale,
        finding::{Finding, Kind, decisive},
    },
    payment::intent::{Intent, Status},
    policy::people_needed,
    values::text::{clipped, sentence, visible},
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
            Status::Expired => match &self.successor {
                Some(next) => format!("Expired, and then asked again as {next}"),
                None => "Expired before it could run".to_owned(),
            },
            Status::Cancelled => "Cancelled by the agent".to_owned(),
            Status::Approved if self.recovery.postponed > 0 => {
                "Approved, and to be tried again shortly".to_owned()
            }
            Status::Approved => "Approved, and about to run".to_owned(),
            Status::Submitted => "Sent, with no answer yet".to_owned(),
            Status::Pending if self.is_id_interim => {
                format!("Held by the provider{id}, for an approval of its own")
            }
            Status::Pending => format!("Accepted by the provider{id}, but not finished"),
            Status::Confirmed if self.ended_by.is_some() => format!("Declared done{by}"),
            Status::Confirmed => format!("Done{id}"),
            Status::Failed if self.ended_by.is_some() => format!("Declared failed{by}"),
            Status::Failed => "Failed".to_owned(),
            Status::Unknown if self.claim.as_ref().is_none_or(|it| it.owner.is_empty()) => {
                "It may have been sent, and the outcome is unknown".to_owned()
            }
            Status::Unknown => "Sent, but the outcome is unknown".to_owned(),
        }
    }

    /// Where it stands, and why a yes has not been enough.
    pub fn standing(&self) -> String {
        match self.status() {
            Status::AwaitingApproval if !self.approvals.is_empty() => {
                "It needs a second person.".to_owned()
            }
            Status::AwaitingApproval if self.round == 1 => "It waits for a person.".to_owned(),
            Status::AwaitingApproval => format!("It needs a fresh yes. {}", self.why()),
            Status::Refused => format!("Refused. {}", self.why()),
            Status::Failed if let (None, Some(cause)) = (&self.ended_by, &self.note) => {
                format!("Failed. {} {}", sentence(&visible(cause)), self.effect())
            }
            _ => format!("{}. {}", self.summary(), self.effect()),
        }
    }

    /// The reply to whoever has had an expired call asked again as this one.
    pub fn as_asked_again(&self) -> String {
        format!("{} is now {}. {}", self.request.headline(), self.id, self.standing())
    }

    pub fn has_run(&self) -> bool {
        matches!(self.status(), Status::Confirmed | Status::Pending)
    }

    /// One sentence on what has stopped it.
    pub fn why(&self) -> String {
        let reasons = self.reasons().into_iter().map(|finding| visible(&finding.message));
        sentence(&Vec::from_iter(reasons).join("; "))
    }

    /// What has stopped it. What has changed comes first, and then what is out of the ordinary.
    pub fn reasons(&self) -> Vec<&Finding> {
        let mut findings: Vec<&Finding> = decisive(&self.findings).collect();
        // A new refund by hand that is also a look-alike is named once.
        let look_alikes = findings.iter().filter(|it| it.kind() == Kind::OutsideLookAlike);
        let named = Vec::from_iter(look_alikes.map(|it| &it.concern.subject));
        findings.retain(|it| it.kind() != Kind::Changed || !named.contains(&&it.concern.subject));
        findings.sort_by_key(|finding| {
            let is_rule = matches!(finding.kind(), Kind::Rule | Kind::Unmatched);
            (!finding.is_new, finding.kind() != Kind::Changed, is_rule)
        });
        findings
    }

    /// What is worse than when people were last asked, a sentence each.
    pub fn changes(&self) -> Vec<String> {
        let changes = self.reasons().into_iter().filter(|finding| finding.is_new);
        changes.map(|finding| sentence(&visible(&finding.message))).collect()
    }

    pub fn sale(&self) -> Sale {
        self.request.facts.as_ref().and_then(|it| it.sale.clone()).unwrap_or_default()
    }

    /// Who gets the money, as far as that is known.
    pub fn party(&self) -> Option<String> {
        let (Sale { name, email, .. }, call) = (self.sale(), &self.request.call);
        name.or(email).or(call.resolved.get("recipient").and_then(|it| it.as_str()).map(visible))
    }

    /// The amount, the tool and who it is for, as in `80.00 USD create_refund for Maria Garcia`.
    pub fn title(&self) -> String {
        self.request.headline()
            + &self.party().map(|it| format!(" for {}", clipped(&it, 40))).unwrap_or_default()
    }

    /// The agent, and whose conversation it was.
    pub fn origin(&self) -> String {
        let customer = self.request.bound_to.as_deref().filter(|_| !self.is_pruned);
        self.request.agent.clone()
            + &customer
                .map(|it| format!(", in a conversation with {}", visible(it)))
                .unwrap_or_default()
    }

    pub fn lowering(&self) -> Option<String> {
        let (from, to) =
            (self.request.original.as_ref()?.amount, self.amount_sent.or(self.request.amount)?);
        Some(format!("A person lowered the amount from {from} to {to}."))
    }

    /// What is known of a call whose outcome is not, and what a person can do about that.
    pub fn doubts(&self) -> Vec<String> {
        let (Some(claim), request) = (&self.claim, &self.request) else { return Vec::new() };
        let target = request.target.as_ref().map(|it| format!(" on {it}")).unwrap_or_default();
        let may_settle =
            self.recovery.next_look.is_some() && (claim.keyed || request.facts.is_some());
        let queue = if claim.keyed { "" } else { ", also among what waits for an approval there" };
        let lines = [
            Some(format!(
                "it was sent at {:.0}, and nothing has proved success or failure",
                claim.at
            )),
            self.note.as_deref().map(visible),
            self.recovery.evidence.clone(),
            Some(
                if may_settle {
                    "the gateway is still asking the provider, so it may settle by itself"
                } else {
                    "it will not settle by itself"
                }
                .to_owned(),
            ),
            Some(format!(
                "at the provider, look for {}{target} made at about that time{queue}",
                request.headline()
            )),
        ];
        lines.iter().flatten().map(|line| sentence(line)).collect()
    }

    /// How long it waited until a person approved or denied it.
    pub fn waited_millis(&self) -> Option<i64> {
        let denied_at = (self.status() == Status::Denied).then_some(self.changed_at);
        let decided_at = self.approvals.last().map(|approval| approval.at).or(denied_at)?;
        Some((decided_at.as_millisecond() - self.created_at.as_millisecond()).max(0))
    }

    /// Who approved it. A first yes of two, or a yes that a denial overtook, has approved nothing.
    pub fn approved_by(&self) -> Option<String> {
        let is_whole = self.approvals.len() >= people_needed(&self.findings);
        let stands = !matches!(self.status(), Status::AwaitingApproval | Status::Denied);
        self.approvers().filter(|_| stands && (is_whole || self.claim.is_some()))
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
            _ if self.is_held_by_provider() => {
                "No money has moved yet. It will if someone approves it there."
            }
            (Status::Pending, true) => "The money is on its way.",
            (status, true) if status.counts() => "Money may have moved.",
            (status, false) if status.counts() => "The call may have been carried out.",
            _ if self.successor.is_some() => "The call that took its place says what came of it.",
            _ => "Nothing was carried out, and no money moved.",
        }
    }
}
