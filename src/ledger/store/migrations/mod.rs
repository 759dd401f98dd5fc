//! Brings a ledger of any released format up to the present one.

use std::time::{Duration, Instant};

use super::{LedgerError, Result, Store, params};
use crate::domain::{
    FOREVER, Intent, IntentId, Pin, ProviderKey, SentCode, Shown, Status, approval::person::Person,
    payment::retention::LONG_RECORD_BYTES,
};

const SCHEMA: &str = include_str!("../schema.sql");
const FORMAT: i64 = 3;
/// How long a process waits for another one that is migrating the same ledger.
const WAIT_FOR_ANOTHER: Duration = Duration::from_secs(600);
/// This starts the note of a call that format 1 matched to a refund by its amount and time.
const GUESSED: &str = "its reply was lost";
/// Format 1 booked a call as failed on each of these, none of which is proof. They start its note.
const NO_PROOF: [&str; 3] =
    ["the upstream answered with error", "the upstream asked for input", GUESSED];
const EVER_FAILED: &str = r#"SELECT record FROM intents WHERE id > ?1 AND EXISTS (
    SELECT 1 FROM entries WHERE intent = id AND body LIKE '%"event":"failed"%'
    ) ORDER BY id LIMIT 256"#;

pub fn migrate(store: &mut dyn Store) -> Result<()> {
    store.create_once(SCHEMA)?;
    if format_of(store)? == FORMAT {
        return Ok(());
    }
    let deadline = Instant::now() + WAIT_FOR_ANOTHER;
    while let Err(error) = store.begin_migration() {
        if !matches!(error, LedgerError::Locked) || Instant::now() > deadline {
            return Err(error);
        }
        let _ = store.execute_script("ROLLBACK");
        tracing::warn!("waiting for the ledger, which another process may be upgrading");
    }
    // Another process may have done it while this one waited for the lock.
    let found = format_of(store)?;
    if found < 2 {
        store.change_schema(include_str!("format-2.sql"))?;
        revisit_failures(store)?;
        forget_guesses(store)?;
        renew_pins(store)?;
        index_intents(store)?;
    }
    if found < 3 {
        store.change_schema(include_str!("format-3.sql"))?;
        keep_provider_keys(store)?;
        remember_lowerings(store)?;
        bind_codes(store)?;
        list_sets(store)?;
        name_consenting_approvers(store)?;
        forget_pruned_customers(store)?;
        abridge_long_records(store)?;
    }
    if found < FORMAT && !store.query("SELECT 1 FROM head WHERE seq > 0", &[])?.is_empty() {
        tracing::warn!("upgrading the ledger to format {FORMAT}, which older versions cannot open");
    }
    store.execute_script("COMMIT")
}

fn format_of(store: &mut dyn Store) -> Result<i64> {
    match store.query("SELECT version FROM schema_version", &[])?.first().map(|row| row.int(0)) {
        Some(Ok(version @ 1..=FORMAT)) => Ok(version),
        Some(Ok(version)) if version > FORMAT => Err(LedgerError::Newer(version)),
        _ => Err(LedgerError::Damaged("its format number is missing".to_owned())),
    }
}

/// A call that was ever `failed` may have lost its key to a retry, and may have had no proof.
fn revisit_failures(store: &mut dyn Store) -> Result<()> {
    let mut last = String::new();
    while let page @ [_, ..] = &store.query(EVER_FAILED, params![&last])?[..] {
        for row in page {
            let mut intent: Intent = row.json(0)?;
            last = intent.id.to_string();
            if let Some(key) = &intent.request.idempotency_key {
                let sql = "INSERT INTO intent_keys (agent, name, intent) VALUES (?1, ?2, ?3) ON CONFLICT DO NOTHING";
                store.execute(sql, params![&intent.request.agent, key, &last])?;
            }
            let note = intent.note.as_deref().unwrap_or_default();
            intent.is_suspect = intent.status() != Status::Failed
                || intent.ended_by.is_some()
                || NO_PROOF.iter().any(|start| note.starts_with(start));
            if intent.is_suspect {
                let sql = "UPDATE intents SET record = ?1, relevant_at = ?2 WHERE id = ?3";
                store.execute(sql, params![&serde_json::to_string(&intent)?, FOREVER, &last])?;
            }
        }
    }
    Ok(())
}

