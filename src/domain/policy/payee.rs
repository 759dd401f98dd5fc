//! The only people and businesses that an agent can send money to.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::domain::values::problem::Problem;

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Payee {
    /// The name by which an agent asks to pay them.
    pub name: String,
    /// An email address, or a payer id.
    pub paypal: Option<String>,
    /// A US mobile number, or a user's handle.
    pub venmo: Option<String>,
}

impl Payee {
    pub fn address(&self) -> &str {
        self.paypal.as_ref().or(self.venmo.as_ref()).map_or("", |address| address.trim())
    }

    pub fn fault(&self, earlier: &[Self]) -> Option<Problem> {
        let is_plain = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit() || "_-".contains(c);
        if self.name.is_empty()
            || self.name.len() > 64
            || !self.name.chars().all(is_plain)
            || earlier.iter().any(|it| it.name == self.name)
        {
            return Some(Problem::new(
                "each payee needs a name of its own",
                "use up to 64 small letters, digits, _ and -",
            ));
        }
        (self.paypal.is_some() == self.venmo.is_some() || self.address().is_empty()).then(|| {
            Problem::new(
                "a payee needs exactly one address",
                "set paypal = \"their email\", or venmo = \"their number\"",
            )
        })
    }
}
