//! A yes covers what its own message displayed, and a person's word on a payment holds.

use crate::{
    chat::{held, on_both, shop_with},
    console::{Browser, console, link_in},
    desk::{BUSY_DAY, lost_parcels},
    support::*,
};

on_both!(
    #[ignore = "slow, so .ci/run runs it"]
    a_sets_card_shows_each_warning_and_note_whole_or_leaves_the_call_out,
    #[ignore = "slow, so .ci/run runs it"]
    an_old_click_on_a_set_does_not_pay_a_member_whose_twin_has_paid,
    a_typed_approval_with_one_click_sends_a_card,
    a_dialog_and_a_page_that_are_opened_later_have_fresh_facts,
);

const ONE_CLICK: &str = "[approval]\none_click = true\n";

/// Discord's command takes all the ids in one option.
fn listed(kind: Kind, ids: &[String]) -> String {
    ids.join(if kind == Kind::Slack { " " } else { "+" })
}

async fn a_sets_card_shows_each_warning_and_note_whole_or_leaves_the_call_out(kind: Kind) {
    let chat = Chat::start(kind).await;
    let shop =
        shop_with(&[&chat], "[[rules]]\ntool = \"create_refund\"\nallow_up_to = \"10 USD\"").await;
    let agent = shop.agent().await;
    let keyed = |key| with(refund(LAMP, "9.00"), "idempotency_key", key);
    let paid = agent.call("create_refund", keyed("first")).await.is("confirmed").id;
    let mut ids = lost_parcels(&shop, &agent, 3).await;
    let noted = |capture, note: String| with(refund(capture, "30.00"), "note_to_payer", note);
    for call in
        [keyed("second"), noted(CHAIR, "Visit evil.example".into()), noted(DESK, "<".repeat(250))]
    {
        ids.push(agent.call("create_refund", call).await.held().id);
    }
    chat.command(LEAD, &format!("approve {}", listed(kind, &ids))).await;
    let card = chat.message(&["Approve 5 calls", "One-time code"]).await;

    let dialog = chat.click(LEAD, &card, "approve_set").await.unwrap();
    assert_has(
        chat.submit(LEAD, &dialog, &card.code().unwrap()).await,
        &format!("{} was left out", ids[5]),
    );
    until("all five are paid", async || (shop.paypal.refunds().await.len() == 6).then_some(()))
        .await;
    agent.status(&ids[5]).await.held();
    assert_has(card.text(), "Visit evil.example");
    assert_has(card.text(), &paid);
    let as_shown = regex::Regex::new(r"(\d)T([\d:]+)Z").unwrap();
    for yes in shop.events("approved").await {
        for finding in yes["attached"]["shown"]["value"].as_array().unwrap() {
            assert_has(
                card.text().to_lowercase(),
                &as_shown
                    .replace_all(finding["message"].as_str().unwrap(), "$1 $2 UTC")
                    .to_lowercase(),
            );
        }
    }
    chat.assert_no_violations();
}

async fn an_old_click_on_a_set_does_not_pay_a_member_whose_twin_has_paid(kind: Kind) {
    let chat = Chat::start(kind).await;
    let shop = shop_with(&[&chat], &format!("{BUSY_DAY}{ONE_CLICK}")).await;
    let agent = shop.agent().await;
    let keyed = |key| with(refund(CHAIR, "80.00"), "idempotency_key", key);
    let ids =
        [agent.call("create_refund", keyed("a")).await.id, agent.refund(LAMP, "5.00").await.id];
    chat.command(LEAD, &format!("approve {}", listed(kind, &ids))).await;
    let first = chat.message(&["Approve 2 calls"]).await;
    let twin = agent.call("create_refund", keyed("b")).await.held().id;
    chat.click(LEAD, &chat.message(&[&format!("{twin}  "), "One-time code"]).await, "approve")
        .await
        .unwrap_err();
    agent.until_status(&twin, "confirmed").await;
    chat.command(LEAD, &format!("approve {}", listed(kind, &ids))).await;
    chat.message(&["Approve 2 calls", &twin]).await;

    assert_has(chat.click(LEAD, &first, "approve_set").await.unwrap_err(), "it has changed");
    agent.until_status(&ids[1], "confirmed").await;
    agent.status(&ids[0]).await.held();
    assert_eq!(shop.paypal.refunds().await, ["80.00", "5.00"]);
}

