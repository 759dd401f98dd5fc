//! Leases say which gateways are alive. The sweep ends what time, or a dead gateway, has left.

use std::sync::Arc;

use jiff::Timestamp;

use crate::domain::{
    Account, Delivery, Draft, Event, Intent, Period, Profile, Report, Request, Status, Step,
};
use crate::ledger::{
    Ledger, Queries, Result,
    store::{CLOCK_SKEW, Mode, Tx, params},
};
use crate::system::random;

pub const LIVING_GATEWAYS: &str = "SELECT upstreams FROM processes WHERE lease_until > ?1";

const HAS_WORK: &str = "SELECT 1 WHERE (SELECT MIN(due_at) FROM intents WHERE due_at IS NOT NULL) <= ?1
    OR EXISTS (SELECT 1 FROM intents WHERE status = 'approved')
    OR EXISTS (SELECT 1 FROM intents WHERE status = 'submitted' AND owner NOT IN (SELECT id FROM processes WHERE lease_until > ?1))
    OR EXISTS (SELECT 1 FROM outbox WHERE due_at <= ?1 OR due_at - wait > ?2)";

/// A gateway process's promise to show, within this length of time, that it is still alive.
#[derive(Clone, Debug)]
pub struct Lease {
    pub process: String,
    pub length: Period,
    upstreams: Arc<[(String, Account)]>,
}

impl Lease {
    pub fn new(length: Period, upstreams: Vec<(String, Account)>) -> Self {
        let process = format!("{}-{}", std::process::id(), &random::token()[..12]);
        Self { process, length, upstreams: upstreams.into() }
    }
}

impl Ledger {
    /// `agent` is the one whom this gateway serves without a key, if there is one.
    pub async fn join(&self, lease: &Lease, agent: Option<String>, details: Draft) -> Result<()> {
        let lease = lease.clone();
        self.write(move |tx| {
            tx.execute("DELETE FROM processes WHERE lease_until < ?1", params![tx.now])?;
            tx.renew(&lease)?;
            agent.iter().try_for_each(|name| tx.note_agent(name))?;
            lease.upstreams.iter().try_for_each(|(_, account)| tx.note_account(account, ""))?;
            tx.record(Event::GatewayStarted, details.with("process", &lease.process))
        })
        .await
    }

    pub async fn renew(&self, lease: &Lease) -> Result<()> {
        fn upkeep(tx: &mut Tx, lease: &Lease) -> Result<()> {
            tx.renew(lease)?;
            tx.log_summaries(false)?;
            tx.log_late_halts()?;
            tx.end_orphaned_grants()?;
            tx.forget_expired_keys()?;
            tx.forget_old_calls()?;
            tx.move_windows()
        }
        self.step(Mode::Write, lease.clone(), upkeep, |tx, lease| upkeep(tx, &lease)).await
    }

    /// Whether any background job has something to do. While none has, this is the only poll.
    pub async fn has_work(&self) -> Result<bool> {
        self.fetch(|tx| {
            Ok(tx.query_one(HAS_WORK, params![tx.now, CLOCK_SKEW.after(tx.now)])?.is_some())
        })
        .await
    }

    pub async fn leave(&self, lease: &Lease) -> Result<()> {
        let process = lease.process.clone();
        self.write_durably(move |tx| {
            let sql = "UPDATE processes SET lease_until = 0, seen_at = ?2 WHERE id = ?1";
            tx.execute(sql, params![&process, tx.now])?;
            tx.known.renewed = None;
            tx.log_summaries(true)?;
            tx.record(Event::GatewayStopped, Draft::of("process", &process))?;
            tx.sweep()
        })
        .await
    }

    /// Reminds of and expires what waits, and gives up on calls whose owner has gone quiet.
    pub async fn sweep(&self) -> Result<()> {
        if self.fetch(|tx| tx.overdue()).await?.is_empty() {
            return Ok(());
        }
        self.write_durably(|tx| tx.sweep()).await
    }
}

impl Queries {
    /// Whether a living gateway could run this request, or, with none, whether any is alive.
    pub async fn has_gateway_for(&self, request: Option<&Request>) -> Result<bool> {
        let wanted =
            request.map(|request| (request.call.upstream.clone(), request.account.clone()));
        self.read(move |tx| {
            let served = tx.served_upstreams()?;
            let Some((upstream, account)) = wanted else { return Ok(!served.is_empty()) };
            let merchants = tx.merchants(&account)?;
            Ok(served.iter().any(|it| it.0 == upstream && merchants.may_be_same(&it.1, &account)))
        })
        .await
    }
}

impl Tx<'_> {
    pub fn renew(&mut self, lease: &Lease) -> Result<Timestamp> {
        let until = lease.length.after(self.now);
        if self.known.renewed.as_ref() == Some(&lease.process) {
            return Ok(until);
        }
        self.known.renewed = Some(lease.process.clone());
        self.execute(
            "INSERT INTO processes VALUES (?1, ?2, ?3, '[]', ?4) ON CONFLICT (id) DO UPDATE SET lease_until = ?2, seen_at = ?4",
            params![&lease.process, until, &serde_json::to_string(&lease.upstreams)?, self.now],
        )?;
        Ok(until)
    }

    /// The upstreams of all living gateways.
    pub fn served_upstreams(&mut self) -> Result<Vec<(String, Account)>> {
        let rows = self.query(LIVING_GATEWAYS, params![self.now])?;
        Ok(rows.iter().map(|row| row.json(0)).collect::<Result<Vec<Vec<_>>>>()?.concat())
    }

    fn overdue(&mut self) -> Result<Vec<Intent>> {
        let now = params![self.now];
        // `NOT IN` makes the database use the index on time, and not read every held call.
        let late = self.intents_where(
            "due_at <= ?1 AND status NOT IN ('unknown', 'pending', 'failed', 'confirmed') LIMIT 32",
            now,
        )?;
        let orphaned = self.intents_where(
            "status = 'submitted' AND due_at > ?1
             AND owner NOT IN (SELECT id FROM processes WHERE lease_until > ?1) LIMIT 32",
            now,
        )?;
        Ok([late, orphaned].concat())
    }

    pub fn sweep(&mut self) -> Result<()> {
        for mut intent in self.overdue()? {
            if intent.status() == Status::Submitted {
                let note = "the gateway that sent it stopped before it recorded an answer";
                let lost = Delivery::Lost(note.to_owned());
                let report = Report::of_delivery(&intent.request, &Profile::default(), lost);
                self.settle(&mut intent, report)?;
            } else if intent.is_overdue(self.now) {
                self.apply(&mut intent, Step::Expire, Draft::default())?;
            } else {
                intent.remind_at = None;
                self.save(&intent)?;
                self.remind_of(&intent)?;
            }
        }
        Ok(())
    }
}
