//! What a rehearsed shop has that its agent must no longer reach, and the proof that it cannot.

use std::{
    fs::{self, File},
    io::ErrorKind,
    os::unix::fs::symlink,
    path::{Path, PathBuf},
    process::Stdio,
};

use anyhow::{Context, ensure};
use clap::ValueEnum;
use tokio::process::Command;

use super::{machine::can_change, secrets::each_secret, service::Service};
use crate::config::{Config, Setting};
use crate::inbound::cli::{
    setup::{answers::Answers, clients::ClientName},
    terminal::{heading, say, warn},
};
use crate::ledger::Location;

/// This lists the files that flags have named, for a later run that is not given those flags.
const NOTE_FILE: &str = ".go-live-files";
/// A shorter secret would turn up in files by chance.
const MIN_SECRET_BYTES: usize = 12;
const MAX_SEARCHED_BYTES: u64 = 64 << 20;
/// A member of one of these can become root with no password.
const ROOT_GROUPS: [&str; 3] = ["docker", "lxd", "disk"];

#[derive(Default)]
pub struct Leftovers {
    /// The SQLite ledger, if it is still there.
    pub ledger: Option<PathBuf>,
    /// The files with secrets in the shop's folder, and the copies of clients' files.
    pub doomed: Vec<PathBuf>,
    /// Other programs may use the files that lie elsewhere, so those are only reported.
    elsewhere: Vec<PathBuf>,
    variables: Vec<String>,
}

impl Leftovers {
    pub fn of(
        config: &Config,
        answers: &Answers,
        clients: impl Iterator<Item = ClientName>,
    ) -> anyhow::Result<Self> {
        let note = fs::read(config.folder.join(NOTE_FILE)).unwrap_or_default();
        let mut files: Vec<PathBuf> = serde_json::from_slice(&note).unwrap_or_default();
        files.extend(answers.files().cloned());
        let mut variables = vec!["COUNTERSIGN_AUDIT_KEY".to_owned()];
        each_secret(&mut config.source.text.parse()?, &mut |_, setting| {
            match setting {
                Setting::File { file } => files.push(config.folder.join(file)),
                Setting::Env { env } => variables.push(env.clone()),
                Setting::Literal(_) => {}
            }
            None
        });
        variables.retain(|name| std::env::var_os(name).is_some_and(|value| !value.is_empty()));
        let mut files = Vec::from_iter(
            files.iter().filter_map(|file| file.canonicalize().ok()).filter(|file| file.is_file()),
        );
        files.sort();
        files.dedup();
        let folder = config.folder.canonicalize()?;
        let (mut doomed, elsewhere): (Vec<_>, _) =
            files.into_iter().partition(|file| file.starts_with(&folder));
        doomed.extend(clients.flat_map(ClientName::backups));
        // A database's address may be a secret that an earlier run has removed already.
        let ledger = match config.location() {
            Ok(Location::File(path)) => Some(path).filter(|path| path.exists()),
            _ => None,
        };
        Ok(Self { ledger, doomed, elsewhere, variables })
    }

    pub fn note_for_later(&self, shop: &Path) -> anyhow::Result<()> {
        let files = Vec::from_iter(self.doomed.iter().chain(&self.elsewhere));
        Ok(fs::write(shop.with_file_name(NOTE_FILE), serde_json::to_vec(&files)?)?)
    }

    /// The link in place of `gateway.toml` comes last, since it shows that all is done.
    pub fn remove(&self, shop: &Path, service: &Service) -> anyhow::Result<()> {
        let ends = ["-wal", "-shm", ""];
        let ledger = self
            .ledger
            .iter()
            .flat_map(|path| ends.map(|end| format!("{}{end}", path.display()).into()));
        let note = shop.with_file_name(NOTE_FILE);
        for path in
            self.doomed.iter().cloned().chain(ledger).chain([note]).filter(|path| path.exists())
        {
            fs::remove_file(&path).with_context(|| format!("cannot remove {}", path.display()))?;
        }
        let link = shop.with_file_name(".gateway.toml.link");
        let _ = fs::remove_file(&link);
        symlink(service.config(), &link)
            .and_then(|()| fs::rename(&link, shop))
            .with_context(|| format!("cannot replace {}", shop.display()))
    }

