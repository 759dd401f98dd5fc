//! A yes that only the approver's device could have given, through the real binary.

use crate::{
    chat::{on_both, shop_with},
    console::{Browser, link_in},
    evidence::{audit, with_keys},
    support::*,
    tampering::{rebuild, record, rewrite},
};

on_both!(above_the_threshold_only_a_signature_pays);

const SIGN: &str = "/console/sign/";

/// A gateway whose console is on localhost, with no passkey yet.
pub struct Desk {
    pub chat: Chat,
    pub shop: Shop,
    pub agent: WebClient,
    /// The key that signs checkpoints, if the log is keyed.
    pub key: String,
    _gateway: Listening,
}

impl Desk {
    pub async fn open(kind: Kind, rule: &str, is_keyed: bool) -> Self {
        let (chat, port) = (Chat::start(kind).await, free_port());
        let policy = format!(
            "[http]\nurl = \"http://localhost:{port}\"\n{BANDS}passkey_above = \"100 USD\"\n{rule}"
        );
        let shop = shop_with(&[&chat], &policy).await;
        let key = if is_keyed { with_keys(&shop, "", &policy).await } else { String::new() };
        let token = shop.add_agent("support").await;
        let gateway =
            Listening::start(&mut shop.service(&["serve", "--http", &format!("127.0.0.1:{port}")]))
                .await;
        Self {
            agent: WebClient::stateless(&gateway.url, &token),
            chat,
            shop,
            key,
            _gateway: gateway,
        }
    }

    pub async fn link_for(&self, user: &str) -> String {
        link_in(&self.chat.command(user, "console").await)
    }

    async fn make_passkey(&self, user: &str) -> Device {
        let (device, browser) = (Device::new(), Browser::sign_in(&self.link_for(user).await).await);
        let fields = [("credential", &*device.credential), ("public_key", &device.public_key)];
        assert_has(browser.post_all("passkeys", &fields).await.1, &device.fingerprint);
        device
    }

    /// Makes these the approver's only passkeys, and waits until the edit is in force.
    pub async fn list(&self, name: &str, fingerprints: &[&str]) {
        let edits = self.shop.events("policy_changed").await.len();
        self.shop
            .write("gateway.toml", listing(&self.shop.read("gateway.toml"), name, fingerprints));
        until("the edit is in force", async || {
            (self.shop.events("policy_changed").await.len() > edits).then_some(())
        })
        .await;
    }

    async fn enrol(&self, user: &str, name: &str) -> Device {
        let device = self.make_passkey(user).await;
        self.list(name, &[&device.fingerprint]).await;
        device
    }

    pub async fn hold(&self, capture: &str, amount: &str) -> (String, Message) {
        let id = self.agent.call("create_refund", refund(capture, amount)).await.held().id;
        let card = self.linking_to(&id, 0).await;
        (id, card)
    }

    /// The newest of the messages that link to a page about this subject, once there are more than `earlier`.
    pub async fn linking_to(&self, subject: &str, earlier: usize) -> Message {
        let start = format!("{SIGN}{subject}");
        until("a card has a link", async || {
            let state = self.chat.state();
            state
                .messages
                .iter()
                .filter(|it| it.body.to_string().contains(&start))
                .skip(earlier)
                .last()
                .cloned()
        })
        .await
    }
}

fn listing(config: &str, name: &str, fingerprints: &[&str]) -> String {
    let entry = regex::Regex::new(&format!("name = \"{name}\"\n(passkeys = .*\n)?")).unwrap();
    let line = if fingerprints.is_empty() {
        String::new()
    } else {
        format!("passkeys = {}\n", json!(fingerprints))
    };
    entry.replace(config, format!("name = \"{name}\"\n{line}")).into_owned()
}

