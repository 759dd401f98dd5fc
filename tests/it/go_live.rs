//! `go-live`, with real users, sudo and the system's real paths, on a machine that each test has to itself.

use std::process::Stdio;

use tokio::{
    io::{AsyncBufReadExt, BufReader},
    process::{Child, Command},
};

use crate::support::*;

const HOME: &str = "/var/shopkeeper";
const SECRET: &str = "the-secret-of-the-live-app";

struct Machine {
    /// It has the provider's API and the webhook, and its folder holds what the machine writes.
    shop: Shop,
    first_process: u32,
    address: String,
    _namespaces: Child,
}

impl Machine {
    /// A shop that has been rehearsed: its client has made one refund on the simulator.
    async fn with_rehearsed_shop() -> Self {
        let shop = Shop::with("").await;
        let enter = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/machine/enter");
        let mut unshare = Command::new("unshare");
        unshare
            .args(["--mount", "--pid", "--mount-proc", "--kill-child", enter])
            .arg(shop.path(""))
            .arg(&*BINARY);
        let mut namespaces = unshare.stdout(Stdio::piped()).kill_on_drop(true).spawn().unwrap();
        let mut lines = BufReader::new(namespaces.stdout.take().unwrap()).lines();
        assert_eq!(lines.next_line().await.unwrap().as_deref(), Some("ready"));
        let first_process = children_of(namespaces.id().unwrap())[0].0;
        let address = format!("127.0.0.1:{}", free_port());
        let machine = Self { shop, first_process, address, _namespaces: namespaces };
        // Both users get the server that the other tests have installed, so neither needs the registry.
        let caches = format!("{HOME}/.cache/countersign /var/cache/countersign");
        let seed = format!(
            "for cache in {caches}; do mkdir -p $cache; cp -R {CACHE}/paypal-*/ $cache; done; chown -R shopkeeper {HOME}"
        );
        machine.root(&seed).await.ok();
        machine.user("countersign init shop --client cursor").await.ok();
        let agent = machine.client(".cursor/mcp.json").await;
        agent.refund(LAMP, "5.00").await.is("confirmed");
        agent.disconnect().await;
        machine.user(&format!("umask 077; echo {SECRET} > shop/secret.txt")).await.ok();
        machine
    }

    fn command(&self, user: &str, line: &str) -> Command {
        let mut command = Command::new("nsenter");
        command.args(["--mount", "--pid", "--target", &self.first_process.to_string()]);
        command.args(["setpriv", "--reuid", user, "--regid", user, "--init-groups", "env", "-i"]);
        command.args([
            &format!("HOME={HOME}"),
            "PATH=/var/shopkeeper-bin:/usr/local/bin:/usr/bin:/usr/sbin",
        ]);
        command.args(["sh", "-ec", &format!("cd; {line}")]).stdin(Stdio::null()).kill_on_drop(true);
        command
    }

    async fn user(&self, line: &str) -> Ran {
        Ran::of(&mut self.command("shopkeeper", line)).await
    }

    async fn root(&self, line: &str) -> Ran {
        Ran::of(&mut self.command("root", line)).await
    }

    /// Starts the gateway as a client's file says.
    async fn client(&self, file: &str) -> Agent {
        let entry =
            self.user(&format!("cat {file}")).await.ok().json()["mcpServers"]["paypal"].take();
        let arguments = entry["args"].as_array().unwrap().iter().chain([&entry["command"]]);
        let mut words = Vec::from_iter(arguments.map(|word| word.as_str().unwrap()));
        words.rotate_right(1);
        Agent::start(&mut self.command("shopkeeper", &format!("exec {}", words.join(" ")))).await
    }

    async fn go_live(&self, more: &str) -> Ran {
        let api = &self.shop.paypal.url;
        let answers =
            format!("--client-id live-app --client-secret-file secret.txt --api-url {api}");
        self.user(&format!(
            "cd shop; countersign go-live --address {} {answers} {more}",
            self.address
        ))
        .await
    }

    /// The digests of every file that `go-live` could touch, but the live ledger and its head.
    async fn fingerprint(&self) -> String {
        let folders = format!(
            "{HOME}/shop {HOME}/.cursor /etc/countersign /etc/systemd/system /opt/countersign /etc/passwd"
        );
        self.root(&format!(
            "find {folders} -type f ! -name '*.db-*' -exec cksum {{}} + 2>&1 | sort"
        ))
        .await
        .out
    }
}

