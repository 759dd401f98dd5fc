//! Tool pins: the definition of each tool that a person has accepted, and the one last seen.

use serde::Serialize;
use serde_json::Value;

use crate::domain::{Actor, Draft, Event, Notice, Pin, quoted};
use crate::ledger::{
    Ledger, Queries, Result,
    admin::acts::{announce, record_act},
    store::{Query, Row, params},
    tables::pins,
};

#[derive(Clone, Serialize)]
pub struct Drift {
    pub upstream: String,
    pub tool: String,
    /// `null` for a new tool.
    pub pinned: Value,
    pub seen: Value,
    pub digest: String,
}

impl Ledger {
    /// Pins an upstream's tools if it is new, and otherwise notes those that differ.
    pub async fn observe_tools(&self, upstream: &str, pins: Vec<Pin>) -> Result<()> {
        let upstream = upstream.to_owned();
        self.write_durably(move |tx| {
            let is_first = pins::insert_upstream(tx, &upstream)?;
            let mut drifted = Vec::new();
            for pin in &pins {
                if pins::note_seen(tx, &upstream, pin, is_first)? {
                    drifted.push(quoted(&pin.tool));
                }
            }
            if drifted.is_empty() {
                return Ok(());
            }
            let text = format!(
                "Upstream {upstream} has new or changed tools, \
                 whose calls go to a person until `countersign pin`: {}",
                drifted.join(", ")
            );
            tracing::warn!("{text}");
            tx.record(Event::ToolsChanged, Draft::of("upstream", &upstream).with("note", &text))?;
            announce(tx, &Notice::Alert { text })
        })
        .await
    }

    /// Keeps the tools that an upstream has listed, for the next start.
    pub async fn keep_listing(&self, upstream: &str, tools: Vec<Value>) -> Result<()> {
        let (upstream, tools) = (upstream.to_owned(), Value::from(tools).to_string());
        let sql = "INSERT INTO listings (upstream, tools) VALUES (?1, ?2)
            ON CONFLICT (upstream) DO UPDATE SET tools = ?2 WHERE listings.tools <> ?2";
        self.write(move |tx| tx.execute(sql, params![&upstream, &tools])).await
    }

    /// Accepts exactly the definition that was shown. It returns false if that has changed since.
    pub async fn accept_drift(&self, drift: Drift, by: Actor) -> Result<bool> {
        self.write_durably(move |tx| {
            let Drift { upstream, tool, seen, digest, .. } = drift;
            let sql = "UPDATE pins SET pinned_digest = seen_digest, pinned = seen
                WHERE upstream = ?1 AND tool = ?2 AND seen_digest = ?3 RETURNING tool";
            if tx.query_one(sql, params![&upstream, &tool, &digest])?.is_none() {
                return Ok(false);
            }
            let draft = Draft::of("upstream", &upstream)
                .with("tool", &tool)
                .with("definition", seen.to_string());
            record_act(tx, &by, Event::Pinned, draft)?;
            let (name, tool) = (tx.policy.person(&by).name, quoted(&tool));
            let text = format!("{name} accepted the new definition of {tool} on {upstream}.");
            announce(tx, &Notice::News { text }).map(|()| true)
        })
        .await
    }
}

impl Queries {
    /// The tools that this upstream last listed, in any gateway.
    pub async fn listing(&self, upstream: &str) -> Result<Option<Vec<Value>>> {
        let sql = "SELECT tools FROM listings WHERE upstream = ?1";
        let query = Query::first(sql, params![upstream], |row| row.json(0));
        self.fetch(|_| query).await
    }

    pub async fn drifts(&self) -> Result<Vec<Drift>> {
        self.read(|tx| {
            let sql = "SELECT upstream, tool, pinned, seen, seen_digest FROM pins
                WHERE pinned_digest <> seen_digest ORDER BY upstream, tool";
            let drift = |row: &Row| {
                let (upstream, tool, digest) = (row.string(0)?, row.string(1)?, row.string(4)?);
                Ok(Drift { upstream, tool, pinned: row.json(2)?, seen: row.json(3)?, digest })
            };
            tx.query(sql, &[])?.iter().map(drift).collect()
        })
        .await
    }
}
