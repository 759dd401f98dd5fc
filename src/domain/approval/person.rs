//! The people who act on calls, and the yes that one of them gives.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::domain::{passkey::Fingerprint, values::parse::keywords};

keywords! {
    /// A chat service, which vouches for who its users are.
    pub enum Service {
        Slack = "slack",
        Discord = "discord",
    }
}

/// Someone who asks to act, before it is known whether they may.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Actor {
    /// They are at a terminal, under this account's name.
    Terminal(String),
    Chat(Service, String),
    /// They signed in to the console by a link that they got in chat.
    Console(Service, String),
    /// They signed in to the console through the shop's identity provider.
    Sso(SsoUser),
    /// They signed with this passkey, for the approver of this name.
    Passkey(String, Fingerprint),
}

/// Someone whom the identity provider has vouched for. Issuer and subject say who they are.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct SsoUser {
    pub issuer: String,
    pub subject: String,
    /// What the provider calls them. It is only for reading.
    pub label: String,
    /// Those of their groups that the policy named when they signed in.
    pub groups: Vec<String>,
}

/// Someone who acted, as the log names them.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Person {
    pub name: String,
    /// `terminal`, `oidc`, `passkey`, or a chat service's name.
    pub via: String,
    /// Their id on that service, or their passkey's fingerprint.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub id: Option<String>,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub in_console: bool,
    /// Whether a service or a passkey vouched that they are this approver.
    pub verified: bool,
    /// Their limit at the time.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub up_to: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub sso: Option<SsoUser>,
}

impl Person {
    pub fn actor(&self) -> Actor {
        if let Some(user) = &self.sso {
            return Actor::Sso(user.clone());
        }
        if let ("passkey", Some(Ok(key))) = (&*self.via, self.id.as_deref().map(str::parse)) {
            return Actor::Passkey(self.name.clone(), key);
        }
        match (self.via.parse(), &self.id) {
            (Ok(service), Some(id)) if self.in_console => Actor::Console(service, id.clone()),
            (Ok(service), Some(id)) => Actor::Chat(service, id.clone()),
            _ => Actor::Terminal(self.name.clone()),
        }
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Approval {
    pub by: Person,
    pub at: Timestamp,
    /// The hash of the call that they were shown.
    pub call: String,
    /// The channel that carried the code they gave, if they gave one.
    pub code_from: Option<String>,
    /// The digest of the approving process's policy.
    pub policy: String,
}

/// An approver of whom the ledger has heard.
#[derive(Clone, Debug, PartialEq)]
pub struct Presence {
    pub name: String,
    pub away_until: Option<Timestamp>,
}

impl Presence {
    pub fn is_away(&self, now: Timestamp) -> bool {
        self.away_until.is_some_and(|until| now < until)
    }
}
