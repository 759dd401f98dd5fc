//! What people are told about calls, in words.

pub mod set_card;
pub mod summary;
