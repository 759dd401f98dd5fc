//! The self-test has rules of its own, so that it proves the same under any policy. No budget or
//! breaker counts its calls.

use crate::domain::call::{
    Request,
    account::Environment,
    finding::{Finding, Kind, Verdict},
};

/// No other agent's name can hold a space.
pub const SELFTEST_AGENT: &str = "countersign selftest";

/// Takes the place of the rules' findings, for the self-test's calls alone.
pub fn finding(request: &Request) -> Option<Finding> {
    if request.agent != SELFTEST_AGENT {
        return None;
    }
    let is_test_refund = request.account.environment != Environment::Live
        && request.names().each().any(|name| name == "create_refund");
    let (verdict, why) = match request.amount.map(|it| it.minor()).filter(|_| is_test_refund) {
        Some(..=100) => (Verdict::Allow, "the self-test lets its smallest refund pass"),
        Some(..=500) => {
            (Verdict::Ask, "this is the self-test, with no real money; approve it to go on")
        }
        _ => (Verdict::Refuse, "the self-test can make only small refunds, and never live"),
    };
    Some(Finding::new(verdict, Kind::Unmatched, why))
}
