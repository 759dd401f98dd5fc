//! The books hold all that has left the shop, by any way.

use std::collections::BTreeMap;

use reqwest::Method;

use crate::{
    books::{refund_in, sell},
    console::{Browser, console},
    support::*,
};

const RULES: &str = "[[rules]]\ntool = 'create_refund'\nallow_up_to = ['50 USD', '50 EUR', '5000 JPY']\n\
    [[rules]]\ntool = 'accept_dispute_claim'\naction = 'allow'\n";

/// The sum in each currency, in minor units.
fn sums<'a>(amounts: impl Iterator<Item = (&'a Value, &'a Value)>) -> BTreeMap<String, i64> {
    let mut sums = BTreeMap::new();
    for (currency, amount) in amounts {
        let minor: i64 = amount.as_str().unwrap().replace('.', "").parse().unwrap();
        *sums.entry(currency.as_str().unwrap().to_owned()).or_default() += minor;
    }
    sums
}

fn of_lines(lines: &Value) -> BTreeMap<String, i64> {
    sums(lines.as_array().unwrap().iter().map(|line| (&line["currency"], &line["amount"])))
}

#[tokio::test]
#[ignore = "slow, so .ci/run runs it"]
async fn the_report_equals_the_providers_books_to_the_cent() {
    let shop = Shop::with(RULES).await;
    shop.paypal.set("reporting_lag_seconds", 0).await;
    let (agent, _second) = tokio::join!(shop.agent(), shop.agent());
    for (ours, by_hand, currency) in
        [("10.01", "7.07", "USD"), ("20.02", "30.00", "EUR"), ("300", "400", "JPY")]
    {
        let sale =
            sell(&shop, json!({"payer": currency, "amount": format!("900 {currency}")})).await;
        agent.call("create_refund", refund_in(&sale, ours, currency)).await.is("confirmed");
        assert_eq!(
            shop.paypal.refund_directly(&refund_in(&sale, by_hand, currency), None).await.0,
            201
        );
    }
    agent
        .call("accept_dispute_claim", json!({"dispute_id": "PP-D-1002", "note": "ok"}))
        .await
        .is("confirmed");
    shop.paypal.control(Method::POST, "disputes/PP-D-1001/lose", json!({"fee": "20.00"})).await;

    let refunds = shop.paypal.records("refunds").await;
    let theirs =
        sums(refunds.iter().map(|it| (&it["amount"]["currency_code"], &it["amount"]["value"])));
    let report = until("the report has the chargeback's fee", async || {
        Some(shop.run(&["report", "--since", "1d", "--json"]).await.ok().json())
            .filter(|it| it["fees"] != json!([]))
    })
    .await;
    assert_eq!(of_lines(&report["left"]), theirs);
    let outside =
        [("EUR", 3000), ("JPY", 400), ("USD", 8207)].map(|(code, sum)| (code.to_owned(), sum));
    assert_eq!(of_lines(&report["outside"]), outside.into());
    assert_eq!(of_lines(&report["totals"])["USD"], 5001);
    assert_eq!(of_lines(&report["fees"])["USD"], 2000);

    let csv = shop.run(&["report", "--since", "1d", "--csv"]).await.ok().out;
    let rows: Vec<BTreeMap<String, String>> =
        csv::Reader::from_reader(csv.as_bytes()).deserialize().map(Result::unwrap).collect();
    let paid = Vec::from_iter(
        rows.iter().filter(|row| !row["paid_amount"].is_empty()).map(|row| json!(row)),
    );
    assert_eq!(sums(paid.iter().map(|row| (&row["currency"], &row["paid_amount"]))), theirs);

    // Each pass reads the last hour again, and must book nothing twice.
    let reach = report["outside_complete_until"].clone();
    until("another pass", async || {
        let now = shop.run(&["report", "--json"]).await.ok().json();
        (now["outside_complete_until"] != reach).then_some(())
    })
    .await;
    assert_eq!(shop.events("outside").await.len(), 4);
    let told =
        String::from_iter(shop.inbox.all().iter().map(|notice| notice.json["text"].to_string()));
    assert_eq!(told.matches("30.00 EUR refund").count(), 1);
    shop.run(&["verify-log"]).await.ok();

    let by_hand = refunds[1]["id"].as_str().unwrap();
    shop.run(&["find", by_hand]).await.ok().says("7.07 USD");
    assert_eq!(agent.find(by_hand).await[0]["payment_id"], refunds[1]["parent"]);

    let _console = console(&shop).await;
    let browser = Browser::sign_in(shop.run(&["console", "--link"]).await.ok().out.trim()).await;
    assert_has(browser.get("reports").await.1, "75.00 USD");
    assert_has(browser.get("history?q=buyer5@example.com").await.1, "CAPTURE0000000005");
}

#[tokio::test]
#[ignore = "slow, so .ci/run runs it"]
async fn a_pending_refund_by_hand_that_fails_leaves_the_books() {
    let shop = Shop::with("").await;
    shop.paypal.set("reporting_lag_seconds", 0).await;
    shop.paypal.on_next_refund(json!("pending")).await;
    let (_, pending) = shop.paypal.refund_directly(&refund(LAMP, "9.00"), None).await;
    let yesterday = format!("{:.0}", jiff::Timestamp::now() - jiff::SignedDuration::from_hours(24));
    let id = pending["id"].as_str().unwrap();
    shop.paypal.edit("refunds", id, |refund| refund["create_time"] = yesterday.into()).await;
    let _worker = shop.worker();
    let until_outside = async |lines: usize| {
        until("the report follows", async || {
            let report = shop.run(&["report", "--since", "2d", "--json"]).await.ok().json();
            (report["outside"].as_array().unwrap().len() == lines).then_some(())
        })
        .await;
    };
    until_outside(1).await;
    shop.paypal.edit("refunds", id, |refund| refund["status"] = "FAILED".into()).await;
    until_outside(0).await;
}

#[tokio::test]
async fn an_acknowledged_difference_stops_failing_and_another_still_does() {
    let shop = Shop::with("").await;
    shop.paypal.set("reporting_lag_seconds", 0).await;
    let (_, first) = shop.paypal.refund_directly(&refund(LAMP, "9.00"), None).await;
    let id = first["id"].as_str().unwrap();
    shop.run(&["reconcile"]).await.exits(1).says(id);
    shop.run(&["reconcile", "--until", "1d"]).await.ok();
    shop.run(&["reconcile", "--month", "2020-01"]).await.ok();
    shop.run(&["reconcile", "--month", "2099-01"]).await.exits(2);
    shop.run(&["reconcile", "--acknowledge", "NO-SUCH-ID"]).await.exits(1);
    shop.run(&["reconcile", "--acknowledge", &id.to_lowercase(), "--note", "Goodwill"]).await.ok();
    let csv = shop.run(&["reconcile", "--csv"]).await.ok().out;
    assert_eq!((csv.lines().count(), csv.contains(id)), (2, true));
    assert_eq!(shop.events("acknowledged").await[0]["attached"]["note"]["value"], "Goodwill");
    shop.paypal.refund_by_hand(LAMP, "9.00").await;
    let report = shop.run(&["reconcile", "--json"]).await.exits(1).json();
    assert_eq!(report[0]["comparison"]["differences"].as_array().unwrap().len(), 1);
}
