//! Copies a whole ledger from one store into another: `backup` and `migrate-store`.

use jiff::Timestamp;

use super::{
    LedgerError, Location, Result,
    store::{Mode, Param, Row, Store, params},
};

/// Every table but `schema_version`, and those that only say which processes are alive.
const TABLES: [&str; 20] = [
    "head",
    "entries",
    "policies",
    "checkpoints",
    "intents",
    "charges",
    "windows",
    "totals",
    "daily",
    "idempotency_keys",
    "codes",
    "wrong_codes",
    "outbox",
    "chat_cards",
    "halts",
    "call_counts",
    "last_edit",
    "agents",
    "pins",
    "visits",
];
const ROWS_PER_INSERT: usize = 32;

#[derive(Debug, thiserror::Error)]
pub enum CopyError {
    #[error("{0} already holds a ledger; use an empty database")]
    Occupied(String),
    #[error("a gateway is running on {0}; stop it first")]
    InUse(String),
    #[error(transparent)]
    Ledger(#[from] LedgerError),
}

/// Copies one snapshot, while gateways go on. Returns the number of entries. It blocks.
pub fn back_up(
    from: &Location,
    to: &Location,
    progress: &mut dyn FnMut(),
) -> std::result::Result<i64, CopyError> {
    let mut source = from.open()?;
    source.begin(Mode::Read)?;
    copy(source.as_mut(), to, progress)
}

/// Copies, and marks the source as moved: two ledgers in use could each make the same payment.
pub fn move_ledger(
    from: &Location,
    to: &Location,
    progress: &mut dyn FnMut(),
) -> std::result::Result<i64, CopyError> {
    let mut source = from.open()?;
    source.begin(Mode::Durable)?;
    if !source
        .query("SELECT 1 FROM processes WHERE lease_until > ?1", params![Timestamp::now()])?
        .is_empty()
    {
        return Err(CopyError::InUse(from.to_string()));
    }
    let entries = copy(source.as_mut(), to, progress)?;
    source.execute("UPDATE head SET moved_to = ?1", params![&to.to_string()])?;
    source.execute("COMMIT", &[])?;
    Ok(entries)
}

fn copy(
    source: &mut dyn Store,
    to: &Location,
    progress: &mut dyn FnMut(),
) -> std::result::Result<i64, CopyError> {
    let mut target = to.open()?;
    target.begin(Mode::Durable)?;
    if !target.query("SELECT 1 FROM entries LIMIT 1", &[])?.is_empty() {
        return Err(CopyError::Occupied(to.to_string()));
    }
    for table in TABLES {
        target.execute(&format!("DELETE FROM {table}"), &[])?;
        let mut rows = Vec::new();
        source.scan(&format!("SELECT * FROM {table}"), &[], &mut |row| {
            progress();
            rows.push(row);
            if rows.len() < ROWS_PER_INSERT {
                Ok(())
            } else {
                insert(target.as_mut(), table, &std::mem::take(&mut rows))
            }
        })?;
        rows.chunks(1).try_for_each(|row| insert(target.as_mut(), table, row))?;
    }
    let head = target.query("UPDATE head SET moved_to = NULL RETURNING seq", &[])?;
    target.execute("COMMIT", &[])?;
    target.tidy()?;
    Ok(head.first().and_then(|row| row.maybe_int(0)).unwrap_or(0))
}

fn insert(target: &mut dyn Store, table: &str, rows: &[Row]) -> Result<()> {
    let (mut tuples, mut values) = (Vec::new(), Vec::<Param>::new());
    for Row(cells) in rows {
        let places: Vec<_> = (1..=cells.len()).map(|n| format!("?{}", values.len() + n)).collect();
        tuples.push(format!("({})", places.join(", ")));
        values.extend(cells.iter().map(|cell| cell.as_param()));
    }
    target.execute(&format!("INSERT INTO {table} VALUES {}", tuples.join(", ")), &values).map(drop)
}

#[cfg(test)]
mod tests {
    #[test]
    fn every_table_is_copied_or_left_out_on_purpose() {
        let created = include_str!("schema.sql").split("CREATE TABLE ").skip(1);
        let names = created.filter_map(|rest| rest.split(' ').next());
        let left_out: Vec<_> = names.filter(|name| !super::TABLES.contains(name)).collect();
        assert_eq!(left_out, ["schema_version", "processes", "channel_holders", "consoles"]);
    }
}
