//! Relays requests for resources, prompts and completion to the upstreams that offer them.

use std::sync::Arc;

use rmcp::model::{ErrorCode, ErrorData};
use serde_json::{Value, json};

use super::{Result, internal_error};
use crate::domain::Delivery;
use crate::gate::{Exchange, Gate, Relayed, Upstream};

pub struct Relay {
    pub gate: Arc<Gate>,
    pub agent: String,
    pub method: Relayed,
    pub exchange: Exchange,
}

impl Relay {
    pub async fn run(self, params: Value) -> Result<Value> {
        let upstreams = self.gate.offering(self.method).await;
        match self.method {
            Relayed::ListResources => self.page("resources", &upstreams, params).await,
            Relayed::ListTemplates => self.page("resourceTemplates", &upstreams, params).await,
            Relayed::ListPrompts => self.page("prompts", &upstreams, params).await,
            _ => self.first_success(&upstreams, params).await,
        }
    }

    /// Tries each upstream in order, because nothing says which of them a URI belongs to.
    async fn first_success(&self, upstreams: &[Arc<dyn Upstream>], params: Value) -> Result<Value> {
        let uri = params.get("uri").map(|uri| json!({"uri": uri}));
        let mut outcome = Err(ErrorData::invalid_params("no upstream offers this", uri));
        for upstream in upstreams {
            let prefix = &upstream.settings().prefix;
            let Some(params) = unprefixed(params.clone(), prefix) else { continue };
            outcome = self.send(upstream.as_ref(), params).await;
            if outcome.is_ok() {
                break;
            }
        }
        outcome
    }

    async fn send(&self, upstream: &dyn Upstream, params: Value) -> Result<Value> {
        let exchange = self.exchange.clone();
        let delivery = self.gate.relay(&self.agent, upstream, self.method, params, exchange).await;
        match delivery.map_err(internal_error)? {
            Delivery::Answered(result) | Delivery::Witnessed { result, .. } => Ok(result),
            Delivery::Errored { code, message, data } => {
                Err(ErrorData::new(ErrorCode(code), message, data))
            }
            Delivery::NeverSent(cause)
            | Delivery::Lost(cause)
            | Delivery::HttpError { cause, .. } => Err(internal_error(cause)),
        }
    }

    /// With several upstreams, the cursor is an upstream's name and then that upstream's own cursor.
    async fn page(
        &self,
        list: &str,
        upstreams: &[Arc<dyn Upstream>],
        mut params: Value,
    ) -> Result<Value> {
        let name =
            |index: usize| upstreams.get(index).map(|upstream| upstream.settings().name.as_str());
        let (mut index, is_shared) = (0, upstreams.len() > 1);
        if let Some(cursor) = params["cursor"].as_str().filter(|_| is_shared) {
            let (owner, inner) = cursor
                .split_once(':')
                .map_or((cursor, None), |(owner, inner)| (owner, Some(inner)));
            index = (0..upstreams.len())
                .find(|it| name(*it) == Some(owner))
                .ok_or(ErrorData::invalid_params("unknown cursor", None))?;
            params = inner.map_or(json!({}), |inner| json!({"cursor": inner}));
        }
        let Some(upstream) = upstreams.get(index) else { return Ok(json!({list: []})) };
        let mut listed = self.send(upstream.as_ref(), params).await?;
        let settings = upstream.settings();
        let prompts = listed.get_mut("prompts").and_then(Value::as_array_mut);
        for prompt in prompts.into_iter().flatten().filter(|it| it.is_object()) {
            let name = prompt["name"].as_str().unwrap_or_default();
            prompt["name"] = format!("{}{name}", settings.prefix).into();
        }
        if is_shared {
            let inner = listed["nextCursor"].as_str();
            let same_upstream = inner.map(|inner| format!("{}:{inner}", settings.name));
            listed["nextCursor"] = same_upstream.or(name(index + 1).map(str::to_owned)).into();
        }
        Ok(listed)
    }
}

/// Strips the upstream's prefix from a prompt's name. It returns `None` if the name lacks it.
fn unprefixed(mut params: Value, prefix: &str) -> Option<Value> {
    for pointer in ["/name", "/ref/name"] {
        if let Some(name) = params.pointer_mut(pointer) {
            *name = name.as_str()?.strip_prefix(prefix)?.into();
        }
    }
    Some(params)
}
