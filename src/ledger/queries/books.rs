//! Reads a period's books, a page at a time so that it is never all in memory.

use jiff::civil::Date;

use super::search::{Filter, first_intent_from};
use crate::domain::{Books, Environment, FOREVER, Intent, Notice, Span};
use crate::ledger::{
    Ledger, Queries, Result,
    admin::acts::announce,
    store::{Query, params},
    tables::intents,
};

const PAGE: u32 = 256;
/// Intents from before the period that were sent in it, are still open, or have a card's charge in it.
const CARRIED_OVER: &str = "seq < ?1 AND seq IN (
    SELECT seq FROM intents WHERE counted_at >= ?2 AND counted_at < ?3
    UNION ALL SELECT seq FROM intents WHERE counted_at = ?4
    UNION ALL SELECT seq FROM intents WHERE status IN ('awaiting_approval', 'approved')
    UNION ALL SELECT seq FROM charges JOIN intents ON id = intent WHERE charges.counted_at >= ?2
    ) ORDER BY seq";

impl Queries {
    /// Shows `each` every intent that is part of the books. With no environment, it takes the most
    /// real one that the ledger has seen.
    pub async fn books(
        &self,
        span: Span,
        environment: Option<Environment>,
        mut each: impl FnMut(&Intent),
    ) -> Result<Books> {
        let (seen, mut intents) = self
            .read_apart(move |tx| {
                let seen = tx.query_texts("SELECT DISTINCT environment FROM accounts", &[])?;
                let first = first_intent_from(tx, span.since)?;
                let values = params![first, span.since, span.until, FOREVER];
                Ok((seen, tx.get(intents::abridged(CARRIED_OVER, values))?))
            })
            .await?;
        let most_real = seen.iter().filter_map(|it| it.parse().ok()).max();
        let mut books = Books::new(span, environment.or(most_real).unwrap_or(Environment::Live));
        let mut filter = Filter {
            since: Some(span.since),
            until: Some(span.until),
            limit: PAGE,
            from: Some(0),
            ..Filter::default()
        };
        loop {
            intents.iter().filter(|it| books.add(it)).for_each(&mut each);
            if filter.from.is_none() {
                return Ok(books);
            }
            let page = self.intents(filter.clone()).await?;
            (intents, filter.from) = (page.intents, page.next);
        }
    }

    pub async fn last_digest(&self) -> Result<Option<Date>> {
        let sql = "SELECT day FROM digests ORDER BY day DESC LIMIT 1";
        self.fetch(|_| Query::first(sql, &[], |row| row.parse(0))).await
    }
}

impl Ledger {
    /// Of all the gateways that offer a day's digest, only the first queues it.
    pub async fn queue_digest(&self, day: Date, text: String) -> Result<()> {
        self.write_durably(move |tx| {
            let sql = "INSERT INTO digests (day) VALUES (?1) ON CONFLICT DO NOTHING RETURNING day";
            let is_first = tx.query_one(sql, params![&day.to_string()])?.is_some();
            if is_first { announce(tx, &Notice::Digest { text }) } else { Ok(()) }
        })
        .await
    }
}
