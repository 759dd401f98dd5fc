//! Keeps what approvers are shown of a waiting call complete and current.

use crate::domain::{
    Draft, Event, Facts, Intent, IntentId, Notice, Period, Question, Shown, Status,
    approval::set::MAX_MEMBERS,
};
use crate::ledger::{
    Decisions, Queries, Result,
    store::{Tx, params},
};

const RECENT_REFUNDS: Period = Period::hours(90 * 24);
/// Like calls that arrive within this time of each other are a burst.
const BURST_WINDOW: Period = Period::seconds(600);
/// A burst is looked for among this many of the calls that wait.
const MAX_WAITING: i64 = 1000;

impl Queries {
    /// The oldest calls of a burst that still wait, as many as one set can have.
    pub async fn burst(&self, key: &str) -> Result<Vec<Intent>> {
        let key = key.to_owned();
        self.read(move |tx| Ok(tx.burst(&key)?.into_iter().take(MAX_MEMBERS).collect())).await
    }
}

impl Decisions {
    /// Gives a call that still waits the provider's latest facts.
    pub async fn take_fresh_facts(&self, id: IntentId, facts: Facts) -> Result<()> {
        self.write(move |tx| {
            let waiting =
                tx.current_intent(&id)?.filter(|it| it.status() == Status::AwaitingApproval);
            waiting.map_or(Ok(()), |held| tx.refresh_hold(held, Some(facts)))
        })
        .await
    }
}

impl Tx<'_> {
    /// Adds the facts that only a person needs.
    pub fn prepare_to_hold(&mut self, intent: &mut Intent) -> Result<()> {
        let (request, mut others) = (&mut intent.request, Vec::new());
        if let Some(customer) = request.customer() {
            let clause = "customer = ?1 AND tool = ?2 AND environment = ?3 AND counted_at > ?4 ORDER BY seq DESC LIMIT 5";
            let values = params![
                customer,
                &request.call.tool,
                request.account.environment.as_str(),
                RECENT_REFUNDS.before(self.now)
            ];
            others = self.abridged_where(clause, values)?;
        }
        if let Some(facts) = &mut request.facts {
            facts.recent = others
                .iter()
                .filter_map(|it| Some((it.request.amount?, it.claim.as_ref()?.at)))
                .collect();
            facts.as_of = facts.as_of.or(Some(self.now));
        }
        Ok(())
    }

    /// Brings the calls that wait on the target of one that has been sent up to date.
    pub fn refresh_holds(&mut self, sent: &Intent) -> Result<()> {
        let held = self.held_on_target_of(&sent.id)?;
        held.into_iter().try_for_each(|held| self.refresh_hold(held, None))
    }

    /// If anything has got worse, people are asked afresh and the old codes are out of date.
    fn refresh_hold(&mut self, mut held: Intent, fresh: Option<Facts>) -> Result<()> {
        let before = Shown::of(&held);
        if let Some((mut fresh, old)) = fresh.zip(before.facts.as_ref()) {
            fresh.recall(old);
            held.request.facts = Some(fresh);
        }
        let history = self.history(&held.request, Some(&held.id))?;
        let is_worse = self.policy.refresh(&mut held, &before, &history, self.now);
        self.prepare_to_hold(&mut held)?;
        if is_worse {
            let details = Draft::default()
                .attach("findings", &held.findings)
                .attach("facts", &held.request.facts);
            self.record_about(&held, Event::Became(Status::AwaitingApproval), details)?;
            self.spend_codes(&Question::Approve(held.id.clone()))?;
            self.announce(Some(&held.id), &Notice::Approval)?;
        }
        self.save(&held)
    }

    pub fn held_on_target_of(&mut self, id: &IntentId) -> Result<Vec<Intent>> {
        let clause =
            "target = (SELECT target FROM intents WHERE id = ?1) AND status = 'awaiting_approval'";
        self.about(&[Some(Status::AwaitingApproval.as_str())], |tx| {
            tx.intents_where(clause, params![id])
        })
    }

    /// Tells people that a call waits. In chat, a burst's later calls share one message.
    pub fn ask_about(&mut self, intent: &Intent) -> Result<()> {
        let (id, mut burst) = (Some(&intent.id), None);
        if let Some(key) = self.policy.burst_of(intent).filter(|_| !self.policy.bots.is_empty()) {
            let (alike, since) = (self.burst(&key)?, BURST_WINDOW.before(self.now));
            let recent = alike.iter().filter(|it| {
                it.id == intent.id || it.approvals.last().map_or(it.changed_at, |it| it.at) >= since
            });
            let beyond = recent.count().saturating_sub(self.policy.approval.group_after as usize);
            if beyond == 1 {
                // Only a new message makes a phone ring.
                self.execute("DELETE FROM chat_cards WHERE intent = ?1", params![&key])?;
            }
            burst = (beyond > 0).then_some(Notice::Burst { key });
        }
        let Some(burst) = burst else { return self.announce(id, &Notice::Approval) };
        self.announce_to_others(id, &Notice::Approval)?;
        self.announce_to_bots(None, &burst)
    }

    /// Has the message of the burst that an intent was in rewritten, if there is one.
    pub fn leave_burst(&mut self, waited: &Intent) -> Result<()> {
        let mut before = waited.clone();
        before.approvals.truncate(before.approvals.len().saturating_sub(1));
        let Some(key) = self.policy.burst_of(&before).filter(|_| !self.policy.bots.is_empty())
        else {
            return Ok(());
        };
        if self
            .query_one("SELECT 1 FROM chat_cards WHERE intent = ?1 LIMIT 1", params![&key])?
            .is_some()
        {
            self.announce_to_bots(None, &Notice::Burst { key })?;
        }
        Ok(())
    }

    /// In chat, the oldest call of a burst is reminded of for all of them.
    pub fn remind_of(&mut self, intent: &Intent) -> Result<()> {
        let alike = self
            .policy
            .burst_of(intent)
            .map(|key| self.burst(&key))
            .transpose()?
            .unwrap_or_default();
        if alike.len() > self.policy.approval.group_after as usize && alike[0].id != intent.id {
            return self.announce_to_others(Some(&intent.id), &Notice::Reminder);
        }
        self.announce(Some(&intent.id), &Notice::Reminder)
    }

    pub fn burst(&mut self, key: &str) -> Result<Vec<Intent>> {
        let mut waiting = self.abridged_where(
            "status = 'awaiting_approval' ORDER BY seq LIMIT ?1",
            params![MAX_WAITING],
        )?;
        waiting.retain(|it| {
            self.policy.burst_of(it).as_deref() == Some(key) && !it.is_overdue(self.now)
        });
        Ok(waiting)
    }
}
