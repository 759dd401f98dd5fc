//! What can be read without changing anything.

mod books;
pub mod overview;
pub mod search;