async fn above_the_threshold_only_a_signature_pays(kind: Kind) {
    let desk = Desk::open(kind, "[approval]\none_click = true\nterminal = true", false).await;
    let Desk { chat, shop, .. } = &desk;
    let device = desk.enrol(LEAD, "support-lead").await;
    chat.message(&["support-lead has made the passkey", &device.fingerprint]).await;
    chat.message(&["support-lead signs with", &device.fingerprint]).await;

    let (small, card) = desk.hold(CHAIR, "80.00").await;
    shop.run(&["approve", &small, "--code", &card.code().unwrap()]).await.ok();
    let (id, card) = desk.hold(DESK, "250.00").await;
    assert!(
        card.code().is_none() && card.button("approve").is_none() && card.button("deny").is_some()
    );
    for words in ["", " AAAA-AAAA-AAAA"] {
        assert_has(chat.command(BOSS, &format!("approve {id}{words}")).await, "needs a passkey");
    }
    for more in [&[][..], &["--amount", "50"]] {
        shop.run(&[&["approve", &id], more].concat()).await.exits(1).says("needs a passkey");
    }
    let page = SignPage::on(&card).await;
    assert_has(&page.html, "250.00 USD");
    assert_eq!(shop.paypal.refunds().await, ["80.00"]);
    assert_eq!(page.sign(&device, "support-lead", &[]).await.0, 200);
    shop.until_status(&id, "confirmed").await;
    assert_eq!(shop.paypal.refunds().await, ["80.00", "250.00"]);
    assert_lacks(SignPage::on(&card).await.html, "250.00 USD");
    chat.assert_no_violations();

    let sent = shop.events("submitted").await;
    audit(&rebuild(shop, |_| {}).await, &[]).await.ok();
    let unsigned = rebuild(shop, |entry| {
        entry.as_object_mut().unwrap().shift_remove("passkey");
        entry["by"]["via"] = "slack".into();
    });
    assert_eq!(
        audit(&unsigned.await, &["--json"]).await.exits(1).json()["broken_at"],
        sent[1]["seq"]
    );
    let renamed = rebuild(shop, |entry| entry["by"]["name"] = "finance".into()).await;
    audit(&renamed, &[]).await.exits(1).says("its passkey does not hold");
}

#[tokio::test]
#[ignore = "slow, so .ci/run runs it"]
async fn a_bad_signature_gets_a_refusal_and_pays_nothing() {
    let desk = Desk::open(Kind::Slack, "", false).await;
    let (device, unlisted) =
        (desk.enrol(LEAD, "support-lead").await, desk.make_passkey(LEAD).await);
    let ((id, card), (_, other)) =
        (desk.hold(DESK, "250.00").await, desk.hold(CHAIR, "200.00").await);
    let (page, other) = (SignPage::on(&card).await, SignPage::on(&other).await);
    let begin = async |page: &SignPage| page.begin("support-lead", &[]).await.unwrap();

    let mut of_another = device.answer(&page.origin, &begin(&other).await);
    of_another[0].1 = begin(&page).await["nonce"].as_str().unwrap().to_owned();
    let elsewhere = device.answer("http://localhost:1", &begin(&page).await);
    let stranger = unlisted.answer(&page.origin, &begin(&page).await);
    let mut posing = unlisted.answer(&page.origin, &begin(&page).await);
    posing[1].1 = device.credential.clone();
    let cases = [
        (&of_another, "another request"),
        (&elsewhere, "another site"),
        (&stranger, "no such passkey"),
        (&posing, "not that passkey's"),
        (&posing, "answered already"),
        (&Vec::new(), "cannot be read"),
    ];
    for (fields, why) in cases {
        let (status, text) = page.finish(fields).await;
        assert!(status == 409 && text.contains(why), "{why}: {status} {text}");
    }
    assert_eq!(page.sign(&device, "finance", &[]).await.0, 409);
    assert_eq!(page.sign(&device, "support-lead", &[("amount", "250.01")]).await.0, 409);

    let before_a_change = device.answer(&page.origin, &begin(&page).await);
    desk.shop.paypal.refund_by_hand(DESK, "250.00").await;
    let fresh = SignPage::on(&card).await;
    assert_has(page.finish(&before_a_change).await.1, "has changed");
    assert_has(page.sign(&device, "support-lead", &[]).await.1, "has changed");
    let before_its_removal = device.answer(&page.origin, &begin(&fresh).await);
    desk.list("support-lead", &[&unlisted.fingerprint]).await;
    assert_has(page.finish(&before_its_removal).await.1, "no such passkey");
    assert_eq!(desk.shop.show(&id).await["status"], "awaiting_approval");
    assert_eq!(desk.shop.paypal.refunds().await, ["250.00"]);

    let good = unlisted
        .answer(&page.origin, &fresh.begin("support-lead", &[("amount", "$90")]).await.unwrap());
    assert_eq!((page.finish(&good).await.0, page.finish(&good).await.0), (200, 409));
    desk.shop.until_status(&id, "confirmed").await;
    assert_eq!(desk.shop.paypal.refunds().await, ["250.00", "90.00"]);
    desk.shop.run(&["verify-log"]).await.ok();
}

