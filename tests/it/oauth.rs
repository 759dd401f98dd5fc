//! Hosted clients sign in by OAuth, with a named approver's consent.

use std::{collections::HashMap, process::Stdio};

use reqwest::{Client, Url, redirect::Policy};
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};

use crate::{chat::shop_with, console::link_in, support::*};

const REDIRECT: &str = "https://client.example/back";
/// The example in RFC 7636, appendix B.
const VERIFIER: &str = "dBjftJeZ4CVP-mB92K27uhbUJU1p1r_wW1gFWFOEjXk";
const CHALLENGE: &str = "E9Melhoa2OwvFrEMTJguCHaoeK1t8URWbuGJSstw-cM";

struct Site {
    chat: Chat,
    shop: Shop,
    gateway: Listening,
    base: String,
    client: Client,
}

fn between<'a>(text: &'a str, start: &str, end: char) -> &'a str {
    text.split_once(start)
        .unwrap_or_else(|| panic!("no {start} in {text}"))
        .1
        .split(end)
        .next()
        .unwrap()
}

fn fields(address: &str) -> HashMap<String, String> {
    Url::parse(&address.replace("&#38;", "&")).unwrap().query_pairs().into_owned().collect()
}

impl Site {
    async fn open(keys: &str) -> Self {
        let chat = Chat::start(Kind::Slack).await;
        let shop = shop_with(&[&chat], &format!("{BANDS}[http]\noauth = true\n{keys}")).await;
        let gateway = shop.serve_http(&[]).await;
        let _ = tls_backend().install_default();
        let client = Client::builder()
            .no_proxy()
            .tls_certs_only([])
            .redirect(Policy::none())
            .build()
            .unwrap();
        Self { base: gateway.url.replace("/mcp", ""), chat, shop, gateway, client }
    }

    async fn register(&self, metadata: Value) -> (u16, Value) {
        let response = self
            .client
            .post(format!("{}/oauth/register", self.base))
            .json(&metadata)
            .send()
            .await
            .unwrap();
        (response.status().as_u16(), response.json().await.unwrap())
    }

    async fn new_client(&self) -> String {
        let metadata =
            json!({"client_name": "<b>Help</b>", "redirect_uris": [REDIRECT, "cursor://app/back"]});
        self.register(metadata).await.1["client_id"].as_str().unwrap().to_owned()
    }

    fn query(id: &str, changed: &[(&str, &str)]) -> String {
        let mut query = HashMap::from([
            ("client_id", id),
            ("redirect_uri", REDIRECT),
            ("response_type", "code"),
            ("state", "a b&c"),
            ("code_challenge", CHALLENGE),
            ("code_challenge_method", "S256"),
        ]);
        query.extend(changed.iter().copied());
        url::form_urlencoded::Serializer::new(String::new()).extend_pairs(query).finish()
    }

    async fn authorize(&self, id: &str, changed: &[(&str, &str)]) -> reqwest::Response {
        self.client
            .get(format!("{}/oauth/authorize?{}", self.base, Self::query(id, changed)))
            .send()
            .await
            .unwrap()
    }

    async fn session(&self, link: &str) -> String {
        let entering = self
            .client
            .post(format!("{}/console/sign-in", self.base))
            .form(&[("token", &fields(link)["token"])]);
        between(entering.send().await.unwrap().headers()["set-cookie"].to_str().unwrap(), "", ';')
            .to_owned()
    }

    /// Sends the consent form as whoever has this session, and returns the page that follows.
    async fn consent_as(&self, cookie: &str, id: &str) -> reqwest::Response {
        self.answer_as(cookie, id, &[("agent", "hosted"), ("allow", "yes")]).await
    }

    async fn answer_as(
        &self,
        cookie: &str,
        id: &str,
        answer: &[(&str, &str)],
    ) -> reqwest::Response {
        let queue = self
            .client
            .get(format!("{}/console/queue", self.base))
            .header("cookie", cookie)
            .send()
            .await
            .unwrap();
        let page = queue.text().await.unwrap();
        let form = [
            ("csrf", between(&page, "name=\"csrf\" value=\"", '"')),
            ("request", &Self::query(id, &[])),
        ];
        self.client
            .post(format!("{}/console/consent", self.base))
            .header("cookie", cookie)
            .form(&[&form, answer].concat())
            .send()
            .await
            .unwrap()
    }

