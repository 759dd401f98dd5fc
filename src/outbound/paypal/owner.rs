//! Finds out from PayPal's records whose an order, a capture, a refund or a dispute is.

use anyhow::{Context, bail};
use serde_json::Value;

use super::{
    Api,
    records::{CAPTURES, DISPUTES, ORDERS, REFUNDS, SUBSCRIPTIONS, id, order_of, time},
    sale::payer,
    transactions::{self, buyer_of, payer_id},
};
use crate::domain::{
    Owner,
    call::{facts::Sale, profile::Record},
    index::Origin,
};
use crate::outbound::rest::items;

/// Who made a payment whose order, if it has one, does not say.
#[derive(Default)]
pub struct Buyer {
    pub id: Option<String>,
    /// Their id and their email address.
    pub names: Vec<String>,
    pub sale: Sale,
}

impl Api {
    pub async fn owner_of(&self, record: Record, wanted: &str) -> anyhow::Result<Owner> {
        let capture = match record {
            Record::Order => return self.owner_of_order(wanted, None).await,
            Record::Capture => wanted.to_owned(),
            Record::Refund => {
                let refund = self.get_one(REFUNDS, wanted).await?;
                let up = items(&refund["links"]).find(|link| link["rel"] == "up");
                let capture = up.and_then(|link| link["href"].as_str()?.rsplit('/').next());
                capture.context("the refund names no capture")?.to_owned()
            }
            Record::Dispute => {
                let dispute = self.get_one(DISPUTES, wanted).await?;
                match dispute["disputed_transactions"].as_array().map(Vec::as_slice) {
                    Some([only]) => id(&only["seller_transaction_id"])?,
                    _ => bail!("the dispute is not about exactly one payment"),
                }
            }
        };
        let capture = self.get_one(CAPTURES, &capture).await?;
        let mut owner = match order_of(&capture) {
            Some(order) => self.owner_of_order(order, Some(&capture)).await?,
            None => {
                let Buyer { names, sale, .. } = self.buyer_by_search(&capture).await;
                Owner { names, sale: Vec::from_iter(sale.order) }
            }
        };
        owner.sale.push(id(&capture["id"])?);
        Ok(owner)
    }

    async fn owner_of_order(&self, id: &str, capture: Option<&Value>) -> anyhow::Result<Owner> {
        let order = self.get_one(ORDERS, id).await?;
        let source = &order["payment_source"];
        let people = [&order["payer"], &source["paypal"], &source["venmo"]];
        let emails = people.into_iter().filter_map(|person| person["email_address"].as_str());
        let mut names = Vec::from_iter(emails.map(str::to_owned));
        // An order that was paid by card names nobody, but the row of its payment may.
        if names.is_empty() {
            let first = &order["purchase_units"][0]["payments"]["captures"][0];
            names = self.buyer_by_search(capture.unwrap_or(first)).await.names;
        }
        names.extend(payer(&order));
        Ok(Owner { names, sale: vec![id.to_owned()] })
    }

    /// The search lags by hours. Until it lists a renewal, its subscription says who has paid. An
    /// invoice does not, since its recipient need not be its payer.
    pub(super) async fn buyer_by_search(&self, capture: &Value) -> Buyer {
        let (Ok(payment), Ok(at)) = (id(&capture["id"]), time(&capture["create_time"])) else {
            return Buyer::default();
        };
        if let Some(row) = self.rows_with_id(&payment, at).await.unwrap_or_default().first() {
            return Buyer {
                id: payer_id(row),
                names: buyer_of(row),
                sale: transactions::sale_in(row),
            };
        }
        let origin = self.known_origin(&payment).await;
        let mut buyer = Buyer::default();
        if let Some(Origin::Subscription(subscription)) = &origin
            && let Ok(subscription) = self.get_one(SUBSCRIPTIONS, subscription).await
        {
            let subscriber = &subscription["subscriber"];
            buyer.id = id(&subscriber["payer_id"]).ok();
            buyer.sale.email = id(&subscriber["email_address"]).ok();
            buyer.names = buyer.id.iter().chain(&buyer.sale.email).cloned().collect();
        }
        buyer.sale.order = origin.map(|origin| origin.id().to_owned());
        buyer
    }
}
