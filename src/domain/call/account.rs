//! Whose money a call is about.

use serde::{Deserialize, Serialize};

use crate::domain::values::parse::keywords;

/// Where the built-in simulators keep their books, beside `gateway.toml`.
pub const SIMULATOR_FILES: [&str; 3] =
    ["paypal-simulator.db", "lithic-simulator.db", "stripe-simulator.db"];

keywords! {
    pub enum Environment {
        Simulator = "simulator",
        Sandbox = "sandbox",
        Live = "live",
    }
}

/// The credentials, or the configured name, under which a call is sent.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Account {
    pub environment: Environment,
    #[serde(rename = "account")]
    pub id: String,
}

/// An id that starts with this is a digest of credentials, of which one merchant can have several.
pub const CREDENTIALS: &str = "paypal:";

/// Whether two accounts are one merchant's.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Identity {
    Same,
    /// They share keys, look-alikes and budgets, but a yes does not pass from one to the other.
    Unproved,
    Different,
}

/// The accounts that the ledger has met, each with a merchant's id that the provider has shown
/// under it, or an empty one.
#[derive(Clone, Debug, Default)]
pub struct Merchants(pub Vec<(Account, String)>);

impl Merchants {
    pub fn compare(&self, one: &Account, other: &Account) -> Identity {
        if one == other {
            return Identity::Same;
        }
        let is_credentials = one.id.starts_with(CREDENTIALS) && other.id.starts_with(CREDENTIALS);
        let [ones, others] = [one, other].map(|account| {
            let known = self.0.iter().filter(|(it, id)| it == account && !id.is_empty());
            Vec::from_iter(known.map(|(_, id)| id))
        });
        match () {
            () if one.environment != other.environment || !is_credentials => Identity::Different,
            () if ones.is_empty() || others.is_empty() => Identity::Unproved,
            () if ones.iter().any(|id| others.contains(id)) => Identity::Same,
            () => Identity::Different,
        }
    }

    pub fn may_be_same(&self, one: &Account, other: &Account) -> bool {
        self.compare(one, other) != Identity::Different
    }

    /// The accounts whose calls an upstream is to work on: its own, and its former credentials,
    /// unless a living gateway still has those. `served` lists the upstreams of living gateways.
    pub fn in_the_care_of<'a>(
        &'a self,
        upstream: &str,
        own: &'a Account,
        served: &[(String, Account)],
    ) -> Vec<&'a Account> {
        let is_left = |account: &&Account| {
            self.may_be_same(account, own)
                && served.iter().all(|(name, theirs)| name != upstream || theirs != *account)
        };
        self.0.iter().map(|(account, _)| account).filter(is_left).chain([own]).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::{Environment::*, Identity::*, *};

    #[test]
    fn accounts_are_apart_only_on_proof() {
        let account = |environment, id: &str| Account { environment, id: id.to_owned() };
        let known = [("paypal:a", "M1"), ("paypal:b", "M1"), ("paypal:c", "M2"), ("paypal:d", "")];
        let merchants = Merchants(known.map(|(id, it)| (account(Live, id), it.into())).into());
        let cases = [
            ("paypal:a", Live, "paypal:a", Same),
            ("paypal:a", Live, "paypal:b", Same),
            ("paypal:a", Live, "paypal:c", Different),
            ("paypal:a", Live, "paypal:d", Unproved),
            ("paypal:a", Live, "paypal:new", Unproved),
            ("paypal:a", Sandbox, "paypal:a", Different),
            ("paypal:a", Live, "lithic:", Different),
            ("shop", Live, "outlet", Different),
        ];
        for (one, environment, other, expected) in cases {
            let found = merchants.compare(&account(Live, one), &account(environment, other));
            assert_eq!(found, expected, "{one} and {other}");
        }
    }
}
