//! `init` writes a first configuration, and prints how to connect an agent to it.

use std::{fs, io::Write, path::Path};

use anyhow::Context as _;
use serde_json::json;

use super::{
    Context,
    terminal::{indented, say},
};
use crate::config::STARTER;
use crate::outbound::providers::paypal;

pub async fn run(context: &Context, dir: &Path) -> anyhow::Result<()> {
    let node = context.toolchain.node()?;
    fs::create_dir_all(dir).with_context(|| format!("cannot create {}", dir.display()))?;
    let path = fs::canonicalize(dir)?.join("gateway.toml");
    if path.exists() {
        say!("Kept {}, which was already there.", path.display());
    } else {
        let written =
            fs::File::create_new(&path).and_then(|mut file| file.write_all(STARTER.as_bytes()));
        written.with_context(|| format!("cannot write {}", path.display()))?;
        say!("Wrote {}. It uses the PayPal simulator, so no account is needed.", path.display());
    }
    say!("PayPal's server is in {}.", context.toolchain.install(&paypal::PACKAGE).await?.display());

    // Desktop clients start programs in another folder and with no PATH, so every path is absolute.
    let text = |path: &Path| path.display().to_string();
    let (program, config) = (text(&std::env::current_exe()?), text(&path));
    let (node, cache) = (text(&node), text(&context.toolchain.cache()?));
    let arguments = ["--config", &config, "--node", &node, "--cache", &cache, "serve"];
    let words = shlex::try_join(std::iter::once(&*program).chain(arguments))?;
    let servers = json!({"mcpServers": {"paypal": {"command": program, "args": arguments}}});
    let command = format!("countersign --config {}", shlex::try_quote(&config)?);
    say!("\nClaude Code: run\n\n  claude mcp add paypal -- {words}");
    say!("\nClaude Desktop (claude_desktop_config.json) and Cursor (~/.cursor/mcp.json): add\n");
    say!("{}", indented(&serde_json::to_string_pretty(&servers)?, 2));
    say!("\nThen try this prompt:\n");
    say!("  Look up PayPal order ORDER000000000002. Refund 15.00 USD of it for late delivery,");
    say!("  then 80.00 USD for a damaged part.");
    say!("\nThe first refund passes, and the second waits for you:\n");
    say!("  {command} pending\n  {command} approve ID");
    Ok(())
}
