//! `init --client`, `init --ask` and `selftest`.

use std::{fs, os::unix::fs::PermissionsExt};

use crate::{chat::shop_with, support::*};

const PAYPAL: &str = r#"{"command": "npx", "args": ["-y", "@paypal/mcp"], "env": {"PAYPAL_ACCESS_TOKEN": "A21-secret"}}"#;

async fn at_home() -> Shop {
    let mut shop = Shop::with("").await;
    shop.env = vec![("HOME", shop.path("home").display().to_string())];
    fs::create_dir_all(shop.path("home/.cursor")).unwrap();
    shop
}

fn mode(shop: &Shop, name: &str) -> u32 {
    fs::metadata(shop.path(name)).unwrap().permissions().mode() & 0o777
}

#[tokio::test]
async fn the_gateway_takes_the_place_of_paypals_server_and_the_rest_stays() {
    let shop = at_home().await;
    let kept = "\u{feff}{\r\n  // mine\r\n  \"big\": 12345678901234567890.10,\r\n  \"mcpServers\": {\r\n    \"files\": {\"command\": \"fs\"}, /* too */";
    let old = format!(
        "{kept}\r\n    \"pay\": {PAYPAL},\r\n    \"hosted\": {{\"url\": \"https://MCP.paypal.com/sse\"}},\r\n  }}\r\n}}"
    );
    shop.write("linked.json", &old);
    std::os::unix::fs::symlink(shop.path("linked.json"), shop.path("home/.cursor/mcp.json"))
        .unwrap();

    shop.run(&["init", "new", "--client", "cursor", "--dry-run"]).await.ok().says("hosted");
    assert_eq!((shop.read("linked.json"), shop.path("new").exists()), (old.clone(), false));
    let ran = shop.run(&["init", "--client", "Cursor"]).await.ok();
    let new = shop.read("linked.json");
    assert!(new.starts_with(kept) && shop.path("home/.cursor/mcp.json").is_symlink(), "{new}");
    assert_lacks(format!("{new}{}", ran.out), "A21-secret");
    assert_lacks(&new, "hosted");
    assert_has(&new, "\"pay\"");

    shop.run(&["init", "--client", "cursor"]).await.ok();
    let files = fs::read_dir(shop.path("home/.cursor"))
        .unwrap()
        .map(|it| it.unwrap().path().display().to_string());
    let [backup] = &Vec::from_iter(files.filter(|it| it.ends_with(".backup")))[..] else {
        panic!("not one backup")
    };
    assert_eq!(
        (shop.read("linked.json"), shop.read(backup), mode(&shop, backup)),
        (new, old, 0o600)
    );
}

