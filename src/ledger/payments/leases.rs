//! Leases say which gateways are alive. The sweep ends what time, or a dead gateway, has left.

use std::{collections::BTreeMap, sync::Arc};

use jiff::Timestamp;

use crate::domain::{
    account::Account,
    audit::{Draft, Event},
    call::Request,
    intent::{Intent, Status, Step},
    notice::Notice,
    outcome::Outcome,
    parse::Period,
    profile::Reading,
};
use crate::ledger::{
    Ledger, Queries, Report, Result,
    db::{Tx, params},
};
use crate::system::random;

pub const LIVING_GATEWAYS: &str = "SELECT upstreams FROM processes WHERE lease_until > ?1";

/// One gateway process's standing in the ledger.
#[derive(Clone, Debug)]
pub struct Lease {
    pub process: String,
    pub length: Period,
    upstreams: Arc<str>,
}

impl Lease {
    pub fn new(length: Period, upstreams: &[(&str, &Account)]) -> Self {
        let process = format!("{}-{}", std::process::id(), &random::token()[..12]);
        Self { process, length, upstreams: serde_json::json!(upstreams).to_string().into() }
    }
}

impl Ledger {
    pub async fn join(&self, lease: &Lease, details: Draft) -> Result<()> {
        let lease = lease.clone();
        self.write(move |tx| {
            tx.execute("DELETE FROM processes WHERE lease_until < ?1", params![tx.now])?;
            tx.renew(&lease)?;
            tx.record(Event::GatewayStarted, details.with("process", &lease.process))
        })
        .await
    }

    /// `faults` says what is wrong with each upstream that is not ready.
    pub async fn renew(&self, lease: &Lease, faults: BTreeMap<String, String>) -> Result<()> {
        let lease = lease.clone();
        self.write(move |tx| {
            tx.renew(&lease)?;
            let faults = serde_json::to_string(&faults)?;
            tx.execute(
                "UPDATE processes SET faults = ?2 WHERE id = ?1",
                params![&lease.process, &faults],
            )?;
            tx.move_windows()
        })
        .await
    }

    pub async fn leave(&self, lease: &Lease) -> Result<()> {
        let process = lease.process.clone();
        self.write_durably(move |tx| {
            tx.execute("DELETE FROM processes WHERE id = ?1", params![&process])?;
            tx.done.renewed = None;
            tx.record(Event::GatewayStopped, Draft::default().with("process", &process))?;
            tx.sweep()
        })
        .await
    }

    /// Reminds of and expires what waits, and gives up on calls whose owner has gone quiet.
    pub async fn sweep(&self) -> Result<()> {
        if self.read(|tx| tx.overdue()).await?.is_empty() {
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
            for row in tx.query(LIVING_GATEWAYS, params![tx.now])? {
                let upstreams: Vec<(String, Account)> = row.json(0)?;
                if wanted.as_ref().is_none_or(|wanted| upstreams.contains(wanted)) {
                    return Ok(true);
                }
            }
            Ok(false)
        })
        .await
    }
}

impl Tx<'_> {
    pub fn renew(&mut self, lease: &Lease) -> Result<Timestamp> {
        let until = lease.length.after(self.now);
        if self.done.renewed.as_ref() == Some(&lease.process) {
            return Ok(until);
        }
        self.done.renewed = Some(lease.process.clone());
        self.execute(
            "INSERT INTO processes VALUES (?1, ?2, ?3, '{}')
             ON CONFLICT (id) DO UPDATE SET lease_until = ?2",
            params![&lease.process, until, &*lease.upstreams],
        )?;
        Ok(until)
    }

    fn overdue(&mut self) -> Result<Vec<Intent>> {
        let now = params![self.now];
        // Said this way round, it goes by the time and does not read every held call.
        let late = self.intents_where(
            "due_at <= ?1 AND status NOT IN ('unknown', 'pending', 'confirmed') LIMIT 32",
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
            if intent.status == Status::Submitted {
                let note = "the gateway that sent it stopped before it recorded an answer";
                let reading = Reading::new(Outcome::Unknown, Some(note.to_owned()));
                self.settle(&mut intent, Report { reading, result: None })?;
            } else if intent.is_overdue(self.now) {
                self.advance(&mut intent, Step::Expire, Draft::default())?;
            } else {
                intent.remind_at = None;
                self.save(&intent)?;
                self.announce(Some(&intent.id), &Notice::Reminder)?;
            }
        }
        Ok(())
    }
}
