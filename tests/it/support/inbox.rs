//! The far end of a webhook.

use std::sync::{Arc, Mutex};

use axum::http::{HeaderMap, StatusCode};

use super::*;

#[derive(Clone)]
pub struct Received {
    pub headers: HeaderMap,
    pub text: String,
    pub json: Value,
}

#[derive(Clone)]
pub struct Inbox {
    pub url: String,
    received: Arc<Mutex<Vec<Received>>>,
    refused: Arc<Mutex<Vec<Received>>>,
    status: Arc<Mutex<StatusCode>>,
    /// Notices arrive while this is locked, but their answers wait.
    pub answering: Arc<tokio::sync::Mutex<()>>,
}

impl Inbox {
    pub async fn start() -> Self {
        let inbox = Self {
            url: String::new(),
            received: Arc::default(),
            refused: Arc::default(),
            status: Arc::new(Mutex::new(StatusCode::OK)),
            answering: Arc::default(),
        };
        let shared = inbox.clone();
        let receive = move |headers: HeaderMap, text: String| async move {
            let status = *shared.status.lock().unwrap();
            let list = if status.is_success() { &shared.received } else { &shared.refused };
            let json = serde_json::from_str(&text).unwrap();
            list.lock().unwrap().push(Received { headers, text, json });
            drop(shared.answering.lock().await);
            status
        };
        Self { url: serve(axum::Router::new().fallback(receive)).await, ..inbox }
    }

    pub fn answer_with(&self, status: u16) {
        *self.status.lock().unwrap() = StatusCode::from_u16(status).unwrap();
    }

    pub fn all(&self) -> Vec<Received> {
        self.received.lock().unwrap().clone()
    }

    /// What it answered with an error.
    pub fn refused(&self) -> Vec<Received> {
        self.refused.lock().unwrap().clone()
    }

    /// Waits for the nth notice, counting from 0, of one event about one intent.
    pub async fn nth(&self, event: &str, id: &str, n: usize) -> Value {
        let is_wanted =
            |notice: &Value| notice["event"] == event && notice["id"].as_str().unwrap_or("") == id;
        let look = async || self.all().into_iter().map(|it| it.json).filter(is_wanted).nth(n);
        until(&format!("the webhook gets {event}"), look).await
    }

    pub async fn code(&self, event: &str, id: &str, n: usize) -> String {
        self.nth(event, id, n).await["code"].as_str().unwrap().to_owned()
    }
}
