//! A payment from its arrival to its end. All that decides "never twice" is in here.
//!
//! A call arrives in `admit`, is claimed in `claim` and ends in `settle`. `intent` holds the rules
//! on statuses, repeats and proof that those three apply.

pub mod admit;
pub mod ask_again;
pub mod change;
pub mod claim;
pub mod customer;
pub mod flood;
pub mod history;
pub mod intent;
pub mod intent_id;
pub mod late_sale;
pub mod lease;
pub mod recovery;
pub mod rehearsal;
pub mod restore;
pub mod retention;
pub mod room;
pub mod settle;
pub mod sweep;
pub mod terms;
