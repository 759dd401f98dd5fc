//! Carries notifications and questions to an agent while its request runs.

use std::{
    collections::HashMap,
    sync::{Arc, Mutex},
};

use rmcp::{
    Peer, RoleServer,
    model::{RequestId, ServerJsonRpcMessage, ServerNotification, ServerRequest},
};
use serde_json::{Value, json};
use tokio::sync::{mpsc, oneshot};

use super::screen::{Outline, Screened};
use crate::inbound::lock;
use crate::system::random;

pub type Outgoing = mpsc::Sender<ServerJsonRpcMessage>;

pub enum BackChannel {
    /// rmcp runs the request.
    Peer(Peer<RoleServer>),
    /// It is a direct call, whose front writes whatever is sent here.
    Direct(Outgoing, Questions),
}

impl BackChannel {
    /// Sending fails only if the agent has gone, and then nobody needs the notification.
    pub async fn notify(&self, notification: ServerNotification) {
        match self {
            Self::Peer(peer) => drop(peer.send_notification(notification).await),
            Self::Direct(outgoing, _) => {
                drop(outgoing.send(ServerJsonRpcMessage::notification(notification)).await);
            }
        }
    }

    pub async fn ask(&self, request: ServerRequest) -> Result<Value, String> {
        match self {
            Self::Peer(peer) => {
                let answer = peer.send_request(request).await;
                answer.map(|result| json!(result)).map_err(|error| error.to_string())
            }
            Self::Direct(outgoing, questions) => {
                let (id, answer) = questions.open();
                let gone = "the agent is no longer listening";
                outgoing.send(ServerJsonRpcMessage::request(request, id)).await.or(Err(gone))?;
                answer.await.or(Err(gone))?
            }
        }
    }
}

type Reply = oneshot::Sender<Result<Value, String>>;

/// The questions of one agent's direct calls that wait for an answer. Each call has at most one.
#[derive(Clone, Default)]
pub struct Questions(Arc<Mutex<HashMap<RequestId, Reply>>>);

impl Questions {
    /// The id is random, so that only the client which was asked can answer.
    fn open(&self) -> (RequestId, oneshot::Receiver<Result<Value, String>>) {
        let (id, (reply, answer)) = (RequestId::String(random::token().into()), oneshot::channel());
        let mut open = lock(&self.0);
        open.retain(|_, reply| !reply.is_closed());
        open.insert(id.clone(), reply);
        (id, answer)
    }

    /// Passes a message on to its question, if it answers one, and says whether it did.
    pub fn accept(&self, message: &Screened) -> bool {
        let Outline { id: Some(id), method: None } = &message.outline else { return false };
        let Some(reply) = lock(&self.0).remove(id) else { return false };
        let text = message.text.as_ref().map_err(|too_large| too_large.message.to_string());
        // The call may have ended meanwhile.
        let _ = reply.send(text.and_then(|text| result_in(text)));
        true
    }
}

fn result_in(response: &[u8]) -> Result<Value, String> {
    let mut response: Value = serde_json::from_slice(response).unwrap_or_default();
    let result = response.get_mut("result").filter(|it| it.is_object()).map(Value::take);
    let why = response["error"]["message"].as_str().unwrap_or("the agent's answer cannot be read");
    result.ok_or_else(|| why.to_owned())
}
