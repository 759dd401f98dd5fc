//! A simulator, in a process of its own so that it outlives any gateway.

use std::path::Path;

use reqwest::Method;
use tokio::process::Child;

use super::*;

pub struct Simulator {
    pub url: String,
    pub client: reqwest::Client,
    is_stripe: bool,
    _process: Child,
}

impl Simulator {
    pub async fn start(provider: &str, folder: &Path) -> Self {
        let server = Listening::start(countersign(folder).args(["simulate", provider])).await;
        Self {
            url: server.url,
            client: http(),
            is_stripe: provider == "stripe",
            _process: server.process,
        }
    }

    pub async fn control(&self, method: Method, path: &str, body: Value) -> Value {
        let request = self.client.request(method, format!("{}/simulator/{path}", self.url));
        let response = request.json(&body).send().await.unwrap().error_for_status().unwrap();
        response.json().await.unwrap_or_default()
    }

    pub async fn records(&self, kind: &str) -> Vec<Value> {
        serde_json::from_value(
            self.control(Method::GET, &format!("records/{kind}"), json!({})).await,
        )
        .unwrap()
    }

    pub async fn set(&self, setting: &str, value: u64) {
        self.control(Method::PUT, &format!("records/settings/{setting}"), json!({"value": value}))
            .await;
    }

    /// Makes a sale, and returns its capture's id.
    pub async fn sell(&self, payer: &str, amount: &str) -> String {
        self.sell_as(json!({"payer": payer, "amount": amount})).await
    }

    pub async fn sell_as(&self, sale: Value) -> String {
        self.control(Method::POST, "orders", sale).await["capture"].as_str().unwrap().to_owned()
    }

    pub async fn open_dispute(&self, payment: &str) {
        if self.is_stripe {
            self.control(Method::POST, &format!("charges/{payment}/dispute"), json!({})).await;
            return;
        }
        let amount = json!({"currency_code": "USD", "value": "1.00"});
        let dispute = json!({"dispute_id": "PP-D-7", "parent": payment, "status": "OPEN", "dispute_amount": amount});
        self.control(Method::PUT, "records/disputes/PP-D-7", dispute).await;
    }

    async fn latest_refund(&self) -> String {
        self.records("refunds").await.last().unwrap()["id"].as_str().unwrap().to_owned()
    }

    pub async fn fail_latest_refund(&self) {
        let id = self.latest_refund().await;
        match self.is_stripe {
            true => {
                drop(self.control(Method::POST, &format!("refunds/{id}/failed"), json!({})).await)
            }
            false => self.edit("refunds", &id, |it| it["status"] = "FAILED".into()).await,
        }
    }

    pub async fn age_latest_refund(&self, days: i64) {
        let second = jiff::Timestamp::now().as_second() - days * 86_400;
        let change = |refund: &mut Value| match self.is_stripe {
            true => refund["created"] = second.into(),
            false => refund["create_time"] = json!(jiff::Timestamp::from_second(second).unwrap()),
        };
        self.edit("refunds", &self.latest_refund().await, change).await;
    }

    pub async fn inject(&self, request: &str, effect: Value, times: u32) {
        self.control(
            Method::POST,
            "faults",
            json!({"request": request, "effect": effect, "times": times}),
        )
        .await;
    }

    pub async fn on_next_refund(&self, effect: Value) {
        self.inject("POST */refund*", effect, 1).await;
    }

    pub async fn release(&self) {
        self.control(Method::POST, "release", json!({})).await;
    }

    /// Every request that a call has caused, which leaves out tokens and the index's searches.
    pub async fn asked(&self) -> Vec<Value> {
        let mut requests = self.records("requests").await;
        let background = ["/v1/oauth2/token", "/v1/reporting/transactions"];
        requests.retain(|request| background.iter().all(|path| request["path"] != *path));
        requests
    }

    /// Every write that arrived, whatever came of it.
    pub async fn writes(&self) -> Vec<Value> {
        let mut requests = self.records("requests").await;
        requests
            .retain(|request| request["method"] != "GET" && request["path"] != "/v1/oauth2/token");
        requests
    }

    pub async fn until_writes(&self, count: usize) {
        until("the provider has the request", async || {
            (self.writes().await.len() >= count).then_some(())
        })
        .await;
    }

    /// The value of each refund that was made, oldest first.
    pub async fn refunds(&self) -> Vec<String> {
        let value = |refund: &Value| match self.is_stripe {
            true => dollars(refund["amount"].as_i64().unwrap()),
            false => refund["amount"]["value"].as_str().unwrap().to_owned(),
        };
        self.records("refunds").await.iter().map(value).collect()
    }

    pub async fn token(&self) -> String {
        let request = self
            .client
            .post(format!("{}/v1/oauth2/token", self.url))
            .basic_auth("id", Some("secret"));
        let reply: Value = request.send().await.unwrap().json().await.unwrap();
        reply["access_token"].as_str().unwrap().to_owned()
    }

    /// A colleague's refund in the provider's dashboard.
    pub async fn refund_by_hand(&self, capture: &str, value: &str) {
        if self.is_stripe {
            let request =
                self.client.post(format!("{}/v1/refunds", self.url)).bearer_auth("sk_test_1");
            let form = [("charge", capture), ("amount", &cents(value).to_string())];
            return assert_eq!(request.form(&form).send().await.unwrap().status(), 200);
        }
        assert_eq!(self.refund_directly(&refund(capture, value), None).await.0, 201);
    }

    /// Changes one of the provider's records.
    pub async fn edit(&self, kind: &str, id: &str, change: impl FnOnce(&mut Value)) {
        let mut record = self.records(kind).await.into_iter().find(|it| it["id"] == id).unwrap();
        change(&mut record);
        self.control(Method::PUT, &format!("records/{kind}/{id}"), record).await;
    }

    /// A refund that goes round the gateway. Returns the status and the body.
    pub async fn refund_directly(
        &self,
        arguments: &Value,
        request_id: Option<&str>,
    ) -> (u16, Value) {
        let url = format!(
            "{}/v2/payments/captures/{}/refund",
            self.url,
            arguments["capture_id"].as_str().unwrap()
        );
        let mut request = self.client.post(url).bearer_auth(self.token().await).json(arguments);
        if let Some(id) = request_id {
            request = request.header("PayPal-Request-Id", id);
        }
        let response = request.send().await.unwrap();
        (response.status().as_u16(), response.json().await.unwrap())
    }
}
