//! The part of `go-live` that runs as root. Each step can be taken again, so a run that broke off
//! is finished by the next.

use std::{
    collections::BTreeMap,
    fs::{self, Permissions},
    io::{Read, Write},
    os::unix::fs::{PermissionsExt, chown, symlink},
    path::Path,
    process::Stdio,
    sync::Arc,
};

use anyhow::{Context, bail, ensure};
use tempfile::NamedTempFile;
use tokio::process::Command;
use uzers::{User, os::unix::UserExt};

use super::{
    order::{Order, Receipt},
    service::{
        AUDIT_KEY_FILE, HAS_LAUNCHD, PUBLIC_KEY_FILE, SIGNING_KEY_FILE, SYSTEM_PATH, Service,
    },
};
use crate::config::Config;
use crate::domain::{Head, Policy};
use crate::inbound::cli::{
    progress::while_working,
    terminal::{say, warn},
};
use crate::ledger::{Ledger, Location, Opening, WriterThread};

const MAX_ORDER_BYTES: u64 = 64 << 20;

struct Installer {
    order: Order,
    user: User,
}

pub async fn run() -> anyhow::Result<()> {
    let order: Order = serde_json::from_reader(std::io::stdin().take(MAX_ORDER_BYTES))?;
    let service = order.service.clone();
    super::service_name(&service.name)?;
    ensure!(
        order.files.keys().all(|name| !name.contains('/')),
        "a setting's name has a folder in it"
    );
    // A run whose user was killed goes on as root, and two at once would revoke each other's keys.
    let turn = fs::File::create(format!("/var/run/{}-install.lock", service.name))?;
    turn.lock()?;
    service.check_is_for(&order.shop)?;
    let must_move = match &order.ledger {
        Some(old) => must_move(old, &service.ledger()).await?,
        None => false,
    };

    let installer = Installer { user: service_user(&service).await?, order };
    if !installer.order.files.is_empty() {
        installer.write_files().await?;
        installer.take_ledger(must_move).await?;
        installer.as_service(&["seal"]).await?;
        warn("Sealed the ledger. Trying the whole set-up as the service's user.");
        while_working("Seconds spent", installer.as_service(&["check"])).await?;
    } else if must_move {
        bail!(
            "the service has no ledger\nhelp: restore it, or remove {}",
            service.definition().display()
        );
    }
    let keys = installer.make_agent_keys().await?;
    start(&service).await?;
    let public_key = fs::read_to_string(service.setting(PUBLIC_KEY_FILE)).ok();
    say!("{}", serde_json::to_string(&Receipt { keys, public_key })?);
    Ok(())
}

/// It fails if the service has a ledger that lacks the shop's history, which is about to be deleted.
async fn must_move(old: &Path, new: &Path) -> anyhow::Result<bool> {
    let (old_ledger, _old_thread) = open(old)?;
    let Head { seq, hash } = old_ledger.queries.head().await?;
    if seq == 0 || !new.exists() {
        return Ok(seq > 0);
    }
    let (new_ledger, _new_thread) = open(new)?;
    if new_ledger.queries.head().await?.seq == 0 {
        return Ok(true);
    }
    let entry = new_ledger.queries.entries(None).after(seq - 1).next().await?;
    ensure!(
        entry.is_some_and(|entry| entry.hash == hash),
        "{} is another ledger than {}\nhelp: give this shop another --name and --address",
        new.display(),
        old.display()
    );
    Ok(false)
}

fn open(path: &Path) -> anyhow::Result<(Ledger, WriterThread)> {
    let policy = Arc::new(Policy::new(Vec::new(), Vec::new()));
    Ok(Ledger::open(Location::File(path.to_owned()), Opening::default(), policy)?)
}

