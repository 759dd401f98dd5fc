//! Live money needs a keyed log and a channel, and is out of reach of an agent's shell.

use std::os::unix::fs::PermissionsExt;

use crate::support::*;

#[tokio::test]
async fn live_is_served_over_stdio_only_to_a_client_with_no_shell() {
    let mut shop = Shop::live(BANDS).await;
    shop.run(&["serve"]).await.exits(2).says("--no-shell");
    let key = shop.add_agent("support").await;
    let gateway = shop.serve_http(&[]).await;
    let over_http = WebClient::stateless(&gateway.url, &key);
    over_http.call("create_refund", refund(LAMP, "1.00")).await.is("confirmed");

    shop.env.push(("COUNTERSIGN_NO_SHELL", "1".into()));
    Agent::start(&mut shop.service(&["serve"])).await.refund(CHAIR, "2.00").await.is("confirmed");
    assert_eq!(shop.paypal.refunds().await, ["1.00", "2.00"]);
}

#[tokio::test]
async fn an_agent_that_removes_the_channel_still_cannot_approve_on_a_terminal() {
    let mut shop = Shop::live(BANDS).await;
    let agent = shop.agent().await;
    let held = agent.refund(DESK, "450.00").await.held();
    shop.channels.clear();
    shop.configure(BANDS);
    for command in [&["check"][..], &["worker"], &["serve", "--no-shell"]] {
        shop.run(command).await.exits(2).says("needs a channel");
    }
    assert_ne!(shop.type_into(&["approve", &held.id], "yes").await.code, 0);
    agent.status(&held.id).await.held();
    shop.run(&["halt"]).await.ok();
    shop.run(&["resume"]).await.exits(1);
    agent.refund(LAMP, "1.00").await.is("refused");
    assert!(shop.paypal.writes().await.is_empty());
}

#[tokio::test]
async fn a_server_that_names_no_environment_is_live_and_needs_an_audit_key() {
    let shop = Shop::with("").await;
    shop.write("gateway.toml", shop.channels.clone() + &fixture_table("bank", "bank"));
    shop.run(&["serve", "--no-shell"]).await.exits(2).says("audit key");
}

#[tokio::test]
async fn live_takes_the_key_that_keygen_makes_and_none_that_everyone_can_read() {
    let keys = "environment = 'live'\nclient_id = 'id'\nclient_secret = { env = 'USER' }";
    let shop = Shop::with_upstream(keys, "[audit]\nkey = { file = 'audit.key' }").await;
    shop.run(&["keygen", "--audit"]).await.ok();
    shop.run(&["init", "--ledger"]).await.ok();
    shop.run(&["check"]).await.ok();
    for (file, mode) in [("audit.key", 0o644), ("audit.key", 0o602), ("gateway.toml", 0o666)] {
        std::fs::set_permissions(shop.path(file), PermissionsExt::from_mode(mode)).unwrap();
        shop.run(&["check"]).await.exits(2).says("chmod");
        std::fs::set_permissions(shop.path(file), PermissionsExt::from_mode(0o600)).unwrap();
    }
}

#[tokio::test]
async fn only_a_client_with_no_shell_gets_the_flag_and_claude_code_its_own_folder() {
    let mut shop = Shop::with("").await;
    std::fs::create_dir_all(shop.path("elsewhere")).unwrap();
    shop.env = vec![
        ("HOME", shop.path("home").display().to_string()),
        ("CLAUDE_CONFIG_DIR", shop.path("elsewhere").display().to_string()),
    ];
    shop.run(&["init", "--client", "claude-code"]).await.ok();
    let entry: Value = shop.read("elsewhere/.claude.json").parse().unwrap();
    assert_eq!(entry["mcpServers"]["paypal"]["args"].as_array().unwrap().last().unwrap(), "serve");
    assert!(!shop.path("home/.claude.json").exists());
    shop.run(&["init", "--client", "claude-desktop", "--dry-run"]).await.ok().says("--no-shell");
}
