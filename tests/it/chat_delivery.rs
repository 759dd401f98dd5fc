//! No notice is lost, and one process at a time holds each connection.

use crate::{
    chat::{held, on_both, shop_with},
    support::*,
};

on_both!(
    an_edit_that_can_never_work_is_given_up,
    a_card_survives_errors_and_rate_limits,
    #[ignore = "slow, so .ci/run runs it"]
    a_dropped_socket_comes_back_and_another_process_takes_over,
    #[ignore = "slow, so .ci/run runs it"]
    cards_follow_reminders_expiry_and_unknown_outcomes,
    a_webhook_alone_carries_the_code_and_the_command,
    check_names_the_usual_mistakes,
    the_fake_satisfies_an_independent_client,
);

async fn a_card_survives_errors_and_rate_limits(kind: Kind) {
    let chat = Chat::start(kind).await;
    let not_in_channel = if kind == Kind::Slack { "not_in_channel" } else { "50001" };
    chat.state().failures = [not_in_channel; 1000].into();
    let shop = shop_with(&[&chat], BANDS).await;
    let agent = shop.agent().await;
    let id = agent.refund(CHAIR, "80.00").await.id;
    until("pending says why", async || {
        shop.run(&["pending"]).await.out.contains("not in the channel").then_some(())
    })
    .await;
    agent.status(&id).await.says("sending it has failed");

    chat.state().failures = ["429", "500"].into();
    assert_has(chat.approve(LEAD, &chat.card(&id).await).await, "You approved");
    agent.until_status(&id, "confirmed").await;
    assert_eq!(chat.state().messages.len(), 1);
    assert_eq!(shop.paypal.refunds().await, ["80.00"]);
}

#[tokio::test]
async fn discords_commands_are_registered_despite_an_error() {
    let chat = Chat::start(Kind::Discord).await;
    chat.state().failures = ["no commands"].into();
    let shop = shop_with(&[&chat], BANDS).await;
    let _worker = shop.worker();
    assert_has(chat.command(LEAD, "pending").await, "Nothing is waiting");
    assert_has(shop.read("gateway.log"), "cannot register");
}

#[tokio::test]
#[ignore = "slow, so .ci/run runs it"]
async fn discords_socket_is_kept_alive_and_opened_again_when_it_is_silent_or_ended() {
    let chat = Chat::start(Kind::Discord).await;
    chat.state().heartbeat_ms = Some(500);
    let shop = shop_with(&[&chat], BANDS).await;
    let _worker = shop.worker();
    until("it beats", async || (chat.state().heartbeats >= 3).then_some(())).await;
    let reconnects = async |cause: &dyn Fn()| {
        let before = chat.state().connections_made;
        cause();
        until("it connects again", async || (chat.state().connections_made > before).then_some(()))
            .await;
    };
    chat.state().heartbeat_ms = None;
    reconnects(&|| chat.state().ignores_heartbeats = true).await;
    chat.state().ignores_heartbeats = false;
    assert_has(chat.command(LEAD, "pending").await, "Nothing is waiting");
    reconnects(&|| chat.send_frame(json!({"op": 7, "d": null}))).await;
    assert_eq!(chat.state().resumes, 1);
    reconnects(&|| chat.send_frame(json!({"op": 9, "d": false}))).await;

    assert_has(chat.command(LEAD, "pending").await, "Nothing is waiting");
    assert_eq!(chat.connections(), 1);
}

#[tokio::test]
async fn slack_is_heard_on_the_old_socket_until_the_new_one_is_open() {
    let chat = Chat::start(Kind::Slack).await;
    let shop = shop_with(&[&chat], BANDS).await;
    let _worker = shop.worker();
    for made in 1..=3 {
        until("it connects", async || (chat.state().connections_made == made).then_some(())).await;
        chat.send_frame(
            json!({"type": "disconnect", "reason": "warning", "debug_info": {"host": "fake"}}),
        );
        assert_has(chat.command(LEAD, "pending").await, "Nothing is waiting");
    }
    until("it connects", async || (chat.state().connections_made == 4).then_some(())).await;
    assert_lacks(shop.read("gateway.log"), "approvers cannot be heard");
    chat.send_frame(Value::Null);
    until("it connects", async || (chat.state().connections_made == 5).then_some(())).await;
    assert_has(shop.read("gateway.log"), "socket was closed");
}

