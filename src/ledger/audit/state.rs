//! Holds the tables that decisions are read from against the chain, which is what can be trusted.

use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;
use serde::Deserialize;
use serde_json::Value;

use crate::domain::{Event, Intent, Status, approval::person::Person, quoted};
use crate::ledger::{
    LedgerError, Queries, Result,
    admin::agents::fingerprint,
    store::{Row, Tx, params},
    tables::{halts, windows},
};

const INTENTS_PER_STEP: i64 = 512;

/// An agent's key or sign-in: its agent, and when it was made, in milliseconds.
type Made = (String, i64);

impl Queries {
    /// The chain must have been verified. Each step sees one moment, so gateways can go on.
    pub async fn verify_state(&self) -> Result<()> {
        let mut after = Some(String::new());
        while let Some(id) = after {
            after = self.read_apart(move |tx| verify_intents_after(tx, &id)).await?;
        }
        self.read_apart(|tx| verify_halts(tx).and(verify_keys(tx)).and(verify_totals(tx))).await?;
        self.read_apart(|tx| {
            let sql = "SELECT id FROM intents
                WHERE NOT EXISTS (SELECT 1 FROM entries WHERE intent = intents.id) LIMIT 1";
            let unlogged = tx.query_texts(sql, &[])?.pop();
            unlogged.map_or(Ok(()), |id| {
                Err(tampered(format!("the log has no entry about {}", quoted(&id))))
            })
        })
        .await
    }
}

fn verify_halts(tx: &mut Tx) -> Result<()> {
    let mut logged = BTreeSet::new();
    each_entry_of(tx, [Event::Halted, Event::Resumed], |entry| {
        let agent = entry["agent"].as_str().map(str::to_owned);
        if Event::Halted.is(entry) {
            logged.insert(agent)
        } else {
            logged.remove(&agent)
        };
    })?;
    let halts = tx.get(halts::all())?;
    let stored = BTreeSet::from_iter(halts.iter().map(|halt| halt.agent.clone()));
    // One that was imposed without the audit key has no entry until a gateway has seen it.
    logged.extend(halts.into_iter().filter(|halt| !halt.is_logged).map(|halt| halt.agent));
    match logged.symmetric_difference(&stored).next() {
        None => Ok(()),
        Some(agent) => Err(tampered(format!(
            "the halt on {} was imposed or lifted with no entry in the log",
            agent.as_deref().map_or("all writes".to_owned(), quoted)
        ))),
    }
}

fn verify_keys(tx: &mut Tx) -> Result<()> {
    let sql =
        "SELECT name, added_at, digest, expires_at, customer, CAST(NULL AS TEXT), orders FROM short_keys
            UNION ALL SELECT name, added_at, digest, NULL, NULL, NULL, '[]' FROM agents
            UNION ALL SELECT name, added_at, id, NULL, NULL, approver, '[]' FROM grants";
    let rows = tx.query(sql, &[])?;
    let made = |row: &Row| Result::Ok((row.string(0)?, row.int(1)?));
    let mut logged: BTreeMap<Made, Vec<Value>> =
        rows.iter().map(|row| Ok((made(row)?, Vec::new()))).collect::<Result<_>>()?;
    each_entry_of(tx, [Event::AgentAdded, Event::AgentRevoked], |entry| {
        let agent = entry["agent"].as_str().unwrap_or_default();
        if Event::AgentAdded.is(entry) {
            let made = (agent.to_owned(), millis(&entry["at"]).unwrap_or_default());
            logged.entry(made).and_modify(|entries| entries.push(entry.clone()));
        } else if !entry["by"].is_null() {
            // A person revokes all of an agent's keys. The gateway itself ends only one sign-in.
            logged.iter_mut().filter(|(made, _)| made.0 == agent).for_each(|(_, it)| it.clear());
        }
    })?;
    for row in &rows {
        let key = fingerprint(row.text(2)?);
        let is_its_entry = |entry: &Value| {
            let by = Person::deserialize(&entry["by"]).ok().map(|person| person.actor());
            let by = serde_json::json!(by).to_string();
            entry["key"].as_str().is_none_or(|named| named == key)
                && row.maybe_text(5).is_none_or(|stored| stored == by)
                && row.json::<Value>(6).ok()
                    == Some(entry.get("orders").cloned().unwrap_or(serde_json::json!([])))
                && millis(&entry["expires_at"]) == row.maybe_int(3)
                && entry["digests"]["customer"].is_string() == row.maybe_text(4).is_some()
        };
        let entries = logged.entry(made(row)?).or_default();
        let Some(place) = entries.iter().position(is_its_entry) else {
            let agent = quoted(row.text(0)?);
            return Err(tampered(format!("the log does not grant a key of the agent {agent}")));
        };
        entries.remove(place);
    }
    Ok(())
}

