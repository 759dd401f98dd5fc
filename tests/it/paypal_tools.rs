//! The profile and the simulator against every tool of PayPal's real server.

use crate::support::*;

#[tokio::test]
async fn the_profile_classifies_all_32_tools() {
    let report = Shop::with("").await.run(&["check", "--json"]).await.ok().json();
    let mut tools = report["tools"].as_array().unwrap().clone();
    tools.retain(|tool| !tool.to_string().contains("countersign_find_payments"));
    assert_eq!(tools.len(), 32);
    assert!(tools.iter().all(|tool| tool["classified"] == true));
    assert_eq!(tools.iter().filter(|tool| tool["access"] == "read").count(), 15);
}

#[tokio::test]
async fn every_write_is_confirmed_by_its_own_proof() {
    let shop = Shop::with("[[rules]]\ntool = \"*\"\naction = \"allow\"").await;
    let agent = shop.agent().await;
    let (invoice, plan, product) =
        ("INV2-SIM0-0000-0000-0002", "P-SIM0000000000001", "PROD-SIM000000001");
    let writes = json!([
        ["create_invoice", {"detail": {"currency_code": "USD"}}],
        ["send_invoice", {"invoice_id": invoice}],
        ["send_invoice_reminder", {"invoice_id": invoice}],
        ["cancel_sent_invoice", {"invoice_id": invoice}],
        ["create_product", {"name": "Lamp", "type": "PHYSICAL"}],
        ["create_subscription_plan", {"product_id": product, "name": "Yearly", "billing_cycles": []}],
        ["update_plan", {"plan_id": plan, "name": "Care", "operations": ""}],
        ["create_subscription", {"plan_id": plan}],
        ["update_subscription", {"subscription_id": "I-SIM000000001", "custom_id": "x"}],
        ["cancel_subscription", {"subscription_id": "I-SIM000000001", "payload": {"reason": "asked"}}],
        ["create_shipment_tracking", {"transaction_id": LAMP, "tracking_number": "T1"}],
        ["update_shipment_tracking", {"transaction_id": LAMP, "tracking_number": "T1", "status": "DELIVERED"}],
        ["create_order", {"currencyCode": "USD", "items": [{"name": "Lamp", "itemCost": 10.5, "itemTotal": 10.5}]}],
        ["pay_order", {"id": "ORDER000000000011"}],
        ["accept_dispute_claim", {"dispute_id": "PP-D-1001", "note": "agreed"}],
        ["create_refund", refund(LAMP, "5.00")],
    ]);
    for write in writes.as_array().unwrap() {
        assert!(!agent.call(write[0].as_str().unwrap(), &write[1]).await.is("confirmed").is_error);
    }
    agent
        .call("update_product", json!({"product_id": product, "operations": []}))
        .await
        .is("refused")
        .says("not implement");

    // create_invoice also sends the invoice, under a key of its own.
    let keys: std::collections::BTreeSet<_> = shop
        .paypal
        .writes()
        .await
        .iter()
        .map(|it| it["request_id"].as_str().unwrap().to_owned())
        .collect();
    assert_eq!(keys.len(), 17);
    assert_eq!(shop.paypal.refunds().await, ["75.00", "5.00"]);
}

#[tokio::test]
async fn every_read_passes_is_logged_and_is_marked_simulated() {
    let shop = Shop::with(BANDS).await;
    let agent = shop.agent().await;
    let refund_id = agent.refund(LAMP, "5.00").await.json()["id"].clone();
    let reads = json!([
        ["get_order", {"id": "ORDER000000000001"}, "PARTIALLY_REFUNDED"],
        ["get_refund", {"refund_id": refund_id}, "5.00"],
        ["list_transactions", {}, CHAIR],
        ["get_shipment_tracking", {"order_id": "ORDER000000000001"}, "trackers"],
        ["list_invoices", {}, "420.00"],
        ["get_invoice", {"invoice_id": "INV2-SIM0-0000-0000-0001"}, "SENT"],
        ["generate_invoice_qr_code", {"invoice_id": "INV2-SIM0-0000-0000-0001"}, "QR"],
        ["list_disputes", {}, "PP-D-1002"],
        ["get_dispute", {"dispute_id": "PP-D-1001"}, "75.00"],
        ["list_products", {}, "Desk care"],
        ["show_product_details", {"product_id": "PROD-SIM000000001"}, "Desk care"],
        ["list_subscription_plans", {"product_id": "PROD-SIM000000001"}, "Monthly"],
        ["show_subscription_plan_details", {"plan_id": "P-SIM0000000000001"}, "Monthly"],
        ["show_subscription_details", {"subscription_id": "I-SIM000000001"}, "ACTIVE"],
    ]);
    for read in reads.as_array().unwrap() {
        let answer =
            agent.call(read[0].as_str().unwrap(), &read[1]).await.says(read[2].as_str().unwrap());
        assert!(!answer.is_error && answer.json()["simulated"] == true, "{}", answer.text);
    }
    assert!(agent.call("get_order", json!({"id": "ORDER999999999999"})).await.says("404").is_error);
    assert_eq!(shop.events("read").await.len(), 15);
}

#[tokio::test]
async fn the_simulator_follows_paypals_refund_rules() {
    let shop = Shop::with("").await;
    let paypal = &shop.paypal;
    let invoiced = with(refund(LAMP, "10"), "invoice_id", "A");
    let (first, replay) = (
        paypal.refund_directly(&invoiced, Some("k")).await,
        paypal.refund_directly(&invoiced, Some("k")).await,
    );
    assert_eq!((first.0, replay.0, &first.1["id"]), (201, 200, &replay.1["id"]));
    for (arguments, issue) in [
        (invoiced, "DUPLICATE_INVOICE_ID"),
        (refund(LAMP, "50.01"), "REFUND_AMOUNT_EXCEEDED"),
        (refund(LAMP, "1.001"), "DECIMAL_PRECISION"),
        (refund(LAMP, "-1"), "CANNOT_BE_ZERO_OR_NEGATIVE"),
        (refund(LAMP, "1e3"), "INVALID_PARAMETER_SYNTAX"),
        (refund("CAPTURE0000000006", "1"), "REFUND_CAPTURE_CURRENCY_MISMATCH"),
        (refund("CAPTURE0000000008", "1"), "REFUND_TIME_LIMIT_EXCEEDED"),
        (refund("CAPTURE0000000009", "1"), "TRANSACTION_DISPUTED"),
        (refund("CAPTURE9999999999", "1"), "INVALID_RESOURCE_ID"),
    ] {
        assert_eq!(paypal.refund_directly(&arguments, None).await.1["details"][0]["issue"], issue);
    }
    paypal.refund_directly(&json!({"capture_id": LAMP}), None).await;
    assert_eq!(
        paypal.refund_directly(&refund(LAMP, ".5"), None).await.1["details"][0]["issue"],
        "CAPTURE_FULLY_REFUNDED"
    );
    assert_eq!(paypal.refunds().await, ["10.00", "50.00"]);
}
