//! A halt stops writes in every process, for one agent or for all.

use super::codes::Question;
use crate::domain::{Actor, Code, Draft, Event, Halt, Notice};
use crate::ledger::{
    Decisions, Objection, Queries, Result, Ruling,
    db::{Row, Tx, params},
};

/// Stands in the `agent` column for all of them. No agent can have this name.
const EVERYONE: &str = "*";

impl Queries {
    pub async fn halts(&self) -> Result<Vec<Halt>> {
        self.read(|tx| tx.halts()).await
    }
}

impl Decisions {
    /// Halts one agent or all, and returns the text that the channels are sent.
    pub async fn halt(&self, agent: Option<String>, by: Actor) -> Result<Ruling<String>> {
        self.write_durably(move |tx| {
            if let Err(why) = tx.policy.may_decide(&by, None) {
                return tx.turn_away(&by, None, why).map(Err);
            }
            tx.impose_halt(agent, &by).map(Ok)
        })
        .await
    }

    /// From a terminal this takes a code. In chat, the service has vouched for the approver.
    pub async fn resume(
        &self,
        agent: Option<String>,
        by: Actor,
        code: Option<Code>,
    ) -> Result<Ruling<String>> {
        self.write_durably(move |tx| {
            if let Err(why) = tx.policy.may_decide(&by, None) {
                return tx.turn_away(&by, None, why).map(Err);
            }
            let (lifted, others): (Vec<Halt>, Vec<Halt>) =
                tx.halts()?.into_iter().partition(|it| it.agent == agent);
            let others: String =
                others.iter().map(|halt| format!(" Still in force: {halt}.")).collect();
            let Some(lifted) = lifted.first() else {
                return Ok(Err(Objection::NotHalted(others)));
            };
            let notice = Notice::Resumption { agent: agent.clone() };
            if matches!(by, Actor::Terminal(_))
                && tx.policy.needs_code(&by)
                && let Err(objection) = tx.demand_code(None, &notice, &by, code.as_ref())?
            {
                return Ok(Err(objection));
            }
            let (halted, name) = (agent.as_deref().unwrap_or(EVERYONE), tx.policy.person(&by).name);
            tx.execute("DELETE FROM halts WHERE agent = ?1", params![halted])?;
            let text = format!("{} were resumed by {name}.{others}", lifted.subject());
            tx.log_switch(Event::Resumed, agent, &by, text).map(Ok)
        })
        .await
    }
}

impl Tx<'_> {
    pub fn impose_halt(&mut self, agent: Option<String>, by: &Actor) -> Result<String> {
        let halt = Halt { agent, by: self.policy.person(by).name, at: self.now };
        self.execute(
            "INSERT INTO halts VALUES (?1, ?2, ?3)
                 ON CONFLICT (agent) DO UPDATE SET person = ?2, at = ?3",
            params![halt.agent.as_deref().unwrap_or(EVERYONE), &halt.by, halt.at],
        )?;
        let mut text =
            format!("{halt}. New writes are refused, and approved ones wait, until it is resumed.");
        let is_known = "SELECT 1 FROM intents WHERE agent = ?1 UNION ALL SELECT 1 FROM agents WHERE name = ?1 LIMIT 1";
        if halt.agent.is_some()
            && self.query_one(is_known, params![halt.agent.as_deref()])?.is_none()
        {
            text += " WARNING: no agent of this name has a key or has made a write, \
                so this may stop nothing. To halt everyone, give no name.";
        }
        self.log_switch(Event::Halted, halt.agent, by, text)
    }

    pub fn halt_on(&mut self, agent: &str) -> Result<Option<Halt>> {
        Ok(self.halts()?.into_iter().find(|halt| halt.covers(agent)))
    }

    fn halts(&mut self) -> Result<Vec<Halt>> {
        let halt = |row: &Row| {
            let agent = Some(row.string(0)?).filter(|agent| agent != EVERYONE);
            Ok(Halt { agent, by: row.string(1)?, at: row.time(2)? })
        };
        self.query("SELECT agent, person, at FROM halts ORDER BY agent", &[])?
            .iter()
            .map(halt)
            .collect()
    }

    /// Logs and announces a halt or its end. A code that was sent for one halt cannot lift the next.
    fn log_switch(
        &mut self,
        event: Event,
        agent: Option<String>,
        by: &Actor,
        text: String,
    ) -> Result<String> {
        self.record_act(by, None, event, Draft::of("agent", &agent))?;
        self.void_codes(&Question::resume(agent.as_deref()))?;
        self.withdraw(None, &Notice::Resumption { agent })?;
        self.announce(None, &Notice::News { text: text.clone() })?;
        Ok(text)
    }
}
