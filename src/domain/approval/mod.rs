//! How a person's yes is given, and what it is worth when the call is about to be sent.

mod approve;
pub mod code;
mod codes;
mod grant;
mod objection;
pub mod person;
mod recheck;
mod refresh;
pub mod set;
#[cfg(test)]
mod tests;

pub use self::{
    approve::{Approve, Approved, Assent, approve},
    codes::Codes,
    grant::{Grant, resend_key},
    objection::{Objection, Ruling},
};
