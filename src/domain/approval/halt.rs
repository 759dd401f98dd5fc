//! A halt stops writes in every process, for one agent or for all. Lifting one, or clearing a
//! breaker, lets money move again, and so takes what an approval takes.

use jiff::Timestamp;

use super::{
    code::{Code, Question},
    objection::{Objection, Ruling},
    person::Actor,
    vouch::{demand_approver, demand_code, turn_away},
};
use crate::domain::{
    audit::{Draft, Event},
    call::account::Environment,
    decide::{Command, decider::Decider, effect::Effect, need::Decided},
    notices::{Notice, announce},
    policy::{Halt, NotAllowed},
};

/// Halts one agent or all, and answers with the text that the channels are sent. A name that no
/// agent has is halted too, in case one starts under it, but that is reported as a failure.
pub struct ImposeHalt {
    pub agent: Option<String>,
    pub by: Actor,
    /// A halt must work for whoever is on call, even if they lack the audit key. It stops writes at
    /// once, and the next gateway that has the key logs and announces it.
    pub can_log: bool,
}

impl Command for ImposeHalt {
    type Answer = Ruling<String>;

    fn decide(&self, decider: &mut Decider) -> Decided<Self::Answer> {
        let Self { agent, by, can_log } = self;
        if let Err(objection) = demand_approver(decider, by, None) {
            return Ok(Err(objection));
        }
        let halt = if *can_log {
            impose(decider, agent.clone(), by, None)?
        } else {
            save(decider, agent.clone(), by, None, false)?
        };
        Ok(match agent.as_ref().filter(|_| halt.is_idle) {
            Some(name) => Err(Objection::no_such_agent(name, decider.snapshot.agent_names()?)),
            None => Ok(format!("{halt}. {}.", halt.effect())),
        })
    }
}

pub fn impose(
    decider: &mut Decider,
    agent: Option<String>,
    by: &Actor,
    cause: Option<String>,
) -> Decided<Halt> {
    let halt = save(decider, agent, by, cause, true)?;
    let text = format!("{halt}. {}.", halt.effect());
    log_switch(decider, Event::Halted, &halt.agent, by, &text);
    Ok(halt)
}

fn save(
    decider: &mut Decider,
    agent: Option<String>,
    by: &Actor,
    cause: Option<String>,
    is_logged: bool,
) -> Decided<Halt> {
    let known = decider.snapshot.agent_names()?;
    let is_idle = agent.as_ref().is_some_and(|name| !known.contains(name));
    let by = decider.policy.person(by).name;
    let halt = Halt { agent, by, at: decider.now, is_idle, cause, is_logged };
    decider.push(Effect::SaveHalt(halt.clone()));
    decider.push(Effect::Wake);
    Ok(halt)
}

/// Logs and announces the halts that were imposed without the audit key.
pub struct LogLateHalts;

impl Command for LogLateHalts {
    type Answer = ();

    fn decide(&self, decider: &mut Decider) -> Decided<()> {
        for halt in decider.snapshot.halts()?.iter().filter(|halt| !halt.is_logged) {
            decider.push(Effect::SaveHalt(Halt { is_logged: true, ..halt.clone() }));
            let text = format!("{halt}, without the audit key. {}.", halt.effect());
            let by = Actor::Terminal(halt.by.clone());
            log_switch(decider, Event::Halted, &halt.agent, &by, &text);
        }
        Ok(())
    }
}

/// Lifts one halt, and nothing else.
pub struct Resume {
    pub agent: Option<String>,
    /// If this is set, a halt that was imposed at another time is left in force.
    pub imposed_at: Option<Timestamp>,
    pub by: Actor,
    pub code: Option<Code>,
}

impl Command for Resume {
    type Answer = Ruling<String>;

