//! What can be read without changing anything.

mod books;
pub mod customer;
mod look_up;
pub mod overview;
pub mod search;
mod work;
