//! The same ledger on PostgreSQL, and what only a database across a network can do to it.

use std::sync::{Arc, Mutex};

use futures_util::future::join_all;
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::{TcpListener, TcpStream},
};

use crate::{formats, operations::until_readiness, support::*};

/// What both stores must do alike. These tests were chosen to reach each part of the ledger.
const CONTRACT: [&str; 45] = [
    "tampering::",
    "a_refund_by_hand_voids_a_yes",
    "after_the_documented_restore",
    "oauth::a_code_works_once",
    "oauth::refresh_tokens",
    "customers::",
    "desk::",
    "a_month_of_a_thousand_calls",
    "a_provider_that_goes_down_is_shown",
    "a_broken_edit_a_breaker_and_a_halt_are_parts_too",
    "after_the_clock_steps_back",
    "an_answer_that_meets_a_locked_ledger_at_a_stop",
    "a_dead_channel_leaves_three_codes_valid",
    "a_flood_of_refusals",
    "lists_leave_long_arguments_out",
    "a_code_approves_nothing_else_and_five_wrong_ones_deny",
    "a_denial_reaches_the_agent_and_silence_expires",
    "tampering_with_the_database_is_found_at_that_entry",
    "an_old_ledger_is_keyed_only_by_seal",
    "malformed_calls_are_refused_even_where_everything_is_allowed",
    "an_agents_text_cannot_drive_the_terminal",
    "budgets::",
    "cards::",
    "two_people_means_two_people_across_both_services",
    "console::",
    "credentials::new_credentials",
    "a_periods_bundle_proves_that_nothing_in_it_is_missing",
    "the_key_names_the_agent_in_every_revision_until_it_is_revoked",
    "erasure::",
    "limits::",
    "a_key_is_answered_by_whichever_of_its_calls_paid",
    "a_gateway_whose_database_has_lost_its_commits_stops_paying",
    "metrics_count_verdicts_and_show_what_needs_attention",
    "a_paused_owner_is_given_up_on_and_its_late_answer_still_counts",
    "a_lost_call_is_resent_under_the_same_request_id",
    "reconcile_compares_both_ways_across_pages_and_windows",
    "twenty_calls_across_two_processes_make_one_refund",
    "retention::",
    "unanswered::slack::",
    "tools_are_listed_while_the_child_starts",
    "a_first_success_states_its_amount",
    "whole_books::",
    "each_shape_of_payment_is_refunded_from_the_words_of_its_ticket",
    "a_locked_ledger",
    "a_changed_or_new_tool_goes_to_a_person_until_it_is_pinned",
];

/// This binary again, with every shop's ledger in one cluster.
#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn it_keeps_the_contract_that_sqlite_keeps() {
    let again = || tokio::process::Command::new(std::env::current_exe().unwrap());
    let names = Ran::of(again().arg("--list")).await.ok().out;
    CONTRACT.iter().for_each(|name| assert_has(&names, name));
    let cluster = Cluster::new().await;
    let passed = again()
        .args(CONTRACT)
        .args(["--include-ignored", "--skip", "benchmark_"])
        .env(POSTGRES_VARIABLE, cluster.url())
        .status()
        .await;
    assert!(passed.unwrap().success());
}

