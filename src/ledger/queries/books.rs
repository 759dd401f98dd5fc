//! Reads a period's books, a page at a time so that it is never all in memory.

use std::collections::BTreeMap;

use jiff::{Timestamp, civil::Date};

use super::search::{Filter, first_intent_from};
use crate::domain::{
    Actor, Books, Draft, Environment, Event, FOREVER, Notice, Period, Span,
    books::{Item, reconcile::Difference},
};
use crate::ledger::{
    Ledger, Queries, Result,
    admin::acts::{announce, record_act},
    store::{Query, Tx, params},
    tables::{intents, transactions},
};

const PAGE: u32 = 256;
const STRETCH: Period = Period::hours(3 * 24);
/// Intents from before the period that were sent in it, are still open, or have a card's charge in it.
const CARRIED_OVER: &str = "seq < ?1 AND seq IN (
    SELECT seq FROM intents WHERE counted_at >= ?2 AND counted_at < ?3
    UNION ALL SELECT seq FROM intents WHERE counted_at = ?4
    UNION ALL SELECT seq FROM intents WHERE status IN ('awaiting_approval', 'approved')
    UNION ALL SELECT seq FROM charges JOIN intents ON id = intent WHERE charges.counted_at >= ?2
    ) ORDER BY seq";

impl Queries {
    /// Shows `each` every intent and every row of the provider's that is part of the books. With no environment, it takes the most
    /// real one that the ledger has seen.
    pub async fn books(
        &self,
        span: Span,
        environment: Option<Environment>,
        mut each: impl FnMut(Item),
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
            intents.iter().filter(|it| books.add(it)).for_each(|intent| each(Item::Intent(intent)));
            if filter.from.is_none() {
                self.add_movements(&mut books, each).await?;
                return Ok(books);
            }
            let page = self.intents(filter.clone()).await?;
            (intents, filter.from) = (page.intents, page.next);
        }
    }

    async fn add_movements(&self, books: &mut Books, mut each: impl FnMut(Item)) -> Result<()> {
        let environment = books.environment;
        let indexes = self.indexes().await?;
        let own = indexes.iter().filter(|(source, _)| source.environment == environment);
        let spans = own.map(|(_, progress)| Span { since: progress.since, until: progress.until });
        books.indexed = spans.reduce(|one, other| Span {
            since: one.since.max(other.since),
            until: one.until.min(other.until),
        });
        let mut since = books.span.since;
        while let Some(span) = self.next_stretch(since, books.span.until).await? {
            let read = move |tx: &mut Tx| {
                let mut movements = Vec::new();
                transactions::each_movement(tx, environment, span, |row| movements.push(row))?;
                Ok(movements)
            };
            for movement in self.read_apart(read).await? {
                books.add_movement(&movement);
                each(Item::Movement(&movement));
            }
            since = span.until;
        }
        Ok(())
    }

    /// The next stretch of time that has any rows. They are read a few days at a time.
    async fn next_stretch(&self, since: Timestamp, until: Timestamp) -> Result<Option<Span>> {
        let sql = "SELECT at FROM transactions WHERE kind <> 'payment' AND at >= ?1 AND at < ?2
            ORDER BY at LIMIT 1";
        let query = Query::first(sql, params![since, until], |row| row.time(0));
        let first = self.read_apart(|tx| tx.get(query)).await?;
        Ok(first.map(|since| Span { since, until: STRETCH.after(since).min(until) }))
    }

    /// Who has acknowledged each difference from the provider's records, by its name.
    pub async fn acknowledgements(&self) -> Result<BTreeMap<String, String>> {
        let sql = "SELECT difference, person FROM acknowledgements";
        let query = Query::each(sql, &[], |row| Ok((row.string(0)?, row.string(1)?)));
        Ok(self.fetch(|_| query).await?.into_iter().collect())
    }

    pub async fn last_digest(&self) -> Result<Option<Date>> {
        let sql = "SELECT day FROM digests ORDER BY day DESC LIMIT 1";
        self.fetch(|_| Query::first(sql, &[], |row| row.parse(0))).await
    }
}

impl Ledger {
    /// Keeps a person's word that a difference was meant, and tells the channels.
    pub async fn acknowledge(
        &self,
        difference: Difference,
        by: Actor,
        note: Option<String>,
    ) -> Result<()> {
        self.write_durably(move |tx| {
            let person = tx.policy.person(&by).name;
            let sql = "INSERT INTO acknowledgements (difference, person) VALUES (?1, ?2)
                ON CONFLICT DO NOTHING";
            tx.execute(sql, params![&difference.name(), &person])?;
            let details = Draft::of("difference", &difference).attach("note", &note);
            record_act(tx, &by, Event::Acknowledged, details)?;
            let text = format!("{person} has acknowledged a payment that {difference}.");
            announce(tx, &Notice::News { text })
        })
        .await
    }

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
