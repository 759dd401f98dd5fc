//! What an approver can do beyond yes and no: less, many at once, and settling an unknown.

use crate::{
    chat::{held, on_both, shop_with},
    support::*,
};

on_both!(
    less_is_paid_once_however_the_agent_retries,
    #[ignore = "slow, so .ci/run runs it"]
    sixty_refunds_take_one_look_and_one_code,
    the_right_people_are_called_in_the_right_channel,
    an_unknown_is_settled_from_its_alert,
);

pub const BUSY_DAY: &str =
    "[[rules]]\ntool = \"create_refund\"\naction = \"ask\"\n[limits]\ncalls_per_minute = 600\n";

/// Holds a refund of 15.00 for each of so many customers.
pub async fn lost_parcels(shop: &Shop, agent: &Agent, count: usize) -> Vec<String> {
    let mut ids = Vec::new();
    for n in 0..count {
        let capture = shop.paypal.sell(&format!("PAYER{n}"), "200.00 USD").await;
        ids.push(agent.refund(&capture, "15.00").await.held().id);
    }
    ids
}

async fn less_is_paid_once_however_the_agent_retries(kind: Kind) {
    let (chat, shop, agent, _, _) = held(kind, BANDS).await;
    let call = with(refund(DESK, "400.00"), "idempotency_key", "k");
    let id = agent.call("create_refund", &call).await.held().id;
    let card = chat.card(&id).await;
    let lower = async |amount: &str| {
        let dialog = chat.click(LEAD, &card, "lower").await.unwrap();
        chat.submit(LEAD, &dialog, &format!("{amount}|{}", card.code().unwrap())).await
    };
    for bad in ["0", "400.01", "40 EUR", "40.001", "1,000", "forty", "-5", "350"] {
        assert_lacks(lower(bad).await, "You approved");
    }
    assert!(shop.events("wrong_code").await.is_empty());
    assert_has(lower("$40,00").await, "You approved 40.00 USD");
    agent.until_status(&id, "confirmed").await.says("from 400.00 USD to 40.00 USD");
    for retry in [call, refund(DESK, "400.00")] {
        assert_eq!(
            agent.call("create_refund", retry).await.is("confirmed").says("40.00 USD").id,
            id
        );
    }
    assert_eq!(shop.paypal.refunds().await, ["40.00"]);
    let (lowered, asked) =
        (shop.until_logged("lowered").await, shop.until_logged("awaiting_approval").await);
    assert_eq!(
        [&lowered["replaces"], &lowered["call"]],
        [&asked["call"], &shop.until_logged("submitted").await["call"]]
    );
    shop.run(&["verify-log"]).await.ok();
}

#[tokio::test]
async fn two_people_approve_the_same_lower_amount() {
    let (chat, shop, agent, id, card) =
        held(Kind::Slack, &format!("{BANDS}two_people_above = \"30 USD\"")).await;
    chat.command(LEAD, &format!("approve {id} {} --amount 60", card.code().unwrap())).await;
    let second = chat.message(&["60.00 USD create_refund", "One-time code"]).await;
    chat.command(BOSS, &format!("approve {id} {} --amount 50", second.code().unwrap())).await;
    let third = chat.message(&["50.00 USD create_refund", "One-time code"]).await;
    agent.status(&id).await.held();
    assert_has(chat.approve(LEAD, &third).await, "You approved");
    agent.until_status(&id, "confirmed").await;
    assert_eq!(shop.paypal.refunds().await, ["50.00"]);
}

async fn sixty_refunds_take_one_look_and_one_code(kind: Kind) {
    let chat = Chat::start(kind).await;
    let shop = shop_with(&[&chat], BUSY_DAY).await;
    let agent = shop.agent().await;
    lost_parcels(&shop, &agent, 60).await;
    let burst = chat.message(&["Waiting: 60 calls, 900.00 USD in all"]).await;
    assert_eq!(chat.state().messages.len(), 4);
    chat.click(LEAD, &burst, "review").await.unwrap_err();
    let set = chat.message(&["Approve 60 calls", "One-time code"]).await;
    let dialog = chat.click(LEAD, &set, "approve_set").await.unwrap();
    // The reply waits only so long, and on a slow machine it tells of calls that are still under way.
    let reply = chat.submit(LEAD, &dialog, &set.code().unwrap()).await;
    assert_lacks(reply, "left out");
    until("all are confirmed", async || (shop.events("confirmed").await.len() == 60).then_some(()))
        .await;
    assert_eq!(
        (shop.paypal.refunds().await, shop.paypal.writes().await.len()),
        (vec!["15.00".to_owned(); 60], 60)
    );
    chat.message(&["Every call of this burst"]).await;
    chat.assert_no_violations();
}

