//! Looks at what a service would rest on, before anything is changed.

use std::{
    collections::BTreeMap,
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
    process::Stdio,
};

use anyhow::ensure;
use rustix::fs::{Access, access};
use tokio::process::Command;

use super::service::{HAS_LAUNCHD, SYSTEM_PATH, Service};
use crate::config::{Config, ConfigError, Setting, UpstreamConfig};
use crate::domain::Environment;
use crate::inbound::cli::{Context, setup::provider::ProviderName, usage_error};
use crate::ledger::Location;

const PROXY_VARIABLES: [&str; 6] =
    ["HTTPS_PROXY", "https_proxy", "HTTP_PROXY", "http_proxy", "NO_PROXY", "no_proxy"];
const CERTIFICATE_VARIABLES: [&str; 3] = ["NODE_EXTRA_CA_CERTS", "SSL_CERT_FILE", "SSL_CERT_DIR"];

/// Whether this user, and so their agent, could put something else at this path.
pub fn can_change(path: &Path) -> bool {
    let is_open = |part: &Path| {
        access(part, Access::WRITE_OK).is_ok()
            || part.metadata().is_ok_and(|file| file.uid() == uzers::get_current_uid())
    };
    let real = path.canonicalize().unwrap_or(path.to_owned());
    path.ancestors().chain(real.ancestors()).any(is_open)
}

pub fn check_user() -> anyhow::Result<()> {
    let cause = "this runs as root, and an agent that is root can read any file";
    let fix = "run it without sudo, as the user whom the agent runs as; it calls sudo itself";
    ensure!(uzers::get_current_uid() != 0, usage_error(cause, fix));
    Ok(())
}

pub async fn check_room_for(service: &Service) -> anyhow::Result<()> {
    if !HAS_LAUNCHD {
        let mut systemctl = Command::new("systemctl");
        let asked =
            systemctl.args(["show", "--property=Version"]).stdin(Stdio::null()).output().await;
        let fix = "docs/operate/operations.md says how to run the gateway in a container";
        ensure!(
            asked.is_ok_and(|it| it.status.success()),
            usage_error("systemd is not running on this machine", fix)
        );
    }
    let cause = format!("something else listens on {}", service.address);
    ensure!(
        std::net::TcpListener::bind(service.address).is_ok(),
        usage_error(&cause, "stop it, or choose another --address")
    );
    Ok(())
}

/// Refuses a configuration that would leave the agent a way into the service.
pub fn check_configuration(config: &Config) -> Result<(), ConfigError> {
    for upstream in &config.upstreams {
        if let Some((key, cause, fix)) = fault_in(upstream, &config.folder) {
            let problem = crate::domain::Problem::new(cause, fix);
            return Err(config.source.error_at(&["upstreams", &upstream.name, key], &problem));
        }
    }
    if matches!(config.location()?, Location::Postgres(_)) && !config.store.is_secret() {
        return Err(usage_error(
            "this database takes no password, so the agent could connect to it too",
            "give its user one, and name the URL with { file = \"path\" } under [store]",
        ));
    }
    Ok(())
}

fn fault_in(
    upstream: &UpstreamConfig,
    folder: &Path,
) -> Option<(&'static str, String, &'static str)> {
    if ProviderName::of(upstream).is_none() && upstream.environment() == Environment::Simulator {
        let cause = "go-live asks only for PayPal's and Stripe's credentials, and a service runs no simulator";
        return Some((
            "environment",
            cause.to_owned(),
            "set this upstream's environment and credentials, or remove it",
        ));
    }
    let command = upstream.table.command.as_ref()?;
    let words = command.iter().filter_map(|word| match word {
        Setting::Literal(word) if !word.is_empty() => Some(folder.join(word)),
        _ => None,
    });
    let mut paths = words.chain(upstream.table.cwd.iter().map(|cwd| folder.join(cwd)));
    let open = paths.find(|path| path.exists() && can_change(path))?;
    let cause = format!(
        "you can change {}, so your agent could make the service run its own code",
        open.display()
    );
    Some((
        "command",
        cause,
        "install the server where only root can write, and name it by its whole path",
    ))
}

/// The variables that the service gets from this shell.
pub fn environment(context: &Context, config: &Config) -> anyhow::Result<BTreeMap<String, String>> {
    let is_quotable = |value: &String| !value.contains(['\'', '\n']);
    let read = |name: &str| Some((name.to_owned(), std::env::var(name).ok().filter(is_quotable)?));
    let certificates = CERTIFICATE_VARIABLES.into_iter().filter_map(read);
    let mut variables =
        BTreeMap::from_iter(certificates.filter(|(_, path)| !can_change(Path::new(path))));
    variables.extend(PROXY_VARIABLES.into_iter().filter_map(read));
    if config.upstreams.iter().any(|upstream| upstream.provider() == Some("paypal")) {
        let node = node(context).map(|node| node.display().to_string()).filter(is_quotable);
        let node = node.ok_or_else(|| {
            usage_error(
                "there is no Node.js that you cannot change, so your agent could make the service run its own code",
                "install Node.js 20 or later for all users, or name such a one with --node",
            )
        })?;
        variables.insert("COUNTERSIGN_NODE".to_owned(), node);
    }
    Ok(variables)
}

fn node(context: &Context) -> Option<PathBuf> {
    let of_the_system = std::env::split_paths(SYSTEM_PATH).map(|folder| folder.join("node"));
    let mut candidates = context.toolchain.node().into_iter().chain(of_the_system);
    candidates.find(|node| node.is_file() && !can_change(node))
}

pub fn npm_settings() -> BTreeMap<String, String> {
    let names = ["npm_config_registry", "NPM_CONFIG_REGISTRY"].into_iter();
    names.filter_map(|name| Some((name.to_owned(), std::env::var(name).ok()?))).collect()
}
