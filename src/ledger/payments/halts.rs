//! A halt stops writes in every process, for one agent or for all.

use crate::domain::Question;
use crate::domain::{Actor, Code, Draft, Event, Halt, Notice, problem::nearest, quoted};
use crate::ledger::{
    Decisions, Objection, Queries, Result, Ruling,
    db::{Row, Tx, params},
};

/// Stands in the `agent` column for all of them. No agent can have this name.
const EVERYONE: &str = "*";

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

    /// Lifts a halt, and clears the agent's breaker.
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
            let (cleared, tripped): (Vec<_>, Vec<_>) = tx
                .breakers()?
                .into_iter()
                .map(|it| it.name)
                .partition(|it| Some(it) == agent.as_ref());
            if lifted.is_empty() && cleared.is_empty() {
                let tripped: String = tripped
                    .iter()
                    .map(|it| {
                        format!(" The breaker of {it} is open; `resume --agent {it}` clears it.")
                    })
                    .collect();
                return Ok(Err(Objection::NotHalted(others + &tripped)));
            }
            let question = Question::Resume(agent.clone());
            if matches!(by, Actor::Terminal(_))
                && tx.policy.needs_code(&by)
                && let Err(objection) = tx.demand_code(&question, None, &by, code.as_ref())?
            {
                return Ok(Err(objection));
            }
            let (halted, name) = (agent.as_deref().unwrap_or(EVERYONE), tx.policy.person(&by).name);
            tx.execute("DELETE FROM halts WHERE agent = ?1", params![halted])?;
            agent.iter().try_for_each(|agent| tx.clear_breaker(agent))?;
            let text = match lifted.first() {
                Some(lifted) => format!("{} were resumed by {name}.{others}", lifted.subject()),
                None => format!("The breaker of {halted} was cleared by {name}.{others}"),
            };
            tx.log_switch(Event::Resumed, agent, &by, text).map(Ok)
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
    pub fn clear_breaker(&mut self, agent: &str) -> Result<()> {
        let sql = "UPDATE intents SET trips_breaker = 0 WHERE agent = ?1 AND trips_breaker = 1 AND changed_at >= ?2";
        self.execute(sql, params![agent, self.policy.limits.breaker.map(|it| it.before(self.now))])
    }

    pub fn note_agent(&mut self, name: &str) -> Result<()> {
        self.execute("INSERT INTO agent_names VALUES (?1) ON CONFLICT DO NOTHING", params![name])
    }

    fn agent_names(&mut self) -> Result<Vec<String>> {
        self.query_texts("SELECT name FROM agent_names ORDER BY name", &[])
    }

    pub fn impose_halt(
        &mut self,
        agent: Option<String>,
        by: &Actor,
        cause: Option<String>,
    ) -> Result<String> {
        let known = self.agent_names()?;
        let is_idle = agent.as_ref().is_some_and(|it| !known.contains(it));
        let halt = Halt { agent, by: self.policy.person(by).name, at: self.now, is_idle, cause };
        self.execute(
            "INSERT INTO halts (agent, person, at, cause) VALUES (?1, ?2, ?3, ?4) ON CONFLICT (agent)
                 DO UPDATE SET person = ?2, at = ?3, cause = COALESCE(?4, halts.cause)",
            params![halt.agent.as_deref().unwrap_or(EVERYONE), &halt.by, halt.at, halt.cause.as_deref()],
        )?;
        let text = format!("{halt}. {}.", halt.effect());
        self.log_switch(Event::Halted, halt.agent, by, text)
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