#[tokio::test]
#[ignore = "slow, so .ci/run runs it"]
async fn two_people_sign_a_set_and_one_persons_two_keys_are_one() {
    let desk = Desk::open(Kind::Discord, "two_people_above = \"200 USD\"", false).await;
    let [phone, laptop] = [desk.make_passkey(LEAD).await, desk.make_passkey(LEAD).await];
    desk.list("support-lead", &[&phone.fingerprint, &laptop.fingerprint]).await;
    let boss = desk.enrol(BOSS, "finance").await;
    let (large, small) = (desk.hold(DESK, "250.00").await.0, desk.hold(CHAIR, "150.00").await.0);
    desk.chat.command(LEAD, &format!("approve {large}+{small}")).await;
    let card = desk.chat.message(&["Approve 2 calls"]).await;
    assert!(card.code().is_none() && card.button("approve_set").is_none());
    assert_eq!(SignPage::on(&card).await.sign(&phone, "support-lead", &[]).await.0, 200);
    desk.shop.until_status(&small, "confirmed").await;

    desk.chat.message(&[&large, "Approved by support-lead", "passkey"]).await;
    let second = SignPage::on(&desk.linking_to(&large, 0).await).await;
    assert_has(second.sign(&laptop, "support-lead", &[]).await.1, "needs a second person");
    assert_eq!(desk.shop.paypal.refunds().await, ["150.00"]);
    assert_eq!(second.sign(&boss, "finance", &[]).await.0, 200);
    desk.shop.until_status(&large, "confirmed").await;
    assert_eq!(desk.shop.paypal.refunds().await, ["150.00", "250.00"]);
    assert_eq!(
        desk.shop.run(&["verify-log", "--json"]).await.ok().json()["passkeys"]["signatures"],
        3
    );
}

#[tokio::test]
#[ignore = "slow, so .ci/run runs it"]
async fn a_signed_call_is_resent_and_only_a_signature_declares_it_failed() {
    let desk = Desk::open(Kind::Slack, "", false).await;
    let Desk { chat, shop, .. } = &desk;
    let device = desk.enrol(LEAD, "support-lead").await;
    let (id, card) = desk.hold(DESK, "250.00").await;
    shop.paypal.inject("POST */refund", json!({"reject": 500}), 100).await;
    SignPage::on(&card).await.sign(&device, "support-lead", &[]).await;
    shop.until_logged("resent").await;
    let alert = chat.message(&[&id, "The outcome is unknown"]).await;
    let code = alert.code().unwrap();
    assert_has(chat.command(BOSS, &format!("resolve {id} failed {code}")).await, "needs a passkey");
    let page = SignPage::on(&alert).await;
    until("no resend is under way", async || {
        (page.sign(&device, "support-lead", &[("decision", "failed")]).await.0 == 200).then_some(())
    })
    .await;
    assert_eq!(shop.until_logged("failed").await["by"]["via"], "passkey");
    assert!(shop.paypal.refunds().await.is_empty());
    assert_eq!(shop.run(&["verify-log", "--json"]).await.ok().json()["passkeys"]["signatures"], 2);
}

