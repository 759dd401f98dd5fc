//! The console shows and changes things only for whoever is signed in, within their limits.

use reqwest::{Method, RequestBuilder};

use crate::{
    chat::{held, on_both},
    desk::BUSY_DAY,
    support::*,
};

on_both!(an_approvers_link_carries_their_limit, an_approver_sees_who_has_access_and_revokes_it);

pub struct Browser {
    client: reqwest::Client,
    origin: String,
    cookie: String,
    csrf: String,
}

pub fn link_in(text: &str) -> String {
    find("(http://[^\\s>]+token=[0-9a-f]+)", text)
}

async fn answer(request: RequestBuilder) -> (u16, String) {
    let response = request.send().await.unwrap();
    (response.status().as_u16(), response.text().await.unwrap())
}

impl Browser {
    pub async fn sign_in(link: &str) -> Self {
        let _ = tls_backend().install_default();
        let client = reqwest::Client::builder()
            .no_proxy()
            .tls_certs_only([])
            .redirect(reqwest::redirect::Policy::none())
            .build()
            .unwrap();
        let (origin, token) = link.split_once("/console/sign-in?token=").unwrap();
        // As a chat service would, for a preview.
        assert_eq!(answer(client.get(link)).await.0, 200);
        let visit = |visit: &str| {
            let form = [("token", token), ("visit", visit)];
            client.post(format!("{origin}/console/sign-in")).form(&form)
        };
        let enter = || visit("this page");
        assert_eq!(answer(enter().header("origin", "http://127.0.0.1:1")).await.0, 403);
        let entered = enter().send().await.unwrap();
        let second_tap = enter().send().await.unwrap();
        assert_eq!(second_tap.headers()["set-cookie"], entered.headers()["set-cookie"]);
        assert_eq!(answer(visit("another page")).await.0, 401);
        let cookie = entered.headers()["set-cookie"].to_str().unwrap();
        assert_has(cookie, "HttpOnly; SameSite=Strict");
        assert_has(
            entered.headers()["content-security-policy"].to_str().unwrap(),
            "default-src 'none'",
        );
        let mut browser = Self {
            client,
            origin: origin.to_owned(),
            cookie: find("^([^;]+)", cookie),
            csrf: String::new(),
        };
        browser.csrf = find("name=\"csrf\" value=\"(\\w+)\"", &browser.get("queue").await.1);
        browser
    }

    fn bare(&self, method: Method, path: &str) -> RequestBuilder {
        self.client.request(method, format!("{}/console/{path}", self.origin))
    }

    pub async fn get(&self, path: &str) -> (u16, String) {
        answer(self.bare(Method::GET, path).header("cookie", &self.cookie)).await
    }

    pub async fn post(&self, path: &str, field: (&str, &str)) -> (u16, String) {
        self.post_all(path, &[field]).await
    }

    pub async fn post_all(&self, path: &str, fields: &[(&str, &str)]) -> (u16, String) {
        answer(
            self.bare(Method::POST, path)
                .header("cookie", &self.cookie)
                .form(&[&[("csrf", &*self.csrf)], fields].concat()),
        )
        .await
    }
}

pub async fn console(shop: &Shop) -> Listening {
    Listening::start(&mut shop.service(&["console", "--http", "127.0.0.1:0"])).await
}