async fn service_user(service: &Service) -> anyhow::Result<User> {
    let name = &service.name;
    let [home, ..] = service.own_folders();
    if uzers::get_user_by_name(name).is_none() {
        let home = home.to_string_lossy();
        if HAS_LAUNCHD {
            add_macos_user(name, &home).await?;
        } else {
            let options =
                ["--system", "--user-group", "--no-create-home", "--shell", "/usr/sbin/nologin"];
            output(system("useradd").args(options).args(["--home-dir", &home, name])).await?;
        }
        warn(&format!("Made the user {name}."));
    }
    let user = uzers::get_user_by_name(name).with_context(|| format!("there is no user {name}"))?;
    ensure!(
        user.home_dir() == home,
        "the user {name} is someone else's\nhelp: choose another --name"
    );
    Ok(user)
}

/// macOS has no one command for a user and a group that nobody can log in as.
async fn add_macos_user(name: &str, home: &str) -> anyhow::Result<()> {
    let is_free =
        |id: &u32| uzers::get_user_by_uid(*id).is_none() && uzers::get_group_by_gid(*id).is_none();
    let id = (400..500).find(is_free).context("no id for a system user is free")?.to_string();
    let (group, user) = (format!("/Groups/{name}"), format!("/Users/{name}"));
    for (record, key, value) in [
        (&group, "PrimaryGroupID", &*id),
        (&user, "PrimaryGroupID", &id),
        (&user, "NFSHomeDirectory", home),
        (&user, "UserShell", "/usr/bin/false"),
        (&user, "UniqueID", &id),
    ] {
        output(system("dscl").args([".", "-create", record, key, value])).await?;
    }
    Ok(())
}

impl Installer {
    async fn write_files(&self) -> anyhow::Result<()> {
        let service = &self.order.service;
        let group = self.user.primary_group_id();
        make_folder(&service.program().with_file_name(""), 0o755, 0, 0)?;
        write(&service.program(), &fs::read(std::env::current_exe()?)?, 0o755, 0)?;
        write(&service.admin_script(), service.admin_script_text().as_bytes(), 0o755, 0)?;
        let command = Path::new("/usr/local/bin").join(service.admin_command());
        if !command.is_symlink() {
            fs::create_dir_all(command.with_file_name(""))?;
            symlink(service.admin_script(), command)?;
        }
        for folder in service.own_folders() {
            make_folder(&folder, 0o700, self.user.uid(), group)?;
        }
        make_folder(&service.settings_folder(), 0o750, 0, group)?;
        let shop = self.order.shop.as_os_str().as_encoded_bytes();
        write(&service.shop_note(), shop, 0o644, 0)?;
        for (name, text) in &self.order.files {
            write(&service.setting(name), text.as_bytes(), 0o640, group)?;
        }
        warn(&format!("Put the rules and the secrets in {}.", service.settings_folder().display()));
        self.make_key(AUDIT_KEY_FILE, &["keygen", "--audit"]).await?;
        if let Some(public_key) = self.make_key(SIGNING_KEY_FILE, &["keygen"]).await? {
            write(&service.setting(PUBLIC_KEY_FILE), public_key.as_bytes(), 0o640, group)?;
        }
        Ok(())
    }

    /// Makes a key that the settings name and lack. It is made here, so that the agent's user never has it.
    async fn make_key(&self, name: &str, keygen: &[&str]) -> anyhow::Result<Option<String>> {
        let service = &self.order.service;
        let path = service.setting(name);
        let is_named = fs::read_to_string(service.config())?.contains(&format!("\"{name}\""));
        if !is_named {
            return Ok(None);
        }
        let printed = match path.exists() {
            true => None,
            false => Some(output(self.as_root().args(keygen).arg(&path)).await?),
        };
        chown(&path, Some(0), Some(self.user.primary_group_id()))?;
        fs::set_permissions(&path, Permissions::from_mode(0o640))?;
        Ok(printed)
    }

    /// The move retires the old ledger before the new one takes a write, so there is never more than one.
    async fn take_ledger(&self, must_move: bool) -> anyhow::Result<()> {
        let service = &self.order.service;
        let is_a_file = matches!(Config::load(&service.config())?.location()?, Location::File(_));
        let mut moved = Ok(String::new());
        if let Some(old) = self.order.ledger.as_ref().filter(|_| must_move) {
            moved = while_working(
                "Seconds spent",
                output(self.as_root().arg("migrate-store").arg(old)),
            )
            .await;
        }
        let owner = format!("{}:{}", self.user.uid(), self.user.primary_group_id());
        output(system("chown").args(["-R", &owner]).args(service.own_folders())).await?;
        moved?;
        if is_a_file {
            self.as_service(&["init", "--ledger"]).await?;
            warn(&format!("The ledger is now {}.", service.ledger().display()));
        }
        Ok(())
    }