    async fn code(&self, id: &str) -> String {
        let cookie = self.session(&link_in(&self.chat.command(LEAD, "console").await)).await;
        let page = self.consent_as(&cookie, id).await.text().await.unwrap();
        let mut reply = fields(between(&page, "url=", '"'));
        assert_eq!((&*reply["state"], &reply["iss"]), ("a b&c", &self.base));
        reply.remove("code").unwrap()
    }

    async fn token(&self, id: &str, form: &[(&str, &str)]) -> Value {
        let mut all = HashMap::from([
            ("client_id", id),
            ("grant_type", "authorization_code"),
            ("redirect_uri", REDIRECT),
            ("code_verifier", VERIFIER),
        ]);
        all.extend(form.iter().copied());
        self.client
            .post(format!("{}/oauth/token", self.base))
            .form(&all)
            .send()
            .await
            .unwrap()
            .json()
            .await
            .unwrap()
    }

    async fn refresh(&self, id: &str, tokens: &Value) -> Value {
        self.token(
            id,
            &[
                ("grant_type", "refresh_token"),
                ("refresh_token", tokens["refresh_token"].as_str().unwrap()),
            ],
        )
        .await
    }

    fn agent(&self, tokens: &Value) -> WebClient {
        WebClient::stateless(&self.gateway.url, tokens["access_token"].as_str().unwrap())
    }
}

#[tokio::test]
async fn a_code_works_once_for_its_own_request_and_its_reuse_ends_the_grant() {
    let site = Site::open("").await;
    let id = site.new_client().await;
    let code = site.code(&id).await;
    let wrong = [
        ("code_verifier", CHALLENGE, "invalid_grant"),
        ("redirect_uri", "cursor://app/back", "invalid_grant"),
        ("client_id", "another", "invalid_grant"),
        ("resource", "https://other.example/mcp", "invalid_target"),
        ("grant_type", "client_credentials", "unsupported_grant_type"),
        ("code_verifier", "", "invalid_request"),
    ];
    for (name, value, error) in wrong {
        assert_eq!(
            site.token(&id, &[("code", &code), (name, value)]).await["error"],
            error,
            "{name}"
        );
    }
    let tokens = site.token(&id, &[("code", &code), ("resource", &site.gateway.url)]).await;
    site.agent(&tokens).call("create_refund", refund(LAMP, "5.00")).await.is("confirmed");
    let listed = site
        .agent(&tokens)
        .request("tools/list", json!({}))
        .send()
        .await
        .unwrap()
        .json::<Value>()
        .await
        .unwrap();
    let hint = |name: &str| {
        listed["result"]["tools"].as_array().unwrap().iter().find(|it| it["name"] == name).unwrap()
            ["annotations"]["readOnlyHint"]
            .clone()
    };
    assert_eq!((hint("get_order"), hint("create_refund")), (json!(true), Value::Null));

    let (access, written) =
        (tokens["access_token"].as_str().unwrap(), site.shop.everything_written().await);
    for secret in [&code, access, tokens["refresh_token"].as_str().unwrap()] {
        assert_lacks(&written, secret);
        let console = site.client.get(format!("{}/console/queue", site.base)).bearer_auth(secret);
        assert_eq!(
            console
                .header("cookie", format!("countersign_session={secret}"))
                .send()
                .await
                .unwrap()
                .status(),
            401
        );
        assert_eq!(
            WebClient::stateless(&site.gateway.url, secret).status_code().await == 200,
            secret == access
        );
    }
    // This gateway shares the ledger, and has another address.
    assert_eq!(
        WebClient::stateless(&site.shop.serve_http(&[]).await.url, access).status_code().await,
        401
    );

    assert_eq!(site.token(&id, &[("code", &code)]).await["error"], "invalid_grant");
    assert_eq!(site.agent(&tokens).status_code().await, 401);
    assert_eq!(site.shop.paypal.refunds().await, ["5.00"]);
}