fn index_intents(store: &mut dyn Store) -> Result<()> {
    let (sql, mut last) =
        ("SELECT record, seq FROM intents WHERE seq > ?1 ORDER BY seq LIMIT 256", 0);
    while let page @ [_, ..] = &store.query(sql, params![last])?[..] {
        for row in page {
            let intent: Intent = row.json(0)?;
            let mut terms = intent.search_terms();
            if intent.status() == Status::Confirmed {
                terms.extend(intent.request.known_terms());
            }
            last = row.int(1)?;
            for (field, term) in &terms {
                store.execute(
                    "INSERT INTO terms (field, term, seq) VALUES (?1, ?2, ?3)",
                    params![*field as i64, term, last],
                )?;
            }
        }
    }
    Ok(())
}

/// Format 2 lets more kinds of default move, which changes the digests of the tools that have one.
fn renew_pins(store: &mut dyn Store) -> Result<()> {
    for column in ["pinned", "seen"] {
        let sql = format!("SELECT upstream, tool, {column} FROM pins WHERE {column}_digest <> ''");
        for row in store.query(&sql, &[])? {
            let Pin { tool, digest, definition } = Pin::of(row.text(1)?, &row.json(2)?);
            let sql = format!(
                "UPDATE pins SET {column}_digest = ?1, {column} = ?2 WHERE upstream = ?3 AND tool = ?4"
            );
            store.execute(&sql, params![&digest, &definition, row.text(0)?, &tool])?;
        }
    }
    Ok(())
}

/// The failure of a refund that was only guessed to be a call's own must not pass for proof.
fn forget_guesses(store: &mut dyn Store) -> Result<()> {
    for row in store.query("SELECT record FROM intents WHERE status = 'pending'", &[])? {
        let mut intent: Intent = row.json(0)?;
        if intent.note.as_ref().is_some_and(|note| note.starts_with(GUESSED)) {
            intent.provider_id = None;
            let sql = "UPDATE intents SET record = ?1, provider_id = NULL WHERE id = ?2";
            store.execute(sql, params![&serde_json::to_string(&intent)?, &intent.id])?;
        }
    }
    Ok(())
}

/// Up to format 2, a provider got the intent's id as its key. A call that could still be sent, or
/// whose payment could still turn up, must go on under that key.
fn keep_provider_keys(store: &mut dyn Store) -> Result<()> {
    let sql = "SELECT record FROM intents WHERE relevant_at = ?1";
    for row in store.query(sql, params![FOREVER])? {
        let mut intent: Intent = row.json(0)?;
        intent.provider_key = Some(ProviderKey::new(intent.id.to_string(), 0));
        let sql = "UPDATE intents SET record = ?1 WHERE id = ?2";
        store.execute(sql, params![&serde_json::to_string(&intent)?, &intent.id])?;
        let sql =
            "INSERT INTO provider_keys (family, intent) VALUES (?1, ?2) ON CONFLICT DO NOTHING";
        if intent.claim.is_some() {
            store.execute(sql, params![&ProviderKey::family_of(&intent.request), &intent.id])?;
        }
    }
    Ok(())
}

/// A lowered call bears on later ones even if nothing came of it.
fn remember_lowerings(store: &mut dyn Store) -> Result<()> {
    let sql = r#"SELECT record FROM intents WHERE relevant_at = 0 AND record LIKE '%"original":%'"#;
    for row in store.query(sql, &[])? {
        let intent: Intent = row.json(0)?;
        let sql = "UPDATE intents SET relevant_at = ?1 WHERE id = ?2";
        store.execute(sql, params![intent.relevant_at(), &intent.id])?;
    }
    Ok(())
}

