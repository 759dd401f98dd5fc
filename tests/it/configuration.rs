//! `gateway.toml` as people really write it.

use crate::support::*;

const HEAD: &str = "[upstreams.paypal]\nprofile = \"paypal\"\n";

async fn load(contents: impl AsRef<[u8]>, command: &str) -> Ran {
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join("gateway.toml"), contents).unwrap();
    Ran::of(countersign(folder.path()).arg(command)).await
}

#[tokio::test]
async fn a_mistake_gets_its_line_its_cause_and_a_fix() {
    let rule = |line: &str| format!("[[rules]]\ntool = \"create_refund\"\n{line}");
    let cases = [
        (rule("allow_up_to = \"$25\""), "5:15", "as in \"25.00 USD\""),
        (rule("allow_up_to = 25.0"), "5:15", "as in \"25.00 USD\""),
        (rule("allow_up_to = \"1,000 USD\""), "5:15", "as in \"1000.50 USD\""),
        (rule("allow_up_to = \"500.50 JPY\""), "5:15", "JPY has none"),
        (rule("allow_up_to = “25 USD”"), "5:15", "curly quotes"),
        (rule("allow_upto = \"25 USD\""), "5:1", "did you mean \"allow_up_to\""),
        (rule("action = \"alow\""), "5:10", "did you mean \"allow\""),
        (rule("allow_up_to = \"50 USD\"\nrefuse_above = \"5 USD\""), "5:15", "does not fit under"),
        (rule("action = \"allow\"\nwhen = { disputed = false }"), "6:8", "not let it pass"),
        (
            rule("action = \"ask\"\nwhen = { argument = \"note_to_payer\" }"),
            "6:8",
            "exactly one test",
        ),
        (rule("two_people_above = \"5 USD\""), "5:20", "list two [[approvers]]"),
        (rule(""), "4:8", "decides nothing"),
        (
            "[[rules]]\ntool = \"create_refnd\"\naction = \"ask\"".into(),
            "4:8",
            "did you mean \"create_refund\"",
        ),
        (
            "[[rules]]\ntool = \"send_invoice\"\nallow_up_to = \"5 USD\"".into(),
            "5:15",
            "has no amount",
        ),
        (rule("action = \"ask\"\nupstream = \"paypl\""), "6:12", "did you mean \"paypal\""),
        ("[[budgets]]\nwindow = 24\ncalls = 1".into(), "4:10", "\"24h\""),
        (
            "[[budgets]]\ntool = \"get_order\"\nwindow = \"1h\"\ncalls = 1".into(),
            "4:8",
            "is a read",
        ),
        ("[rules]\ntool = \"x\"".into(), "3:1", "[[rules]]"),
        ("client_secret = \"hunter2\"".into(), "3:17", "{ env = \"NAME\" }"),
        ("api_url = \"https://me:hunter2@paypal.example\"".into(), "3:17", "a password cannot"),
        ("environment = \"production\"".into(), "3:15", "simulator, sandbox, live"),
        ("api_url = \"http://paypal.example\"".into(), "3:11", "unencrypted"),
    ];
    for (lines, place, fix) in cases {
        let ran = load(format!("{HEAD}{lines}"), "pending").await.exits(2);
        assert_lacks(
            ran.says(&format!("gateway.toml:{place}: ")).says("\nhelp: ").says(fix).err,
            "hunter2",
        );
    }
}

#[tokio::test]
async fn encodings_and_spellings_make_no_difference() {
    let text = format!(
        "{HEAD}[[rules]]\ntool = \"create_refund\"\nallow_up_to = \"25 usd\"\nrefuse_above = \"USD 500.00\"\n"
    );
    let windows = format!("\u{feff}{}", text.replace('\n', "\r\n"));
    let utf16: Vec<u8> = windows.encode_utf16().flat_map(u16::to_le_bytes).collect();
    let plain = load(&text, "check").await.ok();
    let plain =
        plain.says("passes up to 25.00 USD, then needs a person").says("refused above 500.00 USD");
    assert_eq!(load(windows, "check").await.out, plain.out);
    assert_eq!(load(utf16, "check").await.out, plain.out);
}

#[tokio::test]
async fn a_misspelt_rule_on_another_server_is_caught_once_it_has_listed_its_tools() {
    let shop = Shop::with("").await;
    let upstream = format!(
        "[upstreams.other]\ncommand = {}\nenvironment = \"sandbox\"\n",
        json!(["node", script("bank.js")])
    );
    shop.write(
        "gateway.toml",
        format!("{upstream}[[rules]]\ntool = \"transfr\"\naction = \"refuse\""),
    );
    shop.run(&["check"]).await.exits(2).says("gateway.toml:5:8").says("did you mean \"transfer\"");
    Agent::start(&mut shop.service(&["serve"]))
        .await
        .call("echo", json!({}))
        .await
        .says("can never match");

    shop.write(
        "gateway.toml",
        format!("{upstream}[[rules]]\ntool = \"transfer\"\naction = \"allow\""),
    );
    let agent = shop.agent().await;
    agent
        .call(
            "transfer",
            r#"{"cents":10.10,"reason":"the server's own argument","idempotency_key":"k"}"#,
        )
        .await
        .is("confirmed");
    agent.call("transfer", r#"{"cents":18446744073709551617}"#).await.is("confirmed");
    agent.call("transfer", r#"{"cents":18446744073709551616}"#).await.is("confirmed");
    let received = shop.read("bank.log");
    assert_has(&received, r#"{"cents":10.10,"reason":"the server's own argument"}"#);
    assert_has(&received, "18446744073709551617");
    assert_has(&received, "18446744073709551616");
}

#[tokio::test]
async fn without_a_provider_to_price_it_a_refund_must_state_its_amount() {
    let shop = Shop::with("").await;
    let amount = "amount = { value = \"cents\", currency = \"reason\" }";
    shop.write(
        "bank.toml",
        format!("[[tools]]\nname = \"transfer\"\naccess = \"write\"\n{amount}"),
    );
    let upstream = format!(
        "[upstreams.bank]\nprofile = \"bank.toml\"\nenvironment = \"sandbox\"\ncommand = {}",
        json!(["node", script("bank.js")])
    );
    shop.write(
        "gateway.toml",
        format!("{upstream}\n{}", BANDS.replace("create_refund", "transfer")),
    );
    let agent = shop.agent().await;
    agent
        .call("transfer", json!({"idempotency_key": "k"}))
        .await
        .is("refused")
        .says("state the amount");
    agent
        .call("transfer", json!({"idempotency_key": "k", "cents": 5, "reason": "USD"}))
        .await
        .is("confirmed");
}
