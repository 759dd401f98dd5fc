//! Claude Code, Codex and Gemini CLI themselves, each from the file that `init` wrote, with a scripted
//! model: a ticket, a search, a hold, an approval and its outcome.

use std::process::Stdio;

use tokio::{io::AsyncWriteExt, process::Command};

use crate::support::*;

const TICKET: &str = "Ticket T-42 from buyer2@example.com asks for 80 USD back.";
const INSIDE: &str = "COUNTERSIGN_TEST_HAS_ONLY_LOOPBACK";
const POLLING: [&str; 3] = ["countersign_find_payments", "create_refund", "countersign_status"];

/// Runs the calling test again in a network that has only loopback, and says whether this is that run.
async fn has_only_loopback() -> bool {
    if std::env::var_os(INSIDE).is_some() {
        return true;
    }
    // PayPal's server is installed while there is still a network.
    drop(countersign(std::path::Path::new(".")));
    let test = std::thread::current().name().unwrap().to_owned();
    let mut again = Command::new("unshare");
    again.args(["--map-root-user", "--net", "sh", "-c", "ip link set lo up && exec \"$@\"", "sh"]);
    again
        .arg(std::env::current_exe().unwrap())
        .args(["--exact", &test, "--ignored"])
        .env(INSIDE, "1");
    let output = again.output().await.unwrap();
    let printed = String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned();
    assert!(printed.contains("1 passed"), "{printed}");
    false
}

struct Desk {
    shop: Shop,
    model: Listening,
}

impl Desk {
    /// `own` is what the client's file holds before `init`, to lead it to the model.
    async fn open(client: &str, file: &str, own: impl Fn(&str) -> String) -> Self {
        let shop = Shop::with(shipped_policy()).await;
        let model = Listening::start(node("model.js").current_dir(shop.path(""))).await;
        std::fs::create_dir_all(shop.path("home").join(file).parent().unwrap()).unwrap();
        shop.write(&format!("home/{file}"), own(&model.url));
        Ran::of(shop.command(&["init", "--client", client]).env("HOME", shop.path("home")))
            .await
            .ok();
        // The shop has run before, so its payments are indexed and its tools are known.
        let earlier = shop.agent().await;
        shop.until_indexed().await;
        earlier.disconnect().await;
        Self { shop, model }
    }

    fn client(&self, program: &str) -> Command {
        let folder = std::env::var("REAL_CLIENTS").expect("REAL_CLIENTS names the clients' folder");
        let mut command = Command::new(format!("{folder}/node_modules/.bin/{program}"));
        command
            .env_clear()
            .env("PATH", std::env::var("PATH").unwrap())
            .env("HOME", self.shop.path("home"));
        let log = || {
            std::fs::File::options()
                .create(true)
                .append(true)
                .open(self.shop.path("gateway.log"))
                .unwrap()
        };
        command
            .current_dir(self.shop.path("home"))
            .stdin(Stdio::null())
            .stdout(log())
            .stderr(log());
        command.kill_on_drop(true);
        command
    }

    fn claude(&self) -> Command {
        let mut claude = self.client("claude");
        claude.env("ANTHROPIC_BASE_URL", &self.model.url).env("ANTHROPIC_API_KEY", "made-up");
        claude
            .env("CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC", "1")
            .env("ENABLE_TOOL_SEARCH", "false");
        claude.args(["--allowedTools", "mcp__paypal", "-p"]);
        claude
    }

    fn steps(&self) -> Vec<Value> {
        self.shop
            .read("model.jsonl")
            .lines()
            .filter_map(|line| serde_json::from_str(line).ok())
            .collect()
    }

    /// Approves once the model has heard of the hold, and follows the ticket to its end.
    async fn sees_it_through(&self, expected_calls: &[&str]) {
        let third = until("the model takes its third step", async || {
            let steps = self.steps();
            steps.get(2).or(steps.iter().find(|step| step["text"].is_string())).cloned()
        });
        let third = third.await;
        let held = self.shop.events("awaiting_approval").await;
        let id = held.first().unwrap_or_else(|| panic!("{third}"))["intent"].as_str().unwrap();
        self.shop.approve(id).await.ok();
        let paid = self.shop.until_status(id, "confirmed").await;
        let last_words = format!("Refunded as {}.", paid["provider_id"].as_str().unwrap());
        until("the model hears the outcome", async || {
            self.steps().into_iter().find(|it| it["text"] == last_words)
        })
        .await;
        let steps = self.steps();
        assert_eq!(
            Vec::from_iter(steps.iter().filter_map(|step| step["tool"].as_str())),
            expected_calls
        );
        assert_eq!(paid["request"]["reference"], "T-42");
        assert_eq!(self.shop.paypal.refunds().await, ["80.00"]);
        assert_eq!(self.shop.paypal.writes().await.len(), 1);
    }
}