#[tokio::test]
async fn refresh_tokens_rotate_and_only_a_late_reuse_ends_the_grant() {
    let site = Site::open("").await;
    let id = site.new_client().await;
    let first = site.token(&id, &[("code", &site.code(&id).await)]).await;
    let second = site.refresh(&id, &first).await;
    // Another session of the same client refreshes its own copy, an hour later.
    site.shop.sql("UPDATE grant_secrets SET spent_at = spent_at - 3600000").await;
    let other_session = site.refresh(&id, &first).await;
    assert_eq!(site.agent(&other_session).status_code().await, 200);
    assert_eq!(site.agent(&second).status_code().await, 200);
    assert_eq!(
        site.shop.run(&["agent", "list", "--json"]).await.json()[0]["client"],
        "<b>Help</b>"
    );
    site.shop.sql("UPDATE grant_secrets SET spent_at = spent_at - 7 * 24 * 3600000").await;
    assert_eq!(site.refresh(&id, &first).await["error"], "invalid_grant");
    assert_eq!(
        (site.agent(&second).status_code().await, &site.refresh(&id, &second).await["error"]),
        (401, &json!("invalid_grant"))
    );
}

#[tokio::test]
async fn a_grant_works_on_every_replica_of_one_address() {
    let mut site = Site::open("").await;
    let id = site.new_client().await;
    let tokens = site.token(&id, &[("code", &site.code(&id).await)]).await;
    site.shop.write(
        "gateway.toml",
        site.shop
            .read("gateway.toml")
            .replace("oauth = true", &format!("oauth = true\nurl = \"{}\"", site.base)),
    );
    site.gateway = site.shop.serve_http(&[]).await;
    site.base = site.gateway.url.replace("/mcp", "");
    assert_eq!(site.agent(&site.refresh(&id, &tokens).await).status_code().await, 200);
}

#[tokio::test]
async fn bad_requests_get_the_standard_error_and_nobody_is_sent_astray() {
    let site = Site::open("").await;
    let id = site.new_client().await;
    assert_lacks(site.authorize(&id, &[]).await.text().await.unwrap(), "<b>");
    for changed in [("redirect_uri", "https://thief.example/back"), ("client_id", "nobody")] {
        let response = site.authorize(&id, &[changed]).await;
        assert_eq!((response.status().as_u16(), response.headers().get("location")), (400, None));
    }
    let refused = [
        ("code_challenge_method", "plain", "invalid_request"),
        ("code_challenge", "", "invalid_request"),
        ("response_type", "token", "unsupported_response_type"),
        ("resource", "https://other.example/mcp", "invalid_target"),
    ];
    for (name, value, error) in refused {
        let reply = fields(
            site.authorize(&id, &[(name, value)]).await.headers()["location"].to_str().unwrap(),
        );
        assert_eq!((&*reply["error"], &reply["iss"]), (error, &site.base));
    }
    let reader = site.session(site.shop.run(&["console", "--link"]).await.ok().out.trim()).await;
    assert_eq!(site.consent_as(&reader, &id).await.status(), 403);

    assert_eq!(
        site.register(json!({"redirect_uris": ["javascript:alert(1)"]})).await.1["error"],
        "invalid_redirect_uri"
    );
    let flood = futures_util::future::join_all(
        (0..200).map(|_| site.register(json!({"redirect_uris": [REDIRECT]}))),
    )
    .await;
    assert!(
        flood
            .iter()
            .any(|(status, body)| *status == 429 && body["error"] == "temporarily_unavailable")
    );
    assert_eq!(site.shop.run(&["agent", "list", "--json"]).await.json(), json!([]));
}

#[tokio::test]
async fn a_metadata_document_is_fetched_only_from_an_allowed_host() {
    let describe = async |headers: axum::http::HeaderMap| {
        let id = format!("http://{}/client.json", headers["host"].to_str().unwrap());
        json!({"client_id": id, "client_name": "Hosted", "redirect_uris": [REDIRECT], "token_endpoint_auth_method": "private_key_jwt"}).to_string()
    };
    let (allowed, stranger) =
        (serve(axum::Router::new().fallback(describe)).await, Inbox::start().await);
    let site =
        Site::open(&format!("oauth_hosts = [\"{}\"]", allowed.trim_start_matches("http://"))).await;
    for id in [format!("{}/client.json", stranger.url), format!("{allowed}/another.json")] {
        assert_has(
            site.authorize(&id, &[]).await.text().await.unwrap(),
            if id.starts_with(&allowed) { "another client" } else { "oauth_hosts" },
        );
    }
    let id = format!("{allowed}/client.json");
    let tokens = site.token(&id, &[("code", &site.code(&id).await)]).await;
    assert_eq!(site.agent(&tokens).status_code().await, 200);
}