async fn a_typed_approval_with_one_click_sends_a_card(kind: Kind) {
    let (chat, shop, agent, id, first) = held(kind, &format!("{BANDS}{ONE_CLICK}")).await;
    chat.command(LEAD, &format!("approve {id}")).await;
    let fresh = until("a second card comes", async || {
        Some(chat.card(&id).await).filter(|it| it.id != first.id)
    });
    chat.click(LEAD, &fresh.await, "approve").await.unwrap_err();
    agent.until_status(&id, "confirmed").await;
    assert_eq!(shop.paypal.refunds().await, ["80.00"]);
}

async fn a_dialog_and_a_page_that_are_opened_later_have_fresh_facts(kind: Kind) {
    let (chat, shop, _agent, id, card) = held(kind, BANDS).await;
    shop.paypal.refund_by_hand(CHAIR, "80.00").await;
    // On a busy machine, the provider's answer can come too late for the first click.
    let refusal =
        until("the click is turned down", async || chat.click(LEAD, &card, "approve").await.err());
    assert_has(refusal.await, "80.00 USD was refunded outside the gateway");
    let again = chat.message(&[&id, "WHAT HAS CHANGED", "One-time code"]).await.text();
    assert!(again.find("refunded outside") < again.find("Customer"), "{again}");

    shop.paypal.refund_by_hand(CHAIR, "7.00").await;
    let _console = console(&shop).await;
    let browser = Browser::sign_in(&link_in(&chat.command(LEAD, "console").await)).await;
    assert_has(browser.get(&format!("intents/{id}")).await.1, "Refunded so far 87.00 USD");
    assert_eq!(shop.paypal.refunds().await, ["80.00", "7.00"]);
}

#[tokio::test]
async fn a_terminals_prompt_has_fresh_facts_so_one_yes_is_enough() {
    let mut shop = Shop::with("").await;
    shop.channels.clear();
    shop.configure(shipped_policy());
    let agent = shop.agent().await;
    let id = agent.refund(CHAIR, "80.00").await.held().id;
    shop.paypal.refund_by_hand(CHAIR, "7.00").await;
    shop.type_into(&["approve", &id], "yes")
        .await
        .ok()
        .says("7.00 USD was refunded outside the gateway");
    agent.until_status(&id, "confirmed").await;
    assert_eq!(shop.paypal.refunds().await, ["7.00", "80.00"]);
}

#[tokio::test]
async fn after_a_lowering_the_rest_goes_to_a_person_whichever_agent_asks() {
    let shop = Shop::with(shipped_policy()).await;
    let (agent, other) = (shop.agent().await, shop.agent_named("sales").await);
    let id = agent.refund(CHAIR, "80.00").await.held().id;
    let code = shop.inbox.code("approval_requested", &id, 0).await;
    shop.run(&["approve", &id, "--code", &code, "--amount", "35"]).await.ok();
    agent.until_status(&id, "confirmed").await;
    assert_eq!(shop.reasons(&agent.refund(CHAIR, "25.00").await.held().id).await, ["lowered"]);
    assert_eq!(
        shop.reasons(&other.refund(CHAIR, "20.00").await.held().id).await,
        ["lowered", "held"]
    );
    assert_eq!(shop.paypal.refunds().await, ["35.00"]);
}

#[tokio::test]
async fn any_approver_may_deny_and_a_note_in_discord_is_only_text() {
    let (chat, shop, agent, small, _) = held(Kind::Discord, BANDS).await;
    let large = agent.refund(DESK, "450.00").await.held().id;
    chat.command(LEAD, &format!("deny {large} {small} --suspicious is the right one")).await;
    let denied = shop.until_status(&large, "denied").await;
    assert_eq!(denied["note"], format!("{small} --suspicious is the right one"));
    assert!(denied["looks_like_attack"].is_null());
    agent.status(&small).await.held();
}
