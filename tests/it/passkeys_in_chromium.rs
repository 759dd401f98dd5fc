//! Passkeys at 390 px, with Chromium's virtual authenticator.

use crate::{passkeys::Desk, support::*};

/// Plays a story of `passkeys.js`, and returns what the provider refunded.
async fn play(story: &str) -> Vec<String> {
    let rules = "two_people_above = \"200 USD\"\n[approval]\ngroup_after = 0";
    let desk = Desk::open(Kind::Slack, rules, true).await;
    let (shop, mut latest) = (&desk.shop, String::new());
    let link_on = |card: Message| {
        find(r"(http://localhost:\d+/console/sign/\w+/\d+)", &card.body.to_string())
    };
    converse(node22("passkeys.js").args([story, &desk.link_for(LEAD).await]), async |step| match step {
        ["list", fingerprints @ ..] => {
            desk.list("support-lead", fingerprints).await;
            String::new()
        }
        ["hold", amount] => {
            let capture = shop.paypal.sell(&format!("PAYER{}", cents(amount)), "400.00 USD").await;
            let (id, card) = desk.hold(&capture, amount).await;
            latest = id;
            format!("{latest} {}", link_on(card))
        }
        ["second", "card"] => link_on(desk.chat.message(&[&latest, "Approved by support-lead"]).await),
        ["evidence", id] => {
            shop.write("evidence.html", shop.run(&["evidence", id, "--html"]).await.ok().out);
            format!("file://{}", shop.path("evidence.html").display())
        }
        _ => {
            let year = jiff::Timestamp::now().strftime("%Y");
            shop.sql(&format!("UPDATE challenges SET record = replace(record, '\"expires_at\":\"{year}', '\"expires_at\":\"2000')")).await;
            String::new()
        }
    })
    .await;
    shop.run(&["verify-log"]).await.ok();
    let mut refunds = shop.paypal.refunds().await;
    refunds.sort_by_key(|amount| cents(amount));
    refunds
}

#[tokio::test]
#[ignore = "needs Chromium and Node 22"]
async fn in_chromium_an_approver_enrols_and_signs_a_call_a_lower_amount_and_a_set() {
    assert_eq!(play("approving").await, ["30.00", "90.00", "110.00", "120.00", "130.00"]);
}

#[tokio::test]
#[ignore = "needs Chromium and Node 22"]
async fn in_chromium_each_bad_signature_is_refused_in_plain_words() {
    assert_eq!(play("refusals").await, ["110.00"]);
}
