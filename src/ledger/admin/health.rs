//! Puts together what the gateways report of their parts and what the ledger knows itself, and
//! announces each fault and each return once.

use crate::domain::{
    Draft, Event, Notice, Part, PartKind, Period, Problem, State, Status, Trip, health::merge,
};
use crate::ledger::{
    Lease, Ledger, Queries, Result,
    store::{Tx, params},
};

/// A gateway that was last seen further ahead than this was seen before the clock was put back.
const LONGEST_SKEW: Period = Period::seconds(60);
/// This is more than one call usually writes.
const PADDING_BYTES: usize = 256 << 10;

impl Queries {
    pub async fn health(&self) -> Result<Vec<Part>> {
        self.fetch(|tx| tx.health()).await
    }
}

impl Ledger {
    /// Fails in whatever way a call's write would, also on a disk that has room only for a small one.
    pub async fn probe(&self) -> Result<()> {
        self.write_durably(|tx| {
            tx.execute("INSERT INTO probe VALUES (?1)", params![&"0".repeat(PADDING_BYTES)])?;
            tx.execute("DELETE FROM probe", &[])
        })
        .await
    }

    pub async fn report_parts(&self, lease: &Lease, parts: &[Part]) -> Result<()> {
        let (lease, parts) = (lease.clone(), serde_json::to_string(parts)?);
        self.write(move |tx| {
            tx.renew(&lease)?;
            let sql = "UPDATE processes SET parts = ?2 WHERE id = ?1";
            tx.execute(sql, params![&lease.process, &parts])
        })
        .await
    }

    /// Any gateway may do this. The first to take the lock tells the channels.
    pub async fn announce_health(&self) -> Result<()> {
        let (faults, returns) = self.fetch(|tx| tx.unannounced()).await?;
        if faults.is_empty() && returns.is_empty() {
            return Ok(());
        }
        self.write(|tx| {
            let (faults, returns) = tx.unannounced()?;
            for part in faults {
                tx.execute("INSERT INTO outages VALUES (?1)", params![&part.title()])?;
                tx.record(
                    Event::PartDown,
                    Draft::of("part", part.title()).with("note", part.to_string()),
                )?;
                tx.announce(None, &Notice::fault_in(&part))?;
            }
            for title in returns {
                tx.execute("DELETE FROM outages WHERE part = ?1", params![&title])?;
                tx.record(Event::PartUp, Draft::of("part", &title))?;
                tx.announce(None, &Notice::return_of(&title))?;
            }
            Ok(())
        })
        .await
    }
}