    /// A key whose file was never written, or has been lost, is replaced.
    async fn make_agent_keys(&self) -> anyhow::Result<BTreeMap<String, String>> {
        let mut keys = BTreeMap::new();
        for agent in &self.order.agents {
            let add = ["agent", "add", "--", agent];
            let key = match self.as_service(&add).await {
                Ok(key) => key,
                Err(_) => {
                    self.as_service(&["agent", "revoke", "--", agent]).await?;
                    self.as_service(&add).await?
                }
            };
            keys.insert(agent.clone(), key);
        }
        Ok(keys)
    }

    fn as_root(&self) -> Command {
        let mut command = system(self.order.service.program());
        command.envs(self.order.service.variables());
        command
    }

    async fn as_service(&self, arguments: &[&str]) -> anyhow::Result<String> {
        let mut command = system(self.order.service.admin_script());
        let npm_settings = self.order.npm_settings.iter();
        command
            .envs(npm_settings.filter(|(name, _)| name.to_lowercase().starts_with("npm_config_")));
        output(command.uid(self.user.uid()).gid(self.user.primary_group_id()).args(arguments)).await
    }
}

/// The definition is written last, so its presence shows that all before it is done.
async fn start(service: &Service) -> anyhow::Result<()> {
    let (name, definition) = (&service.name, service.definition());
    if !definition.exists() {
        write(&definition, service.definition_text().as_bytes(), 0o644, 0)?;
    }
    if !HAS_LAUNCHD {
        output(system("systemctl").arg("daemon-reload")).await?;
        output(system("systemctl").args(["enable", "--now", name])).await?;
    } else if output(system("launchctl").args(["print", &format!("system/{name}")])).await.is_err()
    {
        output(system("launchctl").args(["bootstrap", "system"]).arg(definition)).await?;
    }
    warn(&format!("Started the service {name}."));
    Ok(())
}

/// A command that gets nothing from the user's environment but their name, for the log.
fn system(program: impl AsRef<std::ffi::OsStr>) -> Command {
    let mut command = Command::new(program);
    command.env_clear().env("PATH", SYSTEM_PATH).current_dir("/").stdin(Stdio::null());
    command.envs(std::env::var_os("SUDO_USER").map(|user| ("SUDO_USER", user)));
    command
}

async fn output(command: &mut Command) -> anyhow::Result<String> {
    let program = command.as_std().get_program().display().to_string();
    let output = command.output().await.with_context(|| format!("cannot run {program}"))?;
    let first = command.as_std().get_args().next().unwrap_or_default().display();
    let said = String::from_utf8_lossy(&output.stderr);
    ensure!(output.status.success(), "`{program} {first}` failed:\n{}", said.trim_end());
    Ok(String::from_utf8_lossy(&output.stdout).trim().to_owned())
}

fn make_folder(path: &Path, mode: u32, owner: u32, group: u32) -> anyhow::Result<()> {
    fs::create_dir_all(path)
        .and_then(|()| chown(path, Some(owner), Some(group)))
        .and_then(|()| fs::set_permissions(path, Permissions::from_mode(mode)))
        .with_context(|| format!("cannot make {}", path.display()))
}

/// Replaces a file in one step. Nobody but root can read it before it has its group and its mode.
fn write(path: &Path, contents: &[u8], mode: u32, group: u32) -> anyhow::Result<()> {
    let written = || {
        let mut file = NamedTempFile::new_in(path.with_file_name(""))?;
        file.write_all(contents)?;
        chown(&file, Some(0), Some(group))?;
        file.as_file().set_permissions(Permissions::from_mode(mode))?;
        file.as_file().sync_all()?;
        file.persist(path)?;
        fs::File::open(path.with_file_name(""))?.sync_all()
    };
    written().with_context(|| format!("cannot write {}", path.display()))
}