#[tokio::test]
#[ignore = "needs root, sudo and systemd-analyze, on Linux"]
async fn as_root_one_command_makes_a_service_that_pays_while_the_client_is_closed() {
    let machine = Machine::with_rehearsed_shop().await;
    let chat = Chat::start(Kind::Slack).await;
    chat.allow_bursts();
    let tokens = Chat::tokens();
    machine.user("countersign init shop --client gemini").await.ok();
    let before = machine.fingerprint().await;
    machine.go_live("--dry-run").await.ok().says("secret.txt");
    machine.go_live("--yes").await.exits(2).says("--chat");
    assert_eq!(machine.fingerprint().await, before);

    let table = chat
        .bot_table()
        .replace("env = \"SLACK_BOT\"", "file = \"bot\"")
        .replace("env = \"SLACK_APP\"", "file = \"app\"");
    let approver = format!("[[approvers]]\nname = \"lead\"\nslack = \"U{LEAD}\"");
    let (bot, app) = (&tokens[0].1, &tokens[1].1);
    machine
        .user(&format!(
            "cd shop; echo '{table}{approver}' >> gateway.toml; echo {bot} > bot; echo {app} > app"
        ))
        .await
        .ok();
    let flags = format!(
        "--chat slack --channel C500001 --approver boss=U{BOSS} --bot-token-file bot --app-token-file app"
    );
    machine.go_live(&format!("--yes {flags}")).await.ok();

    let unit = "/etc/systemd/system/countersign.service";
    assert_eq!(machine.root(&format!("systemd-analyze verify {unit}")).await.ok().err, "");
    machine.root("shellcheck /opt/countersign/admin --exclude SC1091,SC2034; pgrep -u countersign -f 'countersign serve'").await.ok();
    let found = machine.user(&format!("grep -rlF -e {SECRET} -e {bot} {HOME}/shop {HOME}/.cursor /etc/countersign /var/lib/countersign")).await;
    assert_eq!(found.out, "");
    machine
        .user("test ! -e shop/countersign.db; ! cat /var/lib/countersign/countersign.db")
        .await
        .ok();
    machine.user("cd shop; countersign pending").await.exits(2).says("countersign-admin");

    let agent = machine.client(".cursor/mcp.json").await;
    let id = agent.refund(CHAIR, "80.00").await.held().id;
    agent.disconnect().await;
    chat.approve(BOSS, &chat.card(&id).await).await;
    until("it is paid", async || (machine.shop.paypal.refunds().await == ["80.00"]).then_some(()))
        .await;
    machine.client(".gemini/settings.json").await.refund(LAMP, "6.00").await.is("confirmed");
    let log = machine.root("countersign-admin log --json --event confirmed").await.ok().out;
    let paid = log.lines().map(|line| line.parse::<Value>().unwrap());
    let paid = Vec::from_iter(paid.map(|entry| json!([entry["agent"], entry["environment"]])));
    assert_eq!(
        json!(paid),
        json!([["agent", "simulator"], ["cursor", "live"], ["gemini", "live"]])
    );
    assert_eq!(
        machine.root("countersign-admin verify-log --json").await.ok().json()["keyed"],
        true
    );

    let live = machine.fingerprint().await;
    machine.user("cd shop; countersign go-live").await.ok();
    assert_eq!(machine.fingerprint().await, live);
    machine
        .root("echo 'shopkeeper ALL=(ALL) NOPASSWD: ALL' >> /etc/sudoers.d/shopkeeper")
        .await
        .ok();
    machine.user("cd shop; countersign go-live").await.exits(1).says("no password");
}