async fn an_edit_that_can_never_work_is_given_up(kind: Kind) {
    let (chat, shop, _agent, id, _) = held(kind, BANDS).await;
    chat.state().lacks = "its old messages";
    shop.run(&["deny", &id]).await.ok();
    until("the outbox is empty", async || {
        let sql = "SELECT CAST(COUNT(*) AS TEXT) FROM outbox";
        (shop.database().await.text(sql).await == "0").then_some(())
    })
    .await;
}

#[tokio::test]
async fn what_slack_quotes_back_in_an_error_is_not_written_down() {
    let chat = Chat::start(Kind::Slack).await;
    chat.state().failures = ["invalid text: /console/sign-in?token=unspent"; 1000].into();
    let shop = shop_with(&[&chat], BANDS).await;
    let agent = shop.agent().await;
    agent.refund(CHAIR, "80.00").await.held();
    until("pending says why", async || {
        shop.run(&["pending"]).await.out.contains("as Slack does").then_some(())
    })
    .await;
    assert_lacks(shop.everything_written().await, "token=unspent");
    assert!(shop.paypal.writes().await.is_empty());
}

async fn a_dropped_socket_comes_back_and_another_process_takes_over(kind: Kind) {
    let chat = Chat::start(kind).await;
    let mut shop = shop_with(&[&chat], "").await;
    shop.lease = "10s";
    shop.configure(BANDS);
    let holder = shop.agent().await;
    chat.until_connected().await;
    let standby = shop.agent().await;
    let id = standby.refund(CHAIR, "80.00").await.id;
    let card = chat.card(&id).await;
    assert_eq!(chat.state().connections_made, 1);

    chat.drop_sockets();
    assert_has(chat.command(LEAD, "pending").await, &id);
    assert_eq!(chat.state().connections_made, 2);

    holder.crash().await;
    until("the standby connects", async || (chat.state().connections_made == 3).then_some(()))
        .await;
    assert_has(chat.approve(LEAD, &card).await, "You approved");
    assert_eq!(chat.message(&["Done as"]).await.id, card.id);
    assert_eq!((chat.connections(), shop.paypal.writes().await.len()), (1, 1));
}

async fn cards_follow_reminders_expiry_and_unknown_outcomes(kind: Kind) {
    let (chat, shop, agent, id, card) =
        held(kind, &format!("{BANDS}[approval]\nremind_after = \"1s\"")).await;
    assert_eq!(chat.message(&["Still waiting", &id]).await.reply_to, Some(card.id.clone()));
    shop.paypal.inject("POST */refund", json!({"reject": 500}), 1000).await;
    assert_has(chat.approve(LEAD, &card).await, "You approved");
    chat.message(&["ALERT", &id, "unknown"]).await;
    assert_eq!(chat.message(&["UNKNOWN", "Money may have moved"]).await.id, card.id);

    let cancelled = agent.refund(DESK, "90.00").await.id;
    chat.card(&cancelled).await;
    agent.call("countersign_cancel", json!({"id": cancelled})).await;
    assert_eq!(chat.message(&[&cancelled, "CANCELLED"]).await.button("approve"), None);

    shop.configure(&format!("{BANDS}[approval]\nexpires = \"15s\""));
    let expired = shop.agent().await.refund(DESK, "95.00").await.id;
    assert_eq!(chat.message(&[&expired, "EXPIRED"]).await.code(), None);
}

async fn a_webhook_alone_carries_the_code_and_the_command(kind: Kind) {
    let (chat, mut shop) = (Chat::start(kind).await, Shop::with("").await);
    shop.channels = format!("[channels.{kind:?}]\nwebhook_url = {{ env = \"HOOK\" }}\n")
        .replace("Slack", "slack")
        .replace("Discord", "discord");
    shop.env = vec![("HOOK", format!("{}/hook", chat.url))];
    shop.configure(BANDS);
    chat.state().failures = ["429"].into();
    let agent = shop.agent().await;
    let id = agent.refund(CHAIR, "80.00").await.id;

    let notice = chat.message(&[&id, "countersign approve"]).await;
    let command = notice
        .text()
        .lines()
        .find_map(|line| line.strip_prefix("countersign ").map(str::to_owned))
        .unwrap();
    shop.run(&command.split(' ').collect::<Vec<_>>()).await.ok();
    chat.message(&[&id, "Done as"]).await;
    assert_eq!(
        (notice.button("approve"), shop.paypal.refunds().await),
        (None, vec!["80.00".to_owned()])
    );
    assert_lacks(shop.everything_written().await, &chat.url);
    chat.assert_no_violations();
}

