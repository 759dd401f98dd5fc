//! Finds out from PayPal's records whose an order, a capture, a refund or a dispute is.

use anyhow::{Context, bail};

use super::{
    Api,
    facts::payer,
    records::{CAPTURES, DISPUTES, ORDERS, REFUNDS, id, items},
};
use crate::domain::call::profile::Record;

impl Api {
    /// The payer id and the email addresses of whoever paid the order that a record belongs to.
    pub async fn owner_of(&self, mut record: Record, first: &str) -> anyhow::Result<Vec<String>> {
        let mut wanted = first.to_owned();
        loop {
            (record, wanted) = match record {
                Record::Refund => {
                    let refund = self.get_one(REFUNDS, &wanted).await?;
                    let up = items(&refund["links"]).find(|link| link["rel"] == "up");
                    let capture = up.and_then(|link| link["href"].as_str()?.rsplit('/').next());
                    (Record::Capture, capture.context("the refund names no capture")?.to_owned())
                }
                Record::Dispute => {
                    match self.get_one(DISPUTES, &wanted).await?["disputed_transactions"]
                        .as_array()
                        .map(Vec::as_slice)
                    {
                        Some([only]) => (Record::Capture, id(&only["seller_transaction_id"])?),
                        _ => bail!("the dispute is not about exactly one payment"),
                    }
                }
                Record::Capture => (
                    Record::Order,
                    id(
                        &self.get_one(CAPTURES, &wanted).await?["supplementary_data"]["related_ids"]
                            ["order_id"],
                    )?,
                ),
                Record::Order => {
                    let order = self.get_one(ORDERS, &wanted).await?;
                    let people = [
                        &order["payer"],
                        &order["payment_source"]["paypal"],
                        &order["payment_source"]["venmo"],
                    ];
                    let emails = people
                        .into_iter()
                        .filter_map(|it| it["email_address"].as_str())
                        .map(str::to_owned);
                    return Ok(emails.chain(payer(&order)).collect());
                }
            };
        }
    }
}
