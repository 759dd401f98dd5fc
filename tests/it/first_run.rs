//! The first five minutes.

use crate::support::*;

#[tokio::test]
async fn the_demo_runs_without_a_terminal_and_leaves_nothing_behind() {
    let folder = tempfile::tempdir().unwrap();
    let demo = Ran::of(countersign(folder.path()).arg("demo")).await.ok();
    demo.says("replay")
        .says("plays the approver")
        .says("900.00 USD is above the 500.00 USD")
        .says("The log verifies");
    assert_eq!(folder.path().read_dir().unwrap().count(), 0);
}

#[tokio::test]
async fn the_official_sdk_client_works_as_init_printed_it() {
    let shop = Shop::with("").await;
    let printed = shop
        .run(&["init", "my shop"])
        .await
        .ok()
        .says("claude mcp add")
        .says("ORDER000000000002")
        .out;
    let linked = format!("#:schema ./gateway.schema.json\n{}", include_str!("../../gateway.toml"));
    assert_eq!(shop.read("my shop/gateway.toml"), linked);
    assert_eq!(
        shop.read("my shop/gateway.schema.json").trim(),
        shop.run(&["schema"]).await.ok().out.trim()
    );
    let servers: Value =
        serde_json::from_str(&printed[printed.find('{').unwrap()..=printed.rfind('}').unwrap()])
            .unwrap();
    shop.write("my shop/gateway.toml", shop.read("my shop/gateway.toml") + &shop.channels);
    shop.run(&["init", "my shop"]).await.ok().says("Kept");

    let approve = async {
        let notice = until("the notice arrives", async || shop.inbox.all().pop()).await.json;
        let words: Vec<&str> = notice["command"].as_str().unwrap().split(' ').skip(1).collect();
        shop.run(&[&["--config", "my shop/gateway.toml"], &words[..]].concat()).await.ok();
    };
    let call = json!({"name": "create_refund", "arguments": refund(CHAIR, "80.00")});
    let mut client = node("sdk-client.js");
    let (seen, ()) = tokio::join!(
        Ran::of(client.args([servers["mcpServers"]["paypal"].to_string(), call.to_string()])),
        approve
    );
    let seen = seen.ok().json();
    assert_eq!(seen["tools"], 37);
    assert_eq!(seen["held"]["_meta"]["countersign/intent"]["status"], "awaiting_approval");
    assert_eq!(seen["done"]["_meta"]["countersign/intent"]["simulated"], true);
    assert_has(seen["done"]["content"][0]["text"].to_string(), "COMPLETED");
    // The built-in simulator's state has outlived the gateway.
    assert_eq!(Simulator::start("paypal", &shop.path("my shop")).await.refunds().await, ["80.00"]);
}

#[tokio::test]
async fn two_first_starts_install_once() {
    let shop = Shop::with("").await;
    // This npm only counts its runs. Every other test uses what the real one installed.
    let npm = "#!/bin/sh\necho run >> ../../npm.log\nwhile [ ! -e ../../go ]; do sleep 0.05; done";
    shop.write("npm", npm);
    shop.write("node", "");
    Ran::of(tokio::process::Command::new("chmod").arg("+x").arg(shop.path("npm"))).await.ok();
    let init = |folder| {
        shop.service(&["--node", "node", "--cache", "cache", "init", folder])
            .stdout(std::process::Stdio::null())
            .spawn()
            .unwrap()
    };
    let racers = [init("a"), init("b")];

    until("both are installing", async || {
        (shop.read("gateway.log").matches("happens once").count() == 2).then_some(())
    })
    .await;
    shop.write("go", "");
    for mut racer in racers {
        assert!(racer.wait().await.unwrap().success());
    }
    assert_eq!(shop.read("npm.log"), "run\n");
}

#[tokio::test]
async fn bash_completes_a_command() {
    let shop = Shop::with("").await;
    shop.write("completions.bash", shop.run(&["completions", "bash"]).await.ok().out);
    let script = "source completions.bash; COMP_WORDS=(countersign veri); COMP_CWORD=1; \
                  _countersign countersign veri countersign; echo \"${COMPREPLY[@]}\"";
    let mut bash = tokio::process::Command::new("bash");
    assert_eq!(
        Ran::of(bash.args(["-c", script]).current_dir(shop.path(""))).await.ok().out,
        "verify-log\n"
    );
}
