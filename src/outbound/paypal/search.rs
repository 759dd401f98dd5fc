//! Asks PayPal's transaction search, which takes a window of time and no filter by customer.

use std::collections::BTreeMap;

use anyhow::bail;
use async_trait::async_trait;
use jiff::{SignedDuration, Timestamp};
use serde_json::Value;

use super::{
    Api,
    api::Refused,
    records::{id, money, time},
    transactions::listed,
};
use crate::domain::{
    Outcome, Period, Problem, Refund, Span,
    books::reconcile::Statement,
    index::{Listed, Transaction},
};
use crate::gate::{Listing, Search, SearchError};

const LONGEST_WINDOW: SignedDuration = SignedDuration::from_hours(31 * 24);
const LAG: Period = Period::hours(3);
/// A row's date is within this time of its record's.
const NEAR: Period = Period::hours(24);
const MAX_PAGES: u32 = 1000;
/// These event codes mark a merchant's own refund, which is not a chargeback, and a payout.
pub const REFUND: &str = "T1107";
pub const PAYOUT: &str = "T0001";
pub const SEARCH_SCOPE: (&str, &str) = ("reporting/search/read", "Transaction search");
const WITH_BUYER: (&str, &str) = ("fields", "transaction_info,payer_info,cart_info");

struct Page {
    details: Vec<Value>,
    has_more: bool,
    listed_until: Timestamp,
}

#[async_trait]
impl Search for Api {
    /// A row that cannot be read is passed over, or it would stop the index for good.
    async fn list(&self, window: Span, page: Option<&str>) -> Result<Listing, SearchError> {
        let page = page.and_then(|number| number.parse().ok()).unwrap_or(1);
        let Page { details, has_more, listed_until } =
            self.page(window, page, &[WITH_BUYER]).await?;
        let read = |detail| {
            let row = listed(detail);
            row.inspect_err(|why| tracing::warn!("a row of PayPal's search is left out: {why}"))
                .ok()?
        };
        let next_page = has_more.then(|| (page + 1).to_string());
        Ok(Listing { rows: details.iter().filter_map(read).collect(), next_page, listed_until })
    }

    async fn reread(&self, row: &Transaction) -> anyhow::Result<Option<Listed>> {
        let details = self.rows_with_id(&row.id, row.at).await?;
        let mut rows = details.iter().filter_map(|detail| listed(detail).ok()?);
        Ok(rows.find(|now| now.transaction.kind == row.kind))
    }

    async fn payments_of(&self, id: &str) -> anyhow::Result<Vec<String>> {
        self.payments_named(&id.to_uppercase()).await
    }
}

impl Api {
    /// The rows of a record that was made at about this time.
    pub(super) async fn rows_with_id(&self, id: &str, at: Timestamp) -> anyhow::Result<Vec<Value>> {
        let window = Span { since: NEAR.before(at), until: NEAR.after(at) };
        let mut page = self.page(window, 1, &[("transaction_id", id), WITH_BUYER]).await?;
        page.details.retain(|detail| detail["transaction_info"]["transaction_id"] == id);
        Ok(page.details)
    }

    /// Lists the money that left under one event code.
    pub async fn paid_out(&self, code: &str, span: Span) -> anyhow::Result<Statement> {
        // Windows share their ends and PayPal can repeat a row, so rows are kept by id.
        let mut found = BTreeMap::new();
        let mut since = span.since;
        let mut length = LONGEST_WINDOW;
        while since < span.until {
            let until = since.checked_add(length).unwrap_or(span.until).min(span.until);
            match self.add_paid_out(code, Span { since, until }, &mut found).await {
                Ok(listed_until) if listed_until < until => {
                    since = listed_until;
                    break;
                }
                Ok(_) => since = until,
                Err(SearchError::TooLarge) if until.duration_since(since).as_secs() > 1 => {
                    length = until.duration_since(since) / 2;
                }
                Err(error) => bail!(error),
            }
        }
        Ok(Statement { refunds: found.into_values().collect(), complete_until: since })
    }

    /// Returns how far PayPal's records reach.
    async fn add_paid_out(
        &self,
        code: &str,
        window: Span,
        found: &mut BTreeMap<String, Refund>,
    ) -> Result<Timestamp, SearchError> {
        for number in 1..=MAX_PAGES {
            let page = self.page(window, number, &[("transaction_type", code)]).await?;
            for detail in &page.details {
                found.extend(debit(&detail["transaction_info"])?.map(|row| (row.id.clone(), row)));
            }
            if !page.has_more {
                return Ok(page.listed_until);
            }
        }
        Err(SearchError::TooLarge)
    }

    async fn page(
        &self,
        window: Span,
        number: u32,
        filter: &[(&str, &str)],
    ) -> Result<Page, SearchError> {
        let [since, until] = [window.since, window.until].map(|time| format!("{time:.0}"));
        let page = number.to_string();
        let query =
            [("start_date", &*since), ("end_date", &until), ("page_size", "500"), ("page", &page)];
        let error = match self.get("/v1/reporting/transactions", &[&query, filter].concat()).await {
            Ok(mut body) => {
                let refreshed = time(&body["last_refreshed_datetime"]);
                return Ok(Page {
                    has_more: u64::from(number) < body["total_pages"].as_u64().unwrap_or(0),
                    listed_until: refreshed.unwrap_or(LAG.before(Timestamp::now())),
                    details: body["transaction_details"]
                        .as_array_mut()
                        .map(std::mem::take)
                        .unwrap_or_default(),
                });
            }
            Err(error) => error,
        };
        let Some(refused) = error.downcast_ref::<Refused>() else { return Err(error.into()) };
        match (refused.status.as_u16(), refused.body["name"].as_str()) {
            (_, Some("RESULTSET_TOO_LARGE")) => Err(SearchError::TooLarge),
            // This is the answer for a window that starts after the records end.
            (404, Some("INVALID_REQUEST")) => Ok(Page {
                details: Vec::new(),
                has_more: false,
                listed_until: window.since.min(LAG.before(Timestamp::now())),
            }),
            (403, _) => Err(SearchError::NotPermitted(Problem::new(
                "the PayPal app lacks Transaction search, so payments are found only by their ids",
                "turn this feature on for the app, then run `countersign check --renew-token`",
            ))),
            _ => Err(error.into()),
        }
    }
}

/// A row with a positive amount is money that the merchant has received.
fn debit(info: &Value) -> anyhow::Result<Option<Refund>> {
    if !info["transaction_amount"]["value"].as_str().is_some_and(|value| value.starts_with('-')) {
        return Ok(None);
    }
    let outcome = match info["transaction_status"].as_str() {
        Some("P") => Outcome::Pending,
        Some("D" | "V") => Outcome::Failed,
        _ => Outcome::Confirmed,
    };
    Ok(Some(Refund {
        id: id(&info["transaction_id"])?,
        amount: money(&info["transaction_amount"])?,
        outcome,
        at: time(&info["transaction_initiation_date"])?,
        target: id(&info["paypal_reference_id"]).ok(),
    }))
}
