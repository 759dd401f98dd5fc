//! Whose money a call is about.

use serde::{Deserialize, Serialize};

use crate::domain::parse::keywords;

keywords! {
    pub enum Environment {
        Simulator = "simulator",
        Sandbox = "sandbox",
        Live = "live",
    }
}

/// Whose money a call is about. Keys, repeats and budgets never cross from one account to another.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Account {
    pub environment: Environment,
    #[serde(rename = "account")]
    pub id: String,
}
