//! Keeps a call that waits up to date, so that nobody is asked a question that has gone stale.

use jiff::Timestamp;

use super::recheck::change_of_amount;
use crate::domain::{
    call::finding::{Finding, Kind, Verdict},
    payment::intent::{Intent, Shown, changes_in_facts, complete_facts},
    policy::{History, Policy},
};

impl Policy {
    /// Examines the intent again, on the facts that it now holds. If anything is worse than `before`,
    /// a new round begins and this returns true.
    pub fn refresh(
        &self,
        intent: &mut Intent,
        before: &Shown,
        history: &History,
        now: Timestamp,
    ) -> bool {
        let request = &mut intent.request;
        let old_amount = request.amount;
        request.amount = old_amount.filter(|_| !request.is_priced);
        // An amount that its currency rules out is refused at the re-check.
        self.apply_facts(request);
        complete_facts(request, &history.earlier);
        let mut news = Vec::from_iter(
            request.facts.iter().flat_map(|it| changes_in_facts(before.facts.as_ref(), it, &[])),
        );
        if request.amount != old_amount {
            news.push(change_of_amount(old_amount, request.amount));
        }
        let found = self.decide(request, Vec::new(), history, now).findings;
        let warnings = found.iter().cloned().filter_map(as_warning);
        news.extend(warnings.filter(|warning| !warning.is_among(&before.findings)));
        if news.is_empty() {
            return false;
        }
        intent.findings.retain(|old| {
            old.kind() != Kind::Changed
                && news.iter().all(|new| new.concern.key() != old.concern.key())
        });
        intent.findings.retain(|old| !is_superseded(old, &news));
        for old in &mut intent.findings {
            old.is_new = false;
            let fresh =
                found.iter().find(|it| it.concern == old.concern && it.verdict == old.verdict);
            old.message = fresh.unwrap_or(old).message.clone();
        }
        intent.findings.extend(news);
        intent.round += 1;
        intent.approvals.clear();
        true
    }
}

/// A refusal on the facts is only a warning while the call waits, since the refund that causes it
/// may yet fail. Budgets move all day, and are left to the re-check.
fn as_warning(finding: Finding) -> Option<Finding> {
    let is_warning = match finding.kind() {
        Kind::MoreThanIsLeft | Kind::NotPayable | Kind::KeyPaid => true,
        Kind::HeldLookAlike | Kind::Budget => false,
        _ => finding.verdict == Verdict::Ask,
    };
    is_warning.then_some(Finding { verdict: Verdict::Ask, is_new: true, ..finding })
}

/// A look-alike that was said to have failed has turned out to be paid.
fn is_superseded(old: &Finding, news: &[Finding]) -> bool {
    let has_paid = |new: &Finding| {
        new.kind() == Kind::PaidLookAlike && new.concern.subject == old.concern.subject
    };
    old.kind() == Kind::FailedLookAlike && news.iter().any(has_paid)
}
