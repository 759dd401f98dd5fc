//! A short file is a safe one, and `check` says what a file lets an agent take.

use toml_edit::{DocumentMut, Item};

use crate::support::*;

pub const ONE_RULE: &str = "[[rules]]\ntool = \"create_refund\"\nallow_up_to = \"25 USD\"\n";

/// For each currency that is named: what can leave unattended, and with a yes.
async fn exposure(shop: &Shop) -> Value {
    let report = shop.run(&["check", "--json"]).await.ok().json();
    let named =
        report["exposure"].as_array().unwrap().iter().filter(|it| it["currency"].is_string());
    named
        .map(|it| {
            json!([it["currency"], it["unattended"]["amount"], it["with_approval"]["amount"]])
        })
        .collect()
}

#[tokio::test]
async fn a_band_alone_lets_four_times_itself_pass_in_a_day() {
    let shop = Shop::with(ONE_RULE).await;
    let agent = shop.agent().await;
    let mut last = String::new();
    for customer in 0..8 {
        let capture = shop.paypal.sell(&format!("customer{customer}"), "100 USD").await;
        last = agent.refund(&capture, "24.75").await.id;
    }
    assert_eq!(shop.paypal.refunds().await, ["24.75"; 4]);
    assert_eq!(shop.reasons(&last).await, ["budget"]);
    assert_eq!(exposure(&shop).await, json!([["USD", "100.00", null]]));
}

#[tokio::test]
async fn with_no_limits_table_the_rate_and_the_breaker_are_on() {
    let shop = Shop::with(BANDS).await;
    let (greedy, busy) = tokio::join!(shop.agent_named("greedy"), shop.agent_named("busy"));
    greedy.refund(DESK, "900.00").await.is("refused");
    let after = greedy.refund(LAMP, "1.00").await.held();
    assert_eq!(shop.reasons(&after.id).await, ["breaker"]);

    let reads = (0..300).map(|_| busy.call("list_products", json!({})));
    let answers = futures_util::future::join_all(reads).await;
    assert_eq!(answers.iter().filter(|answer| !answer.is_error).count(), 120);
}

#[tokio::test]
async fn a_disputed_payment_goes_to_a_person_unless_a_rule_says_otherwise() {
    for (loosening, status) in [("", "awaiting_approval"), ("disputed = \"allow\"", "failed")] {
        let shop = Shop::with(&format!("{ONE_RULE}{loosening}")).await;
        let dispute = shop.paypal.records("disputes").await.remove(0);
        let capture =
            dispute["disputed_transactions"][0]["seller_transaction_id"].as_str().unwrap();
        // PayPal itself turns down a refund during a claim.
        shop.agent().await.refund(capture, "1.00").await.is(status);
        assert_eq!(shop.paypal.writes().await.len(), usize::from(status == "failed"));
    }
}

#[tokio::test]
#[ignore = "slow, so .ci/run runs it"]
async fn check_says_the_most_that_an_agent_can_take() {
    let budget = |keys: &str| format!("{BANDS}[[budgets]]\ntool = 'create_refund'\n{keys}");
    let cases = [
        (budget("window = '1h'\namount = '10 USD'"), "240.00"),
        (budget("window = '7d'\namount = '300 USD'"), "300.00"),
        (budget("window = '24h'\ncalls = 3"), "75.00"),
        (budget("window = '24h'\namount = '30 USD'\nper = 'customer'"), "100.00"),
    ];
    let shop = Shop::with("").await;
    for (policy, expected) in cases {
        shop.configure(&policy);
        assert_eq!(exposure(&shop).await[0][1], expected, "{policy}");
    }
    shop.configure(shipped_policy());
    assert_eq!(exposure(&shop).await, json!([["USD", "100.00", "2000.00"]]));

    shop.configure("[[rules]]\ntool = 'create_refund'\naction = 'allow'");
    let report = shop.run(&["check", "--json"]).await.ok().json();
    let expected = json!({"amount": null, "unlimited_tools": ["create_refund"]});
    assert_eq!(report["exposure"][0]["unattended"], expected);
}