impl Tx<'_> {
    /// The parts that have newly failed, and the titles of those that are back.
    fn unannounced(&mut self) -> Result<(Vec<Part>, Vec<String>)> {
        let (mut faults, told) =
            (self.health()?, self.query_texts("SELECT part FROM outages", &[])?);
        // A gateway that has just joined has yet to say how its parts are.
        let is_reported = faults.iter().any(|it| it.kind == PartKind::Upstream);
        let is_back = |title: &&String| {
            !faults.iter().any(|it| it.title() == **title && it.state != State::Ok)
        };
        let returns = told.iter().filter(is_back).filter(|_| is_reported).cloned().collect();
        // Each gateway tells of its own trouble with the ledger, since it cannot write that here.
        faults.retain(|it| {
            it.is_to_be_announced(self.now)
                && it.kind != PartKind::Ledger
                && !told.contains(&it.title())
        });
        Ok((faults, returns))
    }

    fn health(&mut self) -> Result<Vec<Part>> {
        let sql = "SELECT parts FROM processes WHERE lease_until > ?1 AND seen_at < ?2";
        let gateways = self.query(sql, params![self.now, LONGEST_SKEW.after(self.now)])?;
        let mut parts =
            gateways.iter().map(|row| row.json(0)).collect::<Result<Vec<Vec<Part>>>>()?.concat();
        let absence = if gateways.is_empty() { Some(self.absence()?) } else { None };
        let events = self.policy.has_events.then(|| crate::domain::notices::EVENTS.to_owned());
        for name in self.policy.channels.iter().chain(&events) {
            let outbox = self.outbox_health(name, &parts)?;
            let is_heard = parts.iter().any(|it| it.kind == PartKind::Socket && it.name == *name);
            let has_socket = self.policy.bots.iter().any(|bot| bot.as_str() == name);
            let socket = Part::new(PartKind::Socket, name, State::Starting, self.now);
            let own = [outbox].into_iter().chain((has_socket && !is_heard).then_some(socket));
            parts.extend(own.map(|part| match &absence {
                Some(gateway) => Part { kind: part.kind, name: part.name, ..gateway.clone() },
                None => part,
            }));
        }
        parts.extend(absence);
        parts.extend(self.halts()?.iter().map(Part::of_halt));
        parts.extend(self.breakers()?);
        Ok(merge(parts))
    }

    fn absence(&mut self) -> Result<Part> {
        let last = self.query_one(
            "SELECT seen_at FROM processes WHERE seen_at > 0 ORDER BY seen_at DESC LIMIT 1",
            &[],
        )?;
        let since = last.map_or(Ok(self.now), |row| row.time(0))?;
        let problem =
            Problem::new("no gateway is running", "start the agent, or `countersign worker`");
        Ok(Part::new(PartKind::Gateway, "", State::Down, since).because(problem))
    }

    fn outbox_health(&mut self, channel: &str, parts: &[Part]) -> Result<Part> {
        let sql = "SELECT COALESCE(failing_since, due_at), last_error FROM outbox
                   WHERE channel = ?1 AND last_error IS NOT NULL ORDER BY 1 LIMIT 1";
        let Some(row) = self.query_one(sql, params![channel])? else {
            let started =
                parts.iter().filter(|it| it.kind == PartKind::Gateway).map(|it| it.since).min();
            return Ok(Part::new(
                PartKind::Outbox,
                channel,
                State::Ok,
                started.unwrap_or(self.now),
            ));
        };
        let table = if channel == crate::domain::notices::EVENTS { "" } else { "channels." };
        let fix =
            format!("mend [{table}{channel}], and the waiting notices are sent by themselves");
        let problem = Problem::new(format!("a notice cannot be delivered: {}", row.text(1)?), fix);
        Ok(Part::new(PartKind::Outbox, channel, State::Down, row.time(0)?).because(problem))
    }

    pub fn breakers(&mut self) -> Result<Vec<Part>> {
        let Some(length) = self.policy.limits.breaker else { return Ok(Vec::new()) };
        let sql =
            "SELECT name, MIN(changed_at), MAX(changed_at), MAX(id), MIN(status), COUNT(*) - COUNT(bound_to) FROM agent_names CROSS JOIN intents
                   WHERE agent = name AND trips_breaker = 1 AND changed_at >= ?1 GROUP BY name";
        let mut parts = Vec::new();
        for row in self.query(sql, params![length.before(self.now)])? {
            let how = match row.parse(4)? {
                Status::Refused => "refused for its amount",
                _ if self.policy.limits.trips_on(Trip::Denial) => "denied",
                _ => "denied as suspicious",
            };
            let reach =
                if row.int(5)? == 0 { ", which holds only that customer's calls" } else { "" };
            let cause = format!(
                "one of its calls was {how}{reach}; the latest to trip it is {}",
                row.text(3)?
            );
            let fix = format!(
                "it closes by itself at {:.0}, or with `clear-breaker --agent {}`",
                length.after(row.time(2)?),
                row.text(0)?
            );
            let part = Part::new(PartKind::Breaker, row.text(0)?, State::Warning, row.time(1)?);
            parts.push(part.because(Problem::new(cause, fix)));
        }
        Ok(parts)
    }
}