#[tokio::test]
async fn the_auditor_checks_a_page_of_evidence_against_their_own_fingerprints() {
    let desk = Desk::open(Kind::Slack, "", true).await;
    let (shop, device) = (&desk.shop, desk.enrol(LEAD, "support-lead").await);
    let call = with(refund(DESK, "250.00"), "note_to_payer", "</script><b>sorry");
    let id = desk.agent.call("create_refund", call).await.held().id;
    SignPage::on(&desk.linking_to(&id, 0).await)
        .await
        .sign(&device, "support-lead", &[("amount", "120")])
        .await;
    let refund =
        shop.until_status(&id, "confirmed").await["provider_id"].as_str().unwrap().to_lowercase();
    let page = shop.run(&["evidence", &refund, "--html"]).await.ok().out;
    ["250.00 USD", "approve 120.00 USD", &device.fingerprint]
        .iter()
        .for_each(|part| assert_has(&page, part));
    assert_eq!((page.matches("</script>").count(), page.contains("<b>")), (1, false));
    shop.run(&["evidence", "NOSUCHREFUND"]).await.exits(1);

    let (bundle, roster) = (shop.run(&["evidence", &id]).await.ok().out, shop.path("roster.txt"));
    let (roster, key) = (roster.to_str().unwrap(), &device.fingerprint);
    shop.write("bundle.jsonl", &bundle);
    let cases = [
        (format!("support-lead {key}\npasskey_above 100 USD"), 0),
        (format!("finance {key}"), 1),
        (format!("support-lead {}", Device::new().fingerprint), 1),
    ];
    for (listed, code) in cases {
        shop.write("roster.txt", listed);
        for file in [&page, &bundle, &shop.run(&["log", "--json"]).await.ok().out] {
            audit(file, &["--public-key", &desk.key, "--passkeys", roster]).await.exits(code);
        }
        Ran::of(node("verify-bundle.js").arg(shop.path("bundle.jsonl")).args([&desk.key, roster]))
            .await
            .exits(code);
    }
    let sent = shop.show(&id).await["request"]["hash"].as_str().unwrap().to_owned();
    audit(&page, &["--public-key", &desk.key])
        .await
        .ok()
        .says("NOT CHECKED: whose keys")
        .says(&sent);
    assert_eq!(shop.paypal.refunds().await, ["120.00"]);
}

async fn approve_unsigned(shop: &Shop, id: &str) {
    let mut row = record(shop, id).await;
    row["findings"].as_array_mut().unwrap().retain(|it| it["source"] != "passkey");
    rewrite(shop, &row).await;
    shop.type_into(&["--config", "forged.toml", "approve", id], "yes").await;
}

/// The forger has the database and both keys, and runs this very program under rules of their own.
#[tokio::test]
#[ignore = "slow, so .ci/run runs it"]
async fn whoever_has_the_database_and_both_keys_cannot_approve_above_the_threshold() {
    let desk = Desk::open(Kind::Slack, "", true).await;
    let (honest, own) = (desk.enrol(BOSS, "finance").await, desk.make_passkey(BOSS).await);
    let ((id, card), shop) = (desk.hold(DESK, "450.00").await, &desk.shop);
    let config = shop.read("gateway.toml");
    let origin = find("(http://localhost:\\d+)", &config);
    let forged =
        listing(&config, "finance", &[&own.fingerprint]).replace("passkey_above = \"100 USD\"", "");
    shop.write(
        "forged.toml",
        forged.replace(&find("(?s)(\\[channels.slack.*?)\\[\\[", &config), "") + "\n",
    );
    let as_forger =
        |arguments: &[&str]| shop.service(&[&["--config", "forged.toml"], arguments].concat());
    let asked_again = async |times: usize| {
        until("it is asked again", async || {
            (shop.events("awaiting_approval").await.len() > times).then_some(())
        })
        .await;
    };

    // A passkey of their own, in the approver's name and on the real console's origin.
    let port = free_port();
    let _console =
        Listening::start(&mut as_forger(&["console", "--http", &format!("127.0.0.1:{port}")]))
            .await;
    let path = find(&format!("({SIGN}\\w+/\\d+)"), &card.body.to_string());
    let page = SignPage::open(&format!("http://localhost:{port}{path}")).await;
    let options = page.begin("finance", &[]).await.unwrap();
    assert_eq!(page.finish(&own.answer(&origin, &options)).await.0, 200);
    asked_again(1).await;

    // A yes with no signature, on a row from which the need for one has been edited out.
    approve_unsigned(shop, &id).await;
    asked_again(2).await;
    assert_eq!(shop.events("approved").await.len(), 2);
    assert!(shop.paypal.writes().await.is_empty());

    // Only a gateway of their own pays, and the log that it leaves has good hashes and checkpoints.
    let other = desk.hold(CHAIR, "200.00").await.0;
    let Desk { _gateway: mut gateway, shop, key, .. } = desk;
    gateway.process.kill().await.unwrap();
    let _worker = shop.service(&["--config", "forged.toml", "worker"]).spawn().unwrap();
    approve_unsigned(&shop, &other).await;
    shop.until_status(&other, "confirmed").await;
    shop.write("roster.txt", format!("finance {}\npasskey_above 100 USD", honest.fingerprint));
    let roster = shop.path("roster.txt");
    for (intent, why) in [(&id, "does not list"), (&other, "no passkey's signature")] {
        let bundle = shop.run(&["--config", "forged.toml", "evidence", intent]).await.ok().out;
        audit(&bundle, &["--public-key", &key]).await.ok();
        audit(&bundle, &["--public-key", &key, "--passkeys", roster.to_str().unwrap()])
            .await
            .exits(1)
            .says(why);
        shop.write("bundle.jsonl", bundle);
        Ran::of(node("verify-bundle.js").arg(shop.path("bundle.jsonl")).arg(&key).arg(&roster))
            .await
            .exits(1);
    }
}

