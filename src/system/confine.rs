//! Confines Node with Landlock, as far as the kernel allows.

use std::{
    convert::Infallible,
    os::unix::process::CommandExt,
    path::{Path, PathBuf},
    process::{Command, Stdio},
};

use anyhow::Context;

/// `node` may be a version manager's script, so Node itself says where it and its libraries are.
const OWN_FILES: &str =
    "JSON.stringify([process.execPath, ...process.report.getReport().sharedObjects])";
/// What each of Landlock's versions adds.
const GUARANTEES: [(i32, &str); 5] = [
    (1, "reading or writing other files, and starting other programs"),
    (4, "TCP"),
    (6, "signals to other processes"),
    (9, "other programs' Unix sockets"),
    (10, "UDP"),
];

/// Becomes Node, confined to the script's folder. It returns only if that fails.
pub fn run(node: &Path, script: &Path) -> anyhow::Error {
    let attempt = || -> anyhow::Result<Infallible> {
        let mut asking = Command::new(node);
        let listed = asking
            .args(["-p", OWN_FILES])
            .env_remove("NODE_OPTIONS")
            .stdin(Stdio::null())
            .output()?;
        let mut programs: Vec<PathBuf> =
            serde_json::from_slice(&listed.stdout).context("it did not say where its files are")?;
        programs.retain(|it| it.is_absolute());
        let (node, folder) =
            programs.first().zip(script.parent()).context("it did not say where it is")?;
        restrict(&programs, folder)?;
        Err(Command::new(node).arg(script).current_dir(folder).exec().into())
    };
    let Err(error) = attempt();
    error.context(format!(
        "cannot run {} confined; `confine = false` in the upstream's table turns that off",
        node.display()
    ))
}

/// Says what this kernel enforces and what it does not, by trying it on a thread of its own.
pub fn describe() -> String {
    let tried = std::thread::spawn(|| restrict(&[], Path::new("/nowhere"))).join();
    let version = tried.ok().and_then(Result::ok).unwrap_or(0);
    let listed = |is_enforced: bool| {
        let names = GUARANTEES
            .iter()
            .filter(|(since, _)| (version >= *since) == is_enforced)
            .map(|(_, it)| *it);
        Some(Vec::from_iter(names).join("; ")).filter(|it| !it.is_empty())
    };
    let denied = listed(true).map(|all| format!("This kernel denies it: {all}."));
    let allowed = listed(false).map(|all| format!("Not enforced here: {all}."));
    Vec::from_iter(denied.into_iter().chain(allowed)).join(" ")
}

/// Returns the version of Landlock that is in force, which is 0 if there is none.
#[cfg(target_os = "linux")]
fn restrict(programs: &[PathBuf], package: &Path) -> anyhow::Result<i32> {
    use landlock::{
        ABI, Access, AccessFs, AccessNet, LandlockStatus, Ruleset, RulesetAttr, RulesetCreatedAttr,
        Scope, path_beneath_rules,
    };

    // Node stops at its start without the first three, or some builds of it without the others.
    let system = [
        "/etc/ld.so.cache",
        "/etc/ssl/openssl.cnf",
        "/usr/lib/ssl/openssl.cnf",
        "/etc/pki/tls/openssl.cnf",
        "/etc/crypto-policies",
        "/usr/share/crypto-policies",
        "/usr/share/nodejs",
        "/usr/share/icu",
    ];
    // Conda and Homebrew keep OpenSSL's settings under a folder that Node is also under.
    let prefixes = programs.first().into_iter().flat_map(|node| node.ancestors().skip(2));
    let own = ["ssl/openssl.cnf", "etc/openssl@3/openssl.cnf"];
    let beside = Vec::from_iter(prefixes.flat_map(|prefix| own.map(|file| prefix.join(file))));
    let readable =
        system.iter().map(Path::new).chain(beside.iter().map(PathBuf::as_path)).chain([package]);
    let status = Ruleset::default()
        .handle_access(AccessFs::from_all(ABI::V10))?
        .handle_access(AccessNet::from_all(ABI::V10))?
        .scope(Scope::from_all(ABI::V10))?
        .create()?
        .add_rules(path_beneath_rules(programs, AccessFs::Execute | AccessFs::ReadFile))?
        .add_rules(path_beneath_rules(readable, AccessFs::ReadFile | AccessFs::ReadDir))?
        .restrict_self()?;
    Ok(match status.landlock {
        LandlockStatus::Available { effective_abi, .. } => effective_abi as i32,
        _ => 0,
    })
}

#[cfg(not(target_os = "linux"))]
fn restrict(_: &[PathBuf], _: &Path) -> anyhow::Result<i32> {
    Ok(0)
}
