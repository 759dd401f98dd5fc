//! Notices when the files at a SQLite ledger's path are no longer those that we have open.

use std::{
    fs::{File, Metadata},
    os::unix::fs::{FileExt, MetadataExt},
    path::{Path, PathBuf},
};

use rusqlite::{Connection, OpenFlags};
use url::Url;

use super::{LedgerError, Result};

/// The size of a database file into which nothing has been copied yet.
const FIRST_PAGE_BYTES: u64 = 4096;

#[derive(Default)]
pub struct Files {
    /// The database, its write-ahead log and that log's index, as they were last seen.
    seen: Vec<(PathBuf, Metadata)>,
    /// The last entry that the database file held by itself, without its log.
    copied_seq: i64,
    /// The write-ahead log's header as it was last seen, and an entry that was committed by then.
    log_header: [u8; 32],
    logged_seq: i64,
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
        Ok(Self { seen, copied_seq, ..Self::default() })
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
                || (index == 1 && self.is_log_overwritten(connection))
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
        let sql = "SELECT 1 FROM head WHERE (read_only_because IS NOT NULL OR NOT ?3)
            AND (?1 = 0 OR EXISTS (SELECT 1 FROM entries WHERE seq = ?1 AND hash = ?2))";
        if seq < self.copied_seq
            || !connection.prepare_cached(sql)?.exists((seq, hash, is_closed))?
        {
            return Ok(true);
        }
        (*seen, self.copied_seq) = (found, seq);
        Ok(false)
    }

    /// SQLite shortens its log, or gives it a new header, only once the database file has it all.
    fn is_log_overwritten(&mut self, connection: &Connection) -> bool {
        // The head is read first, so that it cannot be from a later log than the header.
        let head = connection.prepare_cached("SELECT seq FROM head");
        let seq = head.and_then(|mut it| it.query_row([], |row| row.get(0)));
        let [(database, _), (path, seen), ..] = &mut self.seen[..] else { return false };
        // SQLite holds no lock on this file, so it is safe to open and close.
        let (Ok(log), mut header) = (File::open(path), [0; 32]) else { return false };
        let (_, Ok(found)) = (log.read_at(&mut header, 0), log.metadata()) else { return false };
        if self.logged_seq > 0 && (header != self.log_header || found.len() < seen.len()) {
            match head_without_log(database) {
                Some((copied, ..)) if copied >= self.logged_seq => {}
                Some(_) => return true,
                None => return database.metadata().is_ok_and(|it| it.len() <= FIRST_PAGE_BYTES),
            }
        }
        (*seen, self.log_header, self.logged_seq) = (found, header, seq.unwrap_or(self.logged_seq));
        false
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