/// Up to format 2, nothing recorded which facts a code came with, so it counts as showing none. The
/// card of a set could be cut short, so its code is out of date.
fn bind_codes(store: &mut dyn Store) -> Result<()> {
    store.execute("UPDATE codes SET spent = 1 WHERE decision LIKE 'batch %'", &[])?;
    let sql =
        "SELECT salt, digest, record FROM codes LEFT JOIN intents ON decision = 'approve ' || id";
    for row in store.query(sql, &[])? {
        let intent: Option<Intent> = row.maybe_text(2).map(serde_json::from_str).transpose()?;
        let shown = Vec::from_iter(intent.iter().map(|it| Shown { facts: None, ..Shown::of(it) }));
        let shown = serde_json::to_string(&shown)?;
        let sql = "UPDATE codes SET digest = ?1, shown = ?2 WHERE salt = ?3";
        store.execute(sql, params![&SentCode::bind(row.text(1)?, &shown), &shown, row.text(0)?])?;
    }
    Ok(())
}

/// A set's record had a round beside each id, which its codes now hold.
fn list_sets(store: &mut dyn Store) -> Result<()> {
    for row in store.query("SELECT name, record FROM batches", &[])? {
        let members: Vec<(IntentId, Option<u32>)> = row.json(1)?;
        let ids = serde_json::to_string(&Vec::from_iter(members.iter().map(|(id, _)| id)))?;
        store.execute(
            "UPDATE batches SET record = ?1 WHERE name = ?2",
            params![&ids, row.text(0)?],
        )?;
    }
    Ok(())
}

/// Up to format 2, only the log said who had let a client sign in.
fn name_consenting_approvers(store: &mut dyn Store) -> Result<()> {
    #[derive(serde::Deserialize)]
    struct Consent {
        at: jiff::Timestamp,
        agent: String,
        by: Person,
    }
    if store.query("SELECT 1 FROM grants LIMIT 1", &[])?.is_empty() {
        return Ok(());
    }
    let sql = r#"SELECT body FROM entries
        WHERE intent IS NULL AND body LIKE '%"event":"agent_added"%' AND body LIKE '%"client":%'"#;
    for row in store.query(sql, &[])? {
        let Consent { at, agent, by } = row.json(0)?;
        let sql = "UPDATE grants SET approver = ?1 WHERE name = ?2 AND added_at = ?3";
        store.execute(sql, params![&serde_json::to_string(&by.actor())?, &agent, at])?;
    }
    Ok(())
}

/// Format 2 left a digest of the customer in a pruned intent, from which an address can be guessed.
fn forget_pruned_customers(store: &mut dyn Store) -> Result<()> {
    let sql = r#"SELECT record FROM intents WHERE bound_to IS NULL AND record LIKE '%"bound_to":"sha256:%'"#;
    for row in store.query(sql, &[])? {
        let mut intent: Intent = row.json(0)?;
        if intent.is_pruned {
            intent.prune();
            let sql = "UPDATE intents SET record = ?1 WHERE id = ?2";
            store.execute(sql, params![&serde_json::to_string(&intent)?, &intent.id])?;
        }
    }
    Ok(())
}