async fn an_approvers_link_carries_their_limit(kind: Kind) {
    let (chat, shop, agent, id, card) = held(kind, BANDS).await;
    let large = agent.refund(DESK, "400.00").await.held().id;
    assert_has(chat.command(LEAD, "console").await, "No console is running");
    let _console = console(&shop).await;
    assert_lacks(chat.command(STRANGER, "console").await, "token");
    let link = link_in(&chat.command(LEAD, "console").await);
    let lead = Browser::sign_in(&link).await;

    let code = chat.card(&large).await.code().unwrap();
    let (status, page) = lead.post(&format!("intents/{large}/approve"), ("code", &code)).await;
    assert!(status == 403 && page.contains("above your limit of 300.00 USD"), "{page}");
    assert_eq!(lead.post(&format!("intents/{id}/approve"), ("code", " ")).await.0, 202);
    assert_eq!(
        lead.post(&format!("intents/{id}/approve"), ("code", &card.code().unwrap())).await.0,
        303
    );
    agent.until_status(&id, "confirmed").await;
    assert_eq!(shop.paypal.refunds().await, ["80.00"]);
    assert_eq!(shop.events("approved").await[0]["by"]["in_console"], true);
    let written = shop.everything_written().await;
    [&link, &lead.cookie]
        .iter()
        .for_each(|secret| assert_lacks(&written, secret.rsplit('=').next().unwrap()));

    shop.write("gateway.toml", shop.read("gateway.toml").replace("100001", "100009"));
    until("they are signed out", async || (lead.get("queue").await.0 == 401).then_some(())).await;
}

#[tokio::test]
async fn long_arguments_are_read_and_decided_on_their_own_page() {
    let chat = Chat::start(Kind::Discord).await;
    let shop = crate::chat::shop_with(&[&chat], BANDS).await;
    let (agent, _console) = tokio::join!(shop.agent(), console(&shop));
    let long = with(refund(CHAIR, "80.00"), "note_to_payer", "x".repeat(20_000) + "THE END");
    let id = agent.call("create_refund", long).await.held().id;
    let lead = Browser::sign_in(&link_in(&chat.command(LEAD, "console").await)).await;
    let (queue, own) = (lead.get("queue").await.1, lead.get(&format!("intents/{id}")).await.1);
    for part in ["THE END", "/approve"] {
        assert!(own.contains(part) && !queue.contains(part), "{part}");
    }
    assert_has(queue, "too long to show here");
    assert!(shop.paypal.writes().await.is_empty());
}

