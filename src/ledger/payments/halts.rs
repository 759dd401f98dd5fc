//! A halt stops writes in every process, for one agent or for all.

use jiff::Timestamp;

use crate::domain::{
    Actor, Code, Draft, Event, Halt, Notice, Question, quoted, values::problem::nearest,
};
use crate::ledger::{
    Decisions, Objection, Queries, Result, Ruling,
    store::{Row, Tx, params},
};

/// Stands in the `agent` column for all of them. No agent can have this name.
pub const EVERYONE: &str = "*";

const LISTED_AGENTS: usize = 10;

impl Queries {
    pub async fn agent_names(&self) -> Result<Vec<String>> {
        self.fetch(|tx| tx.agent_names()).await
    }

    pub async fn halts(&self) -> Result<Vec<Halt>> {
        self.fetch(|tx| tx.halts()).await
    }
}

impl Decisions {
    /// Halts one agent or all, and returns the text that the channels are sent. A name that no agent
    /// has is halted too, in case one starts under it, but that is reported as a failure.
    pub async fn halt(&self, agent: Option<String>, by: Actor) -> Result<Ruling<String>> {
        self.write_durably(move |tx| {
            if let Err(why) = tx.policy.may_decide(&by, None) {
                return tx.turn_away(&by, None, why).map(Err);
            }
            let (text, known) = (tx.impose_halt(agent.clone(), &by, None)?, tx.agent_names()?);
            Ok(agent
                .filter(|it| !known.contains(it))
                .map_or(Ok(text), |it| Err(no_such_agent(&it, &known))))
        })
        .await
    }

    /// A halt must work for whoever is on call, even if they lack the audit key. It stops writes at
    /// once, and the next gateway that has the key logs and announces it.
    pub async fn halt_without_key(
        &self,
        agent: Option<String>,
        by: Actor,
    ) -> Result<Ruling<String>> {
        self.write_durably(move |tx| {
            tx.known.needs_no_key = true;
            let halt = tx.store_halt(agent, &by, None, false)?;
            Ok(match halt.agent.as_ref().filter(|_| halt.is_idle) {
                Some(name) => Err(no_such_agent(name, &tx.agent_names()?)),
                None => Ok(format!("{halt}. {}.", halt.effect())),
            })
        })
        .await
    }

    /// Lifts one halt, and nothing else. With `imposed_at`, a later halt is left in force.
    pub async fn resume(
        &self,
        agent: Option<String>,
        imposed_at: Option<Timestamp>,
        by: Actor,
        code: Option<Code>,
    ) -> Result<Ruling<String>> {
        self.write_durably(move |tx| {
            if let Err(why) = tx.policy.may_decide(&by, None) {
                return tx.turn_away(&by, None, why).map(Err);
            }
            let is_meant =
                |halt: &Halt| halt.agent == agent && imposed_at.is_none_or(|at| at == halt.at);
            let (lifted, others): (Vec<Halt>, Vec<Halt>) =
                tx.halts()?.into_iter().partition(is_meant);
            let still = tx.still_in_force(&others)?;
            let Some(lifted) = lifted.first() else { return Ok(Err(Objection::NotHalted(still))) };
            if let Err(objection) =
                tx.vouch(&Question::Resume(agent.clone()), &by, code.as_ref())?
            {
                return Ok(Err(objection));
            }
            let halted = agent.as_deref().unwrap_or(EVERYONE);
            tx.execute("DELETE FROM halts WHERE agent = ?1", params![halted])?;
            let name = tx.policy.person(&by).name;
            let text = format!("{} were resumed by {name}.{still}", lifted.subject());
            tx.log_switch(Event::Resumed, agent, &by, text).map(Ok)
        })
        .await
    }

    /// Lets an agent's writes pass by the rules again. A halt stays in force.
    pub async fn clear_breaker(
        &self,
        agent: String,
        by: Actor,
        code: Option<Code>,
    ) -> Result<Ruling<String>> {
        self.write_durably(move |tx| {
            if let Err(why) = tx.policy.may_decide(&by, None) {
                return tx.turn_away(&by, None, why).map(Err);
            }
            let halts = tx.halts()?;
            if tx.breakers()?.iter().all(|breaker| breaker.name != agent) {
                return Ok(Err(Objection::NotTripped(tx.still_in_force(&halts)?)));
            }
            let question = Question::ClearBreaker(agent.clone());
            if let Err(objection) = tx.vouch(&question, &by, code.as_ref())? {
                return Ok(Err(objection));
            }
            tx.clear_breaker(&agent)?;
            tx.record_act(&by, None, Event::BreakerCleared, Draft::of("agent", &agent))?;
            tx.void_codes(&question)?;
            tx.withdraw(None, &Notice::asking(&question))?;
            let (name, still) = (tx.policy.person(&by).name, tx.still_in_force(&halts)?);
            let text = format!("The breaker of {agent} was cleared by {name}.{still}");
            tx.announce(None, &Notice::News { text: text.clone() })?;
            Ok(Ok(text))
        })
        .await
    }
}

