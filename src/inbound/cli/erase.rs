//! `erase` removes one customer's personal data, and `find --customer` first shows or exports it.

use anyhow::{bail, ensure};
use jiff::Timestamp;
use serde_json::{Value, json};

use super::{
    Context,
    progress::Progress,
    show::{entries_of, print_calls},
    terminal::{json_line, operator, say},
    upkeep::{Consent, finish_erasure, verify_before_erasure},
};
use crate::domain::{Intent, IntentId, Problem, index::query::SearchTerm};
use crate::ledger::{Holdings, Ledger};

const NOTHING_HELD: &str = "The ledger holds nothing about this customer. If you know them by another address or id, try that too.";

#[derive(clap::Args)]
pub struct Erase {
    /// The customer's email address or payer id
    #[arg(long, value_name = "WHO", value_parser = who)]
    customer: String,
    #[command(flatten)]
    consent: Consent,
}

/// Reads an address as the index does, which also takes it as a ticket gives it.
pub fn who(typed: &str) -> Result<String, Problem> {
    Ok(SearchTerm::parse(typed)?.as_str().to_owned())
}

impl Erase {
    pub async fn run(self, context: &Context) -> anyhow::Result<()> {
        let (config, ledger) = context.ledger_to_write()?;
        // Under another key than the ledger's, the index would seem to hold nothing.
        ledger.probe().await?;
        let holdings = holdings(&ledger, &self.customer).await?;
        if holdings.is_empty() {
            say!("{NOTHING_HELD}");
            return Ok(());
        }
        describe(&ledger, &holdings)?;
        say!(
            "\nErasing removes the names, addresses, items, arguments, notes and results of these, and ends the keys.\n\
             Amounts, times, payments' ids and who decided all stay. It cannot be undone."
        );
        let now = Timestamp::now();
        let all = holdings.calls.iter().chain(&holdings.mentions);
        let open = Vec::from_iter(all.filter(|it| !it.has_ended(now)).map(|it| it.id.clone()));
        if !open.is_empty() {
            say!("These calls have not ended, so they stay as they are: {}.", listed(&open));
        }
        if !self.consent.is_given("Erase this customer?").await? {
            return Ok(());
        }
        verify_before_erasure(&config, &ledger).await?;
        let kept = ledger.erase(&holdings, operator()).await?;
        finish_erasure(&config, &ledger).await?;
        if !kept.is_empty() {
            bail!(
                "all is erased but the calls that have not ended: {}\n\
                 help: decide or resolve them, and run this again",
                listed(&kept)
            );
        }
        say!("Erased. Backups, exports, chat and the provider keep their own copies.");
        Ok(())
    }
}

pub async fn find_customer(context: &Context, who: &str, is_json: bool) -> anyhow::Result<()> {
    let ledger = context.ledger_to_read().await?;
    let (ours, in_use) = (context.load()?.audit_key()?, ledger.queries.key_id().await?);
    ensure!(
        in_use.is_none() || in_use == ours.map(|key| key.id()),
        "the index cannot be searched without the ledger's audit key; set `key` under [audit]"
    );
    let holdings = holdings(&ledger, who).await?;
    match (is_json, holdings.is_empty()) {
        (true, _) => say!("{}", json_line(&export(&ledger, &holdings).await?)),
        (false, true) => say!("{NOTHING_HELD}"),
        (false, false) => describe(&ledger, &holdings)?,
    }
    Ok(())
}

async fn holdings(ledger: &Ledger, who: &str) -> anyhow::Result<Holdings> {
    let mut progress = Progress::new("Records searched", None);
    Ok(ledger.queries.holdings(who, || progress.advance()).await?)
}

fn describe(ledger: &Ledger, holdings: &Holdings) -> anyhow::Result<()> {
    let known_as = Vec::from_iter(holdings.customer.identifiers().map(crate::domain::visible));
    if !known_as.is_empty() {
        say!("The customer is known as {}.\n", known_as.join(" and "));
    }
    let zone = &ledger.policy().time_zone;
    for (title, calls) in
        [("Their calls", &holdings.calls), ("Other calls that name them", &holdings.mentions)]
    {
        if !calls.is_empty() {
            print_calls(title, calls, zone)?;
            say!("");
        }
    }
    say!("Other entries of the log, such as reads: {}", holdings.entries.len());
    say!("Payments that the index finds by their address or id: {}", holdings.payments.len());
    say!("Agents' keys for their conversations: {}", holdings.keys.len());
    Ok(())
}

/// A call that only names them is another customer's, so the export has just its id.
async fn export(ledger: &Ledger, holdings: &Holdings) -> anyhow::Result<Value> {
    let mut calls = Vec::new();
    for Intent { id, .. } in &holdings.calls {
        let mut call = json!(ledger.queries.intent(id).await?);
        call["entries"] = entries_of(ledger, id).await?.into();
        calls.push(call);
    }
    let mut entries = Vec::new();
    for seq in &holdings.entries {
        let entry = ledger.queries.entries(None).after(seq - 1).next().await?;
        entries.extend(entry.map(|entry| entry.to_json()).transpose()?);
    }
    Ok(json!({
        "known_as": Vec::from_iter(holdings.customer.identifiers()),
        "calls": calls,
        "named_in": Vec::from_iter(holdings.mentions.iter().map(|intent| &intent.id)),
        "entries": entries,
        "payments": holdings.payments,
        "keys": holdings.keys,
    }))
}

fn listed(ids: &[IntentId]) -> String {
    Vec::from_iter(ids.iter().map(IntentId::as_str)).join(", ")
}
