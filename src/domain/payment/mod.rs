//! A payment from its arrival to its end. All that decides "never twice" is in here.

pub mod flood;
pub mod intent;
pub mod intent_id;
pub mod retention;
pub mod terms;