async fn check_names_the_usual_mistakes(kind: Kind) {
    let chat = Chat::start(kind).await;
    let mut shop = shop_with(&[&chat], BANDS).await;
    let mistakes = match kind {
        Kind::Slack => [("not_in_channel", "/invite"), ("missing_scope", "chat:write")],
        Kind::Discord => [("50001", "not in the channel"), ("50013", "Embed Links")],
    };
    for (error, fix) in mistakes {
        chat.state().failures = [error].into();
        shop.run(&["check"]).await.exits(1).says(fix);
    }
    shop.run(&["check"]).await.ok().says("A test message was posted");
    chat.message(&["can post here"]).await;

    let tokens = Chat::tokens();
    shop.env = vec![
        ("SLACK_BOT", tokens[1].1.clone()),
        ("SLACK_APP", tokens[0].1.clone()),
        ("DISCORD_BOT", "the-client-secret".into()),
    ];
    shop.run(&["check"]).await.exits(1).says(if kind == Kind::Slack {
        "swapped"
    } else {
        "Bot page"
    });
    shop.channels = chat.bot_table();
    shop.configure(BANDS);
    shop.run(&["check"]).await.exits(2).says("no approvers");
}

async fn the_fake_satisfies_an_independent_client(kind: Kind) {
    let chat = Chat::start(kind).await;
    let script = if kind == Kind::Slack { "slack-client.js" } else { "discord-client.js" };
    let _client = node(script).arg(&chat.url).envs(Chat::tokens()).spawn().unwrap();
    let card = chat.message(&["hello"]).await;
    let dialog = chat.click(LEAD, &card, "approve").await.unwrap();
    assert_eq!(
        chat.submit(LEAD, &dialog, "1234").await,
        format!("{} typed 1234", chat.user_id(LEAD))
    );
    assert_eq!(
        chat.command(BOSS, "deny this").await,
        format!("{} said deny this", chat.user_id(BOSS))
    );
}

#[tokio::test]
#[ignore = "slow, so .ci/run runs it"]
async fn a_card_for_each_of_20_holds_keeps_to_the_rate_limits() {
    let (slack, discord) = tokio::join!(Chat::start(Kind::Slack), Chat::start(Kind::Discord));
    let shop = shop_with(&[&slack, &discord], &format!("{BANDS}[approval]\ngroup_after = 0")).await;
    let agent = shop.agent().await;
    let mut ids = Vec::new();
    for cents in 0..20 {
        ids.push(agent.refund(DESK, &format!("30.{cents:02}")).await.held().id);
    }
    for (count, id) in ids.iter().enumerate() {
        for chat in [&slack, &discord] {
            let card =
                until("the next card comes", async || chat.state().messages.get(count).cloned())
                    .await;
            assert_has(card.text(), id);
            chat.assert_no_violations();
        }
    }
}

#[tokio::test]
async fn slack_works_over_tls() {
    let (chat, certificate) = Chat::start_over_tls(Kind::Slack).await;
    let mut shop = shop_with(&[&chat], BANDS).await;
    shop.run(&["check"]).await.exits(1).says("certificate");
    shop.write("ca.pem", certificate);
    shop.env.push(("SSL_CERT_FILE", shop.path("ca.pem").display().to_string()));
    let agent = shop.agent().await;
    let id = agent.refund(CHAIR, "80.00").await.id;
    let code = chat.card(&id).await.code().unwrap();
    assert_has(chat.command(LEAD, &format!("approve {id} {code}")).await, "You approved");
    agent.until_status(&id, "confirmed").await;
}

#[tokio::test]
async fn a_test_server_without_a_gateway_never_leads_to_the_real_discord() {
    let chat = Chat::start(Kind::Discord).await;
    chat.state().failures = ["no gateway"].into();
    let shop = shop_with(&[&chat], BANDS).await;
    let _worker = shop.worker();
    until("it declines", async || {
        shop.read("gateway.log").contains("did not say where its gateway is").then_some(())
    })
    .await;
    chat.state().failures.clear();
    chat.until_connected().await;
}
