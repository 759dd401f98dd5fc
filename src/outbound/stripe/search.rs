//! Lists what has moved in the account, for the index: charges, then refunds, then disputes.

use async_trait::async_trait;
use jiff::Timestamp;
use serde_json::Value;

use super::{
    Api,
    api::{CHARGES, DISPUTES, Page, REFUNDS, Refused},
    records::{self, id, own_id, time},
};
use crate::domain::{
    Money, Outcome, Period, Problem, Refund, Span,
    index::{Listed, Origin, Transaction, TransactionKind, progress::REACH},
};
use crate::gate::{Listing, Search, SearchError};

const COLLECTIONS: [&str; 3] = [CHARGES, REFUNDS, DISPUTES];
/// A refund that has succeeded can fail for 30 days, and one that lacks funds waits for 45.
const MAY_FAIL_FOR: Period = Period::hours(46 * 24);

#[async_trait]
impl Search for Api {
    /// A page is named by its collection and, after a space, the id that it starts after.
    async fn list(&self, window: Span, page: Option<&str>) -> Result<Listing, SearchError> {
        let page = page.unwrap_or(CHARGES);
        let (collection, after) =
            page.split_once(' ').map_or((page, None), |(name, id)| (name, Some(id)));
        let [from, to] = created_in(window);
        let mut filter = vec![(from.0, &*from.1), (to.0, &*to.1)];
        filter.extend((collection == CHARGES).then_some(("expand[]", "data.customer")));
        let Page { records, last } = self.page(collection, &filter, after).await.map_err(fault)?;
        let following = COLLECTIONS.into_iter().skip_while(|name| *name != collection).nth(1);
        Ok(Listing {
            rows: self.rows(collection, &records),
            next_page: last.map(|id| format!("{collection} {id}")).or(following.map(str::to_owned)),
            listed_until: window.until,
        })
    }

    /// Stripe's lists go by the time at which a record was made, and not by that of its last change.
    async fn late_changes(&self) -> Result<Vec<Listed>, SearchError> {
        let mut rows = Vec::new();
        for (collection, period) in [(REFUNDS, MAY_FAIL_FOR), (DISPUTES, REACH)] {
            let since = period.before(Timestamp::now()).as_second().to_string();
            let records =
                Api::list(self, collection, &[("created[gte]", &since)]).await.map_err(fault)?;
            rows.extend(self.rows(collection, &records));
        }
        rows.retain(|Listed { transaction: row, .. }| {
            row.kind != TransactionKind::Refund || row.outcome == Outcome::Failed
        });
        Ok(rows)
    }

    /// Only a refund is ever pending.
    async fn reread(&self, row: &Transaction) -> anyhow::Result<Option<Listed>> {
        self.refund_row(&self.get_one(REFUNDS, &row.id).await?).map(Some)
    }

    async fn payments_of(&self, name: &str) -> anyhow::Result<Vec<String>> {
        let charge_in =
            async |collection| Ok(vec![self.get_one(collection, name).await?["charge"].take()]);
        let found: anyhow::Result<Vec<Value>> = match name.split_once('_') {
            Some(("ch" | "py" | "pi", _)) => self.charge_of(name).await.map(Vec::from_iter),
            Some(("re" | "pyr", _)) => charge_in(REFUNDS).await,
            Some(("dp" | "du", _)) => charge_in(DISPUTES).await,
            Some(("cus", _)) => {
                self.page(CHARGES, &[("customer", name)], None).await.map(|page| page.records)
            }
            _ => Ok(Vec::new()),
        };
        match found {
            Err(error) if Refused::is_not_found(&error) => Ok(Vec::new()),
            found => Ok(found?.iter().filter_map(id).collect()),
        }
    }
}

impl Api {
    /// A record that cannot be read is passed over, or it would stop the index for good.
    fn rows(&self, collection: &str, records: &[Value]) -> Vec<Listed> {
        let read = |record: &Value| match collection {
            CHARGES if record["status"] == "failed" => Ok(Vec::new()),
            CHARGES => self.charge_row(record).map(|row| vec![row]),
            REFUNDS => self.refund_row(record).map(|row| vec![row]),
            _ => self.dispute_rows(record),
        };
        let warn = |why: &anyhow::Error| {
            tracing::warn!("a record of Stripe's is left out of the index: {why}")
        };
        records.iter().filter_map(|record| read(record).inspect_err(warn).ok()).flatten().collect()
    }

    fn charge_row(&self, charge: &Value) -> anyhow::Result<Listed> {
        let mut listed = row(
            charge,
            TransactionKind::Payment,
            self.charged(charge)?,
            time(&charge["created"])?,
        )?;
        listed.transaction.origin = id(&charge["payment_intent"]).map(Origin::Order);
        listed.names =
            [records::buyer(charge), records::numbers(charge), records::ids_of(charge)].concat();
        Ok(listed)
    }

    fn refund_row(&self, record: &Value) -> anyhow::Result<Listed> {
        let Refund { amount, outcome, at, .. } = self.refund(record)?;
        let mut listed = row(record, TransactionKind::Refund, amount, at)?;
        listed.transaction.outcome = outcome;
        Ok(listed)
    }

    /// The money goes when a dispute opens, and comes back if it is won. An inquiry moves none. A
    /// fee is in the currency of the balance, so it has a row of its own.
    fn dispute_rows(&self, dispute: &Value) -> anyhow::Result<Vec<Listed>> {
        use TransactionKind::*;
        let mut rows = Vec::new();
        for movement in records::movements(dispute) {
            let at = time(&movement["created"])?;
            let kinds = [("amount", -1, Chargeback, ChargebackWon), ("fee", 1, Fee, FeeReturned)];
            for (field, taken, out, back) in kinds {
                let sign = movement[field].as_i64().unwrap_or(0).signum();
                let source = if field == "fee" { movement } else { dispute };
                if sign != 0 {
                    let mut listed = row(
                        source,
                        if sign == taken { out } else { back },
                        self.money(source, field)?,
                        at,
                    )?;
                    listed.transaction.payment = id(&dispute["charge"]);
                    rows.push(listed);
                }
            }
        }
        Ok(rows)
    }
}

fn row(
    record: &Value,
    kind: TransactionKind,
    amount: Money,
    at: Timestamp,
) -> anyhow::Result<Listed> {
    let transaction = Transaction {
        id: own_id(record)?,
        kind,
        amount,
        fee: 0,
        outcome: Outcome::Confirmed,
        at,
        payment: id(&record["charge"]),
        origin: None,
    };
    Ok(Listed { transaction, names: Vec::new() })
}

pub fn created_in(span: Span) -> [(&'static str, String); 2] {
    [("created[gte]", span.since), ("created[lte]", span.until)]
        .map(|(name, at)| (name, at.as_second().to_string()))
}

fn fault(error: anyhow::Error) -> SearchError {
    match error.downcast_ref() {
        Some(Refused::NotPermitted(_)) => SearchError::NotPermitted(Problem::new(
            format!("{error}, so payments are found only by their ids"),
            "run `countersign check`, which names all that the key lacks",
        )),
        _ => error.into(),
    }
}
