//! Keeps the health of this process's own parts, and since when each has been as it is.

use std::collections::BTreeMap;

use jiff::Timestamp;
use tokio::sync::watch;

use super::{Health, Upstream, without_child_output};
use crate::domain::{Part, PartKind, Problem, State, clipped, health::merge, visible};
use crate::ledger::{self, Queries};

const MAX_CAUSE_CHARS: usize = 400;

#[derive(Clone, Default)]
pub struct Monitor(watch::Sender<BTreeMap<(PartKind, String), Part>>);

impl Monitor {
    pub fn report(&self, kind: PartKind, name: &str, outcome: Result<(), Problem>) {
        let state = if outcome.is_ok() { State::Ok } else { State::Down };
        self.set(kind, name, state, outcome.err());
    }

    pub fn set(&self, kind: PartKind, name: &str, state: State, problem: Option<Problem>) {
        self.0.send_modify(|parts| {
            let key = (kind, name.to_owned());
            let earlier = parts.get(&key).filter(|it| it.state == state).map(|it| it.since);
            let mut part = Part::new(kind, name, state, earlier.unwrap_or_else(Timestamp::now));
            if let Some(Problem { cause, fix }) = problem {
                part = part.because(Problem::new(visible(&clipped(&cause, MAX_CAUSE_CHARS)), fix));
            }
            parts.insert(key, part);
        });
    }

    /// A child's own output stays in this process's log, since it can hold anything.
    pub fn observe(&self, upstream: &dyn Upstream) {
        let (state, problem) = match upstream.health() {
            Health::Ready => (State::Ok, None),
            Health::Starting => (State::Starting, None),
            Health::Hung => {
                let fix =
                    "it is replaced if it stays so; if that keeps happening, look at the server";
                (State::Down, Some(Problem::new("it does not answer pings", fix)))
            }
            Health::Down(cause) => {
                let fix = "it is being tried again; `countersign check` shows what it printed";
                (State::Down, Some(Problem::new(without_child_output(&cause), fix)))
            }
        };
        self.set(PartKind::Upstream, &upstream.settings().name, state, problem);
    }

    pub fn forget(&self, kind: PartKind, name: &str) {
        self.0.send_modify(|parts| drop(parts.remove(&(kind, name.to_owned()))));
    }

    pub fn part(&self, kind: PartKind, name: &str) -> Option<Part> {
        self.0.borrow().get(&(kind, name.to_owned())).cloned()
    }

    pub fn parts(&self) -> Vec<Part> {
        self.0.borrow().values().cloned().collect()
    }

    /// The health of every gateway on the ledger, with what this one has not been able to write there.
    pub async fn all_parts(&self, queries: &Queries) -> ledger::Result<Vec<Part>> {
        let (mut shared, mut own) = (queries.health().await?, self.parts());
        own.retain(|ours| {
            !shared.iter().any(|it| it.title() == ours.title() && it.state >= ours.state)
        });
        shared.retain(|it| !own.iter().any(|ours| it.title() == ours.title()));
        Ok(merge(shared.into_iter().chain(own)))
    }
}
