//! Who may say yes, and how.

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{NotAllowed, Policy};
use crate::domain::{
    approval::person::{Actor, Approval, Person},
    call::{
        Request,
        finding::{Finding, Kind, Verdict, needs_passkey},
    },
    payment::intent::Intent,
    values::parse::Period,
};

const LONGEST_SILENCE: Period = Period::hours(24);
const SHORTEST_HOLD: Period = Period::seconds(15 * 60);

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct ApprovalSettings {
    /// How long after its arrival a held call can still run.
    pub expires: Period,
    /// When approvers are first reminded. The gap then doubles, up to a day.
    pub remind_after: Period,
    /// With `false`, a yes stands over rules that were added or edited after it.
    pub recheck: bool,
    /// A listed approver's click in chat is enough, with no code.
    pub one_click: bool,
    /// A terminal may approve even though a bot is set up.
    pub terminal: bool,
    /// How long after its end an identical call with no key is a replay.
    pub retry_window: Period,
    /// How long a confirmed call makes others like it go to a person.
    pub lookalike_window: Period,
    /// With this many like calls waiting, further ones share one message in chat. Zero turns that off.
    pub group_after: u32,
}

impl Default for ApprovalSettings {
    fn default() -> Self {
        Self {
            // A call from Friday evening still waits on the Tuesday after a long weekend.
            expires: Period::hours(96),
            remind_after: Period::hours(1),
            recheck: true,
            one_click: false,
            terminal: false,
            retry_window: Period::seconds(30 * 60),
            lookalike_window: Period::hours(24),
            group_after: 3,
        }
    }
}

impl Policy {
    /// A hold ends when its target does at the provider. That time is a guess, so people always get
    /// a short while.
    pub fn expiry(&self, request: &Request, now: Timestamp) -> Timestamp {
        let theirs =
            request.facts.as_ref().and_then(|facts| facts.expires_at).unwrap_or(Timestamp::MAX);
        self.approval.expires.after(now).min(theirs.max(SHORTEST_HOLD.after(now)))
    }

    /// When people next hear of a call that has had so many reminders. The gap doubles, up to a day.
    pub fn next_reminder(&self, reminders: u32, now: Timestamp) -> Timestamp {
        let first = self.approval.remind_after;
        let gap = Period(first.0.saturating_mul(1 << reminders.min(20)));
        gap.min(LONGEST_SILENCE.max(first)).after(now)
    }

    /// A person's yes to the intent's call as it stands, under this policy.
    pub fn approval_of(
        &self,
        intent: &Intent,
        by: Person,
        code_from: Option<String>,
        at: Timestamp,
    ) -> Approval {
        Approval {
            by,
            at,
            call: intent.request.hash.clone(),
            code_from,
            policy: self.digest.clone(),
        }
    }

    /// Whether a decision that is not signed takes a one-time code from this person.
    pub fn needs_code(&self, actor: &Actor) -> bool {
        match actor {
            Actor::Terminal(_) => !self.channels.is_empty(),
            Actor::Chat(..) => !self.approval.one_click,
            Actor::Console(..) | Actor::Sso(_) | Actor::Passkey(..) => true,
        }
    }

    /// Whether someone may add their yes to an intent.
    pub fn may_approve(&self, actor: &Actor, intent: &Intent) -> Result<(), NotAllowed> {
        demand_passkey(actor, &intent.findings)?;
        self.may_be_one_of(people_needed(&intent.findings), actor, &intent.request)?;
        let name = self.person(actor).name;
        if intent.approvals.iter().any(|earlier| earlier.by.name == name) {
            return Err(NotAllowed::SamePerson);
        }
        intent.approvals.iter().try_for_each(|earlier| self.are_two(&earlier.by.actor(), actor))
    }

    pub fn may_be_one_of(
        &self,
        people: usize,
        actor: &Actor,
        request: &Request,
    ) -> Result<(), NotAllowed> {
        match actor {
            Actor::Terminal(_) if !self.bots.is_empty() && !self.approval.terminal => {
                Err(NotAllowed::TerminalOff)
            }
            Actor::Terminal(_) if self.channels.is_empty() && request.is_live() => {
                Err(NotAllowed::LiveNeedsChannel)
            }
            Actor::Terminal(_) if people > 1 => Err(NotAllowed::TerminalNotOneOfTwo),
            _ => self.may_decide(actor, request.amount),
        }
    }
}

/// How many different people must approve a call with these findings.
pub fn people_needed(findings: &[Finding]) -> usize {
    1 + usize::from(
        findings.iter().any(|it| it.kind() == Kind::TwoPeople && it.verdict == Verdict::Ask),
    )
}

/// Turns away anyone but a signer, if these findings ask for a passkey.
pub fn demand_passkey(actor: &Actor, findings: &[Finding]) -> Result<(), NotAllowed> {
    if needs_passkey(findings) && !matches!(actor, Actor::Passkey(..)) {
        return Err(NotAllowed::NeedsPasskey);
    }
    Ok(())
}
