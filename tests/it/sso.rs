//! Single sign-on against npm's `oidc-provider`, with no chat bot.

use crate::support::*;

const APPROVERS: &str = r#"
[[approvers]]
name = "junior"
oidc = "junior"
up_to = "50 USD"
[[approvers]]
name = "refunds"
oidc_group = "refunds"
up_to = "300 USD"
"#;

fn tables(port: u16, issuer: &str) -> String {
    format!(
        "[http]\nurl = \"http://localhost:{port}\"\noauth = true\n\
         [oidc]\nissuer = \"{issuer}\"\nclient_id = \"countersign\"\nclient_secret = {{ file = \"oidc.secret\" }}\n"
    )
}

#[tokio::test]
#[ignore = "needs Chromium and Node 22"]
async fn in_chromium_people_and_groups_sign_in_approve_and_consent() {
    let (shop, port) = (Shop::with("").await, free_port());
    let origin = format!("http://localhost:{port}");
    let provider =
        Listening::start(node22("identity-provider.js").arg(format!("{origin}/console/oidc")))
            .await;
    shop.write("oidc.secret", "the client's secret");
    let tables = tables(port, &format!("{}/", provider.url));
    shop.configure(&format!("{tables}{BANDS}two_people_above = \"60 USD\"\n{APPROVERS}"));
    shop.run(&["check"]).await.ok().says("identity provider answers");
    let key = shop.add_agent("support").await;
    let gateway =
        Listening::start(&mut shop.service(&["serve", "--http", &format!("127.0.0.1:{port}")]))
            .await;
    let id = WebClient::stateless(&gateway.url, &key)
        .call("create_refund", refund(CHAIR, "80.00"))
        .await
        .held()
        .id;

    let redirect = "http://localhost:4000/callback";
    let client =
        http().post(format!("{origin}/oauth/register")).json(&json!({"redirect_uris": [redirect]}));
    let client: Value = client.send().await.unwrap().json().await.unwrap();
    let authorize = format!(
        "{origin}/oauth/authorize?response_type=code&code_challenge_method=S256&code_challenge={}&redirect_uri={redirect}&client_id={}",
        "a".repeat(43),
        client["client_id"].as_str().unwrap()
    );
    converse(node("sso.js").args([&authorize, &format!("{origin}/console"), &id]), async |step| {
        shop.inbox.code("approval_requested", &id, step[0].parse().unwrap()).await
    })
    .await;

    assert_eq!(shop.paypal.refunds().await, ["80.00"]);
    let by = shop.until_logged("first_approval").await["by"].take();
    assert_eq!([&by["name"], &by["up_to"]], ["ann@example.com (refunds)", "300.00 USD"]);
    assert_eq!(
        by["sso"],
        json!({"issuer": provider.url, "subject": "ann", "label": "ann@example.com", "groups": ["refunds"]})
    );
    assert_eq!(shop.events("turned_away").await[0]["by"]["id"], "eve");
    assert_eq!(shop.until_logged("agent_added").await["by"], by);
    assert_lacks(shop.everything_written().await, "the client's secret");
    shop.run(&["verify-log"]).await.ok();
}

#[tokio::test]
async fn a_sign_on_that_cannot_work_is_named() {
    let shop = Shop::with("").await;
    shop.write("oidc.secret", "secret");
    let tables = tables(8700, &shop.paypal.url);
    let cases = [
        (APPROVERS.to_owned(), 2, "single sign-on is not set up"),
        (tables.replace("url = \"http://localhost:8700\"", ""), 2, "set url under [http]"),
        (format!("{tables}{APPROVERS}slack = \"U100001\""), 2, "both a group and one person"),
        (format!("{tables}{APPROVERS}"), 1, "does not answer as an OpenID provider"),
    ];
    for (policy, code, why) in cases {
        shop.configure(&policy);
        shop.run(&["check"]).await.exits(code).says(why);
    }
}
