//! Budgets and the re-check, as tables.

use super::{Verdict::*, *};
use crate::domain::{
    account::{Environment, Merchants},
    intent::{
        Status,
        tests::{intent, now, refund},
    },
    person::Actor,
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
fn a_yes_covers_only_what_its_approver_was_shown() {
    fn alike(key: Option<&str>, status: Status) -> Vec<Intent> {
        vec![intent(2, refund("a", key), status, 1)]
    }
    fn rotate(request: &mut Request, history: &mut History, merchant: &str) {
        let old = std::mem::replace(&mut request.account.id, "paypal:new".to_owned());
        let former = crate::domain::Account { id: old, ..request.account.clone() };
        history.merchants.0 =
            vec![(former, "M1".into()), (request.account.clone(), merchant.into())];
    }
    type Change = fn(&mut Request, &mut History);
    let cases: [(&str, Vec<Intent>, Change, Verdict); 11] = [
        ("nothing has changed", vec![], |_, _| {}, Allow),
        ("a look-alike is held", vec![], |_, it| it.earlier = alike(None, Status::Approved), Allow),
        ("a look-alike has paid", vec![], |_, it| it.earlier = alike(None, Status::Confirmed), Ask),
        (
            "the one shown as held has paid",
            alike(None, Status::Approved),
            |_, it| it.earlier = alike(None, Status::Confirmed),
            Allow,
        ),
        (
            "its key has paid",
            vec![],
            |_, it| it.earlier = alike(Some("k"), Status::Confirmed),
            Refuse,
        ),
        (
            "its key may have paid",
            vec![],
            |_, it| it.earlier = alike(Some("k"), Status::Pending),
            Refuse,
        ),
        (
            "the budget has filled",
            vec![],
            |call, it| it.spending[0].push(spent(call, true, 9001)),
            Ask,
        ),
        ("the amount has changed", vec![], |it, _| it.amount = "11 USD".parse().ok(), Ask),
        ("the call was edited", vec![], |it, _| it.call.arguments = 1.into(), Refuse),
        ("new credentials", vec![], |call, history| rotate(call, history, ""), Ask),
        (
            "new credentials of the same merchant",
            vec![],
            |call, history| rotate(call, history, "M1"),
            Allow,
        ),
    ];
    let policy = policy("");
    for (case, earlier, change, expected) in cases {
        let mut history = History { earlier, spending: vec![Vec::new()], ..History::default() };
        let mut request = refund("a", Some("k"));
        let Preview::Decision(held) = policy.admit(&mut request, Vec::new(), &history, now())
        else {
            panic!("{case} is a replay");
        };
        assert_eq!(held.verdict, Ask, "{case}");
        let mut approved = intent(1, request.clone(), Status::Approved, 0);
        let approver = policy.person(&Actor::Terminal("lead".to_owned()));
        approved.approvals.push(policy.approval_of(&approved, approver, None, now()));
        (approved.findings, history.is_attended) = (held.findings, true);

        change(&mut request, &mut history);
        let decision = policy.recheck(&approved, &mut request, Vec::new(), &history, now());
        assert_eq!(decision.verdict, expected, "{case}");
    }
}
