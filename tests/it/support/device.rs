//! A passkey in software, and the requests that the page's script makes with one.

use base64::{Engine, engine::general_purpose::URL_SAFE_NO_PAD};
use ring::{
    rand::SystemRandom,
    signature::{ECDSA_P256_SHA256_ASN1_SIGNING, EcdsaKeyPair, KeyPair},
};
use sha2::{Digest, Sha256};

use super::*;

/// The DER that comes before a P-256 point in a `SubjectPublicKeyInfo`.
const P256_PREFIX: &str = "3059301306072a8648ce3d020106082a8648ce3d030107034200";

pub struct Device {
    pair: EcdsaKeyPair,
    pub credential: String,
    pub public_key: String,
    pub fingerprint: String,
}

impl Device {
    pub fn new() -> Self {
        let (kind, random) = (&ECDSA_P256_SHA256_ASN1_SIGNING, SystemRandom::new());
        let secret = EcdsaKeyPair::generate_pkcs8(kind, &random).unwrap();
        let pair = EcdsaKeyPair::from_pkcs8(kind, secret.as_ref(), &random).unwrap();
        let key = [&hex::decode(P256_PREFIX).unwrap(), pair.public_key().as_ref()].concat();
        let digest = Sha256::digest(&key);
        Self {
            pair,
            credential: URL_SAFE_NO_PAD.encode(&digest[..16]),
            public_key: URL_SAFE_NO_PAD.encode(key),
            fingerprint: format!("sha256:{}", hex::encode(digest)),
        }
    }

    /// The fields that answer these options.
    pub fn answer(&self, origin: &str, options: &Value) -> Vec<(&'static str, String)> {
        let client =
            json!({"type": "webauthn.get", "challenge": options["challenge"], "origin": origin});
        let client = client.to_string();
        let data = [Sha256::digest("localhost").as_slice(), &[0x05, 0, 0, 0, 0]].concat();
        let message = [&data, Sha256::digest(&client).as_slice()].concat();
        let signature = self.pair.sign(&SystemRandom::new(), &message).unwrap();
        vec![
            ("nonce", options["nonce"].as_str().unwrap().to_owned()),
            ("credential", self.credential.clone()),
            ("authenticator_data", URL_SAFE_NO_PAD.encode(data)),
            ("client_data", URL_SAFE_NO_PAD.encode(client)),
            ("signature", URL_SAFE_NO_PAD.encode(signature)),
        ]
    }
}

/// The page that a card links to, opened with no session.
pub struct SignPage {
    pub html: String,
    pub origin: String,
    link: String,
}

impl SignPage {
    pub async fn open(link: &str) -> Self {
        let html = http().get(link).send().await.unwrap().text().await.unwrap();
        Self { html, origin: find("^(http://[^/]+)", link), link: link.to_owned() }
    }

    pub async fn on(card: &Message) -> Self {
        Self::open(&find(r"(http://localhost:\d+/console/sign/\w+/\d+)", &card.body.to_string()))
            .await
    }

    pub async fn begin(
        &self,
        approver: &str,
        more: &[(&str, &str)],
    ) -> Result<Value, (u16, String)> {
        let [id, version] = ["id", "version"]
            .map(|it| find(&format!("name=\"{it}\" value=\"([^\"]+)"), &self.html));
        let form = [&[("id", &*id), ("version", &version), ("approver", approver)], more].concat();
        let response = http().post(&self.link).form(&form).send().await.unwrap();
        match response.status().as_u16() {
            200 => Ok(response.json().await.unwrap()),
            status => Err((status, response.text().await.unwrap())),
        }
    }

    pub async fn finish(&self, fields: &[(&str, String)]) -> (u16, String) {
        let request = http().post(format!("{}/console/signature", self.origin));
        let response = request.form(fields).send().await.unwrap();
        (response.status().as_u16(), response.text().await.unwrap())
    }

    pub async fn sign(
        &self,
        device: &Device,
        approver: &str,
        more: &[(&str, &str)],
    ) -> (u16, String) {
        match self.begin(approver, more).await {
            Ok(options) => self.finish(&device.answer(&self.origin, &options)).await,
            Err(refusal) => refusal,
        }
    }
}
