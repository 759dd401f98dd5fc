//! Slack and Discord on loopback: their real HTTP and WebSocket protocols, limits and deadlines.

mod discord;
mod slack;
mod tls;

use std::{
    collections::{HashMap, VecDeque},
    sync::{Arc, Mutex, MutexGuard},
    time::{Duration, Instant},
};

use axum::extract::ws::{self, WebSocket};
use tokio::sync::mpsc;

use super::*;

/// Users, by the digits that their ids on both services end in.
pub const LEAD: &str = "100001";
pub const BOSS: &str = "100002";
pub const STRANGER: &str = "100009";
const DEADLINE: Duration = Duration::from_secs(3);

fn as_json(body: Value) -> impl axum::response::IntoResponse {
    ([("content-type", "application/json")], body.to_string())
}

/// A dialog with an amount is given `AMOUNT|CODE`.
fn part_for<'a>(input: &Value, typed: &'a str) -> &'a str {
    typed
        .split_once('|')
        .map_or(typed, |(amount, code)| if input == "amount" { amount } else { code })
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Kind {
    Slack,
    Discord,
}

#[derive(Clone, Debug)]
pub struct Message {
    pub id: String,
    /// As last posted or edited.
    pub body: Value,
    pub reply_to: Option<String>,
    pub file: Option<String>,
}

impl Message {
    /// Every piece of text in it, in reading order.
    pub fn text(&self) -> String {
        fn collect(value: &Value, into: &mut Vec<String>) {
            match value {
                Value::String(text) => into.push(text.clone()),
                Value::Array(items) => items.iter().for_each(|item| collect(item, into)),
                Value::Object(fields) => {
                    let keys = [
                        "content",
                        "blocks",
                        "embeds",
                        "elements",
                        "text",
                        "fields",
                        "name",
                        "value",
                        "footer",
                        "components",
                    ];
                    keys.iter()
                        .filter_map(|key| fields.get(*key))
                        .for_each(|item| collect(item, into));
                }
                _ => {}
            }
        }
        let mut pieces = Vec::new();
        collect(&self.body, &mut pieces);
        pieces.join("\n")
    }

    pub fn code(&self) -> Option<String> {
        let code = regex::Regex::new("[0-9A-Z]{4}-[0-9A-Z]{4}-[0-9A-Z]{4}").unwrap();
        code.find(&self.text()).map(|found| found.as_str().to_owned())
    }

    /// What the button with this verb sends when it is clicked.
    pub fn button(&self, verb: &str) -> Option<String> {
        let value = regex::Regex::new(&format!("\\b{verb}:\\w+:\\d+")).unwrap();
        value.find(&self.body.to_string()).map(|found| found.as_str().to_owned())
    }
}

struct Interaction {
    user: String,
    sent: Instant,
    acknowledged: bool,
    dialog: Option<Value>,
    reply: Option<String>,
}

#[derive(Default)]
pub struct State {
    url: String,
    pub messages: Vec<Message>,
    /// What the real service would have rejected.
    pub violations: Vec<String>,
    allows_bursts: bool,
    /// What the next posts get: `429`, `500`, or one of the service's own errors.
    pub failures: VecDeque<&'static str>,
    /// A permission that the bot does not have.
    pub lacks: &'static str,
    pub commands: Value,
    pub connections_made: usize,
    /// How often Discord wants a heartbeat, if not at its usual rate.
    pub heartbeat_ms: Option<u64>,
    pub heartbeats: usize,
    pub resumes: usize,
    pub ignores_heartbeats: bool,
    /// The messages from which a thread has been started on Discord.
    threads: std::collections::HashSet<String>,
    sockets: Vec<mpsc::Sender<Value>>,
    interactions: HashMap<String, Interaction>,
    last_event: Value,
    next_post: Option<Instant>,
    counter: u64,
}

impl State {
    fn new_id(&mut self) -> String {
        self.counter += 1;
        (900_000 + self.counter).to_string()
    }

    fn require(&mut self, holds: bool, rule: &str) {
        self.violations.extend((!holds).then(|| rule.to_owned()));
    }

    fn require_length(&mut self, text: &Value, limit: usize, what: &str) -> usize {
        let length = text.as_str().unwrap_or_default().encode_utf16().count();
        self.require((1..=limit).contains(&length), &format!("{what} has {length} characters"));
        length
    }