    /// Tries, as this user, what their agent would try.
    pub async fn prove(
        &self,
        shop: &Path,
        service: &Service,
        secrets: &[String],
    ) -> anyhow::Result<()> {
        say!("\n{}", heading("What your agent would try"));
        let is_closed = |path: &Path| {
            File::open(path).is_err_and(|it| it.kind() == ErrorKind::PermissionDenied)
        };
        let [home, state, _] = service.own_folders();
        let closed = [service.settings_folder(), service.config(), home, service.ledger(), state];
        let fixed =
            [service.program(), service.admin_script(), service.definition(), service.config()];
        let mut trials = vec![
            (
                "It cannot read the secrets, the rules or the ledger",
                Vec::from_iter(closed.iter().filter(|it| !is_closed(it)).map(|it| {
                    format!("you can read {}; leave the group {}", it.display(), service.name)
                })),
            ),
            (
                "It cannot change the service",
                Vec::from_iter(fixed.iter().filter(|it| can_change(it)).map(|it| {
                    format!("you can change {}; give it and its folders to root", it.display())
                })),
            ),
            ("It cannot become root", ways_to_root(service).await),
        ];
        if !secrets.is_empty() {
            trials.push(("It finds no secret in the shop's folder, your home folder's own files or your clients'", self.copies(shop, secrets)));
        }
        for (claim, faults) in &trials {
            say!("{:8}{claim}", if faults.is_empty() { "ok" } else { "FAILED" });
            for fault in faults {
                say!("        {fault}");
            }
        }
        if secrets.is_empty() {
            say!(
                "{:8}Copies of the secrets were not searched for, since this run does not have them",
                "-"
            );
        }
        if !self.variables.is_empty() {
            warn(&format!(
                "warning: this shell has secrets in {}. Take them out of whatever sets them, and restart the client.",
                self.variables.join(", ")
            ));
        }
        ensure!(
            trials.iter().all(|(_, faults)| faults.is_empty()),
            "the service is live, but your agent could get round it\nhelp: mend what has failed before you start the client"
        );
        Ok(())
    }

    fn copies(&self, shop: &Path, secrets: &[String]) -> Vec<String> {
        let folders = [Some(shop.with_file_name("")), dirs::home_dir()];
        let listed =
            folders.iter().flatten().flat_map(fs::read_dir).flatten().flatten().map(|it| it.path());
        let of_clients = ClientName::value_variants().iter().filter_map(|client| client.own_file());
        let mut files =
            Vec::from_iter(listed.chain(of_clients).chain(self.elsewhere.iter().cloned()));
        files.sort();
        files.dedup();
        files.retain(|file| {
            let is_small =
                file.metadata().is_ok_and(|it| it.is_file() && it.len() <= MAX_SEARCHED_BYTES);
            let bytes = if is_small { fs::read(file).unwrap_or_default() } else { Vec::new() };
            let text = String::from_utf8_lossy(&bytes);
            secrets.iter().any(|secret| secret.len() >= MIN_SECRET_BYTES && text.contains(secret))
        });
        files.iter().map(|file| format!("{} holds one; remove it there", file.display())).collect()
    }
}

async fn ways_to_root(service: &Service) -> Vec<String> {
    let sudo = async |arguments: &[&str]| {
        let ran = Command::new("sudo").args(arguments).stdin(Stdio::null()).output().await;
        ran.is_ok_and(|ran| ran.status.success())
    };
    // This ends the minutes for which sudo remembers a password.
    sudo(&["-k"]).await;
    let mut ways = Vec::new();
    let admin = service.admin_script().display().to_string();
    if sudo(&["-n", "true"]).await || sudo(&["-n", "-u", &service.name, &admin, "--version"]).await
    {
        ways.push(
            "sudo asks you for no password; make it ask, or run the agent as another user"
                .to_owned(),
        );
    }
    let groups = uzers::group_access_list().unwrap_or_default();
    let names = groups.iter().filter_map(|group| group.name().to_str());
    ways.extend(names.filter(|name| ROOT_GROUPS.contains(name)).map(|name| {
        format!("the group {name} is as good as root; leave it, or run the agent as another user")
    }));
    ways
}
