//! `policy replay` decides the recorded calls again under a draft, and reports what changes.

use std::{
    collections::{BTreeMap, HashMap},
    path::PathBuf,
};

use anyhow::Context as _;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::config::Config;
use crate::domain::{
    Account, Call, Decision, Event, Facts, Finding, Inspection, IntentId, Money, Outcome, Remark,
    Request, Status, Step, Verdict, Zone, call::finding::Kind, complete_facts, decisive,
    payment::rehearsal::Rehearse, visible,
};
use crate::inbound::cli::progress::Progress;
use crate::inbound::cli::table::{
    Column::{Text, Whole},
    Table,
};
use crate::inbound::cli::{
    Context,
    arguments::{Moment, time_on},
    terminal::{json_line, say},
};
use crate::ledger::{Ledger, ScratchDecision, ScratchLedger};

const LISTED_CHANGES: usize = 50;

#[derive(clap::Args)]
pub struct Replay {
    /// The draft gateway.toml
    draft: PathBuf,
    /// Report from this time on. Earlier calls still fill the budgets
    #[arg(long, value_name = "TIME")]
    since: Option<Moment>,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

#[derive(Default, Serialize)]
struct Report {
    days: i64,
    recorded: BTreeMap<&'static str, Tally>,
    draft: BTreeMap<&'static str, Tally>,
    changed: usize,
    /// Only the first `LISTED_CHANGES` are described.
    changes: Vec<String>,
    #[serde(skip)]
    first: Option<Timestamp>,
}

#[derive(Default, Serialize)]
struct Tally {
    calls: i64,
    money: Vec<Money>,
}

struct Run {
    ledger: Ledger,
    draft: Config,
    scratch: ScratchLedger,
    /// Maps the recorded id of a call that both policies hold to its scratch id and its outcome.
    held: HashMap<String, (IntentId, Outcome)>,
}

impl Replay {
    pub async fn run(self, context: &Context) -> anyhow::Result<()> {
        let (ledger, draft) = (context.ledger_to_read().await?, Config::load(&self.draft)?);
        let zone = ledger.policy().time_zone.clone();
        let since = time_on(&self.since, &zone)?;
        let scratch = ScratchLedger::new(&draft.policy)?;
        let mut run = Run { ledger: ledger.clone(), draft, scratch, held: HashMap::new() };
        let (mut entries, mut report) = (ledger.queries.entries(None), Report::default());
        let mut progress =
            Progress::new("Entries replayed", Some(ledger.queries.head().await?.seq));
        while let Some(entry) = entries.next().await? {
            progress.reach(entry.seq);
            let entry = entry.to_json()?;
            let at = Timestamp::deserialize(&entry["at"])?;
            let Some(recorded) = recorded_verdict(&entry) else {
                run.follow_decision(&entry, at).await?;
                continue;
            };
            let (request, decision) = run.arrive(&entry, recorded, at).await?;
            if since <= Some(at) {
                report.add(&request, at, recorded, decision.as_ref());
            }
        }
        drop(progress);
        if self.json {
            say!("{}", json_line(&report));
            return Ok(());
        }
        report.print(&zone)
    }
}

/// Returns the verdict on a call, if this entry records the call's arrival.
fn recorded_verdict(entry: &Value) -> Option<Verdict> {
    match Event::of(entry).filter(|_| entry["attached"]["arguments"].is_object())? {
        Event::Read | Event::Became(Status::Submitted) => Some(Verdict::Allow),
        Event::Became(Status::AwaitingApproval) => Some(Verdict::Ask),
        Event::ReadRefused | Event::Became(Status::Refused) => Some(Verdict::Refuse),
        _ => None,
    }
}

impl Run {
    /// Decides a recorded call under the draft. A call that is now a replay has no decision.
    async fn arrive(
        &mut self,
        entry: &Value,
        recorded: Verdict,
        at: Timestamp,
    ) -> anyhow::Result<(Request, Option<Decision>)> {
        let id = IntentId::deserialize(&entry["intent"]).ok();
        let ended = match &id {
            Some(id) => self.ledger.queries.intent(id).await?.map(|intent| intent.status()),
            None => None,
        };
        let outcome =
            if ended == Some(Status::Failed) { Outcome::Failed } else { Outcome::Confirmed };
        let unreadable = || format!("entry {} cannot be replayed", entry["seq"]);
        let inspection = self.inspection(entry).with_context(unreadable)?;
        let mut request = inspection.request.clone();
        complete_facts(&mut request, &[]);
        let arrived = self.scratch.arrive(inspection, id.clone(), outcome, at)?;
        let ScratchDecision::Decided(decision, scratch_id) = arrived else {
            return Ok((request, None));
        };
        // Nobody was asked about a call that only the draft holds, so it ends as it really did.
        if let Some(ours) = scratch_id.filter(|_| decision.verdict == Verdict::Ask) {
            match (recorded, id) {
                (Verdict::Ask, Some(id)) => drop(self.held.insert(id.to_string(), (ours, outcome))),
                (Verdict::Allow, _) => self.scratch.decide(&ours, Step::Approve, outcome, at)?,
                _ => self.scratch.decide(&ours, Step::Cancel, outcome, at)?,
            }
        }
        Ok((request, Some(decision)))
    }