    /// A post a second, and nothing during a 429's two seconds.
    fn admit_post(&mut self) -> Option<&'static str> {
        let now = Instant::now();
        self.require(
            self.allows_bursts || self.next_post.is_none_or(|next| next <= now),
            "posted faster than the rate limit",
        );
        let failure = self.failures.pop_front();
        self.next_post =
            Some(now + Duration::from_secs(if failure == Some("429") { 2 } else { 1 }));
        failure
    }

    fn add_message(&mut self, body: Value, reply_to: &Value, file: Option<String>) -> String {
        let id = self.new_id();
        self.messages.push(Message {
            id: id.clone(),
            body,
            reply_to: reply_to.as_str().map(str::to_owned),
            file,
        });
        id
    }

    /// False if it is too late, or a repeat.
    fn acknowledge(&mut self, id: &str) -> bool {
        let Some(interaction) = self.interactions.get_mut(id) else { return false };
        if std::mem::replace(&mut interaction.acknowledged, true) {
            return false;
        }
        let in_time = interaction.sent.elapsed() <= DEADLINE;
        self.require(in_time, "an interaction was acknowledged after 3 s");
        in_time
    }
}

#[derive(Clone)]
pub struct Chat {
    pub kind: Kind,
    pub url: String,
    state: Arc<Mutex<State>>,
}

impl Chat {
    pub async fn start(kind: Kind) -> Self {
        let chat = Self { kind, url: String::new(), state: Arc::default() };
        let url = serve(chat.router()).await;
        chat.at(url)
    }

    /// Also returns the certificate to trust.
    pub async fn start_over_tls(kind: Kind) -> (Self, String) {
        let chat = Self { kind, url: String::new(), state: Arc::default() };
        let (url, certificate) = tls::serve(chat.router()).await;
        (chat.at(url), certificate)
    }

    fn router(&self) -> axum::Router {
        let routes = if self.kind == Kind::Slack { slack::routes() } else { discord::routes() };
        routes.with_state(self.clone())
    }

    fn at(self, url: String) -> Self {
        self.state().url = url.clone();
        Self { url, ..self }
    }

