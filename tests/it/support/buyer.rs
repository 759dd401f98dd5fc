//! A gateway with both purchase rails, and a merchant who charges its cards.

use reqwest::Method;

use super::*;

pub const PAYEES: &str = r#"
[[payees]]
name = "printer"
paypal = "printer@example.com"
[[payees]]
name = "courier"
venmo = "+1 555 0100"
[[payees]]
name = "absent"
paypal = "unclaimed@example.com"
"#;

pub fn purchase(kind: &str, name: &str, amount: &str, key: &str) -> Value {
    json!({
        kind: name, "amount": amount, "currency": "USD", "idempotency_key": key,
        "reason": "For the launch",
    })
}

pub struct Buyer {
    pub shop: Shop,
    pub lithic: Simulator,
    pub gateway: Listening,
    pub agent: WebClient,
}

impl Shop {
    /// Payouts and cards, without PayPal's MCP server.
    pub fn configure_rails(&self, lithic: &Simulator, cards: &str, policy: &str) {
        self.configure_only(&(self.rail_tables(lithic, cards) + policy));
    }

    /// `cards` has lines for that upstream.
    pub fn rail_tables(&self, lithic: &Simulator, cards: &str) -> String {
        let payouts = format!(
            "[upstreams.payouts]\nprofile = \"paypal-payouts\"\napi_url = \"{}\"",
            self.paypal.url
        );
        let cards = format!(
            "[upstreams.cards]\nprofile = \"lithic\"\napi_url = \"{}\"\n{cards}",
            lithic.url
        );
        format!("{payouts}\n{cards}\n{PAYEES}\n")
    }
}

impl Buyer {
    pub async fn with(cards: &str, policy: &str) -> Self {
        let mut shop = Shop::with("").await;
        shop.lease = "5s";
        let lithic = Simulator::start("lithic", &shop.path("")).await;
        shop.configure_rails(&lithic, cards, policy);
        let (key, gateway) = (shop.add_agent("buyer").await, shop.serve_http(&[]).await);
        Self { agent: WebClient::stateless(&gateway.url, &key), shop, lithic, gateway }
    }

    /// Returns the intent's id and the card's token.
    pub async fn open_card(&self, vendor: &str, amount: &str) -> (String, String) {
        let opened = self
            .agent
            .call("request_card", purchase("vendor", vendor, amount, &format!("{vendor}{amount}")))
            .await
            .is("confirmed");
        (opened.id.clone(), opened.json()["card_token"].as_str().unwrap().to_owned())
    }

    /// Lithic's signed request for an authorization.
    pub async fn swipe(&self, card: &str, merchant: &str, cents: i64) -> Value {
        self.lithic
            .control(
                Method::POST,
                "swipes",
                json!({"card_token": card, "merchant": merchant, "amount": cents}),
            )
            .await
    }

    pub async fn deliver(&self, route: &str, message: &Value) -> (u16, Value) {
        let mut request = self
            .lithic
            .client
            .post(self.gateway.url.replace("/mcp", &format!("/hooks/cards/{route}")));
        for (name, value) in message["headers"].as_object().unwrap() {
            request = request.header(name, value.as_str().unwrap());
        }
        let response =
            request.body(message["body"].as_str().unwrap().to_owned()).send().await.unwrap();
        (response.status().as_u16(), response.json().await.unwrap())
    }

    pub async fn ask(&self, swipe: &Value) -> String {
        self.deliver("authorize", swipe).await.1["result"].as_str().unwrap().to_owned()
    }

    /// Makes something happen to a transaction, and returns the webhook about it, undelivered.
    pub async fn event(&self, swipe: &Value, kind: &str, cents: i64) -> Value {
        let path = format!("transactions/{}", swipe["token"].as_str().unwrap());
        self.lithic.control(Method::POST, &path, json!({"type": kind, "amount": cents})).await
    }

    pub async fn report(&self, swipe: &Value, kind: &str, cents: i64) {
        assert_eq!(self.deliver("events", &self.event(swipe, kind, cents).await).await.0, 200);
    }

    pub async fn hold(&self, card: &str, merchant: &str, cents: i64) -> Value {
        let swipe = self.swipe(card, merchant, cents).await;
        assert_eq!(self.ask(&swipe).await, "APPROVED");
        self.report(&swipe, "AUTHORIZATION", cents).await;
        swipe
    }

    /// What the budget holds, as a dry run of a payout finds it.
    pub async fn counted(&self) -> String {
        let probe = json!({
            "tool": "send_payment", "arguments": purchase("payee", "printer", "0.01", "probe"),
        });
        let text = self.agent.call("countersign_check", probe).await.text;
        text.split("on top of ")
            .nth(1)
            .unwrap_or_else(|| panic!("{text}"))
            .split(' ')
            .next()
            .unwrap()
            .to_owned()
    }
}
