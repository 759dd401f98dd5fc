//! Tool pins: the definition of each tool that a person has accepted, and the one last seen.

use serde::Serialize;
use serde_json::Value;

use crate::domain::{
    Actor, Call, Draft, Event, Finding, Notice, Pin, Request, Verdict, call::finding::Kind, quoted,
};
use crate::ledger::{
    Ledger, Queries, Result,
    store::{Row, Tx, params},
};

/// Stands in the `tool` column to say that an upstream has been seen, even one with no tools.
const SEEN: &str = "";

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
            let sql = "INSERT INTO pins VALUES (?1, ?2, '', 'null', '', 'null') ON CONFLICT DO NOTHING RETURNING tool";
            let is_first = tx.query_one(sql, params![&upstream, SEEN])?.is_some();
            let mut drifted = Vec::new();
            for pin in &pins {
                if tx.note_tool(&upstream, pin, is_first)? {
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
            tx.announce(None, &Notice::Alert { text })
        })
        .await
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
            tx.record_act(&by, None, Event::Pinned, draft)?;
            let (name, tool) = (tx.policy.person(&by).name, quoted(&tool));
            let text = format!("{name} accepted the new definition of {tool} on {upstream}.");
            tx.announce(None, &Notice::News { text }).map(|()| true)
        })
        .await
    }
}

impl Queries {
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

impl Tx<'_> {
    /// An upstream that has never been seen has nothing to differ from.
    pub fn pin_finding(&mut self, request: &Request) -> Result<Option<Finding>> {
        let Some(digest) = &request.definition else { return Ok(None) };
        let sql = "SELECT pinned_digest FROM pins
            WHERE upstream = ?1 AND tool IN (?2, ?3) ORDER BY tool DESC LIMIT 1";
        let Call { upstream, tool, .. } = &request.call;
        let why = match self.query_texts(sql, params![upstream, tool, SEEN])?.first() {
            Some(pinned) if pinned.is_empty() => "this tool is new",
            Some(pinned) if pinned != digest => "this tool's definition has changed",
            _ => return Ok(None),
        };
        let message = format!("{why}, and nobody has accepted it with `countersign pin`");
        Ok(Some(Finding::new(Verdict::Ask, Kind::Pin, message).about(digest)))
    }

    /// Returns true if the definition is neither pinned nor already noted.
    fn note_tool(&mut self, upstream: &str, pin: &Pin, accept: bool) -> Result<bool> {
        let (digest, definition) =
            if accept { (&*pin.digest, &*pin.definition) } else { ("", "null") };
        let changed = self.query_one(
            "INSERT INTO pins VALUES (?1, ?2, ?3, ?4, ?5, ?6)
             ON CONFLICT (upstream, tool) DO UPDATE SET seen_digest = ?5, seen = ?6 WHERE pins.seen_digest <> ?5
             RETURNING pinned_digest",
            params![upstream, &pin.tool, digest, definition, &pin.digest, &pin.definition],
        )?;
        Ok(changed.is_some_and(|row| row.maybe_text(0) != Some(&pin.digest)))
    }
}
