//! The queue in Chromium, on a phone and on a busy day.

use crate::{
    chat::shop_with,
    console::link_in,
    desk::{BUSY_DAY, lost_parcels},
    support::*,
};

/// Plays a story of `queue.js`, and does for it what happens outside the browser.
async fn play(story: &str, held: usize, policy: &str) -> Shop {
    let chat = Chat::start(Kind::Slack).await;
    let mut shop = shop_with(&[&chat], "").await;
    if story != "signs" {
        shop.channels += &format!("[channels.webhook]\nurl = \"{}\"\n", shop.inbox.url);
    }
    shop.configure(&format!("{BUSY_DAY}{policy}"));
    let (agent, _console) = tokio::join!(shop.agent(), crate::console::console(&shop));
    let ids = lost_parcels(&shop, &agent, held).await;
    let link = link_in(&chat.command(LEAD, "console").await);
    converse(node("queue.js").args([story, &link]).args(&ids), async |step| match *step {
        ["code", event, id, n] => shop.inbox.code(event, id, n.parse().unwrap()).await,
        ["hold", amount, note] => {
            agent
                .call("create_refund", with(refund(CHAIR, amount), "note_to_payer", note))
                .await
                .held()
                .id
        }
        ["card", id] => chat.card(id).await.code().unwrap(),
        ["reject"] => {
            shop.paypal.on_next_refund(json!({"reject": 422})).await;
            String::new()
        }
        ["lose", id] => {
            shop.paypal.inject("POST */refund", json!({"reject": 500}), 100).await;
            let code = shop.inbox.code("approval_requested", id, 0).await;
            chat.command(BOSS, &format!("approve {id} {code}")).await;
            shop.until_status(id, "unknown").await.to_string()
        }
        _ => chat.command(BOSS, &step.join(" ")).await,
    })
    .await;
    shop
}

#[tokio::test]
#[ignore = "needs Chromium"]
async fn in_chromium_nothing_moves_unasked_and_no_form_is_sent_twice() {
    let shop = play("busy", 35, "").await;
    assert_eq!(shop.paypal.refunds().await, ["15.00", "15.00", "7.50"]);
    assert_eq!((shop.events("wrong_code").await.len(), shop.events("denied").await.len()), (2, 1));
}

#[tokio::test]
#[ignore = "needs Chromium"]
async fn in_chromium_a_waiting_row_follows_what_was_paid_and_says_why_a_yes_fell() {
    let budget = "[[budgets]]\ntool = \"create_refund\"\nper = \"gateway\"\nwindow = \"24h\"\namount = \"125.00 USD\"\nover = \"refuse\"";
    assert_eq!(play("twins", 0, budget).await.paypal.refunds().await, ["60.00"]);
}

#[tokio::test]
#[ignore = "needs Chromium"]
async fn in_chromium_each_control_does_only_what_it_says() {
    let shop = play("controls", 6, "").await;
    let resumed = shop.events("resumed").await;
    assert!(resumed.len() == 1 && resumed[0]["agent"].is_null(), "{resumed:?}");
    assert_eq!(shop.events("breaker_cleared").await.len(), 1);
    assert!(shop.paypal.writes().await.is_empty());
}

#[tokio::test]
#[ignore = "needs Chromium"]
async fn in_chromium_an_unknown_comes_first_and_is_settled_there() {
    let shop = play("unknown", 4, "").await;
    assert_eq!(shop.until_logged("confirmed").await["by"]["name"], "support-lead");
}

#[tokio::test]
#[ignore = "needs Chromium"]
async fn in_chromium_sixty_refunds_take_one_look_and_one_code() {
    let shop = play("sixty", 60, "").await;
    assert_eq!((shop.paypal.refunds().await.len(), shop.paypal.writes().await.len()), (60, 60));
}

#[tokio::test]
#[ignore = "needs Chromium"]
async fn in_chromium_a_row_says_what_it_needs_and_what_went_wrong() {
    let shop = play("signs", 6, "").await;
    assert_eq!((shop.paypal.writes().await.len(), shop.paypal.refunds().await.len()), (1, 0));
}
