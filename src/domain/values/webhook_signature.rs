//! Standard Webhooks signatures.

use base64::prelude::{BASE64_STANDARD, Engine};
use jiff::Timestamp;
use secrecy::{ExposeSecret, SecretSlice};
use subtle::ConstantTimeEq;

use super::{digest::hmac_sha256, problem::Problem};

const TOLERANCE_SECONDS: u64 = 300;

#[derive(Clone)]
pub struct SigningKey(SecretSlice<u8>);

impl SigningKey {
    pub fn parse(secret: &str) -> Result<Self, Problem> {
        let key = BASE64_STANDARD.decode(secret.strip_prefix("whsec_").unwrap_or(secret));
        key.ok().filter(|key| !key.is_empty()).map(|key| Self(key.into())).ok_or_else(|| {
            let fix = "copy it whole, or make one of your own with `countersign keygen --webhook`";
            Problem::new("this secret is not whsec_ followed by base64", fix)
        })
    }

    pub fn sign(&self, id: &str, sent: &str, body: &[u8]) -> String {
        let message = [format!("{id}.{sent}.").as_bytes(), body].concat();
        format!("v1,{}", BASE64_STANDARD.encode(hmac_sha256(self.0.expose_secret(), &message)))
    }

    /// While a secret is being rotated there are several signatures, and one is enough.
    pub fn verifies<'a>(
        &self,
        header: impl Fn(&str) -> Option<&'a str>,
        body: &[u8],
        now: Timestamp,
    ) -> bool {
        let [Some(id), Some(sent), Some(signatures)] =
            ["webhook-id", "webhook-timestamp", "webhook-signature"].map(header)
        else {
            return false;
        };
        let expected = self.sign(id, sent, body);
        sent.parse::<i64>().is_ok_and(|sent| sent.abs_diff(now.as_second()) <= TOLERANCE_SECONDS)
            && signatures.split(' ').any(|given| given.as_bytes().ct_eq(expected.as_bytes()).into())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_signature_that_other_libraries_accept_is_good_for_five_minutes() {
        let key = SigningKey::parse("whsec_ZmFrZS1rZXktZm9yLXRlc3RzLW9ubHkh").unwrap();
        let header = |name: &str| match name {
            "webhook-id" => Some("msg_1"),
            "webhook-timestamp" => Some("1700000000"),
            _ => Some("v1,old v1,OawmwtcDUNTpBWkOXqlWObHQvrHlT5izvO+d5gZgXYU="),
        };
        let at = |offset: i64| Timestamp::from_second(1_700_000_000 + offset).unwrap();
        assert!(key.verifies(header, br#"{"a":1}"#, at(300)));
        assert!(
            !key.verifies(header, br#"{"a":1}"#, at(301))
                && !key.verifies(header, br#"{"a":1}"#, at(-301))
        );
        assert!(!key.verifies(header, br#"{"a":2}"#, at(0)));
    }
}
