//! A folder with a configuration, a simulator and a webhook, and the commands run in it.

use std::{
    fs,
    path::{Path, PathBuf},
    process::Stdio,
    sync::LazyLock,
};

use tempfile::TempDir;
use tokio::process::{Child, Command};

use super::*;

pub const BANDS: &str = r#"
[[rules]]
tool = "create_refund"
allow_up_to = "25.00 USD"
refuse_above = "500.00 USD"
"#;

/// For a test that makes more calls, or more large ones, than a shop's agent would.
pub const NO_LIMITS: &str = r#"
[limits]
calls_per_minute = "off"
held_per_agent = "off"
breaker = "off"
"#;

/// `COUNTERSIGN_BINARY` points the tests at another build.
pub static BINARY: LazyLock<String> = LazyLock::new(|| {
    std::env::var("COUNTERSIGN_BINARY").unwrap_or(env!("CARGO_BIN_EXE_countersign").into())
});
pub const CACHE: &str = concat!(env!("CARGO_TARGET_TMPDIR"), "/cache");

/// Where the bundled launcher is, once it has been installed.
static LAUNCHER: LazyLock<String> = LazyLock::new(|| {
    let output = std::process::Command::new(&*BINARY)
        .args(["--cache", CACHE, "--state-dir", CACHE, "init", &format!("{CACHE}/init")])
        .output()
        .unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    let printed = String::from_utf8(output.stdout).unwrap();
    let folder =
        printed.lines().find_map(|line| line.strip_prefix("PayPal's server is in ")).unwrap();
    format!("{}/launcher.cjs", folder.trim_end_matches('.'))
});

/// The rules, budgets and limits of the `gateway.toml` that `init` writes.
pub fn shipped_policy() -> &'static str {
    let shipped = include_str!("../../../gateway.toml");
    &shipped[shipped.find("[[rules]]").unwrap()..]
}

/// Puts each server that would count as live in the sandbox, unless its table names an environment.
pub fn rehearsing(config: &str) -> String {
    let is_built_in = |table: &str| {
        ["paypal", "lithic", "stripe"].iter().any(|it| table.contains(&format!("profile = \"{it}")))
    };
    let rehearse = |table: &str| match table.split_once("]\n") {
        Some((name, rest))
            if name.strip_prefix("upstreams.").is_some_and(|name| !name.contains('.'))
                && !rest.contains("environment =")
                && !is_built_in(rest) =>
        {
            format!("{name}]\nenvironment = \"sandbox\"\n{rest}")
        }
        _ => table.to_owned(),
    };
    Vec::from_iter(config.split("\n[").map(rehearse)).join("\n[")
}

/// The binary, with none of the developer's own settings.
pub fn countersign(folder: &Path) -> Command {
    LazyLock::force(&LAUNCHER);
    let mut command = Command::new(&*BINARY);
    command
        .env_clear()
        .envs(["PATH", "HOME"].map(|name| (name, std::env::var(name).unwrap_or_default())));
    command.env("COUNTERSIGN_CACHE", CACHE).env("USER", "operator");
    command.env("COUNTERSIGN_STATE_DIR", folder.join("state"));
    command.current_dir(folder).stdin(Stdio::null()).kill_on_drop(true);
    command
}

#[derive(Debug)]
pub struct Ran {
    pub code: i32,
    pub out: String,
    pub err: String,
}

impl Ran {
    pub async fn of(command: &mut Command) -> Self {
        let output = tokio::time::timeout(PATIENCE * 3, command.output()).await.unwrap().unwrap();
        let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).into_owned();
        Self {
            code: output.status.code().unwrap(),
            out: text(&output.stdout),
            err: text(&output.stderr),
        }
    }

    #[track_caller]
    pub fn ok(self) -> Self {
        self.exits(0)
    }

    #[track_caller]
    pub fn exits(self, code: i32) -> Self {
        assert_eq!(self.code, code, "{}{}", self.out, self.err);
        self
    }

    #[track_caller]
    pub fn says(self, part: &str) -> Self {
        assert_has(format!("{}{}", self.out, self.err), part);
        self
    }

    pub fn json(&self) -> Value {
        serde_json::from_str(&self.out).unwrap_or_else(|_| panic!("{self:?}"))
    }
}

pub struct Shop {
    pub paypal: Simulator,
    /// With this, the shop's upstream is Stripe and not PayPal.
    stripe: Option<Simulator>,
    pub inbox: Inbox,
    /// Lines for the upstream's table. Like `channels` and `env`, they apply from the next start.
    pub upstream: String,
    pub channels: String,
    pub lease: &'static str,
    pub facts_timeout: &'static str,
    pub env: Vec<(&'static str, String)>,
    pub postgres_url: Option<String>,
    folder: TempDir,
}

impl Shop {
    pub async fn with(policy: &str) -> Self {
        Self::with_upstream("", policy).await
    }

