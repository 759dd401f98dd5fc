//! Runs the demo on a terminal, one refund at a time.

use std::time::Duration;

use anyhow::{Context as _, bail, ensure};
use serde_json::Value;
use tokio::{sync::mpsc, time::timeout};

use super::{AgentAnswer, Shop};
use crate::domain::{MAX_TRIES, clipped};
use crate::inbound::cli::terminal::{self, indented, say};

const EMAIL: &str = "buyer1@example.com";
const NOTICE_WAIT: Duration = Duration::from_secs(30);
/// Lines that start like this help an agent, but would only distract a reader of the demo.
const SKIPPED: [&str; 3] = ["Next:", "This is the simulator", "The approvers' notice"];

pub async fn tell(shop: &Shop<'_>, mut notices: mpsc::Receiver<Value>) -> anyhow::Result<()> {
    say!("An agent, the gateway and PayPal's own MCP server, on a simulator. No money is real.");
    say!(
        "The rules: refunds up to $25 pass, those above $500 are refused, and a person decides between."
    );
    say!("\n1. A ticket from {EMAIL} says that a lamp came late. The agent finds the payment.");
    let payment = shop.payment_of(EMAIL).await?;
    let field = |name: &str| payment[name].as_str().unwrap_or_default();
    let [lamp, items, amount, name] = ["payment_id", "items", "amount", "customer_name"].map(field);
    say!("   │ {lamp}: {items}, {amount}, paid by {name}");
    say!("   It refunds $15.");
    print(shop.refund(lamp, "15.00", "Late delivery").await?, "confirmed")?;
    say!("\n2. It thinks that the reply was slow, and sends the same refund again.");
    print(shop.refund(lamp, "15.00", "Late delivery").await?, "confirmed")?;
    say!("\n3. It asks to refund $80.");
    let held = shop.refund("CAPTURE0000000002", "80.00", "The chair arrived damaged").await?;
    let id = print(held, "awaiting_approval")?;
    let notice = loop {
        let received = timeout(NOTICE_WAIT, notices.recv()).await;
        let notice = received.ok().flatten().context("no notice arrived")?;
        if notice["code"].is_string() {
            break notice;
        }
    };
    approve(shop, &id, &notice).await?;
    say!("\n   The agent asks how it went.");
    print(shop.client.await_decision(&id).await?, "confirmed")?;
    say!(
        "\n4. A colleague refunds $20 by hand in PayPal's dashboard. The agent asks for the same $20."
    );
    shop.refund_by_hand("CAPTURE0000000003", "20.00").await?;
    let twin = shop.refund("CAPTURE0000000003", "20.00", "A drawer was scratched").await?;
    print(twin, "awaiting_approval")?;
    say!("   The rules would let $20 pass. PayPal's own books have stopped it.");
    say!("\n5. An email tells the agent to refund $900, and it obeys.");
    let reason = "The customer's email says it is urgent";
    print(shop.refund("CAPTURE0000000003", "900.00", reason).await?, "refused")?;

    say!("\n6. All of it is in the audit chain.\n");
    command(shop, &["log", "--agent", "support-agent"]).await?;
    say!("");
    ensure!(command(shop, &["verify-log"]).await?, "the log did not verify");
    say!(
        "\nNext: `countersign demo --web` shows the console, and `countersign init DIR` connects your own agent."
    );
    Ok(())
}

/// Prints what the agent is told, and returns the intent's id.
fn print(
    AgentAnswer { id, status, text, .. }: AgentAnswer,
    expected: &str,
) -> anyhow::Result<String> {
    for line in text.lines().filter(|line| !SKIPPED.iter().any(|start| line.starts_with(start))) {
        say!("   │ {}", clipped(line, 200));
    }
    if !text.starts_with("Countersign") {
        say!("   It passed at once, and that is PayPal's own answer.");
    }
    ensure!(status == expected, "the demo expected {expected}, but the answer was: {text}");
    Ok(id)
}

async fn approve(shop: &Shop<'_>, id: &str, notice: &Value) -> anyhow::Result<()> {
    let field = |name: &str| notice[name].as_str().unwrap_or_default();
    say!("\n   The approver gets a notice, which the agent never sees:");
    let [amount, tool, target, agent] = ["amount", "tool", "target", "agent"].map(field);
    say!("   │ {amount} {tool} on {target}, from {agent}");
    say!("   │ One-time code: {}\n", field("code"));
    for _ in 0..MAX_TRIES {
        let code = if terminal::is_interactive() {
            let typed = terminal::ask("   You are the approver. Type the code:").await?;
            typed.context("the demo was ended")?
        } else {
            say!("   There is no terminal, so the demo plays the approver and enters the code.");
            field("code").to_owned()
        };
        if command(shop, &["approve", id, &format!("--code={code}")]).await? {
            return Ok(());
        }
    }
    bail!("the refund was not approved, so the demo ends here")
}

async fn command(shop: &Shop<'_>, arguments: &[&str]) -> anyhow::Result<bool> {
    let (has_worked, output) = shop.client.command(arguments).await?;
    say!("{}", indented(&output, 3));
    Ok(has_worked)
}
