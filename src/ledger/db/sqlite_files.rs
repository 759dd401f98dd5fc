//! Notices when the files at a SQLite ledger's path are no longer those that we have open.

use std::{
    fs::Metadata,
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
};

use rusqlite::{Connection, OpenFlags};
use url::Url;

use super::{LedgerError, Result};

#[derive(Default)]
pub struct Files {
    /// The database, its write-ahead log and that log's index, as they were last seen.
    seen: Vec<(PathBuf, Metadata)>,
    /// The last entry that the database file held by itself, without its log.
    copied_seq: i64,
    /// Something else stands where one of our files did, so we must write to none of them.
    pub is_replaced: bool,
}

impl Files {
    pub fn of(path: &Path, connection: &Connection) -> Result<Self> {
        // The first read creates the two other files, which are named after the real path.
        connection.execute_batch("PRAGMA schema_version")?;
        let beside = |end| PathBuf::from(format!("{}{end}", connection.path().unwrap_or_default()));
        let paths = [path.to_owned(), beside("-wal"), beside("-shm")].into_iter();
        let seen = paths.filter_map(|path| Some((path.clone(), path.metadata().ok()?))).collect();
        let copied_seq = head_without_log(path).map_or(0, |(seq, ..)| seq);
        Ok(Self { seen, copied_seq, is_replaced: false })
    }

    pub fn check(&mut self, connection: &Connection) -> Result<()> {
        let mut fault = None;
        for index in 0..self.seen.len() {
            let (path, seen) = self.seen[index].clone();
            let Ok(found) = path.metadata() else {
                fault = Some(format!("{} was deleted or moved", path.display()));
                continue;
            };
            if (found.dev(), found.ino()) != (seen.dev(), seen.ino())
                || (index == 0 && self.is_overwritten(found, connection)?)
            {
                self.is_replaced = true;
                return Err(LedgerError::Replaced(format!("{} was replaced", path.display())));
            }
        }
        fault.map_or(Ok(()), |why| Err(LedgerError::Replaced(why)))
    }

    /// `cp` keeps a file's inode. But only a checkpoint may write to the database file, and that
    /// never shrinks it, takes its head back, or gives it a head that is not in our chain.
    fn is_overwritten(&mut self, found: Metadata, connection: &Connection) -> Result<bool> {
        let (path, seen) = &mut self.seen[0];
        if found.len() < seen.len() || found.modified().ok() == seen.modified().ok() {
            return Ok(found.len() < seen.len());
        }
        // It cannot be read in the middle of a checkpoint, and is then looked at the next time.
        let Some((seq, hash, is_closed)) = head_without_log(path) else { return Ok(false) };
        let sql = "SELECT 1 FROM head WHERE (closed_because IS NOT NULL OR NOT ?3)
            AND (?1 = 0 OR EXISTS (SELECT 1 FROM entries WHERE seq = ?1 AND hash = ?2))";
        if seq < self.copied_seq
            || !connection.prepare_cached(sql)?.exists((seq, hash, is_closed))?
        {
            return Ok(true);
        }
        (*seen, self.copied_seq) = (found, seq);
        Ok(false)
    }
}

/// The head in the database file alone, and whether that says that the ledger takes no writes.
/// SQLite must do the reading, since closing a file of our own would drop this process's locks.
fn head_without_log(path: &Path) -> Option<(i64, String, bool)> {
    let uri = format!("{}?immutable=1", Url::from_file_path(std::path::absolute(path).ok()?).ok()?);
    let flags = OpenFlags::SQLITE_OPEN_READ_ONLY | OpenFlags::SQLITE_OPEN_URI;
    let read = |row: &rusqlite::Row| {
        // The last column holds that reason in every format.
        let reason: Option<String> = row.get(row.as_ref().column_count() - 1)?;
        Ok((row.get("seq")?, row.get("hash")?, reason.is_some()))
    };
    Connection::open_with_flags(uri, flags).ok()?.query_row("SELECT * FROM head", [], read).ok()
}
