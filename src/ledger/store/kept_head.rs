//! Keeps a ledger's latest head in a file outside the ledger's folder. A ledger that has been
//! deleted or rolled back cannot know that by itself.

use std::{
    fs::{DirBuilder, File},
    io::{self, Read},
    os::unix::fs::{DirBuilderExt, FileExt, OpenOptionsExt},
    path::{Path, PathBuf},
};

use super::Location;
use crate::domain::{Head, sha256};

/// Every record has this length, so that one write replaces the last.
const RECORD_BYTES: usize = 128;

#[derive(Clone)]
pub struct KeptHead(PathBuf);

impl KeptHead {
    /// A head belongs to a place, so a ledger that moves to another machine starts without one.
    pub fn of(location: &Location, state_folder: &Path) -> Self {
        Self(state_folder.join("heads").join(file_name(&location.identity())))
    }

    /// The head of the chain that starts with this entry, wherever it was. It is read at a place
    /// that has no head of its own, so that an old copy is noticed under another name too.
    pub fn of_chain(&self, first_hash: &str) -> Self {
        Self(self.0.with_file_name(file_name(first_hash)))
    }

    pub fn read(&self) -> Option<Head> {
        let file = File::open(&self.0).ok()?;
        file.lock_shared().ok()?;
        read_from(&file)
    }

    /// Creates the file if need be, which shows whether a head can be kept.
    pub fn open(&self) -> io::Result<File> {
        DirBuilder::new().recursive(true).mode(0o700).create(self.0.with_file_name(""))?;
        File::options()
            .read(true)
            .write(true)
            .create(true)
            .truncate(false)
            .mode(0o600)
            .open(&self.0)
    }

    /// Another process may have kept a later head already. The file is not synced, because one that
    /// is a little old only sees less.
    pub fn advance(&self, head: &Head) -> io::Result<()> {
        let file = self.open()?;
        file.lock()?;
        if read_from(&file).is_some_and(|kept| kept.seq >= head.seq) {
            return Ok(());
        }
        let record = format!("{:1$}\n", format!("{} {}", head.seq, head.hash), RECORD_BYTES - 1);
        file.write_all_at(record.as_bytes(), 0)
    }

    pub fn forget(&self) -> io::Result<()> {
        let file = self.open()?;
        file.lock()?;
        file.set_len(0)
    }
}

fn file_name(identity: &str) -> String {
    sha256(identity.as_bytes())["sha256:".len()..][..32].to_owned()
}

fn read_from(mut file: &File) -> Option<Head> {
    let mut text = String::new();
    file.read_to_string(&mut text).ok()?;
    let (seq, hash) = text.trim().split_once(' ')?;
    Some(Head { seq: seq.parse().ok()?, hash: hash.to_owned() })
}