#[tokio::test]
#[ignore = "needs the clients from npm, in the folder that REAL_CLIENTS names"]
async fn claude_code_follows_a_hold_with_one_poll() {
    if has_only_loopback().await {
        let desk = Desk::open("claude-code", ".claude.json", |_| "{}".to_owned()).await;
        let _claude = desk.claude().arg(TICKET).spawn().unwrap();
        desk.sees_it_through(&POLLING).await;
        assert_eq!(desk.steps()[2]["input"]["wait_seconds"], 50);
    }
}

#[tokio::test]
#[ignore = "needs the clients from npm, in the folder that REAL_CLIENTS names"]
async fn claude_code_follows_a_hold_as_a_task_with_no_poll() {
    if has_only_loopback().await {
        let desk = Desk::open("claude-code", ".claude.json", |_| "{}".to_owned()).await;
        let mut claude = desk.claude();
        claude.args([
            "--input-format",
            "stream-json",
            "--output-format",
            "stream-json",
            "--verbose",
        ]);
        let mut claude =
            claude.env("CLAUDE_AUTO_BACKGROUND_TASKS", "1").stdin(Stdio::piped()).spawn().unwrap();
        let message = json!({"type": "user", "message": {"role": "user", "content": TICKET}});
        claude.stdin.as_mut().unwrap().write_all(format!("{message}\n").as_bytes()).await.unwrap();
        desk.sees_it_through(&POLLING[..2]).await;
    }
}

#[tokio::test]
#[ignore = "needs the clients from npm, in the folder that REAL_CLIENTS names"]
async fn codex_follows_a_hold_with_one_poll() {
    if has_only_loopback().await {
        let own = |url: &str| {
            format!(
                "model = 'scripted'\nmodel_provider = 'fake'\ncheck_for_update_on_startup = false\nweb_search = 'disabled'\n\
                 [analytics]\nenabled = false\n\
                 [model_providers.fake]\nname = 'fake'\nbase_url = '{url}/v1'\nenv_key = 'FAKE_KEY'\nwire_api = 'responses'\n"
            )
        };
        let desk = Desk::open("codex", ".codex/config.toml", own).await;
        let mut codex = desk.client("codex");
        let _codex = codex
            .env("FAKE_KEY", "made-up")
            .args(["exec", "--skip-git-repo-check", TICKET])
            .spawn()
            .unwrap();
        desk.sees_it_through(&POLLING).await;
        assert_eq!(desk.steps()[2]["input"]["wait_seconds"], 50);
    }
}

#[tokio::test]
#[ignore = "needs the clients from npm, in the folder that REAL_CLIENTS names"]
async fn gemini_follows_a_hold_with_one_poll() {
    if has_only_loopback().await {
        let own = json!({
            "security": {"auth": {"selectedType": "gemini-api-key"}},
            "privacy": {"usageStatisticsEnabled": false},
            "general": {"enableAutoUpdate": false, "enableAutoUpdateNotification": false},
        });
        let desk = Desk::open("gemini", ".gemini/settings.json", |_| own.to_string()).await;
        let mut gemini = desk.client("gemini");
        gemini.env("GEMINI_API_KEY", "made-up").env("GOOGLE_GEMINI_BASE_URL", &desk.model.url);
        gemini.env("GEMINI_CLI_TRUST_WORKSPACE", "true").args([
            "-m",
            "gemini-2.5-flash",
            "-p",
            TICKET,
        ]);
        let _gemini = gemini.spawn().unwrap();
        desk.sees_it_through(&POLLING).await;
        assert_eq!(desk.steps()[2]["input"]["wait_seconds"], 50);
    }
}