async fn shop_on(cluster: &Cluster, policy: &str) -> Shop {
    let mut shop = Shop::with("").await;
    shop.use_postgres(&cluster.url()).await;
    shop.configure(policy);
    shop
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn replicas_share_one_budget_and_outlive_the_database() {
    let mut cluster = Cluster::new().await;
    let budget = "[[budgets]]\nwindow = \"24h\"\namount = \"50 USD\"\nover = \"refuse\"";
    let shop = shop_on(&cluster, &format!("{BANDS}{budget}")).await;
    let replicas = join_all((0..3).map(|_| shop.serve_http(&[]))).await;
    let key = shop.add_agent("support").await;
    let agents: Vec<_> =
        replicas.iter().map(|replica| WebClient::stateless(&replica.url, &key)).collect();
    let everywhere = |value: String| {
        join_all(agents.iter().map(move |agent| agent.call("create_refund", refund(DESK, &value))))
    };
    join_all((0..8).map(|n| everywhere(format!("11.0{n}")))).await;
    assert_eq!(shop.paypal.refunds().await.len(), 4);

    let local = shop.agent().await;
    cluster.crash().await;
    local.refund(LAMP, "1.00").await.says("Not sent").says("cannot be reached");
    assert_eq!(agents[0].status_code().await, 503);
    until_readiness(&replicas[0], "the ledger cannot be written").await;
    cluster.start().await;
    agents[0].call("create_refund", refund(LAMP, "2.00")).await.is("confirmed");
    assert_eq!(shop.paypal.refunds().await[4..], ["2.00"]);
    shop.run(&["verify-log"]).await.ok();
    assert_lacks(shop.everything_written().await + &local.transcript(), PASSWORD);
}

#[derive(Clone, Copy, PartialEq)]
enum Cut {
    Nothing,
    BeforeCommit,
    AfterCommit,
    /// After the commit, and no new connection gets through either.
    AfterCommitForGood,
    Everything,
}

/// Relays one connection, and cuts it at the commit of a claim.
async fn relay(mut gateway: TcpStream, port: u16, cut: Arc<Mutex<Cut>>) -> std::io::Result<()> {
    let mut database = TcpStream::connect(("127.0.0.1", port)).await?;
    let (mut up, mut down, mut is_claiming) = (vec![0; 1 << 16], vec![0; 1 << 16], false);
    while *cut.lock().unwrap() != Cut::Everything {
        tokio::select! {
            Ok(read @ 1..) = database.read(&mut down) => gateway.write_all(&down[..read]).await?,
            read = gateway.read(&mut up) => {
                let sent = Some(&up[..read?]).filter(|sent| !sent.is_empty()).ok_or(std::io::ErrorKind::UnexpectedEof)?;
                let (text, plan) = (String::from_utf8_lossy(sent), *cut.lock().unwrap());
                is_claiming |= plan != Cut::Nothing && text.contains("\"event\":\"submitted\"");
                let is_commit = is_claiming && text.contains("COMMIT\0");
                if !(is_commit && plan == Cut::BeforeCommit) {
                    database.write_all(sent).await?;
                }
                if is_commit {
                    *cut.lock().unwrap() = if plan == Cut::AfterCommitForGood { Cut::Everything } else { Cut::Nothing };
                    database.shutdown().await?;
                    // With its answers unread, the server could give up before it reaches the commit.
                    return database.read_to_end(&mut down).await.map(drop);
                }
            }
        }
    }
    Ok(())
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_commit_whose_answer_is_lost_is_reread_before_anything_is_sent() {
    let (cluster, cut) = (Cluster::new().await, Arc::new(Mutex::new(Cut::Nothing)));
    let (mut shop, listener) =
        (shop_on(&cluster, BANDS).await, TcpListener::bind("127.0.0.1:0").await.unwrap());
    let relayed = shop.postgres_url.as_ref().unwrap().replace(
        &format!(":{}/", cluster.port),
        &format!(":{}/", listener.local_addr().unwrap().port()),
    );
    let (port, plan) = (cluster.port, cut.clone());
    tokio::spawn(async move {
        while let Ok((socket, _)) = listener.accept().await {
            tokio::spawn(relay(socket, port, plan.clone()));
        }
    });
    shop.env = vec![(URL_VARIABLE, relayed)];
    let agent = shop.agent().await;

    *cut.lock().unwrap() = Cut::BeforeCommit;
    agent.refund(DESK, "1.00").await.says("Not sent");
    *cut.lock().unwrap() = Cut::AfterCommit;
    agent.refund(DESK, "2.00").await.is("confirmed");
    assert_has(shop.read("gateway.log"), "reread committed=true");
    *cut.lock().unwrap() = Cut::AfterCommitForGood;
    agent.refund(DESK, "3.00").await.says("may still carry it out");
    assert_eq!(shop.paypal.refunds().await, ["2.00"]);

    *cut.lock().unwrap() = Cut::Nothing;
    assert!(agent.refund(DESK, "3.00").await.is("submitted").replayed);
    assert_eq!((shop.paypal.writes().await.len(), shop.events("submitted").await.len()), (1, 2));
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn tls_is_verified_and_a_password_stays_out_of_the_file() {
    let cluster = Cluster::new().await;
    let mut shop = shop_on(&cluster, BANDS).await;
    let url = shop.postgres_url.clone().unwrap();
    shop.write("ca.pem", &cluster.certificate);
    shop.env = vec![(URL_VARIABLE, format!("{url}&sslmode=verify-full&sslrootcert=ca.pem"))];
    let agent = shop.agent().await;
    agent.refund(LAMP, "5.00").await.is("confirmed");
    let secured = "SELECT bool_and(ssl)::text FROM pg_stat_ssl JOIN pg_stat_activity USING (pid) WHERE application_name = 'countersign'";
    assert_eq!(shop.database().await.text(secured).await, "true");

    // With no issuer named, the server proves itself by knowing the password.
    let by_name =
        format!("{url}&sslmode=verify-ca&sslrootcert=ca.pem").replace("127.0.0.1", "localhost");
    shop.write("key.pem", &cluster.key);
    let with_identity = format!("{url}&sslrootcert=ca.pem&sslcert=ca.pem&sslkey=key.pem");
    for url in [format!("{url}&sslmode=require&pgbouncer=true"), by_name, with_identity] {
        shop.env = vec![(URL_VARIABLE, url)];
        shop.run(&["pending"]).await.ok();
    }
    let wrong = [
        (format!("{url}&sslmode=verify-full"), "certificate"),
        (format!("{url}&sslrootcert=ca.pem").replace("127.0.0.1", "localhost"), "certificate"),
        (url.replace(PASSWORD, "a-wrong-password"), "password authentication failed"),
    ];
    for (url, cause) in wrong {
        shop.env = vec![(URL_VARIABLE, url)];
        assert_lacks(shop.run(&["pending"]).await.exits(1).says(cause).err, "-password");
    }
    shop.write(
        "inline.toml",
        shop.read("gateway.toml").replace("{ env = \"LEDGER_URL\" }", &json!(url).to_string()),
    );
    assert_lacks(
        shop.run(&["--config", "inline.toml", "pending"])
            .await
            .exits(2)
            .says("a password cannot")
            .err,
        PASSWORD,
    );
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_replica_that_loses_the_ledger_lets_go_of_the_chat() {
    let (mut cluster, chat) = (Cluster::new().await, Chat::start(Kind::Slack).await);
    let mut shop = crate::chat::shop_with(&[&chat], "").await;
    shop.use_postgres(&cluster.url()).await;
    shop.lease = "5s";
    shop.configure(BANDS);
    let agent = shop.agent().await;
    let card = chat.card(&agent.refund(CHAIR, "80.00").await.held().id).await;
    chat.until_connected().await;
    shop.until_logged("code_sent").await;

    cluster.crash().await;
    until("it lets go", async || (chat.connections() == 0).then_some(())).await;
    cluster.start().await;
    assert_has(chat.approve(LEAD, &card).await, "You approved");
    chat.message(&["Done as"]).await;
    assert_eq!(shop.paypal.refunds().await, ["80.00"]);
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn migrate_store_moves_a_ledger_whole_and_retires_the_old_one() {
    let policy = format!("{BANDS}[[budgets]]\nwindow = \"24h\"\namount = \"1000 USD\"");
    let (cluster, mut shop) = (Cluster::new().await, Shop::with(&policy).await);
    let agent = shop.agent().await;
    for n in 10..50 {
        agent
            .call(
                "create_refund",
                with(refund(DESK, &format!("1.{n}")), "idempotency_key", n.to_string()),
            )
            .await
            .is("confirmed");
    }
    let held = agent.refund(CHAIR, "80.00").await.held().id;
    shop.inbox.code("approval_requested", &held, 0).await;
    shop.write("old.toml", shop.read("gateway.toml"));
    shop.use_postgres(&cluster.url()).await;
    shop.write(
        "new.toml",
        shop.read("old.toml").replace("[store]", "[store]\nurl = { env = \"LEDGER_URL\" }"),
    );
    let migrate = ["--config", "new.toml", "migrate-store", "countersign.db"];
    shop.run(&migrate).await.exits(1).says("stop it first");
    agent.disconnect().await;
    let before = shop.log().await;
    shop.run(&migrate).await.ok();
    shop.run(&migrate).await.exits(1).says("already holds a ledger");
    shop.run(&["serve"]).await.exits(1).says("was moved to the PostgreSQL database");

    shop.write("fork.toml", shop.read("old.toml").replace("[store]", "[store]\nurl = \"fork.db\""));
    shop.run(&["--config", "fork.toml", "migrate-store", "countersign.db"])
        .await
        .ok()
        .says("HALTED");

    shop.configure(&policy);
    assert_eq!(shop.log().await[..before.len()], before);
    let agent = shop.agent().await;
    assert!(
        agent
            .call("create_refund", with(refund(DESK, "1.10"), "idempotency_key", "10"))
            .await
            .replayed
    );
    shop.approve(&held).await.ok();
    agent.until_status(&held, "confirmed").await;
    agent
        .call(
            "countersign_check",
            json!({"tool": "create_refund", "arguments": refund(LAMP, "1.00")}),
        )
        .await
        .says("on top of 131.80 USD");
    shop.run(&["verify-log"]).await.ok();
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_ledger_of_format_1_moves_to_it_whole() {
    let (cluster, mut shop) = (Cluster::new().await, formats::shop_with_the_old_ledger().await);
    shop.use_postgres(&cluster.url()).await;
    shop.write(
        "gateway.toml",
        shop.read("gateway.toml").replace("[store]", "[store]\nurl = { env = \"LEDGER_URL\" }"),
    );
    shop.run(&["migrate-store", "countersign.db"]).await.ok();
    formats::assert_it_is_whole(&shop).await;
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_released_ledger_that_lives_in_it_is_migrated_there() {
    const FORMAT_1: &str = include_str!("../../src/ledger/store/migrations/format-1.sql");
    const FORMAT_2: &str = include_str!("../../src/ledger/store/migrations/format-2.sql");
    let cluster = Cluster::new().await;
    let mut shop = formats::shop_with_the_old_ledger().await;
    load_as_it_is(&mut shop, &cluster, FORMAT_1.to_owned()).await;
    formats::assert_it_is_whole(&shop).await;
    let mut shop = formats::shop_with_a_ledger_of_format_2().await;
    load_as_it_is(&mut shop, &cluster, [FORMAT_1, FORMAT_2].concat()).await;
    formats::assert_format_2_is_whole(&shop).await;
}

/// Copies the shop's SQLite file into the cluster under its own schema, which `script` makes.
async fn load_as_it_is(shop: &mut Shop, cluster: &Cluster, mut script: String) {
    let old = rusqlite::Connection::open(shop.path("countersign.db")).unwrap();
    let column = |sql: &str| -> Vec<String> {
        let mut rows = old.prepare(sql).unwrap();
        rows.query_map([], |row| row.get(0)).unwrap().map(Result::unwrap).collect()
    };
    for table in column("SELECT name FROM sqlite_master WHERE type = 'table'") {
        let cells =
            column(&format!("SELECT 'quote(' || name || ')' FROM pragma_table_info('{table}')"));
        script += &format!("DELETE FROM {table};");
        for row in column(&format!("SELECT {} FROM {table}", cells.join(" || ',' || "))) {
            script += &format!("INSERT INTO {table} VALUES ({row});");
        }
    }
    shop.use_postgres(&cluster.url()).await;
    shop.sql(&script).await;
    shop.write(
        "gateway.toml",
        shop.read("gateway.toml").replace("[store]", "[store]\nurl = { env = \"LEDGER_URL\" }"),
    );
    // Replicas that are upgraded together all try it at once.
    let pending = async || shop.run(&["pending"]).await.ok();
    tokio::join!(pending(), pending(), pending());
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_silent_host_and_one_that_takes_no_writes_are_passed_over() {
    let (cluster, standby) = tokio::join!(Cluster::new(), Cluster::new());
    let mut shop = Shop::with("").await;
    shop.postgres_url = Some(standby.url());
    shop.sql("ALTER DATABASE postgres SET default_transaction_read_only = on").await;
    let silent = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let hosts = format!("@{},127.0.0.1:{},", silent.local_addr().unwrap(), standby.port);
    shop.postgres_url = Some(cluster.url().replace('@', &hosts));
    shop.configure(BANDS);
    shop.agent().await.refund(LAMP, "5.00").await.is("confirmed");
    assert_eq!(shop.paypal.refunds().await, ["5.00"]);
}

#[tokio::test]
#[ignore = "needs PostgreSQL and PgBouncer"]
async fn behind_pgbouncer_a_held_lock_still_times_out() {
    let (cluster, mut shop) = (Cluster::new().await, Shop::with("").await);
    let (url, _pooler) = cluster.pooler().await;
    shop.postgres_url = Some(url);
    shop.configure(BANDS);
    let (one, other) = tokio::join!(shop.agent(), shop.agent());
    one.refund(LAMP, "5.00").await.is("confirmed");
    assert!(other.refund(LAMP, "5.00").await.replayed);
    let _lock = shop.lock_ledger().await;
    other.refund(LAMP, "6.00").await.says("locked");
    assert_eq!(shop.paypal.refunds().await, ["5.00"]);
}
