//! Lists the payments of one kind from PayPal's transaction search.

use std::collections::BTreeMap;

use anyhow::bail;
use jiff::{SignedDuration, Timestamp};
use serde_json::Value;

use super::{
    Api,
    api::Refused,
    records::{id, items, money, time},
};
use crate::domain::{Outcome, Refund, books::reconcile::Statement};

const LONGEST_WINDOW: SignedDuration = SignedDuration::from_hours(31 * 24);
const LAG: SignedDuration = SignedDuration::from_hours(3);
const MAX_PAGES: u64 = 1000;
/// These event codes mark a merchant's own refund, which is not a chargeback, and a payout.
pub const REFUND: &str = "T1107";
pub const PAYOUT: &str = "T0001";
pub const SEARCH_SCOPE: (&str, &str) = ("reporting/search/read", "Transaction search");

impl Api {
    pub async fn search(
        &self,
        code: &str,
        since: Timestamp,
        now: Timestamp,
    ) -> anyhow::Result<Statement> {
        // Windows share their ends and PayPal can repeat a row, so rows are kept by id.
        let (mut found, mut start, mut length, mut refreshed) =
            (BTreeMap::new(), since, LONGEST_WINDOW, None);
        while start < now {
            let end = start.checked_add(length).unwrap_or(now).min(now);
            let error = match self.search_window(code, start, end, &mut found).await {
                Ok(reach) => {
                    (start, refreshed) = (end, reach);
                    continue;
                }
                Err(error) => error,
            };
            length = end.duration_since(start) / 2;
            match error.downcast_ref::<Refused>().and_then(|it| it.body["name"].as_str()) {
                Some("RESULTSET_TOO_LARGE") if length.as_secs() > 0 => {}
                // This is the answer for a window that starts after the records end.
                Some("INVALID_REQUEST") if Refused::is_not_found(&error) => break,
                _ => return Err(error),
            }
        }
        Ok(Statement {
            refunds: found.into_values().collect(),
            complete_until: refreshed.unwrap_or(now - LAG).min(start),
        })
    }

    /// Returns how far PayPal says that its records reach.
    async fn search_window(
        &self,
        code: &str,
        start: Timestamp,
        end: Timestamp,
        found: &mut BTreeMap<String, Refund>,
    ) -> anyhow::Result<Option<Timestamp>> {
        let (start, end) = (format!("{start:.0}"), format!("{end:.0}"));
        for page in 1..=MAX_PAGES {
            let number = page.to_string();
            let query = [
                ("start_date", &*start),
                ("end_date", &end),
                ("transaction_type", code),
                ("page_size", "500"),
                ("page", &number),
            ];
            let listed = self.get("/v1/reporting/transactions", &query).await?;
            for detail in items(&listed["transaction_details"]) {
                found.extend(paid_out(&detail["transaction_info"])?.map(|it| (it.id.clone(), it)));
            }
            if page >= listed["total_pages"].as_u64().unwrap_or(0) {
                return Ok(time(&listed["last_refreshed_datetime"]).ok());
            }
        }
        bail!("PayPal has over {MAX_PAGES} pages in one window; use a later --since")
    }
}

/// A row with a positive amount is money that the merchant has received.
fn paid_out(info: &Value) -> anyhow::Result<Option<Refund>> {
    let outcome = match info["transaction_status"].as_str() {
        Some("P") => Outcome::Pending,
        Some("D") => Outcome::Failed,
        _ => Outcome::Confirmed,
    };
    let (amount, at) =
        (money(&info["transaction_amount"])?, time(&info["transaction_initiation_date"])?);
    let row = Refund {
        id: id(&info["transaction_id"])?,
        amount,
        outcome,
        at,
        target: id(&info["paypal_reference_id"]).ok(),
    };
    Ok(info["transaction_amount"]["value"]
        .as_str()
        .is_some_and(|it| it.starts_with('-'))
        .then_some(row))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_row_is_read_in_paypals_own_forms() {
        let row = json!({
            "transaction_id": "R1", "transaction_initiation_date": "2026-03-01T10:00:00-0700",
            "transaction_amount": {"currency_code": "JPY", "value": "-1000.00"},
        });
        let refund = paid_out(&row).unwrap().unwrap();
        assert_eq!(format!("{} {}", refund.amount, refund.at), "1000 JPY 2026-03-01T17:00:00Z");
    }
}