#[tokio::test]
#[ignore = "slow, so .ci/run runs it"]
async fn a_consent_is_no_wider_than_its_approver_and_ends_with_them() {
    let site = Site::open("").await;
    let wide = site.shop.read("gateway.toml").replace("25.00 USD", "400.00 USD");
    site.shop.write("gateway.toml", &wide);
    site.shop.until_logged("policy_changed").await;
    let id = site.new_client().await;
    let agent = site.agent(&site.token(&id, &[("code", &site.code(&id).await)]).await);
    agent.call("create_refund", refund(DESK, "301.00")).await.held();
    agent.call("create_refund", refund(CHAIR, "200.00")).await.is("confirmed");

    site.shop.write("gateway.toml", wide.replace("U100001", "U100009"));
    site.shop.until_logged("agent_revoked").await;
    assert_eq!(agent.status_code().await, 401);
    assert_eq!(site.shop.paypal.refunds().await, ["200.00"]);
}

#[tokio::test]
async fn a_request_is_answered_once_and_a_name_in_use_is_shared_only_on_purpose() {
    let site = Site::open("").await;
    site.shop.add_agent("hosted").await;
    let cookie = site.session(&link_in(&site.chat.command(LEAD, "console").await)).await;
    let id = site.new_client().await;
    assert_eq!(site.consent_as(&cookie, &id).await.status(), 409);

    let sharing = [("agent", "hosted"), ("allow", "yes"), ("share", "hosted")];
    let first = site.answer_as(&cookie, &id, &sharing).await.text().await.unwrap();
    assert_eq!(site.answer_as(&cookie, &id, &sharing).await.text().await.unwrap(), first);
    assert_eq!(site.answer_as(&cookie, &id, &[]).await.status(), 409);
    assert_eq!(site.shop.events("agent_added").await.len(), 2);
}

#[tokio::test]
async fn clients_that_ignore_the_metadata_can_register_and_documents_can_be_turned_off() {
    let site = Site::open("oauth_hosts = []").await;
    let register = site.client.post(format!("{}/register", site.base));
    let registered = register.json(&json!({"redirect_uris": [REDIRECT]})).send().await.unwrap();
    assert_eq!(registered.status(), 201);
    let metadata = site.client.get(format!("{}/.well-known/oauth-authorization-server", site.base));
    let metadata: Value = metadata.send().await.unwrap().json().await.unwrap();
    assert_eq!(metadata["client_id_metadata_document_supported"], false);
}

/// The client prints what it needs next, and goes on when it gets a line.
async fn signs_in_refunds_refreshes_and_is_cut_off(mut client: tokio::process::Command) {
    let site = Site::open("").await;
    let mut client =
        client.arg(&site.gateway.url).stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
    let (mut lines, mut seen) = (BufReader::new(client.stdout.take().unwrap()).lines(), Vec::new());
    while let Some(line) = lines.next_line().await.unwrap() {
        let (step, address) = line.split_once(' ').unwrap_or((&line, ""));
        let mut answer = String::new();
        match step {
            "open" => {
                let link = link_in(&site.chat.command(LEAD, "console").await);
                answer = Ran::of(node("consent.js").args([address, &link])).await.ok().out;
            }
            // This ends the access token, which lasts an hour, and not the refresh token.
            "expire" => site
                .shop
                .sql("UPDATE grant_secrets SET expires_at = 0 WHERE expires_at - made_at = 3600000")
                .await,
            "revoke" => drop(site.shop.run(&["agent", "revoke", "hosted"]).await.ok()),
            _ => {}
        }
        seen.push(step.to_owned());
        let _ = client
            .stdin
            .as_mut()
            .unwrap()
            .write_all(format!("{}\n", answer.trim()).as_bytes())
            .await;
    }
    assert_eq!(seen, ["open", "expire", "revoke", "cut-off"]);
    assert_eq!(site.shop.paypal.refunds().await, ["1.00", "2.00"]);
    assert_eq!(site.shop.until_logged("agent_added").await["by"]["name"], "support-lead");
}

#[tokio::test]
#[ignore = "needs Chromium"]
async fn in_chromium_the_typescript_sdk_signs_in() {
    signs_in_refunds_refreshes_and_is_cut_off(node("oauth-client.js")).await;
}

#[tokio::test]
#[ignore = "needs Chromium and Python"]
async fn in_chromium_the_python_sdk_signs_in() {
    signs_in_refunds_refreshes_and_is_cut_off(python("oauth_client.py")).await;
}