    fn decide(&self, decider: &mut Decider) -> Decided<Self::Answer> {
        let Self { agent, imposed_at, by, code } = self;
        if let Err(objection) = demand_approver(decider, by, None) {
            return Ok(Err(objection));
        }
        let is_meant =
            |halt: &Halt| halt.agent == *agent && imposed_at.is_none_or(|at| at == halt.at);
        let (meant, others): (Vec<Halt>, Vec<Halt>) =
            decider.snapshot.halts()?.iter().cloned().partition(is_meant);
        let still = still_in_force(decider, &others, None)?;
        let Some(lifted) = meant.first() else { return Ok(Err(Objection::NotHalted(still))) };
        if let Err(objection) = vouch(decider, &Question::Resume(agent.clone()), by, code)? {
            return Ok(Err(objection));
        }
        decider.push(Effect::LiftHalt(agent.clone()));
        let name = decider.policy.person(by).name;
        let text = format!("{} were resumed by {name}.{still}", lifted.subject());
        log_switch(decider, Event::Resumed, agent, by, &text);
        Ok(Ok(text))
    }
}

/// Lets an agent's writes pass by the rules again. A halt stays in force.
pub struct ClearBreaker {
    pub agent: String,
    pub by: Actor,
    pub code: Option<Code>,
}

impl Command for ClearBreaker {
    type Answer = Ruling<String>;

    fn decide(&self, decider: &mut Decider) -> Decided<Self::Answer> {
        let Self { agent, by, code } = self;
        if let Err(objection) = demand_approver(decider, by, None) {
            return Ok(Err(objection));
        }
        let snapshot = decider.snapshot;
        let still = still_in_force(decider, snapshot.halts()?, Some(agent))?;
        let is_open = snapshot.breakers()?.iter().any(|breaker| breaker.agent == *agent);
        let Some(length) = decider.policy.limits.breaker.filter(|_| is_open) else {
            return Ok(Err(Objection::NotTripped(still)));
        };
        let question = Question::ClearBreaker(agent.clone());
        if let Err(objection) = vouch(decider, &question, by, code)? {
            return Ok(Err(objection));
        }
        let since = length.before(decider.now);
        decider.push(Effect::ClearBreaker { agent: agent.clone(), since });
        decider.record_act(by, None, Event::BreakerCleared, Draft::of("agent", agent));
        close(decider, question);
        let name = decider.policy.person(by).name;
        let text = format!("The breaker of {agent} was cleared by {name}.{still}");
        announce::news(decider, &text);
        Ok(Ok(text))
    }
}

/// From a terminal this takes a code. In chat, the service has vouched for the approver.
fn vouch(
    decider: &mut Decider,
    question: &Question,
    by: &Actor,
    code: &Option<Code>,
) -> Decided<Ruling<()>> {
    if !matches!(by, Actor::Terminal(_)) {
        return Ok(Ok(()));
    }
    if decider.policy.needs_code(by) {
        let codes = decider.snapshot.codes(question)?;
        return Ok(demand_code(decider, codes, code.as_ref(), by, None).map(drop));
    }
    // A configuration with no channel must not be a way round the code for live money.
    let accounts = &decider.snapshot.accounts()?.0;
    if accounts.iter().any(|(account, _)| account.environment == Environment::Live) {
        return Ok(Err(turn_away(decider, by, None, NotAllowed::LiveNeedsChannel)));
    }
    Ok(Ok(()))
}

/// Sentences on these halts and on every open breaker but one, each after a space.
fn still_in_force(decider: &Decider, halts: &[Halt], except: Option<&String>) -> Decided<String> {
    let mut text = String::from_iter(halts.iter().map(|halt| format!(" Still in force: {halt}.")));
    let agents = decider.snapshot.breakers()?.iter().map(|breaker| &breaker.agent);
    for agent in agents.filter(|agent| Some(*agent) != except) {
        text +=
            &format!(" The breaker of {agent} is open; `clear-breaker --agent {agent}` clears it.");
    }
    Ok(text)
}

/// Logs and announces a halt or its end. A code that was sent for one halt cannot lift the next.
fn log_switch(decider: &mut Decider, event: Event, agent: &Option<String>, by: &Actor, text: &str) {
    decider.record_act(by, None, event, Draft::of("agent", agent));
    decider.push(Effect::Wake);
    close(decider, Question::Resume(agent.clone()));
    announce::news(decider, text);
}

fn close(decider: &mut Decider, question: Question) {
    announce::withdraw(decider, None, &Notice::asking(&question));
    decider.push(Effect::VoidCodes(question));
}