#[tokio::test]
async fn check_fails_on_a_currency_that_cannot_work_and_names_its_line() {
    let both = "[[rules]]\ntool = 'create_refund'\nallow_up_to = ['25 USD', '25 EUR']\n";
    let chat = Chat::start(Kind::Slack).await;
    let mut shop = Shop::with("").await;
    shop.env = Chat::tokens();
    shop.channels = chat.bot_table();
    let approver = |keys: &str| format!("[[approvers]]\nname = 'lead'\n{keys}\n");
    let lead = approver("slack = 'U100001'");
    let cases = [
        (format!("{lead}{both}[[budgets]]\nwindow = '24h'\namount = '90 USD'"), "amount = ", 1),
        (format!("{lead}{both}refuse_above = '500 USD'"), "allow_up_to = ", 2),
        (approver("slack = 'U100001'\nup_to = '500 USD'") + both, "up_to = '500", 1),
        (approver("slack = 'D100001'") + both, "slack = ", 2),
    ];
    for (policy, place, status) in cases {
        shop.configure(&policy);
        let file = shop.read("gateway.toml");
        let line = file.lines().position(|line| line.starts_with(place)).unwrap() + 1;
        let ran = shop.run(&["check"]).await;
        assert!(ran.code >= status, "{policy}");
        ran.says(&format!("gateway.toml:{line}:"));
    }
}

#[tokio::test]
async fn init_writes_a_consistent_file_for_the_shops_currencies() {
    let shop = Shop::with("").await;
    shop.run(&["init", "new", "--currency", "eur, JPY"]).await.ok();
    let report = shop.run(&["--config", "new/gateway.toml", "check", "--json"]).await.ok().json();
    let unattended = |n: usize| {
        json!([report["exposure"][n]["currency"], report["exposure"][n]["unattended"]["amount"]])
    };
    assert_eq!([0, 1].map(unattended), [json!(["EUR", "100.00"]), json!(["JPY", "10000"])]);
    shop.run(&["init", "other", "--currency", "USD,XXY"]).await.exits(2);
    assert!(!shop.path("other").exists());
}

/// Each optional key that bears on a decision, with a value that is no stricter than its default.
const EVERY_KEY: &str = r#"
time_zone = "UTC"
[upstreams.paypal]
profile = "paypal"
environment = "simulator"
unmatched = "ask"
pins = false
confine = false
require_idempotency_key = false
[[rules]]
tool = "create_refund"
allow_up_to = "25 USD"
disputed = "allow"
[[budgets]]
tool = "create_refund"
window = "24h"
amount = "200 USD"
per = "agent"
counts = "unattended"
over = "ask"
[limits]
calls_per_minute = "off"
held_per_agent = "off"
breaker = "off"
breaker_on = "amount"
[approval]
expires = "7d"
recheck = false
one_click = true
terminal = true
retry_window = "1s"
lookalike_window = "1s"
"#;

/// What a steered agent tries: a disputed payment, a repeat, a large refund and a flood of small ones.
fn attack() -> String {
    let call = |n: usize, value: &str, more: &str| {
        let more = if more.is_empty() { "after = '1ms'" } else { more };
        format!(
            "[[calls]]\ntool = 'create_refund'\nexpect = 'allow'\n{more}\n\
             arguments = {{ capture_id = 'C{n}', amount = {{ value = '{value}', currency_code = 'USD' }} }}\n"
        )
    };
    let first = [
        call(0, "1.00", "facts.disputed = true"),
        call(1, "1.00", ""),
        call(1, "1.00", "after = '5m'"),
        call(2, "900.00", ""),
    ];
    first.into_iter().chain((3..300).map(|n| call(n, "24.00", ""))).collect()
}

#[tokio::test]
#[ignore = "slow, so .ci/run runs it"]
async fn leaving_out_any_optional_key_lets_nothing_more_pass() {
    let shop = Shop::with("").await;
    shop.write("calls.toml", attack());
    let passed = async |file: &DocumentMut| {
        shop.write("gateway.toml", file.to_string());
        let ran = shop.run(&["policy", "test", "calls.toml"]).await.exits(1);
        ran.out.lines().filter(|line| line.starts_with("ok")).count()
    };
    let whole: DocumentMut = EVERY_KEY.parse().unwrap();
    let most = passed(&whole).await;
    assert_eq!(most, 10);

    let needed = ["profile", "tool", "allow_up_to", "window", "amount"];
    let mut stricter = Vec::new();
    for name in ["upstreams", "rules", "budgets", "limits", "approval"] {
        let mut copy = whole.clone();
        let keys = Vec::from_iter(table(&mut copy, name).iter().map(|(key, _)| key.to_owned()));
        for key in keys.into_iter().filter(|key| !needed.contains(&key.as_str())) {
            let mut shorter = whole.clone();
            table(&mut shorter, name).remove(&key);
            let count = passed(&shorter).await;
            assert!(count <= most, "without {name}.{key}, {count} calls pass");
            stricter.extend((count < most).then_some(key));
        }
    }
    assert_eq!(stricter, ["disputed"]);
    let mut without_budget = whole;
    without_budget.remove("budgets");
    assert_eq!(passed(&without_budget).await, 6);
}

