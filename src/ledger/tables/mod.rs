//! Reads and writes the tables that decisions rest on. There is no rule in here.

pub mod accounts;
pub mod call_counts;
pub mod challenges;
pub mod charges;
pub mod chat_cards;
pub mod codes;
pub mod daily;
pub mod entries;
pub mod floods;
pub mod halts;
pub mod intents;
pub mod keys;
pub mod outbox;
pub mod passkeys;
pub mod pins;
pub mod presences;
pub mod processes;
pub mod restores;
pub mod sets;
pub mod terms;
pub mod transactions;
pub mod windows;