#[tokio::test]
async fn every_route_refuses_the_signed_out_other_sites_and_agents() {
    let (chat, shop, _agent, id, card) = held(Kind::Slack, BANDS).await;
    let (key, _gateway) = (shop.add_agent("support").await, shop.serve_http(&[]).await);
    let lead = Browser::sign_in(&link_in(&chat.command(LEAD, "console").await)).await;
    let reader = Browser::sign_in(shop.run(&["console", "--link"]).await.ok().out.trim()).await;
    let (code, unspent) = (card.code().unwrap(), link_in(&chat.command(LEAD, "console").await));

    // Read from the source, so that a new route cannot be missed.
    let routes = regex::Regex::new(r#"\.route\("/console/([^"]+)", (get|post)\("#).unwrap();
    let routes = routes
        .captures_iter(include_str!("../../src/inbound/console/mod.rs"))
        .filter(|route| &route[1] != "sign-in");
    let mut routes: Vec<_> =
        routes.map(|route| (route[1].replace("{id}", &id), &route[2] == "post")).collect();
    routes.extend(["consent", "sign"].map(|path| (path.to_owned(), true)));
    routes.sort_by_key(|(path, _)| path == "sign-out");
    assert!(routes.len() >= 9);
    for (path, is_change) in routes {
        let method = if is_change { Method::POST } else { Method::GET };
        let request =
            |csrf: &str| lead.bare(method.clone(), &path).form(&[("csrf", csrf), ("code", &code)]);
        let as_cookie = |token: &str| {
            request(&lead.csrf).header("cookie", format!("countersign_session={token}"))
        };
        let signed_in = |csrf: &str| request(csrf).header("cookie", &lead.cookie);
        let mut attempts = vec![
            (401, request(&lead.csrf).bearer_auth(&key)),
            (401, as_cookie(&key)),
            (401, as_cookie(unspent.rsplit('=').next().unwrap())),
            (403, signed_in(&lead.csrf).header("sec-fetch-site", "cross-site")),
            (403, signed_in(&lead.csrf).header("sec-fetch-site", "same-site")),
            (403, signed_in(&lead.csrf).header("origin", "https://elsewhere.example")),
            (403, signed_in(&lead.csrf).header("host", "rebound.example")),
        ];
        attempts.extend(
            ["", &reader.csrf].iter().filter(|_| is_change).map(|csrf| (403, signed_in(csrf))),
        );
        for (index, (expected, attempt)) in attempts.into_iter().enumerate() {
            let (status, page) = answer(attempt).await;
            assert!(
                status == expected && !page.contains(CHAIR),
                "{path}, attempt {index}: {status}"
            );
        }
        match (is_change, &*path) {
            (false, "consent") => assert_eq!(reader.get(&path).await.0, 403),
            (false, _) => assert_eq!(reader.get(&path).await.0, 200),
            (true, "sign-out") => assert_eq!(
                (reader.post(&path, ("", "")).await.0, reader.get("queue").await.0),
                (303, 401)
            ),
            (true, _) => assert_eq!(reader.post(&path, ("code", &code)).await.0, 403),
        }
    }
    assert_eq!(shop.show(&id).await["status"], "awaiting_approval");
    assert!(shop.events("halted").await.is_empty());
    shop.sql("UPDATE visits SET expires_at = 0").await;
    assert_eq!(lead.get("queue").await.0, 401);
}

#[tokio::test]
async fn the_overview_of_a_very_busy_day_reads_totals_and_not_each_call() {
    let budget = "[[budgets]]\ntool = \"create_refund\"\nwindow = \"24h\"\namount = \"100 USD\"";
    let shop = Shop::with(&format!("{BANDS}\n{budget}")).await;
    let (agent, _console) = tokio::join!(shop.agent(), console(&shop));
    agent.refund(CHAIR, "12.00").await.is("confirmed");
    let reader = Browser::sign_in(shop.run(&["console", "--link"]).await.ok().out.trim()).await;
    shop.sql("UPDATE daily SET calls = 10001, day = day + 1").await;
    shop.sql(
        "INSERT INTO daily SELECT day - 1, environment, currency, verdict, calls, minor FROM daily",
    )
    .await;
    shop.sql("UPDATE intents SET record = 'unreadable', counted = 0").await;
    let (status, page) = reader.get("overview").await;
    assert_eq!(status, 200);
    assert_has(&page, "88.00 USD left</strong>, and more from");
    assert_has(&page, "more than 10,000 calls");
}

#[tokio::test]
async fn a_search_takes_words_in_any_order_and_all_must_fit() {
    let shop = Shop::with(BUSY_DAY).await;
    let agent = shop.agent().await;
    let sales = [
        ("Maria", "García", "INV-0030", "8.50"),
        ("Jörg", "Müller", "INV-0031", "30.00"),
        ("Wei", "Mueller", "A-7", "9.00"),
    ];
    let mut ids = Vec::new();
    for (number, (given, family, invoice, amount)) in sales.into_iter().enumerate() {
        let capture = shop.paypal.sell(&format!("PAYER{number}"), "50.00 USD").await;
        let name_it = |sale: &mut Value| {
            sale["payer"]["name"] = json!({"given_name": given, "surname": family});
            sale["purchase_units"][0]["invoice_id"] = invoice.into();
        };
        let sold = shop
            .paypal
            .records("captures")
            .await
            .into_iter()
            .find(|it| it["id"] == capture)
            .unwrap();
        shop.paypal.edit("orders", sold["parent"].as_str().unwrap(), name_it).await;
        ids.push(agent.refund(&capture, amount).await.held().id);
    }
    let console = console(&shop).await;
    let browser = Browser::sign_in(&console.url).await;
    let cases: [(&str, &[usize]); 9] = [
        ("INV-0030", &[0]),
        ("Garcia Maria", &[0]),
        ("garcia 8.50", &[0]),
        ("8,50 USD  GARCIA", &[0]),
        ("wei 8.50", &[]),
        ("maria mueller", &[]),
        ("Mueller", &[1, 2]),
        ("Müller", &[1, 2]),
        ("30 usd", &[1]),
    ];
    for (query, expected) in cases {
        let page = browser.get(&format!("history?q={query}")).await.1;
        let found = Vec::from_iter((0..ids.len()).filter(|number| page.contains(&ids[*number])));
        assert_eq!(found, expected, "{query}");
    }
    assert_has(browser.get("history?q=garcia").await.1, "INV-0030");
}

#[tokio::test]
async fn a_refund_that_was_paid_while_the_facts_were_down_gets_its_sale_later() {
    let shop = Shop::with(BANDS).await;
    shop.paypal.inject("GET /v2/payments/captures/*", json!({"reject": 500}), 1000).await;
    let agent = shop.agent().await;
    let id = agent.refund(CHAIR, "80.00").await.held().id;
    shop.approve(&id).await.ok();
    assert!(shop.until_status(&id, "confirmed").await["request"]["facts"]["sale"].is_null());
    agent.disconnect().await;
    shop.paypal.control(Method::DELETE, "records/faults", Value::Null).await;
    let _worker = shop.worker();
    until("it has its customer", async || {
        shop.show(&id).await["request"]["facts"]["sale"]["email"].as_str().map(drop)
    })
    .await;
    assert_eq!(shop.paypal.refunds().await, ["80.00"]);
    shop.run(&["verify-log"]).await.ok();
}

#[tokio::test]
async fn one_yes_of_two_that_was_denied_is_no_approval() {
    let (chat, shop, _agent, id, card) =
        held(Kind::Slack, &format!("{BANDS}two_people_above = \"30 USD\"")).await;
    chat.approve(LEAD, &card).await;
    chat.command(BOSS, &format!("deny {id}")).await;
    let console = console(&shop).await;
    assert_lacks(Browser::sign_in(&console.url).await.get("history").await.1, "support-lead");
    assert_lacks(shop.run(&["log", "--csv"]).await.ok().out, "support-lead");
    assert!(shop.paypal.writes().await.is_empty());
}

#[tokio::test]
async fn each_currency_of_a_budget_has_its_own_line_and_months_are_read_as_people_say_them() {
    let policy =
        "[[rules]]\ntool = \"create_refund\"\nallow_up_to = [\"25 USD\", \"25 EUR\", \"25 GBP\"]";
    let shop = Shop::with(policy).await;
    let (agent, console) = tokio::join!(shop.agent(), console(&shop));
    agent.refund(CHAIR, "12.00").await.is("confirmed");
    shop.sql("UPDATE intents SET counted_at = counted_at - 7200000").await;
    let capture = shop.paypal.sell("PAYER", "50.00 EUR").await;
    let euros = json!({"capture_id": capture, "amount": {"currency_code": "EUR", "value": "5.00"}});
    agent.call("create_refund", euros).await.is("confirmed");
    let reader = Browser::sign_in(&console.url).await;
    let page = reader.get("overview").await.1;
    let frees = ["88.00 USD", "95.00 EUR"]
        .map(|left| find(&format!("{left} left</strong>, and more from ([^<]+)"), &page));
    assert!(frees[0] < frees[1], "{frees:?}");
    assert_has(page, "100.00 GBP left");

    let name = jiff::Timestamp::now().strftime("%B").to_string();
    for month in ["This month", &name, "this+MONTH&since=2020-01-01&until=2020-01-02"] {
        assert_has(reader.get(&format!("reports?month={month}")).await.1, "12.00 USD");
    }
    assert_lacks(reader.get("reports?month=last+month").await.1, "12.00 USD");
    assert_eq!(reader.get("reports?month=Smarch").await.0, 400);
}

async fn an_approver_sees_who_has_access_and_revokes_it(kind: Kind) {
    let chat = Chat::start(kind).await;
    let shop = crate::chat::shop_with(&[&chat], BANDS).await;
    let keys = [shop.add_agent("billing").await, shop.add_agent("support").await];
    let gateway = shop.serve_http(&[]).await;
    let [billing, support] = keys.map(|key| WebClient::stateless(&gateway.url, &key));
    support.call("create_refund", refund(LAMP, "5.00")).await.is("confirmed");
    let used = until("the use is noted", async || {
        let agents = shop.run(&["agent", "list", "--json"]).await.ok().json();
        agents[1]["used_at"].is_string().then_some(agents)
    })
    .await;
    assert_eq!([&used[0]["used_at"], &used[0]["added_by"]], [&Value::Null, &json!("operator")]);
    let lead = Browser::sign_in(&link_in(&chat.command(LEAD, "console").await)).await;
    assert_has(lead.get("access").await.1, "last used");
    assert_has(chat.command(LEAD, "agents").await, "billing");
    for command in ["agents", "revoke billing"] {
        assert_has(chat.command(STRANGER, command).await, "you are not one");
    }
    assert_eq!(billing.status_code().await, 200);
    chat.command(LEAD, "revoke billing").await;
    assert_eq!(lead.post("revoke", ("agent", "support")).await.0, 200);
    assert_eq!(lead.post("revoke", ("agent", "support")).await.0, 409);
    assert_eq!([billing.status_code().await, support.status_code().await], [401, 401]);
    assert_eq!(shop.until_logged("agent_revoked").await["by"]["name"], "support-lead");
    assert_eq!(shop.paypal.refunds().await, ["5.00"]);
}

#[tokio::test]
async fn history_pages_through_every_match_once() {
    let shop = Shop::with(BANDS).await;
    let (agent, other) = tokio::join!(shop.agent(), shop.agent_named("other"));
    for n in 0..120 {
        let caller = if n % 10 == 0 { &other } else { &agent };
        caller
            .call("create_refund", json!({"capture_id": format!("C{n}"), "misspelt": n}))
            .await
            .is("refused");
    }
    let paid = agent.refund(LAMP, "5.00").await.is("confirmed");
    let console = console(&shop).await;
    let browser = Browser::sign_in(&console.url).await;
    let count = async |query: &str| {
        let (mut next, mut ids) = (Some(format!("history?{query}")), Vec::new());
        while let Some(path) = next {
            let (_, page) = browser.get(&path).await;
            ids.extend(page.split("/console/intents/").skip(1).map(|rest| rest[..19].to_owned()));
            next = page.contains("rel=\"next\"").then(|| {
                find("rel=\"next\" href=\"/console/([^\"]+)", &page).replace("&#38;", "&")
            });
        }
        assert_eq!(ids.iter().collect::<std::collections::HashSet<_>>().len(), ids.len());
        ids.len()
    };

    let today = &paid_on(&shop, &paid.id).await;
    let refund_id = paid.json()["id"].as_str().unwrap().to_owned();
    for (query, expected) in [
        ("", 121),
        ("status=refused&agent=support", 108),
        ("agent=other&tool=create_refund", 12),
        ("q=c7", 1),
        (&format!("q={refund_id}&status=confirmed&since={today}&until={today}"), 1),
        (&format!("q={}", paid.id), 1),
        ("q=%27%20OR%201=1%20--%00", 0),
        ("until=2020-01-01", 0),
    ] {
        assert_eq!(count(query).await, expected, "{query}");
    }
    assert_eq!(browser.get("history?since=soon").await.0, 400);
}

async fn paid_on(shop: &Shop, id: &str) -> String {
    shop.show(id).await["created_at"].as_str().unwrap()[..10].to_owned()
}

#[tokio::test]
async fn the_overview_keeps_holds_and_captures_apart_and_names_faults() {
    let buyer = Buyer::with("", crate::payouts::ALLOW).await;
    let (_, card) = buyer.open_card("acme", "100.00").await;
    buyer.report(&buyer.hold(&card, "ACME", 10_000).await, "CLEARING", 6000).await;
    buyer.shop.inbox.answer_with(500);
    buyer.shop.run(&["halt"]).await.ok();
    let browser =
        Browser::sign_in(buyer.shop.run(&["console", "--link"]).await.ok().out.trim()).await;
    let page = until("the fault shows", async || {
        Some(browser.get("overview").await.1).filter(|page| page.contains("outbox webhook: down"))
    })
    .await;
    for part in [
        "Held</dt><dd>40.00 USD",
        "Captured</dt><dd>60.00 USD",
        "100.00 USD</strong> of 1000.00 USD",
        "halted by operator",
        "upstream cards",
    ] {
        assert_has(&page, part);
    }
}
