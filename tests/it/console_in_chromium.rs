//! The console's pages in a real browser.

use std::process::Stdio;

use crate::{
    chat::held,
    console::{console, link_in},
    support::*,
};

const MARKUP: &str = "'><img src=x onerror=alert(1)></pre><script>alert(2)</script>&amp;";

#[tokio::test]
#[ignore = "needs Chromium"]
async fn in_chromium_an_approver_signs_in_approves_denies_and_searches() {
    let (chat, shop, agent, id, card) = held(Kind::Slack, shipped_policy()).await;
    agent.refund(LAMP, "15.00").await.is("confirmed");
    let _console = console(&shop).await;
    let link = link_in(&chat.command(LEAD, "console").await);
    let mut second = String::new();
    // A call that arrives while the code is being typed appears, and the typing is not lost.
    converse(
        node("browser.js").args(["approve", &link, &id, &card.code().unwrap(), CHAIR]),
        async |_| {
            second = agent.refund(DESK, "90.00").await.held().id;
            second.clone()
        },
    )
    .await;
    assert_eq!(shop.paypal.refunds().await, ["15.00", "80.00"]);
    agent.status(&second).await.is("denied").says("Ask for a photo");
    assert_eq!(shop.events("resumed").await.len(), 1);
}

#[tokio::test]
#[ignore = "needs Chromium"]
async fn in_chromium_halts_and_faults_follow_on_every_page() {
    let (chat, shop, agent, id, card) = held(Kind::Slack, BANDS).await;
    let _console = console(&shop).await;
    shop.add_agent("Billing-Bot").await;
    let link = link_in(&chat.command(LEAD, "console").await);
    let mut agent = Some(agent);
    converse(node("browser.js").args(["halts", &link]), async |step| match step {
        ["approve"] => chat.approve(LEAD, &card).await,
        ["stop"] => {
            shop.until_status(&id, "confirmed").await;
            agent.take().unwrap().disconnect().await;
            String::new()
        }
        command => chat.command(BOSS, &command.join(" ")).await,
    })
    .await;
    let halted = Vec::from_iter(shop.events("halted").await.iter().map(|it| it["agent"].clone()));
    assert_eq!(json!(halted), json!(["billing-bot", "Billing-Bot", "support", null]));
    assert_eq!(shop.paypal.refunds().await, ["80.00"]);
}

#[tokio::test]
#[ignore = "needs Chromium"]
async fn in_chromium_markup_from_an_agent_shows_as_text() {
    let shop = Shop::with("[[rules]]\ntool = \"create_product\"\naction = \"allow\"\n[[budgets]]\nper = \"target\"\nwindow = \"24h\"\ncalls = 5\ntool = \"create_refund\"").await;
    let agent = shop.agent().await;
    let everywhere = ["note_to_payer", "reason", "idempotency_key"]
        .iter()
        .fold(refund(CHAIR, "80.00"), |call, name| with(call, name, MARKUP));
    let held = agent.call("create_refund", everywhere).await.held().id;
    let refused = agent
        .call("create_refund", with(refund(MARKUP, "1.00"), MARKUP, MARKUP))
        .await
        .is("refused")
        .id;
    let echoed = agent
        .call("create_product", json!({"name": MARKUP, "type": "SERVICE"}))
        .await
        .is("confirmed")
        .id;
    let denied = agent.refund(DESK, "80.00").await.held().id;
    shop.run(&["deny", &denied, "--reason", MARKUP]).await.ok();
    let console = console(&shop).await;

    let search: String = url::form_urlencoded::byte_serialize(MARKUP.as_bytes()).collect();
    let pages = [held, refused, echoed, denied].map(|id| format!("intents/{id}"));
    let mut browser = node("browser.js");
    browser
        .args(["markup", &console.url, MARKUP, "queue", &format!("history?q={search}")])
        .args(pages);
    Ran::of(&mut browser).await.ok();
    let sent = shop.paypal.writes().await;
    assert_eq!(Vec::from_iter(sent.iter().map(|write| &write["body"]["name"])), [MARKUP]);
}

#[tokio::test]
#[ignore = "needs Chromium"]
async fn in_chromium_a_visitor_plays_the_demo_through() {
    let folder = tempfile::tempdir().unwrap();
    let mut demo =
        Listening::start(countersign(folder.path()).args(["demo", "--web"]).stderr(Stdio::null()))
            .await;
    Ran::of(node("browser.js").args(["demo", &demo.url]))
        .await
        .ok()
        .says("denied denied confirmed refused confirmed confirmed");
    signal(demo.process.id().unwrap(), "INT");
    assert!(demo.process.wait().await.unwrap().success());
}

#[tokio::test]
#[ignore = "needs Chromium"]
async fn in_chromium_a_link_from_elsewhere_opens_and_a_search_outlives_its_session() {
    let (chat, shop, _agent, id, _) = held(Kind::Slack, BANDS).await;
    let _console = console(&shop).await;
    let link = async || link_in(&chat.command(LEAD, "console").await);
    converse(node("browser.js").args(["links", &link().await, &id]), async |_| {
        shop.sql("DELETE FROM visits").await;
        link().await
    })
    .await;
    assert!(shop.paypal.writes().await.is_empty());
}
