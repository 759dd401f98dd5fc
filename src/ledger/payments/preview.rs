//! Questions about a call that send nothing.

use crate::domain::{Draft, Event, Finding, Preview, Repeat, Request};
use crate::ledger::{Ledger, Queries, Result, store::Tx};

/// A request, and what examining the call itself has found.
#[derive(Clone, Debug)]
pub struct Inspection {
    pub request: Request,
    pub findings: Vec<Finding>,
}

/// What can be said of a call before the provider is asked about it.
pub struct Outlook {
    pub is_replay: bool,
    /// How many more calls its agent may make this minute, or the refusal if that is none.
    pub room: std::result::Result<i64, Finding>,
}

impl Ledger {
    pub async fn outlook(&self, request: &Request) -> Result<Outlook> {
        let request = request.clone();
        self.fetch(move |tx| {
            let calls = tx.calls_this_minute(&request.agent)?;
            let (earlier, _) = tx.earlier(&request, None)?;
            let repeat = tx.policy.repeat(&request, &earlier, tx.now);
            let limits = &tx.policy.limits;
            let room = limits.calls_per_minute.map_or(i64::MAX, |most| i64::from(most.0) - calls);
            let room = limits.rate_finding(calls).map_or(Ok(room), Err);
            Ok(Outlook { is_replay: matches!(repeat, Repeat::Replay(_)), room })
        })
        .await
    }

    /// Decides without acting. The question is logged, since it probes the rules.
    pub async fn dry_run(
        &self,
        Inspection { mut request, findings }: Inspection,
    ) -> Result<Preview> {
        self.write(move |tx| {
            let preview = tx.preview(&mut request, findings)?;
            tx.count_unless_limited(&request.agent, &preview)?;
            if tx.has_room_for(&request.agent, Event::DryRun, &request.hash, request.call.size())? {
                let draft = Draft::default().attach("arguments", &request.call.arguments);
                tx.record(Event::DryRun, draft.about(&request))?;
            }
            Ok(preview)
        })
        .await
    }
}

impl Queries {
    /// Decides for an operator, without acting or logging. The request comes back priced.
    pub async fn explain(&self, inspection: Inspection) -> Result<(Request, Preview)> {
        let Inspection { mut request, findings } = inspection;
        self.read(move |tx| tx.preview(&mut request, findings).map(|preview| (request, preview)))
            .await
    }
}

impl Tx<'_> {
    pub fn preview(&mut self, request: &mut Request, findings: Vec<Finding>) -> Result<Preview> {
        let history = self.history(request, None)?;
        Ok(self.policy.admit(request, findings, &history, self.now))
    }
}