#[tokio::test]
async fn no_way_round_stays_in_a_project_and_the_entry_works() {
    let shop = at_home().await;
    shop.write(
        "home/.claude.json",
        format!(r#"{{"projects": {{"/a": {{"mcpServers": {{"paypal": {PAYPAL}}}}}}}}}"#),
    );
    shop.write(".mcp.json", format!(r#"{{"mcpServers": {{"p": {PAYPAL}, "files": {{}}}}}}"#));
    shop.run(&["init", "--client", "claude-code"]).await.ok();
    let [own, project] =
        ["home/.claude.json", ".mcp.json"].map(|it| shop.read(it).parse::<Value>().unwrap());
    assert_eq!(
        (&own["projects"]["/a"]["mcpServers"], &project["mcpServers"]),
        (&json!({}), &json!({"files": {}}))
    );
    let entry = &own["mcpServers"]["paypal"];
    let mut command = tokio::process::Command::new(entry["command"].as_str().unwrap());
    command
        .args(entry["args"].as_array().unwrap().iter().map(|it| it.as_str().unwrap()))
        .kill_on_drop(true);
    Agent::start(command.envs(shop.postgres_url.iter().map(|it| (URL_VARIABLE, it))))
        .await
        .refund(CHAIR, "80.00")
        .await
        .held();
}

#[tokio::test]
async fn other_servers_and_other_shops_stay_and_this_shops_paths_are_mended() {
    let shop = at_home().await;
    let ours = [
        "--config",
        shop.path("gateway.toml").to_str().unwrap(),
        "--node",
        "/gone/node",
        "serve",
        "--agent",
        "a",
    ]
    .map(str::to_owned);
    let mut servers = json!({
        "notes": {"command": "npx", "args": ["files", "/home/paypal-mcp-notes", "/x/@paypal/mcp", "mcp.paypal.com"]},
        "eu": {"command": "countersign", "args": ["--config", "/eu/gateway.toml", "serve"]},
        "ours": {"command": &*BINARY, "args": ours},
    });
    shop.write("home/.cursor/mcp.json", json!({"mcpServers": servers}).to_string());
    shop.write("node", "");
    shop.run(&["--node", "node", "init", "--client", "cursor"]).await.ok();
    servers["ours"]["args"][3] = json!(shop.path("node"));
    assert_eq!(shop.read("home/.cursor/mcp.json").parse::<Value>().unwrap()["mcpServers"], servers);
}

#[tokio::test]
async fn a_file_that_cannot_be_edited_without_loss_is_left_untouched() {
    let shop = at_home().await;
    let broken: [&[u8]; 6] = [
        b"{\"mcpServers\": {}, \"mcpServers\": {}}",
        b"{\"mcpServers\": {",
        b"[]",
        b"{\"mcpServers\": []}",
        b"\xff\xfe{\0}\0",
        b"{\"a\": 1 \"b\": 2}",
    ];
    for text in broken {
        shop.write("home/.cursor/mcp.json", text);
        shop.run(&["init", "--client", "cursor"]).await.exits(1).says("\"mcpServers\"");
        assert_eq!(fs::read(shop.path("home/.cursor/mcp.json")).unwrap(), text);
    }
    shop.write("home/.cursor/mcp.json", "");
    shop.run(&["init", "--client", "cursor"]).await.ok();
    assert!(
        shop.read("home/.cursor/mcp.json").parse::<Value>().unwrap()["mcpServers"]["paypal"]
            .is_object()
    );
}

#[tokio::test]
async fn init_stores_only_the_tokens_that_the_service_takes() {
    let (chat, tokens) = (Chat::start(Kind::Slack).await, Chat::tokens());
    let mut shop = shop_with(&[&chat], BANDS).await;
    shop.env.clear();
    let slack = |bot: &str| format!("C500001\nU100007\nnight-lead\n\n{bot}\n{}", tokens[1].1);
    let typed = format!(
        "Sandbox\nthe-id\nthe-secret\nslack\n{}\n{}",
        slack("xoxb-wrong"),
        slack(&tokens[0].1)
    );
    shop.type_into(&["init", "--ask"], &typed).await.ok().says("invalid_auth");
    assert_eq!(
        (shop.read("slack-bot-token.key").trim(), mode(&shop, "slack-bot-token.key")),
        (&*tokens[0].1, 0o600)
    );
    assert_eq!(shop.read("paypal-sandbox-client-secret.key"), "the-secret\n");
    assert_lacks(shop.read("gateway.toml"), "the-secret");
    assert_eq!(shop.read("gateway.toml").matches("night-lead").count(), 1);
    shop.run(&["check"]).await.ok().says("(sandbox)");
}

#[tokio::test]
async fn the_selftest_is_approved_in_chat_and_spends_no_budget() {
    let chat = Chat::start(Kind::Slack).await;
    let policy = "[[rules]]\ntool = \"create_refund\"\nallow_up_to = \"0.50 USD\"\n[limits]\nbreaker = \"1h\"\n\
        [[budgets]]\nwindow = \"24h\"\namount = \"0.50 USD\"\nover = \"refuse\"";
    let shop = shop_with(&[&chat], policy).await;
    let approve = async { chat.approve(LEAD, &chat.card("2.00 USD").await).await };
    let (ran, _) = tokio::join!(shop.run(&["selftest"]), approve);
    let ran = ran.ok();
    for secret in Chat::tokens().into_iter().map(|it| it.1).chain([shop.paypal.token().await]) {
        assert_lacks(format!("{}{}", ran.out, ran.err), &secret);
    }
    shop.agent().await.refund(LAMP, "0.50").await.is("confirmed");
    assert_eq!(shop.paypal.refunds().await, ["1.00", "2.00", "0.50"]);
}

#[tokio::test]
#[ignore = "slow, so .ci/run runs it"]
async fn the_selftest_fails_at_the_step_that_is_broken_and_never_runs_live() {
    let mut shop = Shop::with(BANDS).await;
    shop.inbox.answer_with(500);
    shop.run(&["selftest", "--wait", "3s"])
        .await
        .exits(1)
        .says("FAILED  It is approved")
        .says("500");
    assert_eq!(shop.run(&["pending", "--json"]).await.ok().json(), json!([]));
    assert_eq!(shop.paypal.refunds().await, ["1.00"]);

    shop.upstream =
        "environment = \"live\"\nclient_id = \"id\"\nclient_secret = { env = \"USER\" }".into();
    shop.env = vec![("COUNTERSIGN_AUDIT_KEY", "a-key-that-is-long-enough".into())];
    shop.configure(BANDS);
    let sent = shop.paypal.writes().await.len();
    shop.run(&["selftest"]).await.exits(2);
    shop.run(&["seal"]).await.ok();
    Agent::start(&mut shop.service(&["serve", "--no-shell", "--selftest"]))
        .await
        .refund(LAMP, "1.00")
        .await
        .is("refused");
    assert_eq!(shop.paypal.writes().await.len(), sent);
}

#[tokio::test]
async fn codex_gemini_and_vs_code_each_get_an_entry_in_their_own_form() {
    let shop = at_home().await;
    let codex = "# mine\nmodel = 'o'\n\n[mcp_servers.files]\ncommand = 'fs'\n\n[mcp_servers.pay]\ncommand = 'npx'\n\
        args = ['@paypal/mcp']\n[mcp_servers.pay.env]\nTOKEN = 'A21-secret'\n";
    let gemini = r#"{"mcpServers": {"files": {"command": "fs"}, "pay": {"httpUrl": "https://mcp.paypal.com/mcp"}}}"#;
    let code = format!(r#"{{"servers": {{"files": {{"command": "fs"}}, "pay": {PAYPAL}}}}}"#);
    let settings =
        if cfg!(target_os = "macos") { "Library/Application Support" } else { ".config" };
    let clients = [
        ("codex", ".codex/config.toml", codex, "mcp_servers", ("required", json!(true))),
        ("gemini", ".gemini/settings.json", gemini, "mcpServers", ("trust", json!(true))),
        (
            "vscode",
            &format!("{settings}/Code/User/mcp.json"),
            &code,
            "servers",
            ("type", json!("stdio")),
        ),
    ];
    for (client, file, old, list, (key, setting)) in clients {
        let file = format!("home/{file}");
        fs::create_dir_all(shop.path(&file).parent().unwrap()).unwrap();
        shop.write(&file, old);
        let ran = shop.run(&["init", "--client", client]).await.ok();
        let new = shop.read(&file);
        assert_lacks(format!("{new}{}", ran.out), "A21-secret");
        let read: Value = toml::from_str(&new).or_else(|_| serde_json::from_str(&new)).unwrap();
        let [files, ours] = Vec::from_iter(read[list].as_object().unwrap().values())[..] else {
            panic!("{new}")
        };
        assert_eq!((files, &ours[key]), (&json!({"command": "fs"}), &setting));
        let mut gateway = tokio::process::Command::new(ours["command"].as_str().unwrap());
        gateway.args(ours["args"].as_array().unwrap().iter().map(|it| it.as_str().unwrap()));
        let agent = Agent::start(
            gateway.env("COUNTERSIGN_STATE_DIR", shop.path("state")).kill_on_drop(true),
        )
        .await;
        assert!(agent.tools().await.iter().any(|tool| tool["name"] == "create_refund"));
        shop.run(&["init", "--client", client]).await.ok();
        assert_eq!(shop.read(&file), new);
    }
    assert!(shop.read("home/.codex/config.toml").starts_with("# mine\nmodel = 'o'\n"));
    shop.write("home/.codex/config.toml", "token = A21-secret");
    assert_lacks(shop.run(&["init", "--client", "codex"]).await.exits(1).err, "A21-secret");
}

#[tokio::test]
async fn what_limited_the_providers_entry_limits_the_gateways() {
    let shop = at_home().await;
    let codex = "[mcp_servers.paypal]\nurl = 'https://mcp.paypal.com'\n\
        disabled_tools = ['create_refund']\ndefault_tools_approval_mode = 'prompt'\n";
    let gemini = json!({"mcpServers": {"paypal": {
        "httpUrl": "https://mcp.paypal.com", "excludeTools": ["create_refund"], "trust": false,
    }}});
    let clients = [
        (
            "codex",
            "config.toml",
            codex.to_owned(),
            "mcp_servers",
            ["disabled_tools", "default_tools_approval_mode"],
        ),
        ("gemini", "settings.json", gemini.to_string(), "mcpServers", ["excludeTools", "trust"]),
    ];
    for (client, name, old, list, keys) in clients {
        let file = format!("home/.{client}/{name}");
        fs::create_dir_all(shop.path(&file).parent().unwrap()).unwrap();
        shop.write(&file, &old);
        shop.run(&["init", "--client", client]).await.ok();
        let [old, new] = [old, shop.read(&file)].map(|text| {
            let read: Value =
                toml::from_str(&text).or_else(|_| serde_json::from_str(&text)).unwrap();
            read[list]["paypal"].clone()
        });
        assert!(new["command"].is_string());
        assert_eq!(keys.map(|key| &new[key]), keys.map(|key| &old[key]));
    }
}