    pub async fn on(provider: Provider, policy: &str) -> Self {
        let mut shop = Self::with("").await;
        if provider == Provider::Stripe {
            shop.stripe = Some(Simulator::start("stripe", shop.folder.path()).await);
        }
        shop.configure(policy);
        shop
    }

    pub fn provider(&self) -> &Simulator {
        self.stripe.as_ref().unwrap_or(&self.paypal)
    }

    pub async fn with_upstream(upstream: &str, policy: &str) -> Self {
        let (folder, inbox) = (tempfile::tempdir().unwrap(), Inbox::start().await);
        let channels = format!("[channels.webhook]\nurl = \"{}\"\n", inbox.url);
        let (paypal, upstream) =
            (Simulator::start("paypal", folder.path()).await, upstream.to_owned());
        let mut shop = Self {
            paypal,
            stripe: None,
            inbox,
            upstream,
            channels,
            lease: "60s",
            facts_timeout: "60s",
            env: Vec::new(),
            postgres_url: None,
            folder,
        };
        if let Ok(url) = std::env::var(POSTGRES_VARIABLE) {
            shop.use_postgres(&url).await;
        }
        shop.configure(policy);
        shop
    }

    /// PayPal's server started by `command`, which like the stock one gets no idempotency key.
    pub async fn with_stock_server(policy: &str) -> Self {
        Self::with_upstream(&format!("command = {}", json!(["node", &*LAUNCHER])), policy).await
    }

    /// Makes PayPal's simulator count as live, with the audit key that live needs.
    pub async fn live(policy: &str) -> Self {
        let keys = "environment = \"live\"\nclient_id = \"id\"\nclient_secret = { env = \"USER\" }";
        let mut shop = Self::with_upstream(keys, policy).await;
        shop.env = vec![("COUNTERSIGN_AUDIT_KEY", "a-key-that-is-long-enough".into())];
        shop.run(&["init", "--ledger"]).await.ok();
        shop
    }

