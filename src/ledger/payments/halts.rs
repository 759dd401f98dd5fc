//! A halt stops writes in every process, for one agent or for all.

use super::codes::Question;
use crate::domain::{Actor, Code, Draft, Event, Halt, Notice};
use crate::ledger::{
    Decisions, Objection, Queries, Result,
    db::{Tx, params},
};

/// Stands in the `agent` column for all of them. No agent can have this name.
const EVERYONE: &str = "*";

impl Queries {
    pub async fn halts(&self) -> Result<Vec<Halt>> {
        self.read(|tx| tx.halts()).await
    }
}

impl Decisions {
    /// Returns what the channels are told.
    pub async fn halt(
        &self,
        agent: Option<String>,
        by: Actor,
    ) -> Result<std::result::Result<String, Objection>> {
        self.write_durably(move |tx| {
            if let Err(not_allowed) = tx.policy.may_decide(&by, None) {
                return tx.turn_away(&by, None, not_allowed).map(Err);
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
    ) -> Result<std::result::Result<String, Objection>> {
        self.write_durably(move |tx| {
            if let Err(not_allowed) = tx.policy.may_decide(&by, None) {
                return tx.turn_away(&by, None, not_allowed).map(Err);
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
            tx.execute(
                "DELETE FROM halts WHERE agent = ?1",
                params![agent.as_deref().unwrap_or(EVERYONE)],
            )?;
            let text = format!(
                "{} were resumed by {}.{others}",
                lifted.subject(),
                tx.policy.person(&by).name
            );
            tx.switched(Event::Resumed, agent, &by, text).map(Ok)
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
        self.switched(Event::Halted, halt.agent, by, text)
    }

    pub fn halt_on(&mut self, agent: &str) -> Result<Option<Halt>> {
        Ok(self.halts()?.into_iter().find(|halt| halt.covers(agent)))
    }

    fn halts(&mut self) -> Result<Vec<Halt>> {
        let rows = self.query("SELECT agent, person, at FROM halts ORDER BY agent", &[])?;
        rows.iter()
            .map(|row| {
                let agent = Some(row.text(0)?.to_owned()).filter(|agent| agent != EVERYONE);
                Ok(Halt { agent, by: row.text(1)?.to_owned(), at: row.time(2)? })
            })
            .collect()
    }

    /// A code that was sent for one halt cannot lift the next.
    fn switched(
        &mut self,
        event: Event,
        agent: Option<String>,
        by: &Actor,
        text: String,
    ) -> Result<String> {
        self.record_act(by, None, event, Draft::default().with("agent", &agent))?;
        self.void_codes(&Question::resume(agent.as_deref()))?;
        self.withdraw(None, &Notice::Resumption { agent })?;
        self.announce(None, &Notice::News { text: text.clone() })?;
        Ok(text)
    }
}
