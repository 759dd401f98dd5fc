//! What a passkey signs about one call, and how the log keeps that signature.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use super::{
    assertion::{Assertion, Flaw, Origin},
    key::{Bytes, Fingerprint},
};
use crate::domain::values::{digest::sha256, json::canonical, money::Money, parse::keywords};

pub const STATEMENT_FORMAT: &str = "countersign-statement-1";

keywords! {
    pub enum Decision {
        Approve = "approve",
        /// These two settle a call whose outcome was open.
        Confirmed = "confirmed",
        Failed = "failed",
    }
}

/// One person's decision on one call.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Statement {
    pub format: String,
    pub decision: Decision,
    pub origin: String,
    pub approver: String,
    pub intent: String,
    /// The call's hash.
    pub call: String,
    pub amount: Option<Money>,
    pub target: Option<String>,
    pub environment: String,
    pub account: String,
    /// See `shown_digest`.
    pub shown: String,
    /// The other calls on the same target that were signed with it.
    pub with: Vec<String>,
    pub policy: String,
    /// The signature must have reached the gateway by then.
    pub expires_at: Timestamp,
    /// The call must have been sent by then.
    pub valid_until: Timestamp,
}

impl Statement {
    pub fn text(&self) -> String {
        canonical(&json!(self))
    }

    pub fn digest(&self) -> String {
        sha256(self.text().as_bytes())
    }

    fn is_that_of(&self, entry: &Value) -> bool {
        let decision = match entry["event"].as_str() {
            Some("approved" | "first_approval") => Some(Decision::Approve),
            event => event.and_then(|event| event.parse().ok()),
        };
        let attached = |name: &str| &entry["attached"][name]["value"];
        // `prune` may have erased what was shown, and then nothing is left to compare.
        let is_erased = entry["attached"].is_null() && !entry["digests"].is_null();
        let mut beside = entry["with"].as_array().into_iter().flatten();
        self.format == STATEMENT_FORMAT
            && decision == Some(self.decision)
            && entry["by"]["name"] == self.approver
            && entry["intent"] == self.intent
            && entry["call"] == self.call
            && entry["amount"] == json!(self.amount)
            && entry["target"] == json!(self.target)
            && entry["environment"] == self.environment
            && entry["account"] == self.account
            && entry["policy"] == self.policy
            && beside.all(|id| self.with.iter().any(|signed| id == signed))
            && (is_erased || self.shown == shown_digest(attached("shown"), attached("facts")))
    }
}

/// The digest of the findings and the facts that were displayed, as an entry attaches them.
pub fn shown_digest(findings: &Value, facts: &Value) -> String {
    let findings = if findings.is_null() { &json!([]) } else { findings };
    sha256(canonical(&json!([findings, facts])).as_bytes())
}

/// The nonce makes it fresh, and the statements' digests bind it to the calls.
pub fn challenge_of(nonce: &Bytes, digests: &[String]) -> Bytes {
    Bytes([&nonce.0, Sha256::digest(digests.join(" ")).as_slice()].concat())
}

/// The `passkey` field of an entry. It is all that is needed to check the signature.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Signed {
    /// The statement's text, exactly as it was hashed.
    pub statement: String,
    /// The digests of all the statements that this signature covers.
    pub statements: Vec<String>,
    pub nonce: Bytes,
    pub assertion: Assertion,
}

impl Signed {
    /// Verifies the signature in an entry, and holds what it signs against the rest of that entry.
    /// It is `None` for an entry that claims no passkey. Whose key it is, is for the caller to judge.
    pub fn in_entry(entry: &Value) -> Result<Option<(Statement, Fingerprint)>, Flaw> {
        if entry["passkey"].is_null() && entry["by"]["via"] != "passkey" {
            return Ok(None);
        }
        let signed = Self::deserialize(&entry["passkey"]).map_err(|_| Flaw::Unreadable)?;
        let statement: Statement =
            serde_json::from_str(&signed.statement).map_err(|_| Flaw::Unreadable)?;
        let origin = Origin::parse(&statement.origin).ok_or(Flaw::OtherOrigin)?;
        signed.assertion.verify(&origin, &challenge_of(&signed.nonce, &signed.statements))?;
        let key = Fingerprint::of(&signed.assertion.public_key);
        if !signed.statements.contains(&sha256(signed.statement.as_bytes()))
            || !statement.is_that_of(entry)
            || entry["by"]["id"] != json!(key)
        {
            return Err(Flaw::OtherDecision);
        }
        match Timestamp::deserialize(&entry["at"]) {
            Ok(at) if at <= statement.expires_at => Ok(Some((statement, key))),
            _ => Err(Flaw::Late),
        }
    }
}
