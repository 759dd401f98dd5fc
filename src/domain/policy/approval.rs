//! Who may say yes, how, and what a yes is worth when the call is about to be sent.

use std::collections::BTreeSet;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::{History, NotAllowed, Policy};
use crate::domain::{
    account::{Identity, Merchants},
    call::Request,
    finding::{Decision, Finding, Kind, Verdict},
    intent::{Intent, Repeat, complete_facts},
    parse::Period,
    person::{Actor, Approval, Person},
};

const SHORTEST_HOLD: Period = Period::seconds(15 * 60);

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct ApprovalSettings {
    pub expires: Period,
    pub remind_after: Period,
    pub recheck: bool,
    /// A listed approver's click in chat is enough, with no code.
    pub one_click: bool,
    /// A terminal may approve even though a bot is set up.
    pub terminal: bool,
    pub retry_window: Period,
    pub lookalike_window: Period,
    /// `countersign_status` marks its answer as an error while the call has not ended.
    pub waiting_is_error: bool,
    /// With this many like calls waiting, further ones share one message in chat. Zero turns that off.
    pub group_after: u32,
}

impl Default for ApprovalSettings {
    fn default() -> Self {
        Self {
            expires: Period::hours(24),
            remind_after: Period::hours(1),
            recheck: true,
            one_click: false,
            terminal: false,
            retry_window: Period::seconds(30 * 60),
            lookalike_window: Period::hours(24),
            waiting_is_error: true,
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

    /// A person's yes to the intent's call as it stands, under this policy.
    pub fn approval_of(
        &self,
        intent: &Intent,
        by: Person,
        code_from: Option<String>,
        at: Timestamp,
    ) -> Approval {
        let rules = self.rules.iter().map(|rule| rule.label.key.clone()).collect();
        let (call, policy) = (intent.request.call.hash(), self.digest.clone());
        Approval { by, at, call, code_from, policy, rules }
    }

    pub fn needs_code(&self, actor: &Actor) -> bool {
        match actor {
            Actor::Terminal(_) => !self.channels.is_empty(),
            Actor::Chat(..) => !self.approval.one_click,
            Actor::Console(..) => true,
        }
    }

    /// Whether someone may add their yes to an intent.
    pub fn may_approve(&self, actor: &Actor, intent: &Intent) -> Result<(), NotAllowed> {
        self.may_be_one_of(people_needed(&intent.findings), actor, &intent.request)?;
        let name = self.person(actor).name;
        if intent.approvals.iter().any(|earlier| earlier.by.name == name) {
            return Err(NotAllowed::SamePerson);
        }
        Ok(())
    }

    fn may_be_one_of(
        &self,
        people: usize,
        actor: &Actor,
        request: &Request,
    ) -> Result<(), NotAllowed> {
        match actor {
            Actor::Terminal(_) if !self.bots.is_empty() && !self.approval.terminal => {
                Err(NotAllowed::TerminalOff)
            }
            Actor::Terminal(_) if people > 1 => Err(NotAllowed::TerminalNotOneOfTwo),
            _ => self.may_decide(actor, request.amount),
        }
    }

    /// Decides whether an approved intent may be sent now. `request` and `inspected` are its stored
    /// call, examined afresh.
    pub fn recheck(
        &self,
        intent: &Intent,
        request: &mut Request,
        inspected: Vec<Finding>,
        history: &History,
        now: Timestamp,
    ) -> Decision {
        complete_facts(request, &history.earlier);
        let mut findings = self.decide(request, inspected, history, now).findings;
        // No yes makes one key pay twice.
        if let Repeat::Replay(other) = self.repeat(request, &history.earlier, now)
            && request.idempotency_key.is_some()
            && other.status().counts()
        {
            let why =
                format!("{}, under the same idempotency_key, is now {}", other.id, other.status());
            findings.push(Finding::new(Verdict::Refuse, Kind::KeyPaid, why).about(&other.id));
        }
        let has_changed = intent.approvals.iter().any(|it| it.policy != self.digest);
        if has_changed && !self.approval.recheck {
            findings.retain(|finding| match finding.kind() {
                Kind::Unmatched => false,
                Kind::Rule => {
                    intent.approvals.iter().all(|it| it.rules.contains(&finding.concern.subject))
                }
                Kind::Budget => finding.verdict == Verdict::Refuse || finding.concern.is_unsure,
                _ => true,
            });
        }
        let was_shown = |finding: &Finding| {
            intent.findings.iter().any(|shown| {
                shown.verdict == Verdict::Ask && shown.concern.key() == finding.concern.key()
            })
        };
        let fault =
            self.fault_in_grant(intent, request, &history.merchants, people_needed(&findings));
        // A look-alike that is only held has paid nothing. If it is sent later, its own re-check
        // finds this call.
        let standing = findings.iter().filter(|it| {
            it.verdict == Verdict::Refuse || (it.kind() != Kind::HeldLookAlike && !was_shown(it))
        });
        let verdict = standing.chain(&fault).map(|it| it.verdict).max().unwrap_or(Verdict::Allow);
        findings.extend(fault);
        Decision { verdict, findings }
    }

    /// Whether a limit that nobody may approve past, or an approver's own, rests on the amount.
    fn needs_amount(&self, intent: &Intent, request: &Request) -> bool {
        (request.is_priced && request.can_state_amount)
            || self.rules.iter().any(|it| it.refuse_above.is_some() && it.applies_to(request))
            || self.budgets_for(request).any(|it| it.amount.is_some() && it.over == Verdict::Refuse)
            || intent.approvals.iter().any(|it| self.person(&it.by.actor()).up_to.is_some())
    }

    /// The approving process may have run under a laxer configuration than this one.
    fn fault_in_grant(
        &self,
        intent: &Intent,
        request: &Request,
        merchants: &Merchants,
        people: usize,
    ) -> Option<Finding> {
        let fault = |verdict, why: &str| Some(Finding::new(verdict, Kind::Grant, why));
        let hash = request.call.hash();
        if hash != intent.request.hash || intent.approvals.iter().any(|it| it.call != hash) {
            return fault(Verdict::Refuse, "the stored call is not the one that was approved");
        }
        if request.moves_money && request.amount.is_none() && self.needs_amount(intent, request) {
            let fix = if request.can_state_amount {
                "state the amount"
            } else {
                "make the call again later"
            };
            return fault(
                Verdict::Refuse,
                &format!("what it would take still cannot be had, so no limit can hold; {fix}"),
            );
        }
        if merchants.compare(&intent.request.account, &request.account) != Identity::Same {
            let why = "it was asked for under other credentials, which nothing proves to be the same merchant's";
            return fault(Verdict::Ask, why);
        }
        if request.amount != intent.request.amount {
            let [then, now] = [intent.request.amount, request.amount]
                .map(|it| it.map_or("unknown".to_owned(), |it| it.to_string()));
            return fault(
                Verdict::Ask,
                &format!("its amount was {then} when it was approved, and is now {now}"),
            );
        }
        let is_good = |approval: &&Approval| {
            let actor = approval.by.actor();
            let has_our_code =
                approval.code_from.as_ref().is_some_and(|from| self.channels.contains(from));
            (has_our_code || !self.needs_code(&actor))
                && self.may_be_one_of(people, &actor, request).is_ok()
        };
        let names: BTreeSet<String> = intent
            .approvals
            .iter()
            .filter(is_good)
            .map(|it| self.person(&it.by.actor()).name)
            .collect();
        if names.len() < people {
            let why = "the earlier approval lacked the code, or the approvers, that this gateway requires";
            return fault(Verdict::Ask, why);
        }
        None
    }
}

/// How many different people must approve a call with these findings.
pub fn people_needed(findings: &[Finding]) -> usize {
    1 + usize::from(
        findings.iter().any(|it| it.kind() == Kind::TwoPeople && it.verdict == Verdict::Ask),
    )
}
