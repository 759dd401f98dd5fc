//! Where a service's files are, and the text of those that start it.

use std::{
    collections::BTreeMap,
    fs,
    net::SocketAddr,
    path::{Path, PathBuf},
};

use reqwest::StatusCode;
use serde::{Deserialize, Serialize};

use crate::domain::Problem;
use crate::system::http::{self, Address};

const UNIT: &str = include_str!("../../../../deploy/countersign.service");
/// A service finds its programs only here.
pub const SYSTEM_PATH: &str = "/usr/local/bin:/usr/bin:/bin:/usr/sbin:/sbin";
pub const CONFIG_FILE: &str = "gateway.toml";
pub const AUDIT_KEY_FILE: &str = "audit.key";
pub const SIGNING_KEY_FILE: &str = "signing.key";
pub const PUBLIC_KEY_FILE: &str = "signing.pub";
pub const HAS_LAUNCHD: bool = cfg!(target_os = "macos");

#[derive(Clone, Serialize, Deserialize)]
pub struct Service {
    /// It names the user and the folders too.
    pub name: String,
    pub address: SocketAddr,
}

impl Service {
    /// The name of the service to whose configuration a shop's own now leads.
    pub fn linked_from(shop: &Path) -> Option<String> {
        let target = fs::read_link(shop).ok()?;
        let name = target.to_str()?.strip_prefix("/etc/")?.strip_suffix("/gateway.toml")?;
        Some(name.to_owned()).filter(|name| name.starts_with("countersign"))
    }

    /// The service of this name, with the address that it was installed with.
    pub fn installed(name: &str) -> Option<Self> {
        let service = Self { name: name.to_owned(), address: ([0, 0, 0, 0], 0).into() };
        let definition = fs::read_to_string(service.definition()).ok()?;
        let mut words = definition.split([' ', '\n', '<', '>']);
        Some(Self { address: words.find_map(|word| word.parse().ok())?, ..service })
    }

    pub fn settings_folder(&self) -> PathBuf {
        format!("/etc/{}", self.name).into()
    }

    pub fn setting(&self, file: &str) -> PathBuf {
        self.settings_folder().join(file)
    }

    pub fn config(&self) -> PathBuf {
        self.setting(CONFIG_FILE)
    }

    /// The folders that it writes in: for the ledger, for the kept head, and for PayPal's server.
    pub fn own_folders(&self) -> [PathBuf; 3] {
        let name = &self.name;
        [format!("/var/lib/{name}"), format!("/var/lib/{name}-state"), format!("/var/cache/{name}")]
            .map(PathBuf::from)
    }

    pub fn ledger(&self) -> PathBuf {
        let [home, ..] = self.own_folders();
        home.join("countersign.db")
    }

    pub fn program(&self) -> PathBuf {
        format!("/opt/{}/countersign", self.name).into()
    }

    pub fn admin_script(&self) -> PathBuf {
        self.program().with_file_name("admin")
    }

    /// This file names the shop that the service was made from.
    pub fn shop_note(&self) -> PathBuf {
        self.program().with_file_name("shop")
    }

    pub fn check_is_for(&self, shop: &Path) -> Result<(), Problem> {
        let is_taken =
            [self.shop_note(), self.definition(), self.config()].iter().any(|it| it.exists());
        if is_taken && fs::read_to_string(self.shop_note()).ok().as_deref() != shop.to_str() {
            let cause = format!("the service {} belongs to another shop", self.name);
            return Err(Problem::new(cause, "give this one another --name and --address"));
        }
        Ok(())
    }

    pub fn admin_command(&self) -> String {
        format!("{}-admin", self.name)
    }

    /// The systemd unit, or launchd's property list.
    pub fn definition(&self) -> PathBuf {
        match HAS_LAUNCHD {
            true => format!("/Library/LaunchDaemons/{}.plist", self.name).into(),
            false => format!("/etc/systemd/system/{}.service", self.name).into(),
        }
    }

    pub fn url(&self) -> String {
        format!("http://{}", self.address)
    }

    /// What it answers at this path, if it answers.
    pub async fn status_of(&self, path: &str, key: Option<&str>) -> Option<StatusCode> {
        let url: Address = self.url().parse().ok()?;
        let mut request = http::client(&url).ok()?.get(format!("{url}{path}"));
        if let Some(key) = key {
            request = request.bearer_auth(key);
        }
        Some(request.send().await.ok()?.status())
    }

    pub async fn is_ready(&self) -> bool {
        self.status_of("/readyz", None).await.is_some_and(|status| status.is_success())
    }

    pub fn where_it_logs(&self) -> String {
        match HAS_LAUNCHD {
            true => format!("sudo tail {}", self.log_file().display()),
            false => format!("sudo journalctl -u {}", self.name),
        }
    }

    fn log_file(&self) -> PathBuf {
        self.ledger().with_file_name("gateway.log")
    }

    /// The variables that lead any command to the service's files.
    pub fn variables(&self) -> [(&'static str, PathBuf); 4] {
        let [home, state, cache] = self.own_folders();
        [
            ("COUNTERSIGN_CONFIG", self.config()),
            ("COUNTERSIGN_STATE_DIR", state),
            ("COUNTERSIGN_CACHE", cache),
            ("HOME", home),
        ]
    }

    pub fn definition_text(&self) -> String {
        if HAS_LAUNCHD { self.property_list() } else { self.unit() }
    }

    fn unit(&self) -> String {
        let line = |line: &str| match line.starts_with("ExecStart=") {
            true => {
                format!("ExecStart={} serve --http {}\n", self.program().display(), self.address)
            }
            false => format!("{}\n", line.replace("countersign", &self.name)),
        };
        UNIT.lines().map(line).collect()
    }

    fn property_list(&self) -> String {
        let Self { name, address } = self;
        let (script, log) = (self.admin_script(), self.log_file());
        format!(
            r#"<?xml version="1.0" encoding="UTF-8"?>
<!DOCTYPE plist PUBLIC "-//Apple//DTD PLIST 1.0//EN" "http://www.apple.com/DTDs/PropertyList-1.0.dtd">
<plist version="1.0">
<dict>
  <key>Label</key><string>{name}</string>
  <key>UserName</key><string>{name}</string>
  <key>GroupName</key><string>{name}</string>
  <key>ProgramArguments</key>
  <array><string>{}</string><string>serve</string><string>--http</string><string>{address}</string></array>
  <key>KeepAlive</key><true/>
  <key>ExitTimeOut</key><integer>90</integer>
  <key>StandardErrorPath</key><string>{}</string>
</dict>
</plist>
"#,
            script.display(),
            log.display()
        )
    }

    /// A script that runs any command as the service would.
    pub fn admin_script_text(&self) -> String {
        let name = &self.name;
        let exports =
            self.variables().map(|(variable, path)| format!("{variable}={}\n", path.display()));
        format!(
            "#!/bin/sh\n\
             # Runs a Countersign command on the live shop, as the service's own user.\n\
             set -e\n\
             [ \"$(id -un)\" = {name} ] || exec sudo -k -u {name} {} \"$@\"\n\
             umask 077\n\
             set -a\n\
             PATH={SYSTEM_PATH}\n\
             {}\
             . {}\n\
             exec {} \"$@\"\n",
            self.admin_script().display(),
            exports.concat(),
            self.setting("environment").display(),
            self.program().display(),
        )
    }
}

/// Both systemd and a shell read this form. No value may hold a quote or a line break.
pub fn environment_text(variables: &BTreeMap<String, String>) -> String {
    variables.iter().map(|(name, value)| format!("{name}='{value}'\n")).collect()
}
