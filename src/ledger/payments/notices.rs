//! Which change of an intent leads to which notice.

use crate::domain::{Access, Draft, Event, Intent, Notice, Status};
use crate::ledger::{Alerts, Result, store::Tx};

const ALERT_AFTER_TRIES: u32 = 5;

impl Alerts {
    /// `details` is the server's own text, which only the log gets.
    pub async fn raise(
        &self,
        about: Option<crate::domain::IntentId>,
        text: String,
        details: String,
    ) -> Result<()> {
        self.write_durably(move |tx| {
            let draft = Draft::of("note", &text).attach("request", details);
            match about.as_ref().map(|id| tx.intent(id)).transpose()?.flatten() {
                Some(intent) => tx.record_about(&intent, Event::Alert, draft)?,
                None => tx.record(Event::Alert, draft)?,
            }
            tx.announce(about.as_ref(), &Notice::Alert { text })
        })
        .await
    }
}

impl Tx<'_> {
    /// Tells the people who need to know that an intent has left the status `before`.
    pub fn announce_change(&mut self, intent: &Intent, before: Status) -> Result<()> {
        let (id, what, status) = (Some(&intent.id), intent.request.headline(), intent.status());
        if before != Status::Submitted && (intent.round > 0 || !before.is_waiting()) {
            self.close_decisions(intent)?;
        }
        // Nobody waits to hear of a call that passes at once.
        self.known.has_news |= intent.round > 0
            || !matches!(before, Status::Approved | Status::Submitted)
            || intent.is_unsettled();
        let is_outcome = status.is_final() || matches!(status, Status::Pending | Status::Unknown);
        if self.policy.has_events && is_outcome && intent.request.access == Access::Write {
            self.queue(crate::domain::notices::EVENTS, id, &Notice::outcome_of(intent))?;
        }
        match status {
            Status::AwaitingApproval => self.ask_about(intent)?,
            Status::Submitted => {}
            Status::Approved
                if before == Status::Submitted
                    && intent.recovery.postponed == ALERT_AFTER_TRIES =>
            {
                let why = intent.note.as_deref().unwrap_or_default();
                self.alert(intent, format!("{what} is approved, and could not be made in {ALERT_AFTER_TRIES} tries: {why}. It is tried until it expires."))?;
            }
            Status::Approved if before == Status::Submitted && intent.recovery.postponed > 1 => {}
            _ if intent.round > 0 => self.announce(id, &Notice::Update)?,
            _ if before == Status::Unknown => self.announce_to_bots(id, &Notice::Update)?,
            _ => {}
        }
        if !before.is_waiting() && intent.request.target.is_some() {
            self.refresh_holds(intent)?;
        }
        self.announce_departure(intent, before)
    }

    /// What people must hear because of the status that the intent has left.
    fn announce_departure(&mut self, intent: &Intent, before: Status) -> Result<()> {
        let (id, what, status) = (Some(&intent.id), intent.request.headline(), intent.status());
        match before {
            Status::AwaitingApproval if status != Status::Unknown => self.leave_burst(intent),
            Status::Unknown if intent.ended_by.is_none() => {
                let text =
                    format!("It is no longer unknown. {}. {}", intent.summary(), intent.effect());
                self.announce(id, &Notice::News { text })
            }
            // Its agent has probably told the customer that the money is on its way.
            Status::Pending if status == Status::Failed && intent.ended_by.is_none() => {
                let target = intent.request.target.as_ref().map(|target| format!(" on {target}"));
                let text = format!(
                    "{}{} was accepted by the provider, and has now failed. Nothing was paid, so \
                     tell the customer or make it again.",
                    intent.title(),
                    target.unwrap_or_default()
                );
                self.alert(intent, text)
            }
            Status::Failed if status.counts() && intent.request.access == Access::Write => {
                let (others, _) = self.earlier(&intent.request, id)?;
                let is_retry = |it: &&Intent| {
                    it.status().counts()
                        && it.created_at >= intent.created_at
                        && it.request.shares_amount_with(&intent.request)
                };
                let again = others.iter().find(is_retry).map_or_else(
                    || "The gateway has not made it again.".to_owned(),
                    |it| format!("{} seems to have made it a second time.", it.id),
                );
                self.log_alert(
                    intent,
                    format!(
                        "{what} was declared failed, but the provider has now accepted it. {again}"
                    ),
                )
            }
            _ if status == Status::Unknown => {
                let text = format!(
                    "The outcome of {what} is unknown. Unless the gateway can settle it, check it at the provider."
                );
                tracing::warn!(intent = %intent.id, "{text}");
                self.announce_to_others(id, &Notice::Alert { text })?;
                self.announce_to_bots(id, &Notice::Unknown)
            }
            _ => Ok(()),
        }
    }

    /// Raises an alert that no other entry of the log would explain.
    pub fn log_alert(&mut self, intent: &Intent, text: String) -> Result<()> {
        self.record_about(intent, Event::Alert, Draft::of("note", &text))?;
        self.alert(intent, text)
    }

    fn alert(&mut self, intent: &Intent, text: String) -> Result<()> {
        tracing::warn!(intent = %intent.id, "{text}");
        self.announce(Some(&intent.id), &Notice::Alert { text })
    }
}
