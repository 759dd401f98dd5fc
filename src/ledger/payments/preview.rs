//! Questions about a call that send nothing, and requests that meet no rule.

use super::intents::describe;
use crate::domain::{Draft, Event, Finding, Preview, Repeat, Request};
use crate::ledger::{Inspection, Ledger, Queries, Result};

impl Ledger {
    /// Whether the provider's facts could matter. They cannot to a replay, or to a call too many.
    pub async fn needs_facts(&self, request: &Request) -> Result<bool> {
        let request = request.clone();
        self.read(move |tx| {
            let (calls, earlier) =
                (tx.calls_this_minute(&request.agent)?, tx.earlier(&request, None)?.0);
            let is_replay =
                matches!(tx.policy.repeat(&request, &earlier, tx.now), Repeat::Replay(_));
            Ok(!is_replay && tx.policy.limits.rate_finding(calls).is_none())
        })
        .await
    }

    /// A resource or a prompt meets no rule, but does count as a call. Returns the refusal, if any.
    pub async fn admit_relayed(&self, agent: &str, draft: Draft) -> Result<Option<Finding>> {
        let agent = agent.to_owned();
        self.write(move |tx| {
            let refusal = tx.policy.limits.rate_finding(tx.calls_this_minute(&agent)?);
            if refusal.is_none() {
                tx.count_call(&agent)?;
            }
            tx.record(Event::Relayed, draft.with("note", refusal.as_ref().map(|it| &it.message)))
                .map(|()| refusal)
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
            let draft = Draft::default().attach("arguments", &request.call.arguments);
            tx.record(Event::DryRun, describe(&request, draft)).map(|()| preview)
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
