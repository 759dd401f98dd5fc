//! Starts what is measured: the echo upstream by itself, behind the peer, and behind the gateway.

use std::{fs, path::Path, process::Stdio};

use serde_json::json;
use tempfile::TempDir;
use tokio::{
    io::{AsyncBufReadExt, BufReader},
    process::{Child, Command},
};

use crate::client::Client;

pub const SCRATCH: &str = env!("CARGO_TARGET_TMPDIR");
const PEER_ROOT: &str = concat!(env!("CARGO_TARGET_TMPDIR"), "/../tools/peer");
const PROFILE: &str = r#"
[[tools]]
name = ["echo", "hang"]
access = "read"
[[tools]]
name = ["pay", "hold"]
access = "write"
target = "payment"
amount = { value = "amount" }
"#;
const POLICY: &str = r#"
profile = "profile.toml"
currency = "USD"
[[rules]]
tool = "echo"
action = "allow"
[[rules]]
tool = "pay"
allow_up_to = "25.00 USD"
refuse_above = "500.00 USD"
[[budgets]]
tool = "pay"
per = "agent"
window = "24h"
amount = "100000000.00 USD"
[limits]
calls_per_minute = "off"
held_per_agent = "off"
breaker = "off"
"#;

/// A gateway's folder, with a keyed ledger that starts empty.
pub struct Rig {
    folder: TempDir,
    pub env: Vec<(&'static str, String)>,
}

impl Rig {
    pub fn new() -> Self {
        let (folder, command) =
            (tempfile::tempdir_in(SCRATCH).unwrap(), json!([own_path(), "echo"]));
        fs::write(folder.path().join("profile.toml"), PROFILE).unwrap();
        fs::write(
            folder.path().join("gateway.toml"),
            format!("[upstreams.echo]\nenvironment = \"sandbox\"\ncommand = {command}{POLICY}"),
        )
        .unwrap();
        Self { folder, env: Vec::new() }
    }

    pub fn path(&self, name: &str) -> std::path::PathBuf {
        self.folder.path().join(name)
    }

    pub fn edit(&self, change: impl FnOnce(String) -> String) {
        let path = self.path("gateway.toml");
        fs::write(&path, change(fs::read_to_string(&path).unwrap())).unwrap();
    }

    /// `COUNTERSIGN_BINARY` measures another build.
    pub fn command(&self, arguments: &[&str]) -> Command {
        let binary =
            std::env::var("COUNTERSIGN_BINARY").unwrap_or(env!("CARGO_BIN_EXE_countersign").into());
        let mut command = Command::new(binary);
        command.args(arguments).env_remove("COUNTERSIGN_CONFIG").envs(self.env.iter().cloned());
        command
            .env("COUNTERSIGN_AUDIT_KEY", "an-audit-key-for-the-benchmark")
            .env("COUNTERSIGN_STATE_DIR", self.path("state"))
            .env("COUNTERSIGN_LOG", "error");
        command.current_dir(self.folder.path()).kill_on_drop(true);
        command
    }

    pub async fn over_stdio(&self) -> Client {
        Client::over_stdio(&mut self.command(&["serve"])).await
    }

    pub async fn over_http(&self, has_session: bool) -> Client {
        let mut process = self
            .command(&["serve", "--http", "127.0.0.1:0", "--agent", "agent"])
            .stdout(Stdio::piped())
            .spawn()
            .unwrap();
        let url = BufReader::new(process.stdout.take().unwrap())
            .lines()
            .next_line()
            .await
            .unwrap()
            .unwrap();
        Client::over_http(process, &url, has_session).await
    }

    /// The peer has no stdio front, and in this build no stateless one.
    pub async fn peer(&self) -> Client {
        let program = Path::new(PEER_ROOT).join("bin/mcp-proxy");
        if !program.exists() {
            let install = [
                "install",
                "mcp-proxy@0.6.0",
                "--locked",
                "--no-default-features",
                "--root",
                PEER_ROOT,
            ];
            assert!(Command::new(env!("CARGO")).args(install).status().await.unwrap().success());
        }
        let port = std::net::TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port();
        let config = format!(
            "[proxy]\nname = \"peer\"\n[proxy.listen]\nhost = \"127.0.0.1\"\nport = {port}\n[observability]\nlog_level = \"error\"\n\
             [[backends]]\nname = \"echo\"\ntransport = \"stdio\"\ncommand = {}\nargs = [\"echo\"]\n",
            json!(own_path())
        );
        fs::write(self.folder.path().join("proxy.toml"), config).unwrap();
        let mut command = Command::new(program);
        let process = command
            .current_dir(self.folder.path())
            .env_remove("RUST_LOG")
            .stdout(Stdio::null())
            .kill_on_drop(true)
            .spawn();
        Client::over_http(process.unwrap(), &format!("http://127.0.0.1:{port}/"), true).await
    }
}

pub async fn direct() -> Client {
    Client::over_stdio(Command::new(own_path()).arg("echo").kill_on_drop(true)).await
}

/// The most that it has had resident, without its children. `None` once it has ended.
pub fn peak_megabytes(process: &Child) -> Option<f64> {
    let status = fs::read_to_string(format!("/proc/{}/status", process.id()?)).ok()?;
    let kibibytes: f64 = status.split("VmHWM:").nth(1)?.split_whitespace().next()?.parse().ok()?;
    Some(kibibytes * 1024.0 / 1e6)
}

fn own_path() -> std::path::PathBuf {
    std::env::current_exe().unwrap()
}
