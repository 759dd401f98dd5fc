//! Finds the payments of an order, a subscription or an invoice, and what a payment was for.

use jiff::Timestamp;
use serde_json::Value;

use super::{
    Api,
    api::Refused,
    records::{CAPTURES, INVOICES, ORDERS, SUBSCRIPTIONS, id, time},
};
use crate::domain::index::{Origin, Transaction, TransactionKind, progress::REACH};
use crate::outbound::rest::items;

impl Api {
    /// What a payment was for, if it has been found or indexed.
    pub(super) async fn known_origin(&self, payment: &str) -> Option<Origin> {
        match self.origins.recall(payment) {
            Some(origin) => Some(origin),
            None => {
                let rows = self.indexed(payment).await.into_iter();
                rows.filter(|row| row.kind == TransactionKind::Payment).find_map(|row| row.origin)
            }
        }
    }

    /// The index only adds to what PayPal says, so a failure to read it is no failure here.
    pub(super) async fn indexed(&self, payment: &str) -> Vec<Transaction> {
        let Some(index) = &self.index else { return Vec::new() };
        index.transactions_about(self.environment, payment).await.unwrap_or_default()
    }

    /// The latest first.
    pub(super) async fn payments_named(&self, name: &str) -> anyhow::Result<Vec<String>> {
        let is_plain = name.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'-');
        let (origin, payments) = match name {
            _ if !is_plain => return Ok(Vec::new()),
            _ if name.starts_with("I-") => {
                (Origin::Subscription(name.to_owned()), self.of_subscription(name).await?)
            }
            _ if name.starts_with("INV2-") => {
                let invoice = self.get_if_there(INVOICES, name).await?.unwrap_or_default();
                let paid = items(&invoice["payments"]["transactions"]);
                let here = paid.filter(|payment| payment["type"] != "EXTERNAL");
                let ids = here.filter_map(|payment| id(&payment["payment_id"]).ok());
                (Origin::Invoice(name.to_owned()), ids.collect())
            }
            // The ids of orders and of captures look alike.
            _ if (17..=20).contains(&name.len()) => {
                let (capture, order) = tokio::try_join!(
                    self.get_if_there(CAPTURES, name),
                    self.get_if_there(ORDERS, name)
                )?;
                if let Some(capture) = capture {
                    // The id on a buyer's receipt can be answered with the seller's.
                    return Ok(vec![id(&capture["id"])?]);
                }
                let order = order.unwrap_or_default();
                let units = items(&order["purchase_units"]);
                let captures = units.flat_map(|unit| items(&unit["payments"]["captures"]));
                let ids = captures.filter_map(|capture| id(&capture["id"]).ok());
                (Origin::Order(name.to_owned()), ids.collect())
            }
            _ => return Ok(Vec::new()),
        };
        payments.iter().for_each(|payment| self.origins.remember(payment, origin.clone()));
        Ok(payments)
    }

    async fn of_subscription(&self, subscription: &str) -> anyhow::Result<Vec<String>> {
        let now = Timestamp::now();
        let [since, until] = [REACH.before(now), now].map(|time| format!("{time:.3}"));
        let path = format!("{SUBSCRIPTIONS}/{subscription}/transactions");
        let listed = match self.get(&path, &[("start_time", &since), ("end_time", &until)]).await {
            Err(error) if Refused::is_not_found(&error) => return Ok(Vec::new()),
            listed => listed?,
        };
        let mut payments = Vec::from_iter(items(&listed["transactions"]));
        payments.sort_by_key(|payment| std::cmp::Reverse(time(&payment["time"]).ok()));
        Ok(payments.into_iter().filter_map(|payment| id(&payment["id"]).ok()).collect())
    }

    async fn get_if_there(&self, collection: &str, id: &str) -> anyhow::Result<Option<Value>> {
        match self.get_one(collection, id).await {
            Err(error) if Refused::is_not_found(&error) => Ok(None),
            found => found.map(Some),
        }
    }
}
