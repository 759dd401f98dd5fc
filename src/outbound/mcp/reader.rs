//! Reads a server's messages as leniently as is safe, and takes our own secrets out of them.

use rmcp::model::{
    CustomResult, ErrorCode, ErrorData, JsonRpcMessage, RequestId, ServerJsonRpcMessage,
    ServerResult,
};
use secrecy::{ExposeSecret, SecretString};
use serde::{Deserialize, de::IgnoredAny};
use serde_json::Value;

use crate::domain::values::json::{mend_surrogates, typed};

pub const MAX_MESSAGE_BYTES: usize = 16 << 20;
/// A shorter secret would turn up in results by chance.
const MIN_SECRET_BYTES: usize = 8;

#[derive(Clone)]
pub struct Reader {
    secrets: Vec<SecretString>,
}

#[derive(Deserialize)]
struct Outline {
    id: Option<RequestId>,
    method: Option<IgnoredAny>,
}

impl Reader {
    pub fn new(secrets: &[SecretString]) -> Self {
        let long = secrets.iter().filter(|it| it.expose_secret().len() >= MIN_SECRET_BYTES);
        Self { secrets: long.cloned().collect() }
    }

    /// A response that cannot be read becomes an error, so that its caller does not wait for it.
    pub fn read(&self, mut bytes: Vec<u8>) -> Option<ServerJsonRpcMessage> {
        mend_surrogates(&mut bytes);
        let text = String::from_utf8_lossy(&bytes);
        let text = text.trim_start_matches('\u{feff}');
        let parsed = serde_json::from_str(text).ok().and_then(|mut json| {
            self.redact(&mut json);
            message(json)
        });
        parsed.or_else(|| {
            let Outline { id: Some(id), method: None } = serde_json::from_str(text).ok()? else {
                return None;
            };
            Some(JsonRpcMessage::error(
                ErrorData::internal_error("its answer cannot be read", None),
                Some(id),
            ))
        })
    }

    fn redact(&self, json: &mut Value) {
        match json {
            Value::Array(items) => items.iter_mut().for_each(|it| self.redact(it)),
            Value::Object(fields) => fields.values_mut().for_each(|it| self.redact(it)),
            Value::String(text)
                if self.secrets.iter().any(|it| text.contains(it.expose_secret())) =>
            {
                *text = redacted(std::mem::take(text), &self.secrets);
            }
            _ => {}
        }
    }
}

pub fn redacted(text: String, secrets: &[SecretString]) -> String {
    // A key from a file can have several lines.
    let parts = secrets.iter().flat_map(|secret| secret.expose_secret().lines()).map(str::trim);
    parts.filter(|part| part.len() > 1).fold(text, |text, part| text.replace(part, "[secret]"))
}

/// A tool's result and a list of tools stay as they came. rmcp's own types would refuse all of one
/// for a flaw in any part.
fn message(mut json: Value) -> Option<ServerJsonRpcMessage> {
    json.as_object_mut()?.retain(|_, value| !value.is_null());
    let id = typed(&json["id"]).ok();
    if json["method"].is_null()
        && let Some(error) = json.get("error")
    {
        let code = error["code"].as_i64().and_then(|code| code.try_into().ok());
        let text = error["message"].as_str().or(error.as_str()).unwrap_or_default().to_owned();
        let code = code.map_or(ErrorCode::INTERNAL_ERROR, ErrorCode);
        return Some(JsonRpcMessage::error(
            ErrorData::new(code, text, error.get("data").cloned()),
            id,
        ));
    }
    if json["result"]["content"].is_array() || json["result"]["tools"].is_array() {
        let result = ServerResult::CustomResult(CustomResult(json["result"].take()));
        return Some(JsonRpcMessage::response(result, id?));
    }
    json["jsonrpc"] = "2.0".into();
    typed(&json).ok()
}
