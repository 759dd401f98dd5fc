//! Sends the channels each day's figures, once.

use std::{sync::Arc, time::Duration};

use jiff::{Timestamp, ToSpan, civil::Date};
use tokio::time::timeout;

use crate::domain::{Span, values::calendar::TimeOfDay};
use crate::gate::{Gate, Reconciled, reconcile};
use crate::ledger;

const PAUSE: Duration = Duration::from_secs(20);
const RECONCILE_LIMIT: Duration = Duration::from_secs(120);
/// After a longer stop, only so many of the missed days are sent.
const MAX_MISSED_DAYS: i32 = 7;

impl Gate {
    pub fn start_digest(self: &Arc<Self>, at: TimeOfDay) {
        self.repeat("send the digest", super::Pause::For(PAUSE), move |gate| gate.send_digests(at));
    }

    async fn send_digests(self: Arc<Self>, at: TimeOfDay) -> ledger::Result<()> {
        let zone = self.ledger.policy().time_zone.clone();
        let clock = zone.clock(Timestamp::now());
        let latest = clock.date().saturating_sub(if clock.time() < at.0 { 2 } else { 1 }.days());
        let next =
            self.queries.last_digest().await?.map_or(latest, |it| it.saturating_add(1.day()));
        let first = next.max(latest.saturating_sub((MAX_MISSED_DAYS - 1).days()));
        for day in first.series(1.day()).take_while(|it: &Date| *it <= latest) {
            let span = zone.days(day, day);
            let mut lines = vec![format!("{}, {zone}.", day.strftime("%A %-d %B %Y"))];
            lines.extend(self.queries.books(span, None, |_| {}).await?.digest());
            let backlog = self.queries.backlog().await?;
            lines.push(format!(
                "Right now, waiting for a person: {}. With an unknown outcome: {}.",
                backlog.held, backlog.unknown
            ));
            lines.extend(self.reconciled(span).await);
            self.ledger.queue_digest(day, lines.join("\n")).await?;
        }
        Ok(())
    }

    async fn reconciled(&self, span: Span) -> Vec<String> {
        let mut lines = Vec::new();
        for upstream in &self.upstreams {
            let (Some(provider), settings) = (upstream.provider(), upstream.settings()) else {
                continue;
            };
            let found = match timeout(
                RECONCILE_LIMIT,
                reconcile(
                    &self.ledger,
                    settings,
                    provider,
                    Span { until: Timestamp::now(), ..span },
                ),
            )
            .await
            {
                Ok(Ok(None)) => continue,
                Ok(Ok(Some(Reconciled::Cards { missed }))) => {
                    format!("missed card transactions, now booked: {missed}")
                }
                Ok(Ok(Some(Reconciled::Payments { comparison: it, .. }))) => {
                    let advice = if it.differences.is_empty() {
                        ""
                    } else {
                        ". `countersign reconcile` lists them"
                    };
                    format!(
                        "{} match, {} differ, {} are too recent to check{advice}",
                        it.matched,
                        it.differences.len(),
                        it.too_recent
                    )
                }
                Ok(Err(error)) => format!("its records could not be had: {error:#}"),
                Err(_) => "its records did not come in time".to_owned(),
            };
            lines.push(format!("Reconciling {}: {found}.", settings.name));
        }
        lines
    }
}
