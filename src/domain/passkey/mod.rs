//! Passkeys: what an approver's device signs, and how that signature is checked.
//! `docs/reference/signatures.md` describes the format for people who check it themselves.

mod assertion;
mod key;
mod roster;
mod statement;
#[cfg(test)]
pub mod testing;
#[cfg(test)]
mod tests;

pub use self::{
    assertion::{Assertion, Flaw, Origin},
    key::{Bytes, Fingerprint, Passkey},
    roster::Roster,
    statement::{Decision, STATEMENT_FORMAT, Signed, Statement, challenge_of, shown_digest},
};
