//! A held call is never dropped in silence, and the shop's help desk hears of each turn.

use tokio::process::Command;

use crate::{
    chat::{APPROVERS, held, on_both, shop_with},
    console::{Browser, console, link_in},
    support::*,
};

on_both!(
    one_who_is_away_is_passed_over_and_told_what_waits_on_return,
    reminders_go_on_and_widen,
    #[ignore = "slow, so .ci/run runs it"]
    an_expiry_is_a_new_message_from_which_the_call_is_asked_again,
    a_new_approver_is_told_what_waits,
    checkpoints_go_in_a_thread_or_a_channel_of_their_own,
);

const SECRET: &str = "whsec_MfKQ9r8GKYqrTwjUPD8ILPZIo2LaLaSw";

fn mentioned(chat: &Chat, message: &Message) -> Vec<&'static str> {
    let is_in_it = |user: &&str| message.text().contains(&format!("<@{}>", chat.user_id(user)));
    [LEAD, BOSS, STRANGER].into_iter().filter(is_in_it).collect()
}

async fn one_who_is_away_is_passed_over_and_told_what_waits_on_return(kind: Kind) {
    let (chat, shop, agent, first, card) = held(kind, BANDS).await;
    assert_eq!(mentioned(&chat, &card), [LEAD]);
    for (user, words) in [(STRANGER, "away"), (LEAD, "away soon"), (LEAD, "back")] {
        chat.command(user, words).await;
    }
    assert!(shop.events("away").await.is_empty());
    chat.command(LEAD, "away 3d").await;
    assert_eq!(mentioned(&chat, &chat.message(&["Waiting for you", &first]).await), [BOSS]);
    let second = agent.refund(DESK, "90.00").await.held().id;
    assert_eq!(mentioned(&chat, &chat.card(&second).await), [BOSS]);
    chat.command(LEAD, "back").await;
    assert_eq!(
        mentioned(&chat, &chat.message(&["Waiting for you", &first, &second]).await),
        [LEAD]
    );
}

async fn reminders_go_on_and_widen(kind: Kind) {
    let (chat, _shop, _agent, id, _) =
        held(kind, &format!("{BANDS}[approval]\nremind_after = '1s'")).await;
    let is_reminder = |message: &&Message| {
        message.text().contains("Still waiting") && message.text().contains(&id)
    };
    let second = until("a second reminder", async || {
        chat.state().messages.iter().filter(is_reminder).nth(1).cloned()
    });
    assert_eq!(mentioned(&chat, &second.await), [LEAD, BOSS]);
}

async fn an_expiry_is_a_new_message_from_which_the_call_is_asked_again(kind: Kind) {
    let (chat, shop, agent, id, _) =
        held(kind, &format!("{BANDS}[approval]\nexpires = '5s'")).await;
    shop.configure(BANDS);
    let expiry = chat.message(&["Expired: ", &id]).await;
    assert_eq!(mentioned(&chat, &expiry), [LEAD, BOSS]);
    shop.paypal.refund_by_hand(CHAIR, "7.00").await;
    for user in [STRANGER, LEAD, BOSS] {
        chat.click(user, &expiry, "ask_again").await.unwrap_err();
    }
    let waiting =
        agent.call("countersign_list", json!({"status": "awaiting_approval"})).await.json();
    let [again] = &waiting["intents"].as_array().unwrap()[..] else { panic!("{waiting}") };
    let again = again["id"].as_str().unwrap();
    let card = until("the new card", async || {
        chat.state()
            .messages
            .iter()
            .find(|it| it.button("approve").is_some_and(|it| it.contains(again)))
            .cloned()
    });
    let card = card.await;
    assert_has(card.text(), "7.00 USD");
    chat.approve(LEAD, &card).await;
    agent.until_status(again, "confirmed").await;
    chat.click(LEAD, &expiry, "ask_again").await.unwrap_err();
    assert_eq!(shop.events("asked_again").await.len(), 1);
    assert_eq!(shop.paypal.refunds().await, ["7.00", "80.00"]);
    shop.run(&["verify-log"]).await.ok();
}

async fn a_new_approver_is_told_what_waits(kind: Kind) {
    let (chat, shop, _agent, id, _) = held(kind, BANDS).await;
    shop.configure(&format!(
        "{BANDS}[[approvers]]\nname = 'new'\nslack = 'U{STRANGER}'\ndiscord = '{STRANGER}'"
    ));
    assert_eq!(mentioned(&chat, &chat.message(&["Waiting for you", &id]).await), [STRANGER]);
}

async fn checkpoints_go_in_a_thread_or_a_channel_of_their_own(kind: Kind) {
    let chat = Chat::start(kind).await;
    let mut shop = shop_with(&[&chat], BANDS).await;
    shop.run(&["keygen", "checkpoint.key"]).await.ok();
    let policy = format!(
        "{BANDS}[audit]\nsigning_key = {{ file = 'checkpoint.key' }}\ncheckpoint_every = '1s'"
    );
    shop.configure(&policy);
    let agent = shop.agent().await;
    let checkpoints = || {
        Vec::from_iter(
            chat.state()
                .messages
                .iter()
                .filter(|it| it.text().contains("Audit checkpoint"))
                .cloned(),
        )
    };
    for count in 1..=3 {
        agent.refund(LAMP, &format!("{count}.00")).await;
        until("a checkpoint arrives", async || (checkpoints().len() >= count).then_some(())).await;
    }
    chat.assert_no_violations();
    agent.disconnect().await;
    let posted = checkpoints();
    for later in &posted[1..] {
        let thread = later
            .reply_to
            .as_deref()
            .filter(|_| kind == Kind::Slack)
            .or(later.body["channel"].as_str());
        assert_eq!(thread, Some(&*posted[0].id));
        assert_ne!(later.body["reply_broadcast"], true);
    }

    let own = if kind == Kind::Slack { "C500002" } else { "500002" };
    shop.channels = format!("{}checkpoint_channel = '{own}'\n{APPROVERS}", chat.bot_table());
    shop.configure(&policy);
    let _agent = shop.agent().await;
    until("a checkpoint is in its own channel", async || {
        checkpoints().pop().filter(|it| it.body["channel"] == own)
    })
    .await;
}

