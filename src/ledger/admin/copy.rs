//! Copies a whole ledger from one store into another: `backup` and `migrate-store`.

use std::sync::Arc;

use jiff::Timestamp;

use crate::domain::{Actor, AuditKey, Draft, Event, Head, Policy, payment::restore::DistrustCopy};
use crate::ledger::{
    LedgerError, Location, Result,
    admin::acts::record_act,
    run::decide,
    store::{Mode, Param, Row, Sqlite, Store, Tx, migrate, params},
    tables::processes,
};
use crate::system::random;

/// These only say which format the ledger has, and which processes are alive.
const NOT_COPIED: [&str; 5] =
    ["schema_version", "processes", "channel_holders", "consoles", "probe"];
const MOVING: &str = "it is being moved, in attempt";
const ROWS_PER_INSERT: usize = 32;

#[derive(Debug, thiserror::Error)]
pub enum CopyError {
    #[error("{0} already holds a ledger; use an empty database")]
    Occupied(String),
    #[error("a gateway is running on {0}; stop it first")]
    InUse(String),
    #[error("another `migrate-store` of {0} began meanwhile; use only that one's ledger")]
    Overtaken(String),
    #[error(transparent)]
    Ledger(#[from] LedgerError),
}

type Copied<T> = std::result::Result<T, CopyError>;

/// Who moves a ledger, and what its next entry is written under.
pub struct MoveOptions {
    pub by: Actor,
    pub key: Option<AuditKey>,
    pub policy: Arc<Policy>,
    /// A head that this machine has kept for either place, and that the ledger lacks.
    pub lost_head: Option<Head>,
}

/// Copies one snapshot, while gateways go on. Returns the number of entries. It blocks.
pub fn back_up(from: &Location, to: &Location, progress: &mut dyn FnMut()) -> Copied<i64> {
    let (mut source, mut target) = (from.open_existing()?, open_empty(to)?);
    copy(source.as_mut(), target.as_mut(), progress)?;
    let why = "it is a backup; restore it into a new store with `countersign migrate-store`";
    let head =
        target.query("UPDATE head SET read_only_because = ?1 RETURNING seq", params![why])?;
    target.execute_script("COMMIT")?;
    target.tidy()?;
    Ok(head.first().and_then(|row| row.maybe_int(0)).unwrap_or(0))
}

/// The source is retired first, since two ledgers in use could each make the same payment. One that
/// was retired already may be out of date, and then this returns true. It blocks.
pub fn move_ledger(
    from: &Location,
    to: &Location,
    options: MoveOptions,
    progress: &mut dyn FnMut(),
) -> Copied<bool> {
    let (mut source, mut target) = (from.open_existing()?, open_empty(to)?);
    source.begin(Mode::Durable)?;
    if !source.query(processes::LIVING, params![Timestamp::now()])?.is_empty() {
        return Err(CopyError::InUse(from.to_string()));
    }
    // After a move that broke off, nothing can have run anywhere, so another can take its place.
    let moving =
        format!("{MOVING} {}; if that broke off, run `migrate-store` again", random::token());
    let retire = "UPDATE head SET read_only_because = ?1 WHERE read_only_because IS NULL OR read_only_because LIKE ?2";
    let is_stale = source.execute(retire, params![&moving, &format!("{MOVING}%")])? == 0;
    source.execute_script("COMMIT")?;
    copy(source.as_mut(), target.as_mut(), progress)?;
    source.execute_script("COMMIT")?;
    source.begin(Mode::Durable)?;
    let moved = format!(
        "it was moved to {to}; point `url` under [store] there, or if `go-live` moved it, run that again"
    );
    let finish = "UPDATE head SET read_only_because = ?1 WHERE read_only_because = ?2";
    if source.execute(finish, params![&moved, &moving])? == 0 && !is_stale {
        return Err(CopyError::Overtaken(from.to_string()));
    }
    source.execute_script("COMMIT")?;
    target.execute("UPDATE head SET read_only_because = NULL", &[])?;
    let mut tx = Tx::new(
        target.as_mut(),
        Mode::Durable,
        options.key.as_ref(),
        &options.policy,
        Timestamp::now(),
    )
    .join()?;
    let MoveOptions { by, lost_head, .. } = &options;
    let is_stale = is_stale || lost_head.is_some();
    tx.run(Mode::Durable, |tx| match is_stale {
        true => {
            let cause = "an older copy of the ledger was restored".to_owned();
            decide(tx, &DistrustCopy { by: by.clone(), cause, lost: lost_head.clone() })
        }
        false => record_act(tx, by, Event::StoreMigrated, Draft::default()),
    })?;
    tx.commit()?;
    Ok(is_stale)
}

/// Opens a store that holds no ledger yet, and begins a transaction in it.
fn open_empty(location: &Location) -> Copied<Box<dyn Store>> {
    let mut store = location.open()?;
    store.begin(Mode::Durable)?;
    if !store.query("SELECT 1 FROM entries LIMIT 1", &[])?.is_empty() {
        return Err(CopyError::Occupied(location.to_string()));
    }
    Ok(store)
}

fn copy(source: &mut dyn Store, target: &mut dyn Store, progress: &mut dyn FnMut()) -> Result<()> {
    source.begin(Mode::Read)?;
    for table in tables()?.iter().filter(|table| !NOT_COPIED.contains(&table.name.as_str())) {
        let Table { name, columns } = table;
        target.execute(&format!("DELETE FROM {name}"), &[])?;
        let mut rows = Vec::new();
        source.scan(&format!("SELECT {columns} FROM {name}"), &[], &mut |row| {
            progress();
            rows.push(row);
            if rows.len() < ROWS_PER_INSERT {
                return Ok(());
            }
            insert(target, table, &std::mem::take(&mut rows))
        })?;
        rows.chunks(1).try_for_each(|row| insert(target, table, row))?;
    }
    Ok(())
}

struct Table {
    name: String,
    /// Their names, with commas between them.
    columns: String,
}

/// Asks an empty ledger, so that no table or column of the schema can be forgotten here.
fn tables() -> Result<Vec<Table>> {
    let mut empty = Sqlite::scratch()?;
    migrate(&mut empty)?;
    let sql = "SELECT name, (SELECT group_concat(name, ', ') FROM pragma_table_info(t.name))
        FROM sqlite_master t WHERE type = 'table'";
    let table = |row: &Row| Ok(Table { name: row.string(0)?, columns: row.string(1)? });
    empty.query(sql, &[])?.iter().map(table).collect()
}

fn insert(target: &mut dyn Store, table: &Table, rows: &[Row]) -> Result<()> {
    let mut tuples = Vec::new();
    let mut values = Vec::<Param>::new();
    for Row(cells) in rows {
        let places: Vec<_> = (1..=cells.len()).map(|n| format!("?{}", values.len() + n)).collect();
        tuples.push(format!("({})", places.join(", ")));
        values.extend(cells.iter().map(|cell| cell.as_param()));
    }
    let Table { name, columns } = table;
    let sql = format!("INSERT INTO {name} ({columns}) VALUES {}", tuples.join(", "));
    target.execute(&sql, &values).map(drop)
}
