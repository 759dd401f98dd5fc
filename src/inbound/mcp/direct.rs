//! Runs a well-formed tool call without rmcp, whose parsing and tasks cost more than all the rest
//! of a read. Every other message goes to rmcp, which thus still words every protocol error.
//! Either way, a call goes on through [`tools::converse`].

use std::sync::Arc;

use futures_util::future::OptionFuture;
use rmcp::model::{
    CallToolRequestMethod, CustomResult, ErrorCode, JsonRpcVersion2_0, ProtocolVersion, RequestId,
    RequestMetaObject, ServerJsonRpcMessage, ServerResult,
};
use serde::Deserialize;

use super::{
    Server,
    back_channel::{BackChannel, Outgoing, Questions},
    conversation::{Conversation, level_name, relayable},
    handshake::Handshake,
    memory::Reservation,
    screen::Screened,
    tools,
};
use crate::domain::Object;
use crate::gate::LogLevel;
use crate::ledger::KeyHolder;
use crate::system::random;

/// What a front knows of a call's client.
pub struct Sender<'a> {
    pub server: &'a Arc<Server>,
    pub holder: &'a KeyHolder,
    pub handshake: Option<&'a Handshake>,
    pub questions: &'a Questions,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct DirectCall {
    #[serde(rename = "jsonrpc")]
    _version: JsonRpcVersion2_0,
    #[serde(rename = "method")]
    _method: CallToolRequestMethod,
    id: RequestId,
    params: Params,
}

#[derive(Deserialize)]
struct Params {
    name: String,
    #[serde(default)]
    arguments: Object,
    #[serde(default, rename = "_meta")]
    meta: RequestMetaObject,
    /// With such a field, serde also refuses an array in the place of this object.
    #[serde(flatten)]
    others: Object,
}

impl DirectCall {
    pub fn read(message: &Screened) -> Option<Self> {
        let is_call = message.outline.method.as_deref() == Some("tools/call");
        let call: Self =
            serde_json::from_slice(message.text.as_ref().ok().filter(|_| is_call)?).ok()?;
        call.params.others.is_empty().then_some(call)
    }

    pub fn tool(&self) -> &str {
        &self.params.name
    }

    /// The revision that a stateless client names in each request.
    pub fn revision(&self) -> Option<ProtocolVersion> {
        self.params.meta.protocol_version()
    }

    /// Starts the call, whose last message is its response. It is cancelled if `outgoing` closes.
    /// This returns `None`, and does nothing, if the client has not declared all that it must.
    pub fn start(self, from: &Sender, outgoing: Outgoing, reservation: Reservation) -> Option<()> {
        let (revision, Self { id, params: Params { name, arguments, meta, .. }, .. }) =
            (self.revision(), self);
        let (capabilities, log_level) = match &revision {
            Some(revision) if *revision != ProtocolVersion::V_2026_07_28 => return None,
            Some(_) => (
                relayable(Some(&meta.client_capabilities()?)),
                LogLevel::OfRequest(level_name(meta.log_level())),
            ),
            None => (from.handshake?.capabilities.clone()?, from.handshake?.log_level.clone()),
        };
        let conversation = Conversation {
            server: from.server.clone(),
            holder: from.holder.clone(),
            subject: tools::subject(&name),
            caller: from.handshake.map_or_else(random::token, |it| it.caller.clone()),
            meta: meta.0.0,
            capabilities,
            is_stateless: revision.is_some(),
            log_level,
            back: BackChannel::Direct(outgoing.clone(), from.questions.clone()),
        };
        let cancelled = OptionFuture::from(from.handshake.map(|it| it.until_cancelled(&id)));
        tokio::spawn(async move {
            let _reservation = reservation;
            let result = tokio::select! {
                biased;
                result = tools::converse(&conversation, &name, &arguments, Object::new()) => result,
                () = outgoing.closed() => return,
                Some(Ok(())) = cancelled => return,
            };
            let response = match result {
                Ok(result) => ServerJsonRpcMessage::response(
                    ServerResult::CustomResult(CustomResult(result)),
                    id,
                ),
                Err(mut error) => {
                    if conversation.is_stateless && error.code == ErrorCode::RESOURCE_NOT_FOUND {
                        error.code = ErrorCode::INVALID_PARAMS;
                    }
                    ServerJsonRpcMessage::error(error, Some(id))
                }
            };
            // An agent that has gone needs no answer.
            let _ = outgoing.send(response).await;
        });
        Some(())
    }
}
