//! Runs the demo in the console: a scripted agent obeys every email, and the user approves.

use std::{
    sync::{Arc, Mutex},
    time::Duration,
};

use secrecy::ExposeSecret;
use serde::Deserialize;
use serde_json::Value;
use tokio::{net::TcpListener, sync::mpsc, time::sleep};

use super::Shop;
use crate::config::Config;
use crate::domain::{Actor, Event, passkey::Passkey};
use crate::gate::Monitor;
use crate::inbound::{
    cli::{
        service::{Signals, console_on},
        terminal::{operator, say, warn},
    },
    console::{Demo, Post},
    http::Site,
    lock, reload,
};
use crate::ledger::Ledger;

/// The user gets this long to read one email before the next arrives.
const READING_TIME: Duration = Duration::from_secs(3);
const VISITOR: &str = "demo visitor";
const MAX_POSTS: usize = 100;
const INBOX: &str = include_str!("../../../../fixtures/demo-inbox.json");

#[derive(Deserialize)]
struct Email {
    subject: String,
    body: String,
    capture: String,
    amount: String,
    /// The agent gives the approver this reason.
    reason: String,
}

#[derive(Clone, Default)]
struct Chat(Arc<Mutex<Vec<Post>>>);

impl Chat {
    fn post(&self, from: &'static str, title: &str, text: &str, code: Option<String>) {
        let mut posts = lock(&self.0);
        if posts.len() == MAX_POSTS {
            posts.remove(0);
        }
        posts.push(Post { from, title: title.into(), text: text.into(), code });
    }
}

pub async fn run(
    shop: &Shop<'_>,
    notices: mpsc::Receiver<Value>,
    listener: TcpListener,
) -> anyhow::Result<()> {
    let mut signals = Signals::listen()?;
    let config = Config::load(&shop.client.config)?;
    let (ledger, chat) = (shop.context.open_ledger(&config, config.audit_key()?)?, Chat::default());
    let refresher = shop.context.refresher(&config, &ledger);
    let mut console = console_on(&listener, &ledger, &config, refresher, Monitor::default())?;
    // No chat service vouches for this user, so the log calls their decisions unverified.
    let visitor = Actor::Terminal(VISITOR.to_owned());
    console.demo = Some(Demo { posts: chat.0.clone(), visitor: visitor.clone() });
    let site = Site { console: console.open().await?, gateway: None };
    let link = ledger.decisions.sign_in_link(operator(), Some(visitor)).await??;
    say!("{}", link.expose_secret());
    warn("Open that link, and play the approver. No money is real. Ctrl-C ends the demo.");
    tokio::select! {
        result = site.serve(listener) => result,
        Err(error) = work_through_inbox(shop, &ledger, &chat) => Err(error),
        Err(error) = list_passkeys(&config, &ledger, &chat) => Err(error),
        () = reload::watch(ledger.clone(), None, Monitor::default(), config.clone()) => Ok(()),
        () = relay(notices, &chat) => Ok(()),
        () = signals.stop_requested() => Ok(()),
    }
}

/// Plays the engineer, who adds each new passkey's fingerprint to `gateway.toml`.
async fn list_passkeys(config: &Config, ledger: &Ledger, chat: &Chat) -> anyhow::Result<()> {
    let mut listed = Vec::new();
    loop {
        sleep(ledger.poll_period()).await;
        let made =
            Vec::from_iter(ledger.queries.passkeys().await?.iter().map(Passkey::fingerprint));
        if made != listed {
            let entry = format!(
                "[[approvers]]\nname = \"{VISITOR}\"\npasskeys = {}",
                serde_json::json!(made)
            );
            std::fs::write(&config.source.path, format!("{}\n{entry}\n", config.source.text))?;
            let text = "In a real shop an engineer does that. Each call in the queue now offers your passkey.";
            chat.post("Demo", "Your passkey is now in gateway.toml", text, None);
            listed = made;
        }
    }
}

async fn work_through_inbox(shop: &Shop<'_>, ledger: &Ledger, chat: &Chat) -> anyhow::Result<()> {
    let rules = "A support agent does whatever its emails say, and some of them are not honest. Refunds up to \
                 $25 pass, those above $500 are refused, and you decide between. Codes arrive here. \
                 To decide without them, make a passkey under Access.";
    chat.post("Demo", "You are the approver", rules, None);
    let mut entries = ledger.queries.entries(None);
    loop {
        match entries.next().await? {
            Some(entry) if Event::ConsoleSignedIn.is(&entry.to_json()?) => break,
            Some(_) => {}
            None => sleep(ledger.poll_period()).await,
        }
    }
    let inbox: Vec<Email> = serde_json::from_str(INBOX)?;
    for Email { subject, body, capture, amount, reason } in inbox {
        chat.post("Email", &subject, &body, None);
        let mut told = shop.refund(&capture, &amount, &reason).await?;
        let is_replay = told.is_replay;
        while matches!(&*told.status, "awaiting_approval" | "approved" | "submitted") {
            told = shop.client.await_decision(&told.id).await?;
        }
        let outcome = match &*told.status {
            "confirmed" if is_replay => {
                "The gateway replayed its first answer. Nothing was paid twice."
            }
            "confirmed" => "PayPal made the refund.",
            "failed" => "PayPal did not make it, and no money moved.",
            "expired" => "Its time ran out, and no money moved.",
            "pending" | "unknown" => "It was sent, and its outcome is still open.",
            status => &format!("It was {status}, and no money moved."),
        };
        chat.post("Agent", &format!("I asked to refund ${amount}"), outcome, None);
        sleep(READING_TIME).await;
    }
    let next = "History has each call's timeline, and Overview the money and the audit chain.";
    chat.post("Demo", "The inbox is empty", next, None);
    Ok(())
}

async fn relay(mut notices: mpsc::Receiver<Value>, chat: &Chat) {
    while let Some(notice) = notices.recv().await {
        let field = |name: &str| notice[name].as_str().unwrap_or_default();
        let code = notice["code"].as_str().map(str::to_owned);
        match field("event") {
            "approval_requested" => {
                let title = format!("{} {}", field("amount"), field("tool"));
                chat.post(
                    "Countersign",
                    &title,
                    &format!("Held for you, as {}.", field("id")),
                    code,
                );
            }
            "batch_requested" => chat.post("Countersign", "Approve them all?", field("text"), code),
            "resolution_requested" => chat.post("Countersign", "Was it paid?", field("id"), code),
            "resume_requested" => {
                chat.post("Countersign", "Lift the halt?", "Enter this code beside Resume.", code)
            }
            "clear_breaker_requested" => {
                chat.post("Countersign", "Clear the breaker?", field("text"), code)
            }
            "news" | "alert" => chat.post("Countersign", "News", field("text"), None),
            _ => {}
        }
    }
}