    pub fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap()
    }

    /// Its table for `gateway.toml`.
    pub fn bot_table(&self) -> String {
        let url = &self.url;
        match self.kind {
            Kind::Slack => format!(
                "[channels.slack]\nbot_token = {{ env = \"SLACK_BOT\" }}\napp_token = {{ env = \"SLACK_APP\" }}\n\
                 channel = \"C500001\"\napi_url = \"{url}/api\"\n"
            ),
            Kind::Discord => format!(
                "[channels.discord]\nbot_token = {{ env = \"DISCORD_BOT\" }}\nchannel = 500001\napi_url = \"{url}\"\n"
            ),
        }
    }

    pub fn tokens() -> Vec<(&'static str, String)> {
        vec![
            ("SLACK_BOT", slack::BOT_TOKEN.into()),
            ("SLACK_APP", slack::APP_TOKEN.into()),
            ("DISCORD_BOT", discord::TOKEN.into()),
        ]
    }

    pub fn user_id(&self, user: &str) -> String {
        if self.kind == Kind::Slack { format!("U{user}") } else { user.to_owned() }
    }

    pub fn connections(&self) -> usize {
        let mut state = self.state();
        state.sockets.retain(|socket| !socket.is_closed());
        state.sockets.len()
    }

    pub async fn until_connected(&self) {
        until("a client connects", async || (self.connections() > 0).then_some(())).await;
    }

    pub fn send_frame(&self, frame: Value) {
        self.state().sockets.last().unwrap().try_send(frame).unwrap();
    }

    /// Cuts every socket, with no goodbye.
    pub fn drop_sockets(&self) {
        self.state().sockets.clear();
    }

    /// Waits for the newest message that has all of these in it.
    pub async fn message(&self, parts: &[&str]) -> Message {
        let fits = |message: &&Message| parts.iter().all(|part| message.text().contains(part));
        until(&format!("a message has {parts:?}"), async || {
            self.state().messages.iter().rfind(fits).cloned()
        })
        .await
    }

    pub async fn card(&self, id: &str) -> Message {
        self.message(&[id, "One-time code"]).await
    }

    /// Clicks again, as a person would, if a slow disk keeps the ledger busy.
    pub async fn click(&self, user: &str, card: &Message, verb: &str) -> Result<Value, String> {
        let is_heard = |outcome: &Result<Value, String>| {
            !outcome.as_ref().is_err_and(|reply| reply.contains("is busy"))
        };
        until("the click is heard", async || {
            Some(self.click_once(user, card, verb).await).filter(is_heard)
        })
        .await
    }

    /// Returns the dialog that opens, or else the private reply.
    pub async fn click_once(
        &self,
        user: &str,
        card: &Message,
        verb: &str,
    ) -> Result<Value, String> {
        let event = if self.kind == Kind::Slack { slack::click } else { discord::click };
        self.interact(user, |id, user, url| event(id, user, url, card, &card.button(verb).unwrap()))
            .await
    }

    pub async fn submit(&self, user: &str, dialog: &Value, typed: &str) -> String {
        let event = if self.kind == Kind::Slack { slack::submission } else { discord::submission };
        self.interact(user, |id, user, _| event(id, user, dialog, typed)).await.unwrap_err()
    }

    pub async fn command(&self, user: &str, words: &str) -> String {
        if self.kind == Kind::Slack {
            return self
                .interact(user, |id, user, url| slack::command(id, user, url, words))
                .await
                .unwrap_err();
        }
        let registered = until("commands are registered", async || {
            Some(self.state().commands.clone()).filter(Value::is_array)
        })
        .await;
        self.interact(user, |id, user, _| discord::command(id, user, &registered, words))
            .await
            .unwrap_err()
    }

    /// Clicks Approve and types the card's code.
    pub async fn approve(&self, user: &str, card: &Message) -> String {
        match self.click(user, card, "approve").await {
            Ok(dialog) => self.submit(user, &dialog, &card.code().unwrap()).await,
            Err(reply) => reply,
        }
    }

    pub fn repeat_last_event(&self) {
        let state = self.state();
        state.sockets.last().unwrap().try_send(state.last_event.clone()).unwrap();
    }

    async fn interact(
        &self,
        user: &str,
        event: impl FnOnce(&str, &str, &str) -> Value,
    ) -> Result<Value, String> {
        self.until_connected().await;
        let (id, user) = (self.state().new_id(), self.user_id(user));
        self.state().last_event = event(&id, &user, &self.url);
        let interaction = Interaction {
            user,
            sent: Instant::now(),
            acknowledged: false,
            dialog: None,
            reply: None,
        };
        self.state().interactions.insert(id.clone(), interaction);
        self.repeat_last_event();
        let outcome = until("the interaction is answered", async || {
            let state = self.state();
            let interaction = Some(&state.interactions[&id]).filter(|it| it.acknowledged)?;
            interaction.dialog.clone().map(Ok).or(interaction.reply.clone().map(Err))
        })
        .await;
        self.assert_no_violations();
        outcome
    }

    /// A command that posts beside a gateway cannot pace itself with it. The services allow such a burst.
    pub fn allow_bursts(&self) {
        self.state().allows_bursts = true;
    }

    pub fn assert_no_violations(&self) {
        let violations = self.state().violations.clone();
        assert!(violations.is_empty(), "{violations:?}");
    }

    /// Runs one socket: `outgoing` shapes what is sent, and `incoming` may answer what arrives.
    async fn pump(
        &self,
        mut socket: WebSocket,
        hello: Value,
        mut incoming: impl FnMut(Value, &mut (dyn FnMut() + Send)) -> Option<Value>,
        mut outgoing: impl FnMut(Value) -> Value,
    ) {
        let (sender, mut events) = mpsc::channel(64);
        let mut sender = Some(sender);
        let mut go_live = || {
            let mut state = self.state();
            state.sockets.extend(sender.take());
            state.connections_made += 1;
        };
        // Slack's sockets are live from the start, and Discord's once they have identified.
        if self.kind == Kind::Slack {
            go_live();
        }
        let mut next = Some(hello);
        loop {
            // Null stands for a Close frame, after which the services leave TCP open.
            let shape = |frame: Value| match frame {
                Value::Null => ws::Message::Close(None),
                frame => ws::Message::text(outgoing(frame).to_string()),
            };
            if let Some(message) = next.take().map(shape)
                && socket.send(message).await.is_err()
            {
                return;
            }
            let received = tokio::select! {
                event = events.recv() => event.map(Ok),
                frame = socket.recv() => frame.and_then(Result::ok).map(Err),
            };
            next = match received {
                Some(Ok(event)) => Some(event),
                Some(Err(ws::Message::Text(text))) => {
                    incoming(serde_json::from_str(&text).unwrap(), &mut go_live)
                }
                Some(Err(ws::Message::Close(_))) | None => return,
                Some(Err(_)) => None,
            };
        }
    }
}
