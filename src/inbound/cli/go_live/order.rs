//! What `go-live` asks of root, and what it gets back. Secrets go through a pipe, and never in arguments.

use std::{collections::BTreeMap, path::PathBuf, process::Stdio};

use anyhow::{Context, ensure};
use serde::{Deserialize, Serialize};
use tokio::{io::AsyncWriteExt, process::Command};

use super::service::Service;

#[derive(Serialize, Deserialize)]
pub struct Order {
    pub service: Service,
    /// The rehearsed `gateway.toml`. A service belongs to one shop.
    pub shop: PathBuf,
    /// The files of the service's settings, by name. There are none if it has been installed before.
    pub files: BTreeMap<String, String>,
    /// The SQLite ledger that is to move.
    pub ledger: Option<PathBuf>,
    /// What npm needs in order to install PayPal's server.
    pub npm_settings: BTreeMap<String, String>,
    /// The agents that need a new key.
    pub agents: Vec<String>,
}

#[derive(Serialize, Deserialize)]
pub struct Receipt {
    /// The new key of each agent.
    pub keys: BTreeMap<String, String>,
    pub public_key: Option<String>,
}

impl Order {
    pub async fn send(&self) -> anyhow::Result<Receipt> {
        // With -k, sudo does not remember the password, so the agent cannot use it next.
        let mut sudo = Command::new("sudo");
        sudo.args(["-k", "--"]).arg(std::env::current_exe()?).arg("install-service");
        let started = sudo.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn();
        let mut sudo = started.context("cannot run sudo, which the installation needs")?;
        if let Some(mut input) = sudo.stdin.take() {
            // If sudo has refused, its exit status says so.
            let _ = input.write_all(&serde_json::to_vec(self)?).await;
        }
        let output = sudo.wait_with_output().await?;
        ensure!(
            output.status.success(),
            "the installation did not finish, and the ledger is whole\n\
             help: mend what is named above, and run `countersign go-live` again"
        );
        serde_json::from_slice(&output.stdout).context("the installation's answer cannot be read")
    }
}