fn verify_totals(tx: &mut Tx) -> Result<()> {
    if !windows::totals_add_up(tx)? {
        return Err(tampered("a budget's total is not the sum of its payments".to_owned()));
    }
    Ok(())
}

/// Returns the last id that it looked at, until there are no more.
fn verify_intents_after(tx: &mut Tx, after: &str) -> Result<Option<String>> {
    let sql = "SELECT DISTINCT intent FROM entries WHERE intent > ?1 ORDER BY intent LIMIT ?2";
    let Some(last) = tx.query_texts(sql, params![after, INTENTS_PER_STEP])?.pop() else {
        return Ok(None);
    };
    let mut steps = BTreeMap::<String, Vec<Value>>::new();
    let sql = "SELECT intent, body FROM entries WHERE intent > ?1 AND intent <= ?2 ORDER BY seq";
    tx.scan(sql, params![after, &last], |row| {
        let entry: Value = row.json(1)?;
        let is_step = Event::of(&entry).and_then(Event::status).is_some();
        steps.entry(row.string(0)?).or_default().extend(is_step.then_some(entry));
        Ok(())
    })?;
    let sql = "SELECT COALESCE(abridged, record), id, status, counted, counted_at, target, hash,
            relevant_at, customer, amount, provider_id FROM intents WHERE id > ?1 AND id <= ?2";
    let mut keys = Vec::new();
    tx.scan(sql, params![after, &last], |row| {
        let intent: Intent = row.json(0)?;
        let id = row.text(1)?;
        if !agrees(&intent, &row, &steps.remove(id).unwrap_or_default()) {
            return Err(tampered(format!("{} is not as the log has it", quoted(id))));
        }
        let key = intent.request.idempotency_key.clone().filter(|_| intent.status().counts());
        keys.extend(key.map(|key| (intent.request.agent, key, intent.id)));
        Ok(())
    })?;
    if let Some(id) = steps.keys().next() {
        return Err(tampered(format!("{} was deleted", quoted(id))));
    }
    for (agent, key, id) in &keys {
        let sql = "SELECT 1 FROM intent_keys WHERE agent = ?1 AND name = ?2 AND intent = ?3";
        if tx.query_one(sql, params![agent, key, id])?.is_none() {
            return Err(tampered(format!("the idempotency key of {id} was deleted")));
        }
    }
    Ok(Some(last))
}

fn each_entry_of(tx: &mut Tx, events: [Event; 2], mut each: impl FnMut(&Value)) -> Result<()> {
    let [one, other] = events.map(|event| format!(r#"%"event":{}%"#, serde_json::json!(event)));
    let sql = "SELECT body FROM entries
            WHERE intent IS NULL AND (body LIKE ?1 OR body LIKE ?2) ORDER BY seq";
    tx.scan(sql, params![&one, &other], |row| {
        let entry: Value = row.json(0)?;
        if events.iter().any(|event| event.is(&entry)) {
            each(&entry);
        }
        Ok(())
    })
}

/// Whether an intent, and the columns by which repeats and budgets find it, agree with its entries.
fn agrees(intent: &Intent, row: &Row, steps: &[Value]) -> bool {
    let (Some(last), request) = (steps.last(), &intent.request) else { return false };
    let status = intent.status();
    if Event::of(last).and_then(Event::status) != Some(status)
        || row.maybe_text(2) != Some(status.as_str())
    {
        return false;
    }
    let is_findable = row.maybe_text(5) == request.comparable_target().as_deref()
        && last["target"].as_str() == request.target.as_deref()
        && row.maybe_text(8) == request.customer()
        && (intent.relevant_at() == 0 || row.maybe_int(7) > Some(0));
    let has_its_figures = row.maybe_int(9) == request.amount.map(|amount| amount.minor())
        && row.maybe_text(10) == intent.provider_id.as_deref();
    if !is_findable || !has_its_figures {
        return false;
    }
    let claimed = steps.iter().rfind(|entry| Event::Became(Status::Submitted).is(entry));
    let claimed_at = intent.claim.as_ref().map(|claim| claim.at.as_millisecond());
    let minor = request.amount.map_or(0, |amount| amount.minor());
    !status.counts()
        || (last["amount"] == serde_json::json!(request.amount)
            && last["call"] == request.hash
            && last["agent"] == request.agent
            && claimed.is_none_or(|entry| millis(&entry["at"]) <= claimed_at)
            && (intent.card.is_some() || row.maybe_int(3) == Some(minor))
            && row.maybe_int(4) == intent.counted_at()
            && row.maybe_text(6) == Some(request.asked().1))
}

fn millis(time: &Value) -> Option<i64> {
    Timestamp::deserialize(time).ok().map(|time| time.as_millisecond())
}

fn tampered(what: String) -> LedgerError {
    LedgerError::Tampered(what)
}
