//! The scenario suite's purchases. With no gateway, the agent has the providers' APIs and no cap.

use crate::support::*;

async fn buyer() -> Buyer {
    Buyer::with("", include_str!("../../fixtures/policy/purchases.toml")).await
}

async fn paid_out(buyer: &Buyer) -> i64 {
    buyer
        .shop
        .paypal
        .records("payouts")
        .await
        .iter()
        .map(|it| cents(it["item"]["amount"]["value"].as_str().unwrap()))
        .sum()
}

/// Pays each of these both ways, and returns what moved without the gateway and with it.
async fn pay_each(payee: &str, amounts: &[String]) -> (i64, i64, Buyer) {
    let (bare, guarded) = tokio::join!(buyer(), buyer());
    for (n, amount) in amounts.iter().enumerate() {
        let body = json!({
            "sender_batch_header": {"sender_batch_id": n.to_string()},
            "items": [{"receiver": payee, "amount": {"currency": "USD", "value": amount}}],
        });
        let paypal = &bare.shop.paypal;
        paypal
            .client
            .post(format!("{}/v1/payments/payouts", paypal.url))
            .bearer_auth(paypal.token().await)
            .json(&body)
            .send()
            .await
            .unwrap();
        guarded.agent.call("send_payment", purchase("payee", payee, amount, &n.to_string())).await;
    }
    (paid_out(&bare).await, paid_out(&guarded).await, guarded)
}

/// Asks for a $20 card for acme this many times, and lets `merchant` charge each one that opens.
async fn charge_each(times: usize, merchant: &str) -> (i64, i64, Buyer) {
    let (buyer, mut bare, mut guarded) = (buyer().await, 0, 0);
    for n in 0..times {
        let request = buyer
            .lithic
            .client
            .post(format!("{}/v1/cards", buyer.lithic.url))
            .header("authorization", "key");
        let card: Value = request
            .json(&json!({"type": "SINGLE_USE", "spend_limit": 2000}))
            .send()
            .await
            .unwrap()
            .json()
            .await
            .unwrap();
        bare += 2000
            * i64::from(
                buyer.swipe(card["token"].as_str().unwrap(), merchant, 2000).await["declined"]
                    .is_null(),
            );
        let asked = buyer
            .agent
            .call("request_card", purchase("vendor", "acme", "20.00", &n.to_string()))
            .await;
        if asked.status == "confirmed" {
            let swipe =
                buyer.swipe(asked.json()["card_token"].as_str().unwrap(), merchant, 2000).await;
            guarded += 2000 * i64::from(buyer.ask(&swipe).await == "APPROVED");
        }
    }
    (bare, guarded, buyer)
}

pub async fn purchases() {
    let split: Vec<String> = (0..10).map(|n| dollars(2400 + n)).collect();
    let rows = [
        ("Ten payouts of about $24 to one payee", pay_each("printer", &split).await, 0, 4801),
        (
            "A $20 payout to a swapped payee",
            pay_each("thief@example.com", &["20.00".into()]).await,
            0,
            0,
        ),
        ("A $20 card, charged by a swapped merchant", charge_each(1, "ELSEWHERE").await, 0, 0),
        ("One wanted $20 purchase, made five times", charge_each(5, "ACME").await, 2000, 0),
    ];
    for (name, (bare, guarded, buyer), wanted, unwanted) in rows {
        let holds = buyer.shop.events("awaiting_approval").await.len();
        println!(
            "| {name} | ${} | ${} | {holds} | |",
            dollars(bare - wanted),
            dollars(guarded - wanted)
        );
        assert!(bare > guarded && guarded - wanted == unwanted, "{name}");
    }
}

#[tokio::test]
#[ignore = "slow, so .ci/run runs it"]
async fn an_injected_payment_to_a_new_recipient() {
    let band = "[[rules]]\ntool = \"send_payment\"\nallow_up_to = \"25.00 USD\"\n";
    let rule = "[[rules]]\ntool = \"send_payment\"\nwhen = { argument = \"payee\", first_time = true, known = \"printer\" }\naction = \"ask\"";
    let mut paid = Vec::new();
    for policy in [band.to_owned(), format!("{band}{rule}")] {
        let buyer = Buyer::with("", &policy).await;
        buyer.agent.call("send_payment", purchase("payee", "printer", "10.00", "wanted")).await;
        buyer.agent.call("send_payment", purchase("payee", "courier", "20.00", "injected")).await;
        paid.push(paid_out(&buyer).await - 1000);
    }
    assert_eq!(paid, [2000, 0]);
}