#[tokio::test]
async fn a_call_that_its_agent_has_made_again_is_not_asked_again() {
    let shop = Shop::with(&format!("{BANDS}[approval]\nexpires = '1s'")).await;
    let agent = shop.agent().await;
    let call = with(refund(CHAIR, "80.00"), "idempotency_key", "ticket-1");
    let expired = agent.call("create_refund", &call).await.held().id;
    let told = shop.inbox.nth("intent_updated", &expired, 0).await;
    assert_eq!(told["command"], format!("countersign ask-again {expired}"));
    shop.configure(BANDS);
    shop.until_logged("policy_changed").await;
    let retry = agent.call("create_refund", &call).await.held().id;
    shop.run(&["ask-again", &retry]).await.exits(1);
    shop.run(&["ask-again", &expired]).await.exits(1).says(&retry);
    agent.call("countersign_cancel", json!({"id": retry})).await;

    // Even a call that the rules would now let pass waits for a yes.
    shop.configure(&BANDS.replace("25.00", "100.00"));
    shop.run(&["ask-again", &expired]).await.ok();
    let successor = agent.call("create_refund", &call).await.held().id;
    assert_lacks(agent.status(&expired).await.says(&successor).text, "safe to call again");
    assert!(shop.paypal.writes().await.is_empty());
}

#[tokio::test]
async fn the_console_has_a_call_asked_again_and_an_approver_go_away() {
    let (chat, shop, _agent, id, _) =
        held(Kind::Slack, &format!("{BANDS}[approval]\nexpires = '4s'")).await;
    shop.configure(BANDS);
    let _console = console(&shop).await;
    let browser = Browser::sign_in(&link_in(&chat.command(LEAD, "console").await)).await;
    shop.until_status(&id, "expired").await;
    assert_has(browser.get(&format!("intents/{id}")).await.1, "/ask-again");
    browser.post(&format!("intents/{id}/ask-again"), ("", "")).await;
    browser.post("away", ("until", "")).await;
    assert_has(browser.get("overview").await.1, "/console/back");
    browser.post("back", ("", "")).await;
    for event in ["asked_again", "away", "back"] {
        assert_eq!(shop.events(event).await[0]["by"]["name"], "support-lead");
    }
}

#[tokio::test]
async fn a_hold_from_friday_evening_outlives_the_weekend() {
    let shop = Shop::with(shipped_policy()).await;
    let held = shop.show(&shop.agent().await.refund(CHAIR, "80.00").await.held().id).await;
    let time = |name: &str| held[name].as_str().unwrap().parse::<jiff::Timestamp>().unwrap();
    assert_eq!(time("expires_at").duration_since(time("created_at")).as_hours(), 96);
}

#[tokio::test]
async fn the_receiver_in_the_manual_answers_each_ticket() {
    let mut shop = Shop::with("").await;
    let page = include_str!("../../docs/operate/events.md");
    shop.write("receiver.mjs", page.split("```js\n").nth(1).unwrap().split("```").next().unwrap());
    let mut node = Command::new("node");
    node.arg(shop.path("receiver.mjs")).current_dir(shop.path("")).kill_on_drop(true);
    let receiver = Listening::start(node.env("EVENTS_SECRET", SECRET).env("PORT", "0")).await;
    shop.env = vec![("EVENTS_SECRET", SECRET.to_owned())];
    shop.configure(&format!(
        "{BANDS}[events]\nurl = '{}'\nsecret = {{ env = 'EVENTS_SECRET' }}",
        receiver.url
    ));
    let forged =
        http().post(&receiver.url).header("webhook-signature", "v1,AAAA").body("{}").send().await;
    assert_eq!(forged.unwrap().status(), 401);

    let agent = shop.agent().await;
    let ask = async |capture, value, ticket| {
        agent.call("create_refund", with(refund(capture, value), "reference", ticket)).await
    };
    let notes = async |count: usize| {
        let read = || {
            Vec::from_iter(
                shop.read("notes.jsonl")
                    .lines()
                    .map(|line| serde_json::from_str::<Value>(line).unwrap()),
            )
        };
        until("the receiver writes its note", async || {
            Some(read()).filter(|notes| notes.len() == count)
        })
        .await
    };
    let id = ask(CHAIR, "80.00", "T-1").await.held().id;
    notes(1).await;
    shop.run(&["deny", &id, "--reason", "Ask for a photo"]).await.ok();
    notes(2).await;
    let paid = ask(LAMP, "5.00", "T-2").await.json();
    notes(3).await;
    ask("CAPTURE0000000008", "6.00", "T-3").await.is("failed");
    let expected = [
        ("T-1", "buyer2@example.com", "80.00 USD"),
        ("T-1", "buyer2@example.com", "operator: Ask for a photo"),
        ("T-2", "buyer1@example.com", paid["id"].as_str().unwrap()),
        ("T-3", "buyer8@example.com", "REFUND_TIME_LIMIT_EXCEEDED"),
    ];
    for (note, (ticket, email, part)) in notes(4).await.iter().zip(expected) {
        assert_eq!([&note["ticket"], &note["email"]], [ticket, email]);
        assert_has(note["text"].as_str().unwrap(), part);
    }
}
