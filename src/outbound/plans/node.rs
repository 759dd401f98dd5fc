//! Finds Node.js, and installs a locked npm package that is embedded in the binary.

use std::{
    ffi::OsString,
    fs::{self, File},
    path::{Path, PathBuf},
    time::Duration,
};

use anyhow::{Context, bail};
use tokio::time::{Instant, sleep, timeout};

use crate::outbound::mcp::Program;

const INSTALL_LIMIT: Duration = Duration::from_secs(600);
const PROGRESS_EVERY: Duration = Duration::from_secs(5);
const GET_NODE: &str =
    "install Node.js 20 or later with npm (https://nodejs.org), or name it with --node";

/// Where Node and the installed servers are.
#[derive(Clone, Debug, Default, clap::Args)]
pub struct Toolchain {
    /// The Node.js program [default: the one on PATH]
    #[arg(long, global = true, env = "COUNTERSIGN_NODE", value_name = "PATH")]
    pub node: Option<PathBuf>,
    /// Where servers are installed [default: countersign in your cache folder]
    #[arg(long, global = true, env = "COUNTERSIGN_CACHE", value_name = "DIR")]
    pub cache: Option<PathBuf>,
}

pub struct Package {
    pub name: &'static str,
    pub files: &'static [(&'static str, &'static str)],
}

impl Toolchain {
    pub fn node(&self) -> anyhow::Result<PathBuf> {
        match &self.node {
            Some(node) if node.is_file() => Ok(std::path::absolute(node)?),
            Some(node) => bail!("there is no Node.js at {}; {GET_NODE}", node.display()),
            None => self.find("node").with_context(|| format!("Node.js was not found; {GET_NODE}")),
        }
    }

    pub fn cache(&self) -> anyhow::Result<PathBuf> {
        let cache = self.cache.clone().or_else(|| Some(dirs::cache_dir()?.join("countersign")));
        Ok(std::path::absolute(cache.context("there is no cache folder; name one with --cache")?)?)
    }

    /// Puts the chosen Node's folder first on a child's PATH, so that `npm` and `npx` find it.
    pub fn path_variable(&self) -> Vec<(String, OsString)> {
        let joined = std::env::join_paths(self.search_path()).ok().filter(|_| self.node.is_some());
        joined.map(|path| ("PATH".to_owned(), path)).into_iter().collect()
    }

    /// Returns the package's folder, which exists only once it is complete.
    pub async fn install(&self, package: &Package) -> anyhow::Result<PathBuf> {
        let digest = blake3::hash(serde_json::json!(package.files).to_string().as_bytes()).to_hex();
        let (cache, name) = (self.cache()?, format!("{}-{}", package.name, &digest[..16]));
        let folder = cache.join(&name);
        if folder.is_dir() {
            return Ok(folder);
        }
        self.node()?;
        let unwritable =
            || format!("cannot write to {}; name another folder with --cache", cache.display());
        fs::create_dir_all(&cache).with_context(unwritable)?;
        let lock = File::create(cache.join(format!("{name}.lock"))).with_context(unwritable)?;
        let work = async {
            while let Err(fs::TryLockError::WouldBlock) = lock.try_lock() {
                sleep(Duration::from_millis(200)).await;
            }
            if !folder.is_dir() {
                let staging = cache.join(format!("{name}.partial"));
                self.npm_ci(package, &staging).await?;
                fs::rename(&staging, &folder).with_context(unwritable)?;
            }
            Ok(folder)
        };
        with_progress(&format!("the {} server into {}", package.name, cache.display()), work).await
    }

    async fn npm_ci(&self, package: &Package, folder: &Path) -> anyhow::Result<()> {
        fs::create_dir_all(folder)?;
        for (name, text) in package.files {
            fs::write(folder.join(name), text)?;
        }
        let npm_settings = std::env::vars_os().filter_map(|(name, value)| {
            let name = name.into_string().ok()?;
            name.to_lowercase().starts_with("npm_config_").then_some((name, value))
        });
        let path = self.find("npm").with_context(|| format!("npm was not found; {GET_NODE}"))?;
        let arguments = ["ci", "--ignore-scripts", "--no-audit", "--no-fund", "--loglevel=error"];
        let npm = Program {
            path: path.into(),
            arguments: arguments.map(Into::into).into(),
            folder: folder.to_owned(),
            env: npm_settings.chain(self.path_variable()).collect(),
            secrets: Vec::new(),
        };
        let mut process = npm.spawn("npm")?;
        if let Some(mut output) = process.child.stdout.take() {
            tokio::io::copy(&mut output, &mut tokio::io::sink()).await?;
        }
        if !process.child.wait().await?.success() {
            let how = process.end().await;
            bail!("`npm ci` failed; check that npm can reach its registry ({how})");
        }
        Ok(())
    }

    fn search_path(&self) -> Vec<PathBuf> {
        let path =
            std::env::var_os("PATH").unwrap_or_else(|| "/usr/local/bin:/usr/bin:/bin".into());
        let node = self.node.as_ref().and_then(|node| std::path::absolute(node).ok());
        let beside_node = node.and_then(|node| node.parent().map(Path::to_owned));
        beside_node.into_iter().chain(std::env::split_paths(&path)).collect()
    }

    fn find(&self, program: &str) -> Option<PathBuf> {
        let mut candidates = self.search_path().into_iter().map(|folder| folder.join(program));
        candidates.find(|path| path.is_absolute() && path.is_file())
    }
}

async fn with_progress<T>(
    what: &str,
    work: impl Future<Output = anyhow::Result<T>>,
) -> anyhow::Result<T> {
    tracing::info!("installing {what}; this happens once");
    let (began, mut work) = (Instant::now(), std::pin::pin!(work));
    while began.elapsed() < INSTALL_LIMIT {
        match timeout(PROGRESS_EVERY, &mut work).await {
            Ok(result) => return result,
            Err(_) => tracing::info!("still installing ({}s)", began.elapsed().as_secs()),
        }
    }
    bail!("installing {what} took over ten minutes; check that npm can reach its registry")
}