#[tokio::test]
#[ignore = "slow, so .ci/run runs it"]
async fn a_sets_code_approves_exactly_that_set_as_it_was() {
    let shop = Shop::with(BUSY_DAY).await;
    let agent = shop.agent().await;
    let ids = lost_parcels(&shop, &agent, 5).await;
    let [a, b, c, d, e] = [0, 1, 2, 3, 4].map(|n| ids[n].as_str());
    shop.run(&["approve", a, b, c]).await.exits(1).says("3 calls, 45.00 USD");
    let notice = shop.inbox.nth("batch_requested", "", 0).await;
    let code = notice["code"].as_str().unwrap();
    assert_eq!(notice["ids"].as_array().unwrap().len(), 3);
    for other in [&[a][..], &[a, b], &[a, b, c, d]] {
        shop.run(&[&["approve", "--code", code], other].concat()).await.exits(1);
    }
    assert!(shop.paypal.writes().await.is_empty());
    shop.run(&["deny", b]).await.ok();
    let again = ["approve", c, b, a, "--code", code];
    shop.run(&again)
        .await
        .exits(1)
        .says("Carried out: 2 calls, 30.00 USD")
        .says(&format!("{b} was left out"));
    shop.run(&again).await.exits(1);
    shop.run(&["deny", d, e]).await.ok().says("2 calls, 30.00 USD");
    assert_eq!(shop.paypal.refunds().await, ["15.00", "15.00"]);
}

async fn the_right_people_are_called_in_the_right_channel(kind: Kind) {
    let (service, finance) =
        if kind == Kind::Slack { ("slack", "C500002") } else { ("discord", "500002") };
    let route = format!(
        "{BANDS}[[channels.{service}.routes]]\nabove = \"200.00 USD\"\nchannel = \"{finance}\""
    );
    let (chat, _shop, agent, _, small) = held(kind, &route).await;
    let call = with(refund(DESK, "400.00"), "reason", format!("<@{}>", chat.user_id(LEAD)));
    let id = agent.call("create_refund", call).await.held().id;
    let large = chat.card(&id).await;
    for (card, user, is_routed) in [(&small, LEAD, false), (&large, BOSS, true)] {
        let on_the_phone = card.body["text"].as_str().or(card.body["content"].as_str()).unwrap();
        assert!(on_the_phone.starts_with(&format!("<@{}> ", chat.user_id(user))), "{on_the_phone}");
        assert_eq!(
            (on_the_phone.matches("<@").count(), card.body["channel"] == finance),
            (1, is_routed)
        );
    }
    chat.approve(BOSS, &large).await;
    assert_eq!(chat.message(&[&id, "Done as"]).await.id, large.id);
}

async fn an_unknown_is_settled_from_its_alert(kind: Kind) {
    let chat = Chat::start(kind).await;
    let shop = shop_with(&[&chat], BANDS).await;
    shop.paypal.inject("POST */refund", json!({"reject": 500}), 100).await;
    let agent = shop.agent().await;
    let id = agent.refund(LAMP, "5.00").await.is("unknown").id;
    let alert = chat.message(&[&id, "unknown", "One-time code"]).await;
    assert_has(alert.body.to_string(), &format!("paypal.com/activity/payment/{LAMP}"));
    assert_has(chat.click(STRANGER, &alert, "paid").await.unwrap_err(), "you are not one");
    let dialog = chat.click(LEAD, &alert, "paid").await.unwrap();
    assert_has(chat.submit(LEAD, &dialog, "AAAA-AAAA-AAAA").await, "tries left: 4");
    assert_has(chat.submit(LEAD, &dialog, &alert.code().unwrap()).await, "You settled");
    assert_eq!(shop.until_logged("confirmed").await["by"]["name"], "support-lead");
}

#[tokio::test]
async fn the_breaker_trips_on_attack_and_not_on_routine() {
    let (chat, shop, agent, id, _) = held(Kind::Slack, shipped_policy()).await;
    shop.run(&["deny", &id]).await.ok();
    agent
        .call(
            "create_refund",
            json!({"capture_id": LAMP, "amount": {"currency_code": "EUR", "value": "1.00"}}),
        )
        .await;
    agent.refund(LAMP, "1.00").await.is("confirmed");
    let odd = agent.refund(DESK, "90.00").await.held().id;
    shop.run(&["deny", &odd, "--suspicious"]).await.ok();
    agent.refund(LAMP, "2.00").await.held();
    chat.message(&["breaker", "support"]).await;
    assert_has(chat.command(LEAD, "clear-breaker support").await, "cleared");
    let other = shop.paypal.sell("other", "50.00 USD").await;
    agent.refund(&other, "3.00").await.is("confirmed");
    agent.refund(DESK, "600.00").await.is("refused");
    agent.refund(&other, "4.00").await.held();
    assert_eq!(shop.paypal.refunds().await, ["1.00", "3.00"]);
}
