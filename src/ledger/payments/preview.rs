//! Questions about a call that send nothing.

use crate::domain::{Draft, Event, Finding, Preview, Repeat, Request};
use crate::ledger::{Ledger, Queries, Result, db::Tx};

/// A request, and what examining the call itself has found.
#[derive(Clone, Debug)]
pub struct Inspection {
    pub request: Request,
    pub findings: Vec<Finding>,
}

impl Ledger {
    /// Whether the provider's facts could matter. They cannot to a replay, or to a call too many.
    pub async fn needs_facts(&self, request: &Request) -> Result<bool> {
        let request = request.clone();
        self.fetch(move |tx| {
            let (calls, earlier) =
                (tx.calls_this_minute(&request.agent)?, tx.earlier(&request, None)?.0);
            let is_replay =
                matches!(tx.policy.repeat(&request, &earlier, tx.now), Repeat::Replay(_));
            Ok(!is_replay && tx.policy.limits.rate_finding(calls).is_none())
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