/// The records of format 1 had no abridged form.
fn abridge_long_records(store: &mut dyn Store) -> Result<()> {
    let sql =
        "SELECT record FROM intents WHERE id > ?1 AND abridged IS NULL AND LENGTH(record) > ?2
        ORDER BY id LIMIT 16";
    let mut last = String::new();
    while let page @ [_, ..] = &store.query(sql, params![&last, LONG_RECORD_BYTES as i64])?[..] {
        for row in page {
            let mut intent: Intent = row.json(0)?;
            intent.abridge();
            last = intent.id.to_string();
            let sql = "UPDATE intents SET abridged = ?1 WHERE id = ?2";
            store.execute(sql, params![&serde_json::to_string(&intent)?, &last])?;
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::domain::payment::intent::tests::{intent, refund};
    use crate::ledger::store::{Row, Sqlite};

    const FORMAT_1: &str = include_str!("format-1.sql");

    /// Every column and index, in a form that does not depend on how the table came to have it.
    fn shape(store: &mut Sqlite) -> Vec<Vec<Row>> {
        let queries = [
            r#"SELECT t.name, t.wr, c.name, c.type, c."notnull", c.dflt_value, c.pk
                FROM pragma_table_list t, pragma_table_info(t.name) c ORDER BY t.name, c.cid"#,
            "SELECT name, sql FROM sqlite_master WHERE type = 'index' ORDER BY name",
            "SELECT * FROM head",
            "SELECT * FROM schema_version",
        ];
        queries.map(|sql| store.query(sql, &[]).unwrap()).into()
    }

    #[test]
    fn a_new_ledger_has_the_shape_of_a_migrated_one() {
        let [mut new, mut old] = [(); 2].map(|()| Sqlite::scratch().unwrap());
        old.create_once(FORMAT_1).unwrap();
        migrate(&mut old).unwrap();
        migrate(&mut new).unwrap();
        assert_eq!(shape(&mut new), shape(&mut old));
    }

    fn format_1_with(old: &Intent) -> Sqlite {
        let (mut store, record) = (Sqlite::scratch().unwrap(), serde_json::to_string(old).unwrap());
        store.create_once(FORMAT_1).unwrap();
        let sql =
            "INSERT INTO intents VALUES (1, ?1, '', '', 'live', 'paypal:a', '', '', 0, NULL, NULL,
            ?2, NULL, NULL, 1, 0, 0, NULL, NULL, NULL, 0, NULL, '', 0, NULL, ?3)";
        store.execute(sql, params![&old.id, old.status().as_str(), &record]).unwrap();
        store
    }

    #[test]
    fn a_pending_call_keeps_only_an_id_that_the_provider_gave_it() {
        for (note, expected) in [(None, Some("R1")), (Some(GUESSED), None)] {
            let mut old = intent(1, refund("a", None), Status::Pending, 1);
            (old.provider_id, old.note) = (Some("R1".to_owned()), note.map(str::to_owned));
            let mut store = format_1_with(&old);
            migrate(&mut store).unwrap();
            let rows = store.query("SELECT record FROM intents", &[]).unwrap();
            assert_eq!(rows[0].json::<Intent>(0).unwrap().provider_id.as_deref(), expected);
        }
    }

    #[test]
    fn what_failed_without_proof_is_remembered_with_its_key() {
        let cases = [
            ("rejected", Status::Failed, None, Some("PayPal rejected it"), false),
            ("declared", Status::Failed, Some("lead"), None, true),
            (
                "errored",
                Status::Failed,
                None,
                Some("the upstream answered with error -32602: x"),
                true,
            ),
            ("paid after all", Status::Confirmed, None, None, true),
        ];
        for (case, status, by, note, is_suspect) in cases {
            let mut old = intent(1, refund("a", Some("k")), status, 1);
            (old.ended_by, old.note) = (by.map(str::to_owned), note.map(str::to_owned));
            let mut store = format_1_with(&old);
            let sql = r#"INSERT INTO entries VALUES (1, ?1, '{"event":"failed"}', '', NULL)"#;
            store.execute(sql, params![&old.id]).unwrap();

            migrate(&mut store).unwrap();
            let sql = "SELECT record, relevant_at FROM intent_keys JOIN intents ON id = intent WHERE name = 'k'";
            let row = store.query(sql, &[]).unwrap().remove(0);
            let new: Intent = row.json(0).unwrap();
            assert_eq!(
                (new.is_suspect, row.int(1).unwrap()),
                (is_suspect, new.relevant_at()),
                "{case}"
            );
            // A gateway of an older format that still runs must stop, and this one must not.
            let sql = "SELECT 1 FROM head WHERE retired IS NOT NULL AND closed_because IS NOT NULL
                AND read_only_because IS NULL";
            assert_eq!(store.query(sql, &[]).unwrap().len(), 1);
        }
    }
}
