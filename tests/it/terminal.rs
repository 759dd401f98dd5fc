//! What the commands look like on a terminal and in a pipe.

use crate::support::*;

fn without_colour(screen: &str) -> String {
    regex::Regex::new("\x1b\\[[0-9;]*m").unwrap().replace_all(screen, "").into_owned()
}

#[tokio::test]
async fn lists_fit_a_terminal_and_have_colour_only_there() {
    let mut shop = Shop::with(BANDS).await;
    let agent = shop.agent().await;
    agent.refund(LAMP, "5.00").await.is("confirmed");
    let held =
        [agent.refund(CHAIR, "80.00").await.held().id, agent.refund(DESK, "90.00").await.held().id];
    agent.disconnect().await;
    shop.env.push(("TERM", "xterm".into()));

    let lists = [&["pending"][..], &["log"], &["find", "example"], &["report"]];
    for list in lists {
        let screen = shop.type_into(list, "").await.ok().out;
        let plain = without_colour(&screen);
        assert_ne!(plain, screen, "{list:?} has no colour");
        // A sentence is left for the terminal to wrap.
        let mut rows = plain.lines().filter(|line| line.contains("  "));
        assert!(rows.all(|row| row.trim_end().chars().count() <= 80), "{plain}");
        assert_lacks(shop.run(list).await.ok().out, "\x1b");
    }
    let pending = shop.run(&["pending"]).await.ok().says("170.00 USD").out;
    for id in &held {
        assert_eq!(pending.lines().filter(|line| line.starts_with(id)).count(), 1);
    }
    shop.env.push(("NO_COLOR", "1".into()));
    for list in lists.into_iter().chain([&["--help"][..]]) {
        assert_lacks(shop.type_into(list, "").await.ok().out, "\x1b");
    }
}

#[tokio::test]
#[ignore = "slow, so .ci/run runs it"]
async fn every_command_shows_and_reads_times_on_the_shops_clock() {
    let shop = Shop::with(BANDS).await;
    shop.write(
        "gateway.toml",
        format!("time_zone = \"Asia/Tokyo\"\n{}", shop.read("gateway.toml")),
    );
    let agent = shop.agent().await;
    let paid = agent.refund(LAMP, "5.00").await.is("confirmed").id;
    let twin = with(refund(LAMP, "5.00"), "note_to_payer", "Again");
    let twin = agent.call("create_refund", twin).await.held().id;
    shop.run(&["halt"]).await.ok();
    let refund_id = shop.show(&paid).await["provider_id"].as_str().unwrap().to_owned();
    assert_eq!(shop.show(&refund_id).await["id"], paid);

    let in_utc = regex::Regex::new(r"\dT\d\d:| UTC").unwrap();
    for command in [
        &["pending"][..],
        &["log"],
        &["show", &twin],
        &["find", &paid],
        &["report"],
        &["reconcile"],
        &["check"],
    ] {
        let printed = shop.run(command).await.says(" JST").out;
        assert!(!in_utc.is_match(&printed), "{printed}");
    }
    let shown = find(r"(\S+ \S+ JST) +confirmed", &shop.run(&["log"]).await.out);
    let confirmed = async |flag: &str, time: &str| {
        shop.run(&["log", "--json", "--event", "confirmed", flag, time])
            .await
            .ok()
            .out
            .lines()
            .count()
    };
    for typed in [&shown, &shown.replace(" JST", "").replace(' ', "T")] {
        assert_eq!([confirmed("--since", typed).await, confirmed("--until", typed).await], [1, 0]);
    }
}

#[tokio::test]
async fn there_is_a_man_page_for_each_command_and_a_secret_for_a_webhook() {
    let mut shop = Shop::with("").await;
    shop.run(&["man", "pages"]).await.ok();
    assert_has(shop.read("pages/countersign-agent-add.1"), "countersign agent add support");
    assert_lacks(shop.read("pages/countersign-erase.1"), "\x1b");

    shop.run(&["keygen", "--webhook"]).await.ok();
    shop.channels += "secret = { file = \"webhook.key\" }\n";
    shop.configure(BANDS);
    shop.run(&["check"]).await.ok();
}
