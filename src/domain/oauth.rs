//! What an OAuth client says of itself, and where its user may be sent back to.

use base64::{Engine, engine::general_purpose::URL_SAFE_NO_PAD};
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};
use url::{Host, Url};

use crate::domain::values::text::{clipped, visible};

const ID_PREFIX: &str = "csc_";
/// An id travels in addresses.
const MAX_ID_BYTES: usize = 1800;
const MAX_NAME_CHARS: usize = 80;
/// A browser would run or open these itself.
const UNSAFE_SCHEMES: [&str; 6] = ["javascript", "vbscript", "data", "blob", "file", "about"];

/// A client's metadata. Nobody has verified it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Client {
    client_name: Option<String>,
    redirect_uris: Vec<String>,
}

impl Client {
    /// A registered client's id is its metadata, so no number of registrations can fill the ledger.
    /// It needs no signature, since anyone may register anything.
    pub fn id(&self) -> Result<String, &'static str> {
        if self.redirect_uris.is_empty() || !self.redirect_uris.iter().all(|it| safe(it).is_some())
        {
            return Err(
                "each of redirect_uris must be HTTPS, HTTP on loopback or an app's own scheme, with no fragment",
            );
        }
        let short = Self { client_name: Some(self.name()), ..self.clone() };
        let id =
            format!("{ID_PREFIX}{}", URL_SAFE_NO_PAD.encode(serde_json::json!(short).to_string()));
        Some(id)
            .filter(|it| it.len() <= MAX_ID_BYTES)
            .ok_or("redirect_uris may take about 1,200 characters in all")
    }

    pub fn from_id(id: &str) -> Option<Self> {
        serde_json::from_slice(&URL_SAFE_NO_PAD.decode(id.strip_prefix(ID_PREFIX)?).ok()?).ok()
    }

    pub fn name(&self) -> String {
        let name = self.client_name.as_deref().map(str::trim).filter(|it| !it.is_empty());
        clipped(&visible(name.unwrap_or("An unnamed client")), MAX_NAME_CHARS)
    }

    /// The address, if the client lists it. On loopback the port may differ, since a program picks
    /// a free one each time.
    pub fn redirect(&self, asked: &str) -> Option<Url> {
        let without_port =
            |mut url: Url| (is_loopback(&url) && url.set_port(None).is_ok()).then_some(url);
        let url = safe(asked)?;
        let local = without_port(url.clone());
        let is_it = |listed: &String| {
            listed == asked || (local.is_some() && safe(listed).and_then(without_port) == local)
        };
        self.redirect_uris.iter().any(is_it).then_some(url)
    }
}

/// PKCE's `S256`.
pub fn challenge_of(verifier: &str) -> String {
    URL_SAFE_NO_PAD.encode(Sha256::digest(verifier))
}

pub fn is_loopback(url: &Url) -> bool {
    url.scheme() == "http"
        && match url.host() {
            Some(Host::Domain(name)) => name == "localhost",
            Some(Host::Ipv4(ip)) => ip.is_loopback(),
            Some(Host::Ipv6(ip)) => ip.is_loopback(),
            None => false,
        }
}

fn safe(text: &str) -> Option<Url> {
    let url = Url::parse(text).ok()?;
    let is_plain =
        url.fragment().is_none() && url.username().is_empty() && url.password().is_none();
    let is_private = url.scheme() != "http" || is_loopback(&url);
    (is_plain && is_private && !UNSAFE_SCHEMES.contains(&url.scheme())).then_some(url)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn listing(uri: &str) -> Client {
        Client { client_name: Some("App".to_owned()), redirect_uris: vec![uri.to_owned()] }
    }

    #[test]
    fn a_redirect_matches_exactly_but_for_a_port_on_loopback() {
        let cases = [
            ("https://a.example/cb", "https://a.example/cb", true),
            ("https://a.example/cb", "https://a.example:8443/cb", false),
            ("https://a.example/cb", "https://a.example/cb/more", false),
            ("https://a.example/cb", "https://a.example/cb?x=1", false),
            ("http://localhost/cb", "http://localhost:5123/cb", true),
            ("http://127.0.0.1:1/cb", "http://127.0.0.1:2/cb", true),
            ("http://localhost/cb", "http://127.0.0.1/cb", false),
            ("http://localhost/cb", "http://localhost:1@b.example/cb", false),
            ("cursor://app/cb", "cursor://app/cb", true),
            ("http://a.example/cb", "http://a.example/cb", false),
            ("JavaScript:alert(1)", "JavaScript:alert(1)", false),
            ("https://a.example/cb#x", "https://a.example/cb#x", false),
        ];
        for (listed, asked, matches) in cases {
            assert_eq!(listing(listed).redirect(asked).is_some(), matches, "{listed} {asked}");
        }
    }

    #[test]
    fn an_id_gives_its_client_back_and_the_challenge_is_the_standards() {
        let client = listing("https://a.example/cb");
        assert_eq!(Client::from_id(&client.id().unwrap()), Some(client));
        // The example in RFC 7636, appendix B.
        assert_eq!(
            challenge_of("dBjftJeZ4CVP-mB92K27uhbUJU1p1r_wW1gFWFOEjXk"),
            "E9Melhoa2OwvFrEMTJguCHaoeK1t8URWbuGJSstw-cM"
        );
    }
}
