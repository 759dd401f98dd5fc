//! Assertions, origins and rosters, as tables.

use super::{
    testing::{Device, ORIGIN},
    *,
};

#[test]
fn an_assertion_counts_only_for_its_challenge_site_and_key() {
    let (origin, challenge) = (Origin::parse(ORIGIN).unwrap(), Bytes(vec![1; 64]));
    let device = || Device::new(1);
    let good = device().sign(&challenge);
    let by = |device: Device| device.sign(&challenge);
    let cases = [
        (good.clone(), Ok(())),
        (by(Device { flags: 0x1d, ..device() }), Ok(())),
        (device().sign(&Bytes(vec![2; 64])), Err(Flaw::OtherChallenge)),
        (by(Device { kind: "webauthn.create", ..device() }), Err(Flaw::OtherChallenge)),
        (by(Device { origin: "https://pay.example.com:8443", ..device() }), Err(Flaw::OtherOrigin)),
        (by(Device { site: "example.com", ..device() }), Err(Flaw::OtherOrigin)),
        (by(Device { flags: 0x01, ..device() }), Err(Flaw::NotVerified)),
        (by(Device { flags: 0x04, ..device() }), Err(Flaw::NotVerified)),
        (
            Assertion { public_key: Device::new(2).public_key(), ..good.clone() },
            Err(Flaw::BadSignature),
        ),
        (Assertion { signature: Bytes::default(), ..good.clone() }, Err(Flaw::BadSignature)),
        (Assertion { public_key: Bytes(vec![0x30]), ..good.clone() }, Err(Flaw::Unreadable)),
        (
            Assertion { authenticator_data: Bytes(vec![5; 36]), ..good.clone() },
            Err(Flaw::Unreadable),
        ),
        (Assertion { client_data: Bytes::default(), ..good }, Err(Flaw::Unreadable)),
    ];
    for (number, (assertion, expected)) in cases.into_iter().enumerate() {
        assert_eq!(assertion.verify(&origin, &challenge), expected, "case {number}");
    }
}

#[test]
fn passkeys_work_on_a_domain_over_https_and_on_localhost() {
    let cases = [
        ("https://pay.example.com:8443/", Some("pay.example.com")),
        ("http://localhost:8700", Some("localhost")),
        ("http://127.0.0.1:8700", None),
        ("https://192.0.2.1", None),
        ("https://[::1]", None),
        ("http://pay.example.com", None),
    ];
    for (url, site) in cases {
        assert_eq!(Origin::parse(url).as_ref().map(Origin::site), site, "{url}");
    }
}

#[test]
fn a_roster_is_read_as_people_write_it() {
    let key = Device::new(1).fingerprint();
    let (text, other) = (key.to_string(), Device::new(2).fingerprint());
    // The file, and whether the key then counts for the lead and for someone else.
    let cases = [
        (format!("Support Lead {key}"), Some((true, false))),
        (
            format!("# From the CFO\r\n\r\n support lead:\t{} \r\n,,", text.to_uppercase()),
            Some((true, false)),
        ),
        (format!("\"support lead\";{other};{key}"), Some((true, false))),
        (text[7..].to_owned(), Some((true, true))),
        (format!("passkeys = [\"{key}\"]"), Some((true, true))),
        (format!("support lead {other}"), Some((false, false))),
        (format!("support lead {}", &text[..60]), None),
        (format!("{key}\nsupport lead"), None),
        (format!("{key}\npasskey_above lots"), None),
        (String::new(), None),
    ];
    for (file, expected) in cases {
        let lists = |it: Roster| (it.lists("Support Lead", &key), it.lists("finance", &key));
        assert_eq!(file.parse().ok().map(lists), expected, "{file}");
    }
    for line in ["passkey_above 200 USD, 180 EUR", "passkey_above = [\"200 USD\", \"180 EUR\"]"] {
        let roster: Roster = format!("{key}\n{line}").parse().unwrap();
        assert_eq!(roster.passkey_above, ["200 USD", "180 EUR"].map(|it| it.parse().unwrap()));
    }
}
