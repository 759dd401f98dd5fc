//! Keeps calls of which nothing comes from filling the disk: past an allowance they are only counted.

use crate::domain::{
    Decision, Draft, Event, Finding, Period, Request, Status, Trip,
    payment::flood::{self, Flood},
};
use crate::ledger::{
    Result,
    store::{Tx, params},
};

/// A summary goes into the chain once it is this old.
const SUMMARY_AGE: Period = Period::seconds(10);

impl Tx<'_> {
    /// Whether such a call gets an entry of its own. If not, it has now been counted.
    pub fn has_room_for(
        &mut self,
        agent: &str,
        event: Event,
        hash: &str,
        bytes: usize,
    ) -> Result<bool> {
        let stored =
            self.query_one("SELECT record FROM floods WHERE agent = ?1", params![agent])?;
        let mut flood: Flood = stored.map_or(Ok(Flood::default()), |row| row.json(0))?;
        let has_room = flood.admit(event, hash, bytes, self.now);
        self.save_flood(agent, &flood).map(|()| has_room)
    }

    /// The rate bounds what ordinary calls add to the log. A large one draws on the allowance.
    pub fn has_room_for_call(&mut self, request: &Request) -> Result<bool> {
        let Some(bytes) = flood::size_if_large(request) else { return Ok(true) };
        self.has_room_for(&request.agent, Event::Became(Status::Refused), &request.hash, bytes)
    }

    /// The breaker rests on the intent that tripped it, so that one is always kept.
    pub fn has_room_for_refusal(&mut self, request: &Request, decision: &Decision) -> Result<bool> {
        let trips_breaker = self.policy.limits.breaker.is_some()
            && self.policy.limits.trips_on(Trip::Amount)
            && decision.findings.iter().any(Finding::refuses_the_amount)
            && self.tripped_by(request)?.is_none();
        let bytes = request.call.size()
            + serde_json::to_string(&(&request.reason, &request.facts, decision))?.len();
        Ok(trips_breaker
            || self.has_room_for(
                &request.agent,
                Event::Became(Status::Refused),
                &request.hash,
                bytes,
            )?)
    }

    /// Logs the summaries that are old enough, or all of them.
    pub fn log_summaries(&mut self, all: bool) -> Result<()> {
        for row in self.query("SELECT agent, record FROM floods WHERE has_summary = 1", &[])? {
            let (agent, mut flood): (_, Flood) = (row.text(0)?, row.json(1)?);
            let recent = SUMMARY_AGE.before(self.now)..=self.now;
            if let Some(summary) = flood.unlogged.take_if(|it| all || !recent.contains(&it.since)) {
                let draft = Draft::of("agent", agent).with("since", summary.since);
                self.record(
                    Event::Summary,
                    draft.with("counts", summary.counts).with("digest", summary.digest),
                )?;
                self.save_flood(agent, &flood)?;
            }
        }
        Ok(())
    }

    fn save_flood(&mut self, agent: &str, flood: &Flood) -> Result<()> {
        let sql = "INSERT INTO floods VALUES (?1, ?2, ?3)
                   ON CONFLICT (agent) DO UPDATE SET record = ?2, has_summary = ?3";
        let (record, has_summary) =
            (serde_json::to_string(flood)?, i64::from(flood.unlogged.is_some()));
        self.execute(sql, params![agent, &record, has_summary])
    }
}
