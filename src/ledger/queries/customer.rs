//! Finds all that the ledger holds about one customer. It reads every intent and every entry, since
//! an agent can have written an address anywhere.

use std::collections::BTreeSet;

use serde_json::json;

use crate::domain::{
    Intent,
    index::{Transaction, query::SearchTerm},
    payment::customer::Customer,
};
use crate::ledger::{
    AgentRecord, LedgerError, Queries, Result,
    store::{Query, params},
    tables::transactions,
};

const PAGE: i64 = 64;

pub struct Holdings {
    pub customer: Customer,
    /// The calls on their payments, or from their conversations. Each is abridged.
    pub calls: Vec<Intent>,
    /// Other calls that name them, abridged.
    pub mentions: Vec<Intent>,
    /// The entries about them that belong to no intent, such as reads.
    pub entries: Vec<i64>,
    /// The payments that the index finds by their addresses or ids.
    pub payments: Vec<Transaction>,
    pub keys: Vec<AgentRecord>,
}

impl Holdings {
    pub fn is_empty(&self) -> bool {
        self.calls.is_empty()
            && self.mentions.is_empty()
            && self.entries.is_empty()
            && self.payments.is_empty()
            && self.keys.is_empty()
    }
}

impl Queries {
    /// `progress` is called for each record that is read.
    pub async fn holdings(&self, who: &str, mut progress: impl FnMut()) -> Result<Holdings> {
        let mut customer = Customer::new(who);
        // An address leads to a payer id, and that can lead to an earlier address.
        loop {
            let known = customer.identifiers().count();
            self.each_intent(|intent| {
                progress();
                customer.learn_from(&intent);
            })
            .await?;
            if customer.identifiers().count() == known {
                break;
            }
        }
        let payments = self.payments_of(&customer).await?;
        payments.iter().for_each(|payment| customer.add_payment(&payment.id));

        let mut entries = Vec::new();
        let mut named_in = BTreeSet::new();
        let mut chain = self.entries(None);
        while let Some(entry) = chain.next().await? {
            progress();
            let line = entry.to_json().map_err(|it| LedgerError::Damaged(it.to_string()))?;
            match entry.intent {
                _ if !customer.is_in_entry(&line) => {}
                Some(id) => drop(named_in.insert(id)),
                None => entries.push(entry.seq),
            }
        }

        let mut calls = Vec::new();
        let mut mentions = Vec::new();
        self.each_intent(|mut intent| {
            progress();
            let list = if customer.owns(&intent) {
                &mut calls
            } else if named_in.contains(intent.id.as_str()) || customer.is_named_in(&json!(intent))
            {
                &mut mentions
            } else {
                return;
            };
            intent.abridge();
            list.push(intent);
        })
        .await?;
        let mut keys = self.agents().await?;
        keys.retain(|key| key.customer.as_deref().is_some_and(|who| customer.is(who)));
        Ok(Holdings { customer, calls, mentions, entries, payments, keys })
    }

    async fn payments_of(&self, customer: &Customer) -> Result<Vec<Transaction>> {
        let mut payments = Vec::new();
        for term in customer.identifiers().map(SearchTerm::of) {
            let found = self.read_apart(move |tx| {
                tx.get(transactions::with_term(&term.digest(tx.key), i64::MAX))
            });
            payments.extend(found.await?.into_iter().map(|(_, payment)| payment));
        }
        payments.sort_by(|one, other| (one.at, &one.id).cmp(&(other.at, &other.id)));
        payments.dedup();
        Ok(payments)
    }

    async fn each_intent(&self, mut each: impl FnMut(Intent)) -> Result<()> {
        let mut after = 0;
        loop {
            let sql = "SELECT seq, record FROM intents WHERE seq > ?1 ORDER BY seq LIMIT ?2";
            let query =
                Query::each(sql, params![after, PAGE], |row| Ok((row.int(0)?, row.json(1)?)));
            let page = self.read_apart(move |tx| tx.get(query)).await?;
            if page.is_empty() {
                return Ok(());
            }
            for (seq, intent) in page {
                after = seq;
                each(intent);
            }
        }
    }
}
