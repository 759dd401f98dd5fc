//! A request to sign, as the ledger keeps it until the device has answered.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::domain::{
    passkey::{Assertion, Bytes, Decision, Flaw, Origin, Signed, Statement, challenge_of},
    payment::{intent::Shown, intent_id::IntentId},
};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Challenge {
    pub nonce: Bytes,
    pub approver: String,
    pub decision: Decision,
    /// The key of the set that it is about, unless it is about one call.
    pub set: Option<String>,
    /// A lower amount, as the person typed it.
    pub amount: Option<String>,
    /// What the page displayed of each call, and the statement about each that can be signed.
    pub shown: Vec<Shown>,
    pub statements: Vec<Statement>,
    pub expires_at: Timestamp,
}

impl Challenge {
    /// What the device is given to sign.
    pub fn bytes(&self) -> Bytes {
        challenge_of(&self.nonce, &self.digests())
    }

    pub fn answered_by(self, assertion: Assertion, origin: &Origin) -> Result<Signature, Flaw> {
        assertion.verify(origin, &self.bytes())?;
        Ok(Signature { challenge: self, assertion })
    }

    fn digests(&self) -> Vec<String> {
        self.statements.iter().map(Statement::digest).collect()
    }
}

/// A challenge with an assertion that verifies. Only `Challenge::answered_by` makes one.
#[derive(Clone)]
pub struct Signature {
    challenge: Challenge,
    assertion: Assertion,
}

impl Signature {
    pub fn challenge(&self) -> &Challenge {
        &self.challenge
    }

    /// What was signed about one call, and the form in which the log keeps that.
    pub fn about(&self, id: &IntentId) -> Option<(&Statement, Signed)> {
        let statement = self.challenge.statements.iter().find(|it| it.intent == id.as_str())?;
        let signed = Signed {
            statement: statement.text(),
            statements: self.challenge.digests(),
            nonce: self.challenge.nonce.clone(),
            assertion: self.assertion.clone(),
        };
        Some((statement, signed))
    }
}
