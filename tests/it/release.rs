//! The release files, used outside the checkout with no Rust on PATH.

use std::path::Path;

use tokio::process::Command;

use crate::support::*;

/// A command that finds Node and the system's own programs, and nothing of Rust's.
fn bare(folder: &Path, program: &str) -> Command {
    let path = std::env::var_os("PATH").unwrap();
    let without_rust = std::env::split_paths(&path)
        .filter(|it| !it.join("cargo").exists() && !it.join("rustc").exists());
    let mut command = Command::new(program);
    command.env_clear().env("PATH", std::env::join_paths(without_rust).unwrap());
    command
        .env("HOME", folder)
        .env("COUNTERSIGN_CACHE", CACHE)
        .current_dir(folder)
        .kill_on_drop(true);
    command
}

#[tokio::test]
#[ignore = "packs the binary three times, which takes half a minute"]
async fn the_archive_the_npm_package_and_the_bundle_each_run() {
    let (shop, root) = (Shop::with("").await, env!("CARGO_MANIFEST_DIR"));
    let (here, mcpb) = (shop.path(""), script("../../node_modules/.bin/mcpb"));
    let mut build = Command::new(format!("{root}/release/build"));
    let sums =
        Ran::of(build.arg(shop.path("dist")).env("COUNTERSIGN_BINARY", &*BINARY)).await.ok().out;
    let name = sums.split_whitespace().find_map(|it| it.strip_suffix(".tar.gz")).unwrap();
    let shell = async |line: &str| Ran::of(bare(&here, "sh").args(["-ec", line])).await.ok();
    shell(&format!("cd dist; shasum -a 256 -c {name}.sha256; tar -xzf {name}.tar.gz")).await;

    for (folder, program) in [
        ("a", format!("dist/{name}/countersign")),
        ("b", format!("npx --offline --yes ./dist/{name}.npm.tgz")),
    ] {
        shell(&format!("{program} demo")).await.says("The log verifies");
        shell(&format!("rm -rf .cursor; {program} init {folder} --client cursor; {program} --config {folder}/gateway.toml selftest")).await.says("passed");
    }
    // What npx has unpacked may go, and the client's entry still works.
    let entry: Value = serde_json::from_str(&shop.read(".cursor/mcp.json")).unwrap();
    shell(&format!("rm -r .npm; {} --version", entry["mcpServers"]["paypal"]["command"])).await;

    shell(&format!("{mcpb} unpack dist/{name}.mcpb bundle; {mcpb} validate bundle/manifest.json; chmod a-x bundle/*")).await;
    let manifest = shop
        .read("bundle/manifest.json")
        .replace("${__dirname}", shop.path("bundle").to_str().unwrap());
    // A host puts in the setting's default as it is written, and starts the server elsewhere.
    let default = &manifest.parse::<Value>().unwrap()["user_config"]["folder"]["default"];
    let manifest: Value =
        manifest.replace("${user_config.folder}", default.as_str().unwrap()).parse().unwrap();
    let start = &manifest["server"]["mcp_config"];
    let arguments = start["args"].as_array().unwrap().iter().map(|it| it.as_str().unwrap());
    let mut server = bare(&here, start["command"].as_str().unwrap());
    let agent = Agent::start(server.args(arguments).current_dir(shop.path("dist"))).await;
    agent.refund(CHAIR, "80.00").await.held();
    agent.disconnect().await;
    shell("bundle/countersign --config countersign/gateway.toml selftest").await.says("passed");
}

/// Both are built without optimisation and into one folder, so that they share their dependencies.
#[tokio::test]
#[ignore = "builds the program twice, which takes minutes"]
async fn building_from_the_crates_package_and_from_a_git_url_each_passes_the_selftest() {
    let (shop, root) = (Shop::with("").await, env!("CARGO_MANIFEST_DIR"));
    let script = format!(
        "cargo package --quiet --locked --allow-dirty --no-verify --manifest-path {root}/Cargo.toml --target-dir packed
        tar -xzf packed/package/*.crate
        cp -R countersign-*/ repository
        git -C repository init --quiet
        git -C repository add --all
        git -C repository -c user.name=test -c user.email=test@example.com commit --quiet --message test
        install='cargo install --quiet --locked --debug --target-dir {root}/target/install'
        $install --root from-crate --path countersign-*/
        $install --root from-git --git \"file://$PWD/repository\" countersign"
    );
    let mut shell = Command::new("sh");
    assert!(
        shell.args(["-ec", &script]).current_dir(shop.path("")).status().await.unwrap().success()
    );
    for source in ["from-crate", "from-git"] {
        let program = format!("{source}/bin/countersign");
        let line =
            format!("{program} init {source} && {program} --config {source}/gateway.toml selftest");
        Ran::of(bare(&shop.path(""), "sh").args(["-ec", &line])).await.ok().says("passed");
    }
}
