//! What can be read without changing anything.

pub mod overview;
pub mod search;
