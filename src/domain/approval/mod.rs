//! How a person's yes is given, and what it is worth when the call is about to be sent.

mod approve;
mod codes;
mod grant;
mod objection;
mod recheck;
mod refresh;
#[cfg(test)]
mod tests;

pub use self::{
    approve::{Approve, Approved, Assent, approve},
    codes::Codes,
    grant::{Grant, resend_key},
    objection::{Objection, Ruling},
};
