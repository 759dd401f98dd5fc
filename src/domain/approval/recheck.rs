//! Decides whether an approved call may be sent now. A yes covers what was shown, so anything that
//! has got worse since voids it.

use jiff::Timestamp;

use super::{
    grant::{Grant, Yes},
    person::Actor,
};
use crate::domain::{
    call::{
        Request,
        account::{Identity, Merchants},
        finding::{Decision, Finding, Kind, Verdict, needs_passkey},
    },
    payment::intent::{Intent, Repeat, changes_in_facts, complete_facts},
    policy::{History, Policy, people_needed},
    values::money::Money,
};

impl Policy {
    /// `request` and `inspected` are the stored call, examined afresh.
    pub fn recheck(
        &self,
        grant: &Grant,
        request: &mut Request,
        inspected: Vec<Finding>,
        history: &History,
        now: Timestamp,
    ) -> Decision {
        complete_facts(request, &history.earlier);
        let mut findings = self.decide(request, inspected, history, now).findings;
        findings.extend(self.key_has_paid(request, &history.earlier, now));
        if !self.approval.recheck && grant.0.iter().any(|yes| yes.approval.policy != self.digest) {
            findings.retain(|finding| holds_under_an_edit(finding, grant));
        }
        for finding in findings.iter_mut().filter(|finding| finding.verdict == Verdict::Ask) {
            finding.is_new = !grant.0.iter().all(|yes| yes.covers(finding));
        }
        let changes = grant.0.iter().map(|yes| yes.changes(request, &history.earlier));
        let changes = changes.max_by_key(Vec::len).unwrap_or_default();
        let fault = self.fault_in_grant(grant, request, &history.merchants, &findings, now);
        findings.extend(changes.into_iter().chain(fault));
        let standing = findings.iter().filter(|it| it.is_new || it.verdict == Verdict::Refuse);
        let verdict = standing.map(|finding| finding.verdict).max().unwrap_or(Verdict::Allow);
        Decision { verdict, findings }
    }

    /// No yes makes one key pay twice.
    fn key_has_paid(
        &self,
        request: &Request,
        earlier: &[Intent],
        now: Timestamp,
    ) -> Option<Finding> {
        let Repeat::Replay(other) = self.repeat(request, earlier, now) else { return None };
        (request.idempotency_key.is_some() && other.status().counts()).then(|| {
            let why =
                format!("{}, under the same idempotency_key, is now {}", other.id, other.status());
            Finding::new(Verdict::Refuse, Kind::KeyPaid, why).about(&other.id)
        })
    }

    /// The approving process may have run under a laxer configuration than this one.
    fn fault_in_grant(
        &self,
        Grant(yeses): &Grant,
        request: &Request,
        merchants: &Merchants,
        findings: &[Finding],
        now: Timestamp,
    ) -> Option<Finding> {
        let fault = |verdict, why: &str| {
            Some(Finding { is_new: true, ..Finding::new(verdict, Kind::Grant, why) })
        };
        let Some(last) = yeses.last() else {
            return fault(Verdict::Ask, "the audit log does not prove that anyone approved it");
        };
        let hash = request.call.hash();
        if yeses.iter().any(|yes| yes.approval.call != hash) {
            return fault(Verdict::Refuse, "the stored call is not the one that was approved");
        }
        if request.moves_money && request.amount.is_none() && self.needs_amount(yeses, request) {
            let fix = if request.can_state_amount && !request.lacks_currency {
                "state the amount"
            } else {
                "make the call again later"
            };
            let gap = request.facts.iter().flat_map(|facts| &facts.gap).next();
            let gap = gap.map(|gap| format!(" ({gap})")).unwrap_or_default();
            let why =
                format!("what it would take still cannot be had{gap}, so no limit can hold; {fix}");
            return fault(Verdict::Refuse, &why);
        }
        if merchants.compare(&last.account, &request.account) != Identity::Same {
            let why = "it was asked for under other credentials, which nothing proves to be the same merchant's";
            return fault(Verdict::Ask, why);
        }
        if request.amount != last.amount {
            return Some(change_of_amount(last.amount, request.amount));
        }
        if !self.has_enough_people(yeses, request, findings, now) {
            let why = "the earlier approval lacked the code, the passkey or the approvers that this gateway requires";
            return fault(Verdict::Ask, why);
        }
        None
    }

    fn has_enough_people(
        &self,
        yeses: &[Yes],
        request: &Request,
        findings: &[Finding],
        now: Timestamp,
    ) -> bool {
        let people = people_needed(findings);
        let good = |yes: &Yes| {
            let actor = yes.approval.by.actor();
            let has_code = yes.approval.code_from.iter().any(|it| self.channels.contains(it));
            let is_proved = match actor {
                Actor::Passkey(..) => yes.is_signed(self, request, now),
                _ => !needs_passkey(findings) && (has_code || !self.needs_code(&actor)),
            };
            (is_proved && self.may_be_one_of(people, &actor, request).is_ok()).then_some(actor)
        };
        let actors = Vec::from_iter(yeses.iter().filter_map(good));
        let has_partner = |one: &Actor| actors.iter().any(|other| self.are_two(one, other).is_ok());
        actors.iter().any(|actor| people == 1 || has_partner(actor))
    }

    /// Whether a limit that nobody may approve past, or an approver's own, rests on the amount.
    fn needs_amount(&self, yeses: &[Yes], request: &Request) -> bool {
        (request.is_priced && request.can_state_amount)
            || self.rules.iter().any(|it| it.refuse_above.is_some() && it.applies_to(request))
            || self.budgets_for(request).any(|it| it.amount.is_some() && it.over == Verdict::Refuse)
            || yeses.iter().any(|yes| self.person(&yes.approval.by.actor()).up_to.is_some())
    }
}

impl Yes {
    fn covers(&self, finding: &Finding) -> bool {
        let is_about_its_set = self.with.iter().any(|id| id.as_str() == finding.concern.subject);
        match finding.kind() {
            // One that is only held has paid nothing. If it is sent later, its own re-check finds this call.
            Kind::HeldLookAlike => true,
            Kind::PaidLookAlike | Kind::PaidOnTarget if is_about_its_set => true,
            _ => finding.is_among(&self.findings),
        }
    }

    fn changes(&self, request: &Request, earlier: &[Intent]) -> Vec<Finding> {
        let Some(facts) = &request.facts else { return Vec::new() };
        let set = earlier.iter().filter(|it| self.with.contains(&it.id) && it.status().counts());
        let expected = Vec::from_iter(set.filter_map(|member| member.request.amount));
        changes_in_facts(self.facts.as_ref(), facts, &expected)
    }
}

/// With `recheck = false`, rules that were added since the yes, and budgets that ask, are set aside.
fn holds_under_an_edit(finding: &Finding, Grant(yeses): &Grant) -> bool {
    let was_in_force =
        |yes: &Yes| yes.rules.as_ref().is_none_or(|keys| keys.contains(&finding.concern.subject));
    match finding.kind() {
        Kind::Unmatched => false,
        Kind::Rule => yeses.iter().all(was_in_force),
        Kind::Budget => finding.verdict == Verdict::Refuse || finding.concern.is_unsure,
        _ => true,
    }
}

pub(super) fn change_of_amount(before: Option<Money>, now: Option<Money>) -> Finding {
    let [before, now] =
        [before, now].map(|it| it.map_or("unknown".to_owned(), |it| it.to_string()));
    let message = format!("its amount was {before}, and is now {now}");
    Finding { is_new: true, ..Finding::new(Verdict::Ask, Kind::Changed, message) }.about("amount")
}
