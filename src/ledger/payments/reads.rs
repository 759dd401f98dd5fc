//! Logs the requests that make no intent: reads, relayed requests, replays and calls of no tool.

use crate::domain::{Access, Decision, Draft, Event, Finding, Intent, Request, Verdict, sha256};
use crate::ledger::{Admission, Ledger, Result, store::Tx};

/// Permission to forward a read whose entry is committed.
pub struct ReadPass(Request);

impl ReadPass {
    /// For a read of the gateway's own, which follows a pending call. Only its ending is logged.
    pub fn for_follow_up(request: Request) -> Option<Self> {
        (request.access == Access::Read).then_some(Self(request))
    }

    pub fn request(&self) -> &Request {
        &self.0
    }
}

impl Ledger {
    /// A resource or a prompt meets no rule, but does count as a call. Returns the refusal, if any.
    pub async fn admit_relayed(
        &self,
        agent: &str,
        draft: Draft,
        params: String,
    ) -> Result<Option<Finding>> {
        let agent = agent.to_owned();
        self.write(move |tx| {
            let refusal = tx.policy.limits.rate_finding(tx.calls_this_minute(&agent)?);
            if refusal.is_none() {
                tx.count_call(&agent)?;
            } else if !tx.has_room_for(
                &agent,
                Event::Relayed,
                &sha256(params.as_bytes()),
                params.len(),
            )? {
                return Ok(refusal);
            }
            let draft =
                draft.with("agent", &agent).with("note", refusal.as_ref().map(|it| &it.message));
            tx.record(Event::Relayed, draft.attach("params", params)).map(|()| refusal)
        })
        .await
    }

    pub async fn log_unrouted(&self, agent: String, tool: String, note: String) -> Result<()> {
        self.write(move |tx| {
            if tx.has_room_for(&agent, Event::Unrouted, &sha256(tool.as_bytes()), note.len())? {
                tx.record(
                    Event::Unrouted,
                    Draft::of("agent", agent).with("tool", tool).with("note", note),
                )?;
            }
            Ok(())
        })
        .await
    }
}

impl Tx<'_> {
    /// `decision` lets the read pass, or refuses it.
    pub(super) fn log_read(&mut self, request: Request, decision: Decision) -> Result<Admission> {
        let details =
            Draft::of_call(&request.call).about(&request).attach("customer", &request.bound_to);
        if decision.verdict == Verdict::Allow {
            self.record(Event::Read, details)?;
            return Ok(Admission::Read(ReadPass(request), decision));
        }
        self.record(Event::ReadRefused, details.attach("findings", &decision.findings))?;
        Ok(Admission::Refused(decision))
    }

    pub(super) fn log_replay(&mut self, intent: Intent) -> Result<Admission> {
        if self.has_room_for(&intent.request.agent, Event::Replayed, &intent.request.hash, 0)? {
            self.record_about(&intent, Event::Replayed, Draft::of("status", intent.status()))?;
        }
        Ok(Admission::Replay(intent))
    }
}
