//! Budgets, and what follows a restore, as tables.

use super::*;
use crate::domain::{
    call::{
        account::{Environment, Merchants},
        facts::Facts,
    },
    payment::intent::tests::{minutes_ago, now, refund},
};

fn policy(budget: &str) -> Policy {
    let rule = toml::from_str("tool = 'create_refund'\nallow_up_to = '5 USD'").unwrap();
    let budget = toml::from_str(&format!("window = '24h'\namount = '100 USD'\n{budget}")).unwrap();
    Policy::new(vec![rule], vec![budget])
}

fn spent(request: &Request, is_attended: bool, minor: i64) -> (BudgetScope, Usage) {
    (BudgetScope::new(request, is_attended), Usage { minor, calls: 1 })
}

#[test]
fn a_budget_counts_what_shares_its_books() {
    type Edit = fn(&mut Request);
    let cases: [(&str, &str, Edit, bool, i64); 10] = [
        ("the same scope", "", |_| {}, false, 500),
        ("another agent", "", |it| it.agent = "sales".into(), false, 500),
        (
            "another agent, for each agent",
            "per = 'agent'",
            |it| it.agent = "sales".into(),
            false,
            0,
        ),
        ("an approved call", "counts = 'unattended'", |_| {}, true, 0),
        ("another tool", "tool = 'create_refund'", |it| it.call.tool = "pay".into(), false, 0),
        (
            "another upstream",
            "",
            |it| (it.call.upstream, it.account.id) = ("bank".into(), "b".into()),
            false,
            500,
        ),
        ("another currency", "", |it| it.amount = "5 EUR".parse().ok(), false, 0),
        ("the sandbox", "", |it| it.account.environment = Environment::Sandbox, false, 0),
        ("former credentials", "", |it| it.account.id = "paypal:old".into(), false, 500),
        ("another named account", "", |it| it.account.id = "outlet".into(), false, 0),
    ];
    let own = BudgetScope::new(&refund("a", None), false);
    for (case, budget, edit, is_attended, expected) in cases {
        let mut earlier = refund("b", None);
        edit(&mut earlier);
        let spending = [spent(&earlier, is_attended, 500)];
        let usage = policy(budget).budgets[0].usage(&spending, &own, &Merchants::default());
        assert_eq!(usage.minor, expected, "{case}");
    }
}

#[test]
fn after_a_restore_only_the_providers_list_lets_a_payment_pass() {
    // How many minutes ago the ledger was restored, whether there is a list, and whether it is held.
    let cases = [(Some(5), false, true), (Some(5), true, false), (Some(9000), false, false)];
    for (minutes, has_list, is_held) in cases.into_iter().chain([(None, false, false)]) {
        let mut request = refund("a", None);
        request.facts = Some(Facts { refunds: has_list.then(Vec::new), ..Facts::default() });
        let history = History { restored_at: minutes.map(minutes_ago), ..History::default() };
        let findings = policy("").history_findings(&request, &history, now());
        assert_eq!(!findings.is_empty(), is_held, "{minutes:?} {has_list}");
    }
}
