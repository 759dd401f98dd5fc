//! The manual's recipes, and the conditions in them, do what the page says.

use crate::support::*;

/// Each call is `TOOL AMOUNT CURRENCY VERDICT`, and then more of its `[[calls]]` table.
async fn try_recipe(number: usize, calls: &[(&str, &str)]) {
    let page = include_str!("../../docs/operate/recipes.md");
    let recipe = page.split("```toml\n").nth(number).unwrap().split("```").next().unwrap();
    let case = |(n, (call, more)): (usize, &(&str, &str))| {
        let [tool, amount, currency, verdict] = call.split(' ').collect::<Vec<_>>()[..] else {
            panic!("{call}")
        };
        let arguments = match tool {
            "refund" => format!(
                "tool = 'create_refund'\narguments = {{ capture_id = 'C{n}', amount = {{ value = '{amount}', currency_code = '{currency}' }} }}"
            ),
            "remind" => {
                format!("tool = 'send_invoice_reminder'\narguments = {{ invoice_id = '{amount}' }}")
            }
            payee => format!(
                "tool = 'send_payment'\narguments = {{ payee = '{payee}', amount = '{amount}', currency = '{currency}', idempotency_key = 'k{n}', reason = 'r' }}"
            ),
        };
        format!("[[calls]]\n{arguments}\nexpect = '{verdict}'\n{more}\n")
    };
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join("gateway.toml"), recipe).unwrap();
    std::fs::write(
        folder.path().join("calls.toml"),
        calls.iter().enumerate().map(case).collect::<String>(),
    )
    .unwrap();
    Ran::of(countersign(folder.path()).args(["policy", "test", "calls.toml"])).await.ok();
}

#[tokio::test]
async fn a_small_shop() {
    let calls = [
        ("refund 20.00 USD allow", "facts.captured = '20 USD'"),
        ("refund 25.00 USD allow", "facts.captured = '50 USD'"),
        ("refund 25.00 USD ask", "facts = { captured = '60 USD', refunded = '10 USD' }"),
        ("refund 25.00 USD ask", "facts.unavailable = true"),
        ("refund 301.00 USD refuse", ""),
    ];
    try_recipe(1, &calls).await;
}

#[tokio::test]
async fn a_busy_support_desk() {
    let calls = [
        ("refund 75.00 USD allow", "at = '2026-12-28 08:00'"),
        ("refund 75.00 USD ask", "at = '2026-12-28 07:59'"),
        ("refund 20.00 USD allow", "at = '2026-12-27 03:00'"),
        ("remind INV1 - allow", ""),
        ("remind INV1 - replay", "after = '1m'"),
        ("remind INV1 - allow", "after = '2h'"),
    ];
    try_recipe(2, &calls).await;
}

#[tokio::test]
async fn several_currencies() {
    try_recipe(
        3,
        &[
            ("refund 4000 JPY allow", ""),
            ("refund 30.01 EUR ask", ""),
            ("refund 1.00 CHF refuse", ""),
        ],
    )
    .await;
}

#[tokio::test]
async fn an_agent_that_pays_suppliers() {
    let calls = [
        ("courier 10.00 USD ask", "then = 'deny'"),
        ("courier 11.00 USD ask", "after = '2d'\nthen = 'approve'"),
        ("courier 12.00 USD allow", "after = '1h'"),
        ("Courier 13.00 USD ask", "after = '1h'"),
        ("printer 14.00 USD allow", "after = '1h'"),
    ];
    try_recipe(4, &calls).await;
}
