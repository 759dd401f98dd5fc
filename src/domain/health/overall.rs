//! Puts together what the gateways report of their parts and what the ledger knows itself.

use jiff::Timestamp;

use super::{Breaker, Part, PartKind, State, merge};
use crate::domain::{
    notices::EVENTS,
    policy::{Halt, Policy},
    values::problem::Problem,
};

pub struct Reports {
    pub now: Timestamp,
    /// The parts of each living gateway.
    pub gateways: Vec<Vec<Part>>,
    /// When any gateway was last alive.
    pub last_seen: Option<Timestamp>,
    pub failures: Vec<FailingChannel>,
    pub halts: Vec<Halt>,
    pub breakers: Vec<Breaker>,
}

/// Since when a channel has failed to take a notice, and why.
pub struct FailingChannel {
    pub channel: String,
    pub since: Timestamp,
    pub error: String,
}

pub struct Unannounced {
    pub faults: Vec<Part>,
    /// The titles of the parts that are back.
    pub returns: Vec<String>,
}

impl Unannounced {
    pub fn is_empty(&self) -> bool {
        self.faults.is_empty() && self.returns.is_empty()
    }
}

impl Reports {
    pub fn parts(&self, policy: &Policy) -> Vec<Part> {
        let mut parts = self.gateways.concat();
        let absence = self.gateways.is_empty().then(|| self.absence());
        let channels = policy.channels.iter().map(String::as_str);
        for name in channels.chain(policy.has_events.then_some(EVENTS)) {
            let mut own = vec![self.outbox(name, &parts)];
            let is_heard =
                parts.iter().any(|part| part.kind == PartKind::Socket && part.name == name);
            if !is_heard && policy.bots.iter().any(|bot| bot.as_str() == name) {
                own.push(Part::new(PartKind::Socket, name, State::Starting, self.now));
            }
            parts.extend(own.into_iter().map(|part| match &absence {
                Some(gateway) => Part { kind: part.kind, name: part.name, ..gateway.clone() },
                None => part,
            }));
        }
        parts.extend(absence);
        parts.extend(self.halts.iter().map(Part::of_halt));
        parts.extend(self.breakers.iter().map(|breaker| Part::of_breaker(breaker, &policy.limits)));
        merge(parts)
    }

    /// `told` has the titles of the faults that have been announced.
    pub fn unannounced(&self, policy: &Policy, told: &[String]) -> Unannounced {
        let mut faults = self.parts(policy);
        // A gateway that has just joined has yet to say how its parts are.
        let is_reported = faults.iter().any(|part| part.kind == PartKind::Upstream);
        let is_back = |title: &&String| {
            is_reported
                && faults.iter().all(|part| part.title() != **title || part.state == State::Ok)
        };
        let returns = told.iter().filter(is_back).cloned().collect();
        // Each gateway tells of its own trouble with the ledger, since it cannot write that there.
        faults.retain(|part| {
            part.is_to_be_announced(self.now)
                && part.kind != PartKind::Ledger
                && !told.contains(&part.title())
        });
        Unannounced { faults, returns }
    }

    fn absence(&self) -> Part {
        let problem =
            Problem::new("no gateway is running", "start the agent, or `countersign worker`");
        Part::new(PartKind::Gateway, "", State::Down, self.last_seen.unwrap_or(self.now))
            .because(problem)
    }

    fn outbox(&self, channel: &str, parts: &[Part]) -> Part {
        let Some(failure) = self.failures.iter().find(|failure| failure.channel == channel) else {
            let gateways = parts.iter().filter(|part| part.kind == PartKind::Gateway);
            let started = gateways.map(|gateway| gateway.since).min();
            return Part::new(PartKind::Outbox, channel, State::Ok, started.unwrap_or(self.now));
        };
        let table = if channel == EVENTS { "" } else { "channels." };
        let problem = Problem::new(
            format!("a notice cannot be delivered: {}", failure.error),
            format!("mend [{table}{channel}], and the waiting notices are sent by themselves"),
        );
        Part::new(PartKind::Outbox, channel, State::Down, failure.since).because(problem)
    }
}