    async fn follow_decision(&mut self, entry: &Value, at: Timestamp) -> anyhow::Result<()> {
        if let Some((id, _)) = entry["intent"]
            .as_str()
            .and_then(|id| self.held.get(id))
            .filter(|_| Event::Lowered.is(entry))
        {
            let amount = entry["amount"].as_str().unwrap_or_default().to_owned();
            return Ok(self.scratch.rehearse(&Rehearse::Lower(id.clone(), amount), at)?);
        }
        if let Some(agent) = entry["agent"].as_str().filter(|_| Event::BreakerCleared.is(entry)) {
            return Ok(self.scratch.rehearse(&Rehearse::ClearBreaker(agent.to_owned()), at)?);
        }
        let Some(Event::Became(status)) = Event::of(entry) else { return Ok(()) };
        let step = match status {
            Status::Submitted => Step::Approve,
            Status::Denied => Step::Deny(Remark::default()),
            Status::Cancelled | Status::Expired | Status::Refused => Step::Cancel,
            _ => return Ok(()),
        };
        match entry["intent"].as_str().and_then(|id| self.held.remove(id)) {
            Some((id, outcome)) => {
                if self.ledger.queries.intent(&id).await?.is_some_and(|it| it.looks_like_attack) {
                    self.scratch.rehearse(&Rehearse::MarkSuspicious(id.clone()), at)?;
                }
                Ok(self.scratch.decide(&id, step, outcome, at)?)
            }
            None => Ok(()),
        }
    }

    fn inspection(&self, entry: &Value) -> anyhow::Result<Inspection> {
        let text = |name: &str| entry[name].as_str().unwrap_or_default().to_owned();
        let attached = |name| &entry["attached"][name]["value"];
        let call = Call {
            input: attached("input").as_object().cloned().unwrap_or_default(),
            ..Call::new(&text("upstream"), &text("tool"), attached("arguments").clone())
        };
        let account = Account { environment: text("environment").parse()?, id: text("account") };
        let mut request = Request::new(&text("agent"), call, account);
        request.idempotency_key = Deserialize::deserialize(attached("idempotency_key"))?;
        // The recorded total already has our own refunds in it.
        request.facts = Option::<Facts>::deserialize(attached("facts"))?
            .map(|facts| Facts { refunds: None, ..facts });
        let mut findings =
            Option::<Vec<Finding>>::deserialize(attached("findings"))?.unwrap_or_default();
        findings
            .retain(|finding| matches!(finding.kind(), Kind::Arguments | Kind::Halt | Kind::Pin));
        match self.draft.upstreams.iter().find(|upstream| upstream.name == request.call.upstream) {
            Some(upstream) => findings.extend(upstream.profile.classify(&mut request)),
            None => {
                findings.push(Finding::flaw("the draft does not have this upstream".to_owned()))
            }
        }
        Ok(Inspection { request, findings })
    }
}

impl Report {
    fn add(
        &mut self,
        request: &Request,
        at: Timestamp,
        recorded: Verdict,
        decision: Option<&Decision>,
    ) {
        self.days = at.duration_since(*self.first.get_or_insert(at)).as_hours() / 24 + 1;
        let verdict = decision.map_or("replay", |decision| decision.verdict.as_str());
        self.recorded.entry(recorded.as_str()).or_default().add(request.amount);
        self.draft.entry(verdict).or_default().add(request.amount);
        if verdict == recorded.as_str() {
            return;
        }
        self.changed += 1;
        if self.changes.len() < LISTED_CHANGES {
            let finding = decision.and_then(|it| decisive(&it.findings).next());
            let why = finding.map(|it| format!(": {}", visible(&it.message))).unwrap_or_default();
            let call = request.headline();
            self.changes.push(format!("{at:.0}  {call}  {recorded} → {verdict}{why}"));
        }
    }

    fn print(&self, zone: &Zone) -> anyhow::Result<()> {
        let sides = [&self.recorded, &self.draft];
        let mut table = Table::new(&[Whole("VERDICT"), Text("RECORDED"), Text("UNDER THE DRAFT")]);
        let replay = self.draft.contains_key("replay").then_some("replay");
        for verdict in ["allow", "ask", "refuse"].into_iter().chain(replay) {
            let [recorded, draft] =
                sides.map(|side| side.get(verdict).unwrap_or(&Tally::default()).describe());
            table.row([verdict.to_owned(), recorded, draft]);
        }
        let [recorded, draft] = sides.map(|side| {
            let tenths = side.get("ask").map_or(0, |tally| tally.calls) * 10 / self.days.max(1);
            format!("{}.{}", tenths / 10, tenths % 10)
        });
        table.row(["holds a day".to_owned(), recorded, draft]);
        table.print()?;
        say!("\nDays: {}. Calls whose verdict changes: {}.", self.days, self.changed);
        for change in &self.changes {
            say!("  {}", zone.localize(change));
        }
        if self.changed > self.changes.len() {
            say!("  and {} more", self.changed - self.changes.len());
        }
        Ok(())
    }
}

impl Tally {
    fn add(&mut self, amount: Option<Money>) {
        self.calls += 1;
        let Some(amount) = amount else { return };
        match self.money.iter_mut().find_map(|sum| Some((sum.checked_add(amount)?, sum))) {
            Some((total, sum)) => *sum = total,
            None => self.money.push(amount),
        }
    }

    fn describe(&self) -> String {
        let sums: String = self.money.iter().map(|sum| format!(", {sum}")).collect();
        format!("{} calls{sums}", self.calls)
    }
}
