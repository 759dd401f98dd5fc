//! How a person's yes is given, and what it is worth when the call is about to be sent. All that
//! decides "only with a grant" is in here: `approve` gives a grant, and `recheck` judges it.

pub mod approve;
pub mod challenge;
pub mod code;
pub mod end;
pub mod enrol;
pub mod fresh_facts;
pub mod grant;
pub mod halt;
pub mod holds;
pub mod objection;
pub mod person;
pub mod presence;
mod recheck;
mod refresh;
pub mod request_set;
pub mod set;
pub mod sign;
#[cfg(test)]
mod sign_tests;
#[cfg(test)]
mod tests;
pub mod vouch;