pub fn no_such_agent(name: &str, known: &[String]) -> Objection {
    let known = Vec::from_iter(known.iter().map(String::as_str));
    let hint = match nearest(name, &known) {
        Some(nearest) => format!("Did you mean {nearest}?"),
        None if known.is_empty() => "None has used this ledger yet.".to_owned(),
        None => format!("These are known: {}.", known[..known.len().min(LISTED_AGENTS)].join(", ")),
    };
    Objection::NoSuchAgent(quoted(name), hint)
}

impl Tx<'_> {
    /// From a terminal this takes a code. In chat, the service has vouched for the approver.
    fn vouch(
        &mut self,
        question: &Question,
        by: &Actor,
        code: Option<&Code>,
    ) -> Result<Ruling<()>> {
        if matches!(by, Actor::Terminal(_)) && self.policy.needs_code(by) {
            return Ok(self.demand_code(question, None, by, code)?.map(drop));
        }
        Ok(Ok(()))
    }

    /// Sentences on these halts and on every open breaker, each after a space.
    fn still_in_force(&mut self, halts: &[Halt]) -> Result<String> {
        let halts = halts.iter().map(|halt| format!(" Still in force: {halt}."));
        let breakers = self.breakers()?.into_iter().map(|breaker| {
            format!(
                " The breaker of {0} is open; `clear-breaker --agent {0}` clears it.",
                breaker.name
            )
        });
        Ok(halts.chain(breakers).collect())
    }

    pub fn log_late_halts(&mut self) -> Result<()> {
        let unlogged = self.query_texts("SELECT agent FROM halts WHERE is_logged = 0", &[])?;
        if unlogged.is_empty() {
            return Ok(());
        }
        self.execute("UPDATE halts SET is_logged = 1", &[])?;
        for halt in self.halts()? {
            if unlogged.iter().any(|agent| agent == halt.agent.as_deref().unwrap_or(EVERYONE)) {
                let text = format!("{halt}, without the audit key. {}.", halt.effect());
                self.log_switch(Event::Halted, halt.agent, &Actor::Terminal(halt.by), text)?;
            }
        }
        Ok(())
    }

    pub fn clear_breaker(&mut self, agent: &str) -> Result<()> {
        let sql = "UPDATE intents SET trips_breaker = 0 WHERE agent = ?1 AND trips_breaker = 1 AND changed_at >= ?2";
        self.execute(sql, params![agent, self.policy.limits.breaker.map(|it| it.before(self.now))])
    }

    pub fn note_agent(&mut self, name: &str) -> Result<()> {
        self.execute("INSERT INTO agent_names VALUES (?1) ON CONFLICT DO NOTHING", params![name])
    }

    pub fn agent_names(&mut self) -> Result<Vec<String>> {
        self.query_texts("SELECT name FROM agent_names ORDER BY name", &[])
    }

    pub fn impose_halt(
        &mut self,
        agent: Option<String>,
        by: &Actor,
        cause: Option<String>,
    ) -> Result<String> {
        let halt = self.store_halt(agent, by, cause, true)?;
        let text = format!("{halt}. {}.", halt.effect());
        self.log_switch(Event::Halted, halt.agent, by, text)
    }

    fn store_halt(
        &mut self,
        agent: Option<String>,
        by: &Actor,
        cause: Option<String>,
        is_logged: bool,
    ) -> Result<Halt> {
        let known = self.agent_names()?;
        let is_idle = agent.as_ref().is_some_and(|it| !known.contains(it));
        let halt = Halt { agent, by: self.policy.person(by).name, at: self.now, is_idle, cause };
        let sql =
            "INSERT INTO halts (agent, person, at, cause, is_logged) VALUES (?1, ?2, ?3, ?4, ?5)
            ON CONFLICT (agent)
            DO UPDATE SET person = ?2, at = ?3, cause = COALESCE(?4, halts.cause), is_logged = ?5";
        let agent = halt.agent.as_deref().unwrap_or(EVERYONE);
        let cause = halt.cause.as_deref();
        self.execute(sql, params![agent, &halt.by, halt.at, cause, i64::from(is_logged)])?;
        self.known.has_news = true;
        Ok(halt)
    }

    pub fn halt_on(&mut self, agent: &str) -> Result<Option<Halt>> {
        Ok(self.halts()?.into_iter().find(|halt| halt.covers(agent)))
    }

    pub fn halts(&mut self) -> Result<Vec<Halt>> {
        let halt = |row: &Row| {
            let agent = Some(row.string(0)?).filter(|agent| agent != EVERYONE);
            let is_idle = agent.is_some() && row.maybe_text(3).is_none();
            Ok(Halt {
                agent,
                by: row.string(1)?,
                at: row.time(2)?,
                is_idle,
                cause: row.string(4).ok(),
            })
        };
        let sql = "SELECT agent, person, at, name, cause FROM halts LEFT JOIN agent_names ON name = agent ORDER BY agent";
        self.query(sql, &[])?.iter().map(halt).collect()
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
        self.known.has_news = true;
        self.void_codes(&Question::Resume(agent.clone()))?;
        self.withdraw(None, &Notice::Resumption { agent })?;
        self.announce(None, &Notice::News { text: text.clone() })?;
        Ok(text)
    }
}