#[tokio::test]
#[ignore = "slow, so .ci/run runs it"]
async fn check_names_what_keeps_passkeys_from_working() {
    let (shop, key) = (Shop::with("").await, Device::new().fingerprint);
    let cases = [
        ("", "", "none is set"),
        ("url = \"http://127.0.0.1:8700\"", "", "no passkeys at http://127.0.0.1:8700"),
        ("url = \"https://192.0.2.1\"", "", "no passkeys at"),
        ("url = \"https://pay.example.com\"", "up_to = \"100 USD\"", "nobody could sign"),
        ("url = \"https://pay.example.com\"", "", "was not made on this ledger"),
    ];
    for (url, limit, why) in cases {
        let approver = format!(
            "[[approvers]]\nname = \"lead\"\npasskeys = \"{}\"\n{limit}",
            key.to_uppercase()
        );
        shop.configure(&format!("[http]\n{url}\n{BANDS}passkey_above = \"100 USD\"\n{approver}"));
        shop.run(&["check"]).await.exits(1).says(why);
    }
    shop.configure("[[approvers]]\nname = \"lead\"\npasskeys = [\"sha256:1234\"]");
    shop.run(&["check"]).await.exits(2).says("64 hex digits");
}

#[tokio::test]
async fn a_key_in_another_approvers_entry_signs_as_nobody() {
    let desk = Desk::open(Kind::Slack, "", false).await;
    desk.chat.allow_bursts();
    let misplaced = desk.enrol(LEAD, "finance").await;
    desk.shop.run(&["check"]).await.exits(1).says(&misplaced.fingerprint);
    desk.enrol(LEAD, "support-lead").await;
    let (id, card) = desk.hold(DESK, "250.00").await;
    assert_ne!(SignPage::on(&card).await.sign(&misplaced, "finance", &[]).await.0, 200);
    assert_eq!(desk.shop.show(&id).await["status"], "awaiting_approval");
}

#[tokio::test]
async fn an_unsigned_payment_fails_a_list_that_leaves_out_its_currency() {
    let desk = Desk::open(Kind::Slack, "", true).await;
    let id = desk.agent.call("create_refund", refund(CHAIR, "20.00")).await.is("confirmed").id;
    let (shop, roster) = (&desk.shop, desk.shop.path("roster.txt"));
    let (roster, bundle) = (roster.to_str().unwrap(), shop.run(&["evidence", &id]).await.ok().out);
    shop.write("bundle.jsonl", &bundle);
    for (limit, code) in [("20 USD", 0), ("19 USD", 1), ("20 EUR", 1)] {
        shop.write("roster.txt", format!("{}\npasskey_above {limit}", Device::new().fingerprint));
        audit(&bundle, &["--public-key", &desk.key, "--passkeys", roster]).await.exits(code);
        let mut independent = node("verify-bundle.js");
        independent.arg(shop.path("bundle.jsonl")).args([&desk.key, roster]);
        Ran::of(&mut independent).await.exits(code);
    }
}
