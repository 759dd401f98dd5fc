//! Edits a shop's configuration and its clients' files, for `init` and `go-live`.

pub mod answers;
mod client_file;
pub mod clients;
mod codex_file;
pub mod draft;
pub mod entry;
pub mod provider;
pub mod questions;
