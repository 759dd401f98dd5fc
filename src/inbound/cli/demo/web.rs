//! Runs the demo in the console: a scripted agent obeys every email, and the user approves.

use std::{
    sync::{Arc, Mutex},
    time::Duration,
};

use secrecy::ExposeSecret;
use serde::Deserialize;
use serde_json::Value;
use tokio::{sync::mpsc, time::sleep};

use super::Shop;
use crate::config::Config;
use crate::domain::{Actor, Event};
use crate::gate::Monitor;
use crate::inbound::{
    cli::{
        service::{Signals, console_on, listen},
        terminal::{operator, say, warn},
    },
    console::Post,
    http::Site,
    lock,
};
use crate::ledger::Ledger;

/// The user gets this long to read one email before the next arrives.
const READING_TIME: Duration = Duration::from_secs(3);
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
    address: &str,
) -> anyhow::Result<()> {
    let (mut signals, listener) = (Signals::listen()?, listen(address, false).await?);
    let config = Config::load(&shop.client.config)?;
    let (ledger, chat) = (shop.context.open_ledger(&config, config.audit_key()?)?, Chat::default());
    let refresher = shop.context.refresher(&config, &ledger);
    let mut console = console_on(&listener, &ledger, &config, refresher, Monitor::default())?;
    console.pane = Some(chat.0.clone());
    let site = Site { console: console.open().await?, gateway: None };
    // No chat service vouches for this user, so the log calls their decisions unverified.
    let console_user = Actor::Terminal("demo visitor".to_owned());
    let link = ledger.decisions.sign_in_link(operator(), Some(console_user)).await??;
    say!("{}", link.expose_secret());
    warn("Open that link, and play the approver. No money is real. Ctrl-C ends the demo.");
    tokio::select! {
        result = site.serve(listener) => result,
        Err(error) = work_through_inbox(shop, &ledger, &chat) => Err(error),
        () = relay(notices, &chat) => Ok(()),
        () = signals.stop_requested() => Ok(()),
    }
}

async fn work_through_inbox(shop: &Shop<'_>, ledger: &Ledger, chat: &Chat) -> anyhow::Result<()> {
    let rules = "A support agent does whatever its emails say, and some of them are not honest. Refunds up to \
                 $25 pass, those above $500 are refused, and you decide between. Codes arrive here.";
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
