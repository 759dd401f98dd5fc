//! The ways in which the ledger can fail. Each message says what to do.

use crate::domain::Problem;

#[derive(Clone, Debug, thiserror::Error)]
pub enum LedgerError {
    #[error("the ledger is locked by another process; end whatever holds it, then try again")]
    Locked,
    #[error("the ledger's disk is full; free some space, then try again")]
    Full,
    #[error("the ledger is damaged ({0}); restore a backup with `countersign migrate-store`")]
    Damaged(String),
    #[error(
        "the ledger cannot be used ({0}); check `url` under [store], its permissions and the disk's free space"
    )]
    Unavailable(String),
    #[error(
        "the ledger's database cannot be reached ({0}); check the server, and `url` under [store]"
    )]
    Disconnected(String),
    #[error(
        "the ledger's database went away during a commit, which may or may not have been made; look before you try again"
    )]
    Unclear,
    #[error(
        "there is no ledger at {0}, and a new one would know of no earlier payment; bring yours here with `countersign migrate-store FILE`, or if this shop has never had one, run `countersign init --ledger`"
    )]
    Missing(String),
    #[error(
        "the ledger has been changed behind the gateway's back: {0}; halt, and find out who can write to it"
    )]
    Tampered(String),
    #[error("this ledger takes no writes, because {0}")]
    Retired(String),
    #[error(
        "this process has stopped using the ledger, because {0}, and it could not see what others have paid or halted; put the right ledger in place, restart, and run `countersign reconcile`"
    )]
    Replaced(String),
    #[error("the ledger has too much work queued; try again shortly")]
    Overloaded,
    #[error("the ledger has format {0}, from a newer Countersign; upgrade to open it")]
    Newer(i64),
    #[error(
        "the ledger is keyed, and no audit key is set; set COUNTERSIGN_AUDIT_KEY, or `key` under [audit]"
    )]
    KeyMissing,
    #[error(
        "the ledger is keyed with another audit key; supply that one, or to change keys, list it in `former_keys` under [audit] and run `countersign seal`"
    )]
    WrongKey,
    #[error(
        "an audit key is set, but the ledger has unkeyed history; run `countersign seal` to put it under the key"
    )]
    NotSealed,
}

impl LedgerError {
    pub fn problem(&self) -> Problem {
        let text = self.to_string();
        let (cause, fix) = text.rsplit_once("; ").unwrap_or((&text, ""));
        Problem::new(cause, fix)
    }

    /// Whether the fix lies in the configuration.
    pub fn is_about_the_configuration(&self) -> bool {
        matches!(self, Self::Missing(_) | Self::KeyMissing | Self::WrongKey | Self::NotSealed)
    }
}

impl From<serde_json::Error> for LedgerError {
    fn from(error: serde_json::Error) -> Self {
        Self::Damaged(format!("a record is unreadable: {error}"))
    }
}

pub type Result<T> = std::result::Result<T, LedgerError>;
