//! Puts a tool's result into the form that the agent's revision of MCP wants.

use rmcp::model::{CallToolResult, InputRequiredResult};
use serde_json::{Value, json};

use super::{Result, typed};
use crate::gate::is_plain_text;

pub fn for_revision(mut result: Value, is_stateless: bool) -> Result<Value> {
    if result["resultType"] == "input_required" {
        return Ok(json!(typed::<InputRequiredResult>(&result)?));
    }
    // rmcp's type leaves out what a strict client would refuse, such as `"isError": null`.
    if !is_plain(&result) {
        result = json!(typed::<CallToolResult>(&result)?);
    }
    if is_stateless {
        result["resultType"] = "complete".into();
    } else if let Some(fields) = result.as_object_mut() {
        fields.shift_remove("resultType");
        // Older revisions take only an object there, so anything else is dropped or becomes the text.
        if fields.get("structuredContent").is_some_and(|it| !it.is_object())
            && let Some(other) = fields.shift_remove("structuredContent")
            && fields["content"].get(0).is_none()
            && !other.is_null()
        {
            fields["content"] = json!([{"type": "text", "text": other.to_string()}]);
        }
    }
    Ok(result)
}

fn is_plain(result: &Value) -> bool {
    let is_usual = |(name, value): (&String, &Value)| match name.as_str() {
        "content" => value.as_array().is_some_and(|blocks| blocks.iter().all(is_plain_text)),
        "isError" => value.is_boolean(),
        "structuredContent" | "_meta" => value.is_object(),
        _ => name == "resultType" && value == "complete",
    };
    result.as_object().is_some_and(|it| it.contains_key("content") && it.iter().all(is_usual))
}