#[tokio::test]
#[ignore = "needs root, sudo and systemd-analyze, on Linux"]
async fn as_root_a_run_that_broke_off_leaves_one_ledger_and_the_next_finishes() {
    let machine = Machine::with_rehearsed_shop().await;
    let flags = format!("--yes --webhook-url {}", machine.shop.inbox.url);
    let rehearsed_head =
        machine.user("cd shop; countersign verify-log --json").await.ok().json()["head"].take();

    let agent = machine.client(".cursor/mcp.json").await;
    agent.tools().await;
    machine.go_live(&flags).await.exits(2).says("a gateway is running");
    agent.disconnect().await;
    machine
        .go_live(&format!("--yes --webhook-url http://127.0.0.1:{}", free_port()))
        .await
        .exits(1);
    machine.shop.paypal.inject("POST */oauth2/token", json!({"reject": 401}), 1).await;
    machine.go_live(&flags).await.exits(1);
    machine.user("test ! -e /etc/countersign; test ! -e shop/.go-live").await.ok();

    // It breaks off before the ledger has moved, then after, and then at the service's start.
    machine.root("mv /var/cache/countersign /var/kept; touch /var/cache/countersign").await.ok();
    machine.go_live(&flags).await.exits(1);
    machine.user("cd shop; countersign agent add probe; countersign agent revoke probe").await.ok();
    machine.root("rm /var/cache/countersign; cp -R /var/kept /var/cache/countersign; rm /var/cache/countersign/*/launcher.cjs").await.ok();
    machine.go_live(&flags).await.exits(1).says("check");
    machine.user("cd shop; countersign agent add probe").await.exits(1).says("was moved");
    machine
        .root("cp -R /var/kept/* /var/cache/countersign; touch /etc/systemd-is-broken")
        .await
        .ok();
    machine.go_live(&flags).await.exits(1).says("systemctl");
    machine.root("rm /etc/systemd-is-broken").await.ok();
    machine.user("cd shop; countersign go-live --yes").await.ok();

    let verify =
        format!("countersign-admin verify-log --head {}", rehearsed_head.as_str().unwrap());
    machine.root(&verify).await.ok();
    machine.client(".cursor/mcp.json").await.refund(LAMP, "6.00").await.is("confirmed");
    assert_eq!(machine.shop.paypal.refunds().await, ["6.00"]);
    machine.user("test ! -e shop/secret.txt").await.ok();

    // A key that no longer works is replaced, and a new client leaves the first one's name alone.
    machine.root("countersign-admin agent revoke agent").await.ok();
    machine.user("cd shop; countersign go-live --yes --client gemini").await.ok();
    machine.client(".cursor/mcp.json").await.refund(CHAIR, "7.00").await.is("confirmed");
    let agents = machine.root("countersign-admin agent list --json").await.ok().json();
    assert_eq!(
        [&agents[0]["name"], &agents[1]["name"], &agents[2]],
        [&json!("agent"), &json!("gemini"), &Value::Null]
    );
    machine.user("echo another-secret > shop/secret.txt").await.ok();
    machine.go_live(&flags).await.exits(2);

    machine.user("countersign init second; cd second; countersign agent add other").await.ok();
    machine.user("cd second; countersign go-live --yes").await.exits(2).says("another shop");
    machine.user("cd second; countersign agent revoke other").await.ok();
}

#[tokio::test]
#[ignore = "needs root, sudo and systemd-analyze, on Linux"]
async fn as_root_it_names_what_would_leave_the_agent_a_way_in() {
    let machine = Machine::with_rehearsed_shop().await;
    let flags = format!("--yes --webhook-url {}", machine.shop.inbox.url);
    machine.root("cd shop; countersign go-live --yes").await.exits(2).says("root");
    let own_server = "[upstreams.bank]\ncommand = [\"node\", \"bank.js\"]";
    machine
        .user(&format!(
            "cd shop; touch bank.js; cp gateway.toml plain; echo '{own_server}' >> gateway.toml"
        ))
        .await
        .ok();
    machine.go_live(&flags).await.exits(2).says("bank.js");
    machine
        .user(&format!("mv shop/plain shop/gateway.toml; echo 'export KEY={SECRET}' >> .bashrc"))
        .await
        .ok();
    machine.go_live(&flags).await.exits(1).says(".bashrc holds one");
}

#[tokio::test]
#[ignore = "needs root, sudo, systemd-analyze and PostgreSQL, on Linux"]
async fn as_root_a_shop_on_stripe_and_postgres_goes_live_with_its_ledger_in_place() {
    let machine = Machine::with_rehearsed_shop().await;
    let cluster = Cluster::new().await;
    let stripe = Simulator::start("stripe", &machine.shop.path("")).await;
    let config = format!(
        "[store]\nurl = {{ file = \"database\" }}\n[upstreams.stripe]\nprofile = \"stripe\"\n\
         environment = \"simulator\"\nurl = \"{0}/mcp\"\napi_url = \"{0}\"\n{1}{BANDS}",
        stripe.url, machine.shop.channels
    );
    let files = format!("echo '{config}' > gateway.toml; echo '{}' > database", cluster.url());
    let rehearse = "countersign agent add probe; countersign agent revoke probe";
    machine
        .user(&format!("mkdir eu; cd eu; {files}; echo sk_live_of_this_test > key; {rehearse}"))
        .await
        .ok();

    let flags =
        format!("--yes --name countersign-eu --address {} --stripe-key-file key", machine.address);
    machine
        .user(&format!("cd eu; countersign go-live {flags}; test ! -e database; test ! -e key"))
        .await
        .ok();
    let key = machine.user("cat eu/agent-agent.key").await.ok().out;
    let agent = WebClient::stateless(&format!("http://{}/mcp", machine.address), key.trim());
    let refund = json!({"stripe_api_operation_id": "PostRefunds", "parameters": {"charge": "ch_chair", "amount": 1500}});
    agent.call("stripe_api_write", refund).await.is("confirmed");
    assert_eq!(stripe.refunds().await, ["15.00"]);
    assert_eq!(
        machine.root("countersign-eu-admin verify-log --json").await.ok().json()["keyed"],
        true
    );
}
