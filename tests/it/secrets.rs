//! No secret reaches an output, a file or a message, and one in a file can be rotated.

use crate::{chat::APPROVERS, support::*};

/// Every marker starts with this.
const MARK: &str = "zqmark";

fn marked_configuration(shop: &Shop, web: &str) -> String {
    let (paypal, inbox, bank) = (&shop.paypal.url, &shop.inbox.url, script("bank.js"));
    for name in [
        "audit", "former", "secret", "metrics", "argument", "variable", "bearer", "header",
        "lithic", "slack",
    ] {
        shop.write(&format!("{name}.in"), format!("{MARK}-file-{name}-0123456789"));
    }
    shop.write("url.in", format!("{web}/mcp?key={MARK}-url"));
    shop.write("hook.in", format!("{inbox}/{MARK}-hook"));
    rehearsing(&format!(
        r#"# {MARK}-comment
[audit]
key = {{ file = "audit.in" }}
former_keys = [{{ file = "former.in" }}]
signing_key = {{ file = "signing.in" }}
[http]
metrics_token = {{ file = "metrics.in" }}
[upstreams.paypal]
profile = "paypal"
environment = "sandbox"
api_url = "{paypal}"
client_id = "{MARK}-id"
client_secret = {{ file = "secret.in" }}
[upstreams.bank]
command = ["node", "{bank}", "--token={MARK}-word", {{ file = "argument.in" }}, {{ env = "WORD" }}]
env = {{ A = "{MARK}-env", B = {{ file = "variable.in" }} }}
[upstreams.web]
url = {{ file = "url.in" }}
bearer_token = {{ file = "bearer.in" }}
headers = {{ X-Api-Key = "{MARK}-header", X-Other = {{ file = "header.in" }} }}
[upstreams.written]
url = "{web}/{MARK}-path"
[upstreams.cards]
profile = "lithic"
environment = "sandbox"
api_url = "{paypal}"
api_key = {{ file = "lithic.in" }}
[channels.webhook]
url = "{inbox}/{MARK}-webhook"
[channels.discord]
webhook_url = {{ file = "hook.in" }}
[channels.slack]
bot_token = {{ file = "slack.in" }}
app_token = {{ env = "WORD" }}
channel = "C500001"
api_url = "{web}/api"
[approval]
terminal = true
{APPROVERS}{BANDS}"#
    ))
}

#[tokio::test]
#[ignore = "slow, so .ci/run runs it"]
async fn a_marker_in_every_place_for_a_secret_comes_out_nowhere() {
    let mut shop = Shop::with("").await;
    let web = serve(axum::Router::new()).await;
    shop.env.push(("WORD", format!("{MARK}-variable")));
    shop.run(&["keygen", "signing.in"]).await.ok();
    let good = marked_configuration(&shop, &web);
    shop.write("gateway.toml", &good);
    let agent = shop.agent().await;
    until("PayPal's server is up", async || {
        json!(agent.tools().await).to_string().contains("create_refund").then_some(())
    })
    .await;
    let (held, denied) =
        (agent.refund(CHAIR, "80.00").await.held().id, agent.refund(DESK, "90.00").await.id);
    shop.approve(&held).await.ok();
    agent.until_status(&held, "confirmed").await;
    agent.call("of_the_web", json!({})).await;

    let mut seen = String::new();
    let commands = format!(
        "check;check --json;pending;pending --json;show {held};deny {denied};resolve {held} failed;reconcile;\
         policy explain list_products;policy replay gateway.toml;agent add a;agent list;agent revoke a;pin;\
         console --link;checkpoint;seal;evidence {held};evidence --since 1h;verify-log;backup copy.db;\
         migrate-store copy.db;prune --before 1s;halt;resume;log;log --csv;log --json"
    );
    let mut run = async |words: &str| {
        let ran = shop.run(&Vec::from_iter(words.split(' '))).await;
        seen += &(ran.out + &ran.err);
    };
    for words in commands.split(';') {
        run(words).await;
    }
    let mistakes = [
        format!("{good}\n# postgres://me:{MARK}-password@db/ledger"),
        good.replace("{ file = \"secret.in\" }", &format!("\"{MARK}-pasted\"")),
        good.replace("env = \"WORD\"", &format!("env = \"{MARK}-misplaced\"")),
        good.replace("lithic.in", &format!("{MARK}-misplaced")),
        format!("{good}\nunquoted = {MARK}-bare"),
    ];
    for text in mistakes {
        shop.write("gateway.toml", text);
        run("check").await;
        run("halt").await;
    }
    shop.until_logged_despite_errors("policy_rejected").await;

    seen += &agent.transcript();
    seen.extend(shop.inbox.all().into_iter().map(|it| it.text));
    for file in std::fs::read_dir(shop.path(""))
        .unwrap()
        .map(|it| it.unwrap().file_name().into_string().unwrap())
    {
        seen.extend((!file.ends_with(".in") && file != "gateway.toml").then(|| shop.read(&file)));
    }
    assert_has(&seen, "allow_up_to");
    let around = |at: usize| {
        String::from_utf8_lossy(&seen.as_bytes()[at.saturating_sub(200)..at + 20]).into_owned()
    };
    assert_eq!(seen.find(MARK).map(around), None);
}

impl Shop {
    /// Reads the ledger itself, since `log` does not run while the configuration is broken.
    async fn until_logged_despite_errors(&self, event: &str) {
        let sql = format!("SELECT CAST(COUNT(*) AS TEXT) FROM entries WHERE body LIKE '%{event}%'");
        until(event, async || (self.database().await.text(&sql).await != "0").then_some(())).await;
    }
}

#[tokio::test]
async fn a_secret_in_a_file_is_rotated_without_a_restart() {
    let shop = Shop::with("").await;
    let server = shop.fixture("older", "0").await;
    shop.write("token", "first");
    let upstream = format!(
        "[upstreams.web]\nurl = \"{}/mcp\"\nbearer_token = {{ file = \"token\" }}",
        server.url
    );
    shop.configure_only(&format!("{upstream}\n[[rules]]\ntool = \"pay\"\naction = \"allow\""));
    let agent = shop.agent().await;
    agent.call("pay", json!({"n": 1})).await.is("confirmed");

    shop.write("token", "second\n");
    let has_reconnected =
        async || (shop.read("gateway.log").matches("is ready").count() > 1).then_some(());
    until("it has connected again", has_reconnected).await;
    agent.call("pay", json!({"n": 2})).await.is("confirmed");
    let sent =
        Vec::from_iter(shop.payments().iter().map(|it| it["headers"]["authorization"].clone()));
    assert_eq!(sent, ["Bearer first", "Bearer second"]);
}