    pub fn configure(&self, policy: &str) {
        let Self { upstream, channels, facts_timeout, .. } = self;
        let name = if self.stripe.is_some() { "stripe" } else { "paypal" };
        let head = format!(
            "{}[upstreams.{name}]\nprofile = \"{name}\"\nfacts_timeout = \"{facts_timeout}\"\napi_url = \"{}\"",
            self.store_table(),
            self.provider().url
        );
        self.write(
            "gateway.toml",
            rehearsing(&format!("{head}\n{upstream}\n{channels}\n{policy}")),
        );
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    /// Replaces a file in one step, as editors do.
    pub fn write(&self, name: &str, contents: impl AsRef<[u8]>) {
        fs::write(self.path("draft"), contents).unwrap();
        fs::rename(self.path("draft"), self.path(name)).unwrap();
    }

    pub fn read(&self, name: &str) -> String {
        String::from_utf8_lossy(&fs::read(self.path(name)).unwrap_or_default()).into_owned()
    }

    pub fn command(&self, arguments: &[&str]) -> Command {
        let mut command = countersign(self.folder.path());
        command.envs(self.postgres_url.iter().map(|url| (URL_VARIABLE, url)));
        command.args(arguments).envs(self.env.iter().cloned());
        command
    }

    /// The same command, run by another program such as a shell.
    pub fn command_under(&self, wrapper: &[&str], arguments: &[&str]) -> Command {
        let (inner, mut outer) = (self.command(arguments), Command::new(wrapper[0]));
        outer.args(&wrapper[1..]).arg(&*BINARY).args(arguments).env_clear();
        outer.envs(inner.as_std().get_envs().filter_map(|(name, value)| Some((name, value?))));
        outer.current_dir(self.folder.path()).kill_on_drop(true);
        outer
    }

    /// Sends a gateway's stderr, at its most detailed, to `gateway.log`.
    pub fn service(&self, arguments: &[&str]) -> Command {
        let log = fs::OpenOptions::new()
            .create(true)
            .append(true)
            .open(self.path("gateway.log"))
            .unwrap();
        let mut command = self.command(arguments);
        command.env("COUNTERSIGN_LOG", "trace").env("RUST_LOG", "trace").stderr(log);
        command
    }

    pub async fn run(&self, arguments: &[&str]) -> Ran {
        Ran::of(&mut self.command(arguments)).await
    }

    /// Runs a command on a real terminal of 80 columns, and types one line.
    pub async fn type_into(&self, arguments: &[&str], line: &str) -> Ran {
        use std::io::{Read, Write};

        use rustix::pty::{OpenptFlags, grantpt, openpt, ptsname, unlockpt};
        let master = openpt(OpenptFlags::RDWR | OpenptFlags::NOCTTY).unwrap();
        rustix::io::fcntl_setfd(&master, rustix::io::FdFlags::CLOEXEC).unwrap();
        grantpt(&master).and_then(|()| unlockpt(&master)).unwrap();
        let name = ptsname(&master, Vec::new()).unwrap().into_string().unwrap();
        let side = || fs::OpenOptions::new().read(true).write(true).open(&name).unwrap();
        let size = rustix::termios::Winsize { ws_row: 24, ws_col: 80, ws_xpixel: 0, ws_ypixel: 0 };
        rustix::termios::tcsetwinsize(&master, size).unwrap();
        let mut child =
            self.command(arguments).stdin(side()).stdout(side()).stderr(side()).spawn().unwrap();
        let mut master = fs::File::from(master);
        writeln!(master, "{line}").unwrap();
        let screen = tokio::task::spawn_blocking(move || {
            let mut screen = Vec::new();
            // A terminal reports its last holder's exit as an error.
            let _ = master.read_to_end(&mut screen);
            String::from_utf8_lossy(&screen).into_owned()
        });
        Ran {
            code: child.wait().await.unwrap().code().unwrap(),
            out: screen.await.unwrap(),
            err: String::new(),
        }
    }

    pub async fn agent(&self) -> Agent {
        self.agent_named("support").await
    }

    /// A new gateway process with its client, once its upstreams are ready.
    pub async fn agent_named(&self, name: &str) -> Agent {
        let agent =
            Agent::start(&mut self.service(&["serve", "--no-shell", "--agent", name])).await;
        until("the upstreams list their tools", async || {
            (agent.tools().await.len() > 4).then_some(())
        })
        .await;
        agent
    }

    /// A client of the provider's server itself, with no gateway.
    pub async fn unguarded_agent(&self) -> Agent {
        if let Some(stripe) = &self.stripe {
            return Agent::start(node("stripe-relay.js").arg(format!("{}/mcp", stripe.url))).await;
        }
        let mut server = Command::new("node");
        server
            .arg(&*LAUNCHER)
            .env("PAYPAL_ACCESS_TOKEN", self.paypal.token().await)
            .env("PAYPAL_API_URL", &self.paypal.url);
        Agent::start(server.kill_on_drop(true)).await
    }

    pub fn worker(&self) -> Child {
        self.service(&["worker"]).spawn().unwrap()
    }

    pub async fn approve(&self, id: &str) -> Ran {
        self.approve_with_nth_code(id, 0).await
    }

    pub async fn approve_with_nth_code(&self, id: &str, n: usize) -> Ran {
        self.run(&["approve", id, "--code", &self.inbox.code("approval_requested", id, n).await])
            .await
    }

    /// Lifts a halt, with the code that the webhook gets.
    pub async fn resume(&self) {
        self.run(&["resume"]).await.exits(1);
        self.run(&["resume", "--code", &self.inbox.code("resume_requested", "", 0).await])
            .await
            .ok();
    }

    /// Waits until the index has reached back all the way.
    pub async fn until_indexed(&self) {
        until("the index is whole", async || {
            let report = self.run(&["report", "--json"]).await.ok().json();
            let since: jiff::Timestamp =
                report["outside_complete_since"].as_str()?.parse().unwrap();
            (jiff::Timestamp::now().duration_since(since).as_hours() >= 180 * 24).then_some(())
        })
        .await;
    }

    pub async fn show(&self, id: &str) -> Value {
        self.run(&["show", id, "--json"]).await.ok().json()
    }

    /// The keys of the findings that have stopped an intent.
    pub async fn reasons(&self, id: &str) -> Vec<String> {
        let intent = self.show(id).await;
        let stops =
            intent["findings"].as_array().unwrap().iter().filter(|it| it["verdict"] != "allow");
        stops.map(|it| it["key"].as_str().unwrap().split(':').next().unwrap().to_owned()).collect()
    }

    /// The idempotency key that the provider was to get for an intent.
    pub async fn provider_key(&self, id: &str) -> Value {
        self.show(id).await["provider_key"]["text"].take()
    }

    pub async fn until_status(&self, id: &str, status: &str) -> Value {
        until(&format!("{id} is {status}"), async || {
            Some(self.show(id).await).filter(|it| it["status"] == status)
        })
        .await
    }

    pub async fn log(&self) -> Vec<Value> {
        let export = self.run(&["log", "--json"]).await.ok().out;
        export.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
    }

    /// Waits for such an entry, and returns the latest.
    pub async fn until_logged(&self, event: &str) -> Value {
        until(&format!("{event} is logged"), async || self.events(event).await.pop()).await
    }

    pub async fn events(&self, event: &str) -> Vec<Value> {
        self.log().await.into_iter().filter(|entry| entry["event"] == event).collect()
    }
}

impl Drop for Shop {
    fn drop(&mut self) {
        if std::thread::panicking() {
            let log = self.read("gateway.log");
            let last: Vec<&str> = log.lines().rev().take(15).collect();
            eprintln!(
                "gateway.log ends:\n{}",
                last.into_iter().rev().collect::<Vec<_>>().join("\n")
            );
        }
    }
}