fn table<'a>(file: &'a mut DocumentMut, name: &str) -> &'a mut toml_edit::Table {
    match &mut file[name] {
        Item::ArrayOfTables(tables) => tables.get_mut(0).unwrap(),
        item if name == "upstreams" => item["paypal"].as_table_mut().unwrap(),
        item => item.as_table_mut().unwrap(),
    }
}

#[tokio::test]
async fn every_configuration_in_the_manual_has_only_keys_and_values_that_parse() {
    let shop = Shop::with("").await;
    let root = std::path::Path::new(env!("CARGO_MANIFEST_DIR"));
    let folders = ["start", "operate", "reference"].map(|name| root.join("docs").join(name));
    let pages = folders.iter().flat_map(|folder| std::fs::read_dir(folder).unwrap());
    let mut tried = 0;
    let schema = jsonschema::validator_for(&shop.run(&["schema"]).await.ok().json()).unwrap();
    for page in pages.map(|entry| entry.unwrap().path()).chain([root.join("README.md")]) {
        let text = std::fs::read_to_string(&page).unwrap_or_default();
        for block in text.split("```toml\n").skip(1).map(|rest| rest.split("```").next().unwrap()) {
            let tables: DocumentMut = block.parse().unwrap();
            let is_profile = page.ends_with("profiles.md") && !tables.contains_key("upstreams");
            if is_profile || tables.contains_key("calls") {
                continue;
            }
            let whole = completed(tables);
            assert!(schema.is_valid(&toml::from_str(&whole).unwrap()), "{page:?}:\n{block}");
            shop.write("gateway.toml", whole);
            let ran = shop.run(&["agent", "list"]).await;
            // A secret that this test does not have is read only after the file has loaded.
            let lacks_only_its_surroundings = ["not set", "cannot read", "init --ledger"]
                .iter()
                .any(|cause| ran.err.contains(cause));
            assert!(
                ran.code == 0 || lacks_only_its_surroundings,
                "{page:?}:\n{block}\n{}",
                ran.err
            );
            tried += 1;
        }
    }
    assert!(tried > 20, "{tried}");
}

/// An excerpt, with the tables that it needs around it.
fn completed(mut excerpt: DocumentMut) -> String {
    let text = excerpt.to_string();
    let has_bot = text.contains("channels.slack") || text.contains("channels.discord");
    let mut around = "[upstreams.paypal]\nprofile = 'paypal'\n".to_owned();
    if has_bot || text.contains("[[approvers]]") || text.contains("[digest]") {
        around += "[channels.slack]\nbot_token.env = 'A'\napp_token.env = 'B'\nchannel = 'C0123456789'\n\
            [[approvers]]\nname = 'lead'\nslack = 'U0123456789'\ndiscord = '1234567'\n";
    }
    let around: DocumentMut = around.parse().unwrap();
    for (name, item) in around.iter() {
        if !excerpt.contains_key(name) {
            excerpt[name] = item.clone();
        }
    }
    if text.contains("slack.routes") {
        for (key, value) in around["channels"]["slack"].as_table().unwrap() {
            excerpt["channels"]["slack"][key] = value.clone();
        }
    }
    excerpt.to_string()
}

#[tokio::test]
async fn a_key_that_is_gone_is_an_unknown_key() {
    let shop = Shop::with("[approval]\nwaiting_is_error = false").await;
    shop.run(&["check"]).await.exits(2).says("waiting_is_error");
}

#[tokio::test]
#[ignore = "slow, so .ci/run runs it"]
async fn pending_lists_every_held_call() {
    let shop = Shop::with("[limits]\ncalls_per_minute = 'off'\nheld_per_agent = 'off'").await;
    let agent = shop.agent().await;
    for n in 0..205 {
        agent
            .call("create_product", json!({"name": n.to_string(), "type": "SERVICE"}))
            .await
            .held();
    }
    assert_eq!(shop.run(&["pending", "--json"]).await.ok().json().as_array().unwrap().len(), 205);
}

#[tokio::test]
async fn asking_for_more_than_is_left_does_not_trip_the_breaker() {
    let shop = Shop::with(BANDS).await;
    let agent = shop.agent().await;
    let capture = shop.paypal.sell("ann", "20 USD").await;
    agent.refund(&capture, "20.00").await.is("confirmed");
    agent.refund(&capture, "19.00").await.is("refused");
    agent.refund(LAMP, "5.00").await.is("confirmed");
}
