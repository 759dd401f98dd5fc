//! Deciding in Slack and in Discord. Each story is told on both.

use crate::support::*;

pub const APPROVERS: &str = r#"
[[approvers]]
name = "support-lead"
slack = "U100001"
discord = "100001"
up_to = "300.00 USD"
[[approvers]]
name = "finance"
slack = "U100002"
discord = 100002
"#;

macro_rules! on_both {
    ($($(#[$slow:meta])? $story:ident),+ $(,)?) => {
        mod slack { $(#[tokio::test] $(#[$slow])? async fn $story() { super::$story(super::Kind::Slack).await })+ }
        mod discord { $(#[tokio::test] $(#[$slow])? async fn $story() { super::$story(super::Kind::Discord).await })+ }
    };
}
pub(crate) use on_both;

on_both!(
    a_card_a_dialog_and_a_code_make_one_refund,
    only_listed_approvers_decide_and_only_within_their_limits,
    a_repeated_event_costs_one_try_and_five_deny,
    a_denial_carries_its_note_to_the_agent,
    two_clicks_at_once_make_one_decision,
    an_approver_halts_and_resumes,
    #[ignore = "slow, so .ci/run runs it"]
    an_agents_text_stays_text_and_none_of_it_is_lost,
    #[ignore = "slow, so .ci/run runs it"]
    interactions_are_acknowledged_while_the_ledger_is_locked,
);

pub async fn shop_with(chats: &[&Chat], policy: &str) -> Shop {
    let mut shop = Shop::with("").await;
    shop.channels = chats.iter().map(|chat| chat.bot_table()).collect::<String>() + APPROVERS;
    shop.env = Chat::tokens();
    shop.configure(policy);
    shop
}

/// A gateway that holds an $80 refund, and its card.
pub async fn held(kind: Kind, policy: &str) -> (Chat, Shop, Agent, String, Message) {
    let chat = Chat::start(kind).await;
    let shop = shop_with(&[&chat], policy).await;
    let agent = shop.agent().await;
    let id = agent
        .call("create_refund", with(refund(CHAIR, "80.00"), "reason", "It arrived broken"))
        .await
        .held()
        .id;
    let card = chat.card(&id).await;
    (chat, shop, agent, id, card)
}

async fn a_card_a_dialog_and_a_code_make_one_refund(kind: Kind) {
    let (chat, shop, agent, id, card) = held(kind, BANDS).await;
    let (text, code) = (card.text(), card.code().unwrap());
    let hash = &agent.status(&id).await.result["_meta"]["countersign/intent"]["hash"]
        .as_str()
        .unwrap()[7..19]
        .to_owned();
    let order = [
        "80.00 USD create",
        "SIMULATOR",
        "@example.com",
        "Bought",
        "Refunded so far 0.00 USD",
        "above the 25.00 USD",
        &code,
        "unverified",
        "It arrived broken",
        CHAIR,
        hash,
        "Expires",
    ];
    assert!(card.body["blocks"].as_array().is_none_or(|blocks| blocks.len() <= 8));
    assert!(order.map(|part| text.find(part).expect(part)).is_sorted(), "{text}");
    shop.run(&["approve", &id, "--code", &code]).await.exits(1).says("terminal = true");

    let dialog = chat.click(LEAD, &card, "approve").await.unwrap();
    assert_has(dialog.to_string(), "80.00 USD create_refund");
    assert_has(dialog.to_string(), CHAIR);
    assert_has(chat.submit(LEAD, &dialog, &code.to_lowercase()).await, "You approved 80.00 USD");

    let refund_id =
        agent.until_status(&id, "confirmed").await.json()["id"].as_str().unwrap().to_owned();
    let updated = chat.message(&["Approved by support-lead", &refund_id]).await;
    assert_eq!((&updated.id, updated.code(), updated.button("approve")), (&card.id, None, None));
    assert_has(chat.approve(BOSS, &card).await, "approved by support-lead");
    assert_eq!(shop.paypal.refunds().await, ["80.00"]);
    let by = &shop.events("approved").await[0]["by"];
    assert_eq!(
        (&by["name"], &by["id"], &by["verified"]),
        (&json!("support-lead"), &json!(chat.user_id(LEAD)), &json!(true))
    );

    let written = shop.everything_written().await + &agent.transcript();
    for secret in Chat::tokens().into_iter().map(|(_, token)| token).chain([
        code.to_lowercase(),
        code,
        "interaction-token".into(),
    ]) {
        assert!(!written.contains(&secret), "{secret} got out");
    }
}

async fn only_listed_approvers_decide_and_only_within_their_limits(kind: Kind) {
    let (chat, shop, agent, id, card) = held(kind, BANDS).await;
    assert_has(chat.approve(STRANGER, &card).await, "you are not one");
    assert_has(
        chat.command(STRANGER, &format!("approve {id} {}", card.code().unwrap())).await,
        "you are not one",
    );
    assert_has(chat.command(STRANGER, &format!("deny {id}")).await, "you are not one");
    assert_lacks(chat.command(STRANGER, "pending").await, &id);
    assert_has(chat.command(LEAD, &format!("approve {id} 0000")).await, "tries left: 4");
    let turned_away = shop.events("turned_away").await;
    assert!(
        turned_away.len() == 4
            && turned_away.iter().all(|entry| entry["by"]["id"] == chat.user_id(STRANGER))
    );

    let large = agent.refund(DESK, "300.01").await.id;
    let card = chat.card(&large).await;
    assert_has(chat.command(LEAD, "pending").await, &format!("{large}  300.01 USD create_refund"));
    assert_has(chat.approve(LEAD, &card).await, "above your limit of 300.00 USD");
    let command = format!("approve {large} {}", card.code().unwrap());
    assert_has(chat.command(LEAD, &command).await, "above your limit");
    assert_has(chat.command(BOSS, &command).await, "You approved");
    agent.until_status(&large, "confirmed").await;

    let no_amount = agent
        .call(
            "cancel_subscription",
            json!({"subscription_id": "I-SIM000000001", "payload": {"reason": "r"}}),
        )
        .await;
    assert_has(chat.approve(LEAD, &chat.card(&no_amount.id).await).await, "You approved");
    assert_eq!(shop.paypal.refunds().await, ["300.01"]);
}

async fn a_repeated_event_costs_one_try_and_five_deny(kind: Kind) {
    let (chat, shop, _agent, id, card) = held(kind, BANDS).await;
    for left in ["left: 4", "left: 3", "left: 2", "left: 1", "denied"] {
        let dialog = chat.click(LEAD, &card, "approve").await.unwrap();
        assert_has(chat.submit(LEAD, &dialog, "AAAA-AAAA-AAAA").await, left);
        chat.repeat_last_event();
    }
    chat.message(&[&id, "DENIED", "5 wrong codes"]).await;
    assert_has(chat.approve(LEAD, &card).await, "denied");
    assert!(shop.paypal.writes().await.is_empty());
}

async fn a_denial_carries_its_note_to_the_agent(kind: Kind) {
    let (chat, shop, agent, id, card) = held(kind, BANDS).await;
    let dialog = chat.click(LEAD, &card, "deny").await.unwrap();
    assert_has(chat.submit(LEAD, &dialog, "Ask for a photo").await, "You denied");
    agent.status(&id).await.is("denied").says("Denied by support-lead").says("Ask for a photo");
    assert_eq!(chat.message(&["Denied by support-lead"]).await.code(), None);

    // A terminal may still deny.
    let other = agent.refund(DESK, "90.00").await.id;
    chat.card(&other).await;
    shop.run(&["deny", &other]).await.ok();
    chat.message(&[&other, "Denied by operator"]).await;
    assert!(shop.paypal.writes().await.is_empty());
}

async fn an_approver_halts_and_resumes(kind: Kind) {
    let (chat, shop, agent, _, card) = held(kind, BANDS).await;
    assert_has(card.text(), "Captured 240.00 USD, 6 days ago");
    assert_has(chat.command(STRANGER, "halt").await, "you are not one");
    assert_has(
        chat.command(LEAD, "halt support").await,
        "Writes by support were halted by support-lead",
    );
    agent.refund(LAMP, "5.00").await.is("refused").says("halted");
    chat.message(&["News", "halted by support-lead"]).await;
    assert_has(chat.command(BOSS, "resume support buyer").await, "Use /countersign");
    assert_has(chat.command(STRANGER, "resume support").await, "you are not one");
    assert_has(chat.command(BOSS, "resume").await, "Still in force");
    assert_has(chat.command(BOSS, "resume support").await, "resumed by finance");
    agent.refund(LAMP, "5.00").await.is("confirmed");
    assert_eq!(shop.events("resumed").await[0]["by"]["id"], chat.user_id(BOSS));
    assert_eq!(shop.paypal.refunds().await, ["5.00"]);
}

async fn two_clicks_at_once_make_one_decision(kind: Kind) {
    let (chat, shop, agent, id, card) =
        held(kind, &format!("{BANDS}[approval]\none_click = true")).await;
    let replies: [_; 2] =
        tokio::join!(chat.click(LEAD, &card, "approve"), chat.click(BOSS, &card, "approve")).into();
    let replies = replies.map(Result::unwrap_err).concat();
    assert_eq!(
        (replies.matches("You approved").count(), replies.matches("Nothing was changed").count()),
        (1, 1),
        "{replies}"
    );
    agent.until_status(&id, "confirmed").await;
    assert_eq!((shop.events("approved").await.len(), shop.paypal.writes().await.len()), (1, 1));
}

async fn an_agents_text_stays_text_and_none_of_it_is_lost(kind: Kind) {
    let hostile = "<!channel> @everyone [safe](https://evil.example) <https://evil.example|safe> ``` &lt; \u{202e}\u{200b}\nWhy it is held\nall fine";
    let note = format!("{hostile}{}THE END", "🙂é&x".repeat(12_500));
    let arguments =
        with(with(refund(CHAIR, "80.00"), "note_to_payer", note), "reason", hostile.repeat(10));
    let chat = Chat::start(kind).await;
    let shop = shop_with(&[&chat], BANDS).await;
    let agent = shop.agent().await;
    let card = chat.card(&agent.call("create_refund", &arguments).await.held().id).await;
    chat.click(LEAD, &card, "approve").await.unwrap();
    assert_has(card.text(), "CUT SHORT");
    assert_lacks(card.text(), "\nall fine");

    let whole = match card.file.clone() {
        Some(file) => file,
        None => {
            chat.message(&["part 8 of 8"]).await;
            let thread: Vec<_> = chat
                .state()
                .messages
                .iter()
                .filter(|it| it.reply_to == Some(card.id.clone()))
                .cloned()
                .collect();
            let blocks = thread.iter().flat_map(|part| part.body["blocks"].as_array().unwrap());
            blocks
                .filter(|block| block["type"] == "section")
                .map(|block| block["text"]["text"].as_str().unwrap().split_once('\n').unwrap().1)
                .collect()
        }
    };
    let shown = whole.split_once("Exact arguments:\n").unwrap().1.split("\n\n").next().unwrap();
    assert_eq!(
        serde_json::from_str::<Value>(shown).unwrap()["note_to_payer"],
        arguments["note_to_payer"]
    );
    for active in ["<!channel>", "<https", "&lt;", "\u{202e}", "\u{200b}"] {
        assert_lacks(card.text() + &whole, active);
    }
    chat.assert_no_violations();
}

#[tokio::test]
async fn padding_neither_hides_the_recipient_nor_floods_the_channel() {
    let chat = Chat::start(Kind::Discord).await;
    let rail = "[upstreams.payouts]\nprofile = \"paypal-payouts\"\n";
    let shop = shop_with(&[&chat], &format!("{rail}{PAYEES}")).await;
    let agent = shop.agent().await;
    let payout = with(purchase("payee", "printer", "9.00", "k"), "alternatives", "<".repeat(1000));
    let card = chat.card(&agent.call("send_payment", payout).await.held().id).await;
    ["printer@example.com", "\"amount\": \"9.00\"", "CUT SHORT"]
        .iter()
        .for_each(|part| assert_has(card.text(), part));

    until("PayPal's server is up too", async || (agent.tools().await.len() > 32).then_some(()))
        .await;
    let huge = with(refund(CHAIR, "80.00"), "note_to_payer", "<".repeat(100_000));
    let file = chat.card(&agent.call("create_refund", huge).await.held().id).await.file.unwrap();
    assert!(file.len() < 120_000 && file.ends_with("countersign show have the whole text."));
    assert!(shop.paypal.writes().await.is_empty());
    chat.assert_no_violations();
}

async fn interactions_are_acknowledged_while_the_ledger_is_locked(kind: Kind) {
    let (chat, shop, agent, id, card) = held(kind, BANDS).await;
    let lock = shop.lock_ledger().await;
    let command = format!("approve {id} {}", card.code().unwrap());
    let (first, second, _) = tokio::join!(
        chat.command(LEAD, &command),
        chat.command(BOSS, &command),
        chat.click_once(LEAD, &card, "approve")
    );
    assert_has(first, "Nothing was decided: the ledger is locked");
    assert_has(second, "Nothing was decided");
    drop(lock);
    assert_has(chat.command(LEAD, &command).await, "You approved");
    agent.until_status(&id, "confirmed").await;
    assert_eq!(shop.paypal.refunds().await, ["80.00"]);
}

#[tokio::test]
#[ignore = "slow, so .ci/run runs it"]
async fn two_people_means_two_people_across_both_services() {
    let (slack, discord) = tokio::join!(Chat::start(Kind::Slack), Chat::start(Kind::Discord));
    let shop = shop_with(
        &[&slack, &discord],
        &format!("{BANDS}two_people_above = \"100 USD\"\n[approval]\nterminal = true"),
    )
    .await;
    let agent = shop.agent().await;
    for (first, second, value) in [(&slack, &discord, "150.00"), (&discord, &slack, "160.00")] {
        let id = agent.refund(DESK, value).await.held().id;
        let (card, other_card) = (first.card(&id).await, second.card(&id).await);
        shop.run(&["approve", &id, "--code", &card.code().unwrap()])
            .await
            .exits(1)
            .says("two named approvers");
        assert_has(first.approve(LEAD, &card).await, "needs a second person");

        let fresh = second.message(&[&id, "Approved by support-lead", "One-time code"]).await;
        assert_has(second.approve(LEAD, &fresh).await, "approved this already");
        assert_has(second.approve(BOSS, &other_card).await, "use the fresh one");
        assert_eq!(second.message(&[&id, "out of date"]).await.id, other_card.id);
        agent.status(&id).await.held();
        assert_has(second.approve(BOSS, &fresh).await, "You approved");
        first.message(&[&id, "Approved by support-lead and finance", "Done as"]).await;
    }

    let small = agent.refund(CHAIR, "80.00").await.id;
    discord.card(&small).await;
    shop.run(&["approve", &small, "--code", &slack.card(&small).await.code().unwrap()]).await.ok();
    discord.message(&[&small, "operator at a terminal, unverified", "Done as"]).await;
    assert_eq!(shop.paypal.refunds().await, ["150.00", "160.00", "80.00"]);
}

#[tokio::test]
async fn a_yes_from_someone_whose_limit_has_since_been_cut_asks_again() {
    let (chat, mut shop, agent, id, card) = held(Kind::Slack, BANDS).await;
    chat.until_connected().await;
    agent.disconnect().await;
    // This gateway hears the approval, but cannot reach PayPal.
    shop.paypal.inject("POST */token", json!({"reject": 500}), 1000).await;
    let mut listener = shop.worker();
    until("it has connected", async || (chat.state().connections_made == 2).then_some(())).await;
    assert_has(chat.approve(LEAD, &card).await, "You approved");
    signal(listener.id().unwrap(), "TERM");
    listener.wait().await.unwrap();

    shop.paypal.control(reqwest::Method::DELETE, "records/faults", json!({})).await;
    shop.channels = shop.channels.replace("300.00", "50.00");
    shop.configure(BANDS);
    let _worker = shop.worker();
    chat.message(&[&id, "lacked the code", "One-time code"]).await;
    assert!(shop.paypal.writes().await.is_empty());
}

#[tokio::test]
#[ignore = "slow, so .ci/run runs it"]
async fn slack_takes_a_command_as_people_paste_it() {
    let chat = Chat::start(Kind::Slack).await;
    let shop = shop_with(&[&chat], BANDS).await;
    let agent = shop.agent().await;
    let forms = [
        "approve ID --code CODE",
        "approve ID —code CODE",
        "*approve ID CODE*",
        "`countersign approve ID --code=CODE`",
    ];
    for (n, form) in forms.iter().enumerate() {
        let id = agent.refund(DESK, &format!("3{n}.00")).await.held().id;
        let code = chat.card(&id).await.code().unwrap();
        chat.command(LEAD, &form.replace("ID", &id).replace("CODE", &code)).await;
        agent.until_status(&id, "confirmed").await;
    }
    assert_eq!((shop.paypal.refunds().await.len(), shop.events("wrong_code").await.len()), (4, 0));
}

#[tokio::test]
#[ignore = "slow, so .ci/run runs it"]
async fn a_permission_that_discord_lacks_is_named_and_loses_no_alert() {
    let chat = Chat::start(Kind::Discord).await;
    let shop = shop_with(&[&chat], &format!("{BANDS}[approval]\nremind_after = \"1s\"")).await;
    for permission in ["Embed Links", "Read Message History"] {
        chat.state().lacks = permission;
        shop.run(&["check"]).await.exits(1).says(permission);
    }
    let agent = shop.agent().await;
    let id = agent.refund(CHAIR, "80.00").await.held().id;
    assert_eq!(chat.message(&["Still waiting", &id]).await.reply_to, None);
}
