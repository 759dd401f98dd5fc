//! Fetches a server's list of tools. A flaw in one tool costs only that tool, or that field.

use std::{collections::HashSet, sync::Arc};

use anyhow::bail;
use rmcp::model::Tool;
use serde_json::{Value, json};

use super::Connection;
use crate::domain::{Delivery, clipped, values::json::typed, visible};
use crate::gate::Message;

const MAX_PAGES: usize = 1000;

impl Connection {
    pub async fn list_tools(self: &Arc<Self>) -> anyhow::Result<Vec<Value>> {
        let (mut tools, mut names, mut cursors, mut params) =
            (Vec::new(), HashSet::new(), HashSet::new(), json!({}));
        for _ in 0..MAX_PAGES {
            let request = Message { method: "tools/list".to_owned(), params };
            let page =
                match self.send(&request, None).await.map_err(anyhow::Error::msg)?.answer().await {
                    Delivery::Answered(page) | Delivery::Witnessed { result: page, .. } => page,
                    // Some servers put an empty cursor on their last page, and then refuse it.
                    Delivery::Errored { .. } if request.params["cursor"] == "" => return Ok(tools),
                    Delivery::Errored { message: why, .. }
                    | Delivery::NeverSent(why)
                    | Delivery::HttpError { cause: why, .. }
                    | Delivery::Lost(why) => {
                        bail!("{}", visible(&clipped(&why, 200)))
                    }
                };
            let (listed, known) = (page["tools"].as_array().into_iter().flatten(), tools.len());
            tools.extend(
                listed.filter_map(usable).filter(|it| names.insert(it["name"].to_string())),
            );
            // A cursor that has come before is followed only while it leads to new tools.
            match page["nextCursor"].as_str() {
                Some(cursor) if cursors.insert(cursor.to_owned()) || tools.len() > known => {
                    params = json!({"cursor": cursor})
                }
                _ => return Ok(tools),
            }
        }
        bail!("it has over {MAX_PAGES} pages of them")
    }
}

/// Keeps the fields that clients can read. Some refuse a whole list over one schema with no type.
fn usable(listed: &Value) -> Option<Value> {
    let mut tool = json!({"name": listed["name"].as_str()?, "inputSchema": {"type": "object"}});
    let tool = typed::<Tool>(listed).ok().or_else(|| {
        for (name, value) in listed.as_object()? {
            let mut tried = tool.clone();
            tried[name] = value.clone();
            if typed::<Tool>(&tried).is_ok() {
                tool = tried;
            }
        }
        typed(&tool).ok()
    });
    tool.map(|tool| json!(tool))
}
