//! An intent's entries as a person reads them, on its page and on its page of evidence.

use jiff::Timestamp;
use serde::Deserialize;
use serde_json::Value;

use super::intent::fact_lines;
use crate::domain::{
    Verdict, Zone,
    audit::describe::{facts_of, findings_of, particulars, short_policy, text_of},
    visible,
};

pub struct Step {
    pub seq: String,
    pub at: String,
    pub event: String,
    pub particulars: String,
    pub policy: String,
    pub facts: Vec<String>,
    /// Says what the findings are, where that is not the entry's own amount.
    pub remark: Option<String>,
    pub findings: Vec<(Verdict, String)>,
}

pub fn steps(entries: &[Value], zone: &Zone) -> Vec<Step> {
    let earlier = std::iter::once(&Value::Null).chain(entries);
    entries.iter().zip(earlier).map(|(entry, earlier)| step(entry, earlier, zone)).collect()
}

fn step(entry: &Value, earlier: &Value, zone: &Zone) -> Step {
    let at = Timestamp::deserialize(&entry["at"]).unwrap_or_default();
    let mut findings = findings_of(entry);
    // The yes that follows a lowering was shown the higher amount, whose findings stand above it.
    let lowered = text_of(&entry["amount"]).filter(|_| !earlier["lowered_from"].is_null());
    findings.retain(|_| lowered.is_none());
    Step {
        seq: text_of(&entry["seq"]).unwrap_or_default(),
        at: zone.show(at),
        event: text_of(&entry["event"]).unwrap_or_default(),
        particulars: zone.localize(&particulars(entry)),
        policy: short_policy(entry),
        facts: fact_lines(&facts_of(entry).unwrap_or_default().lines(at), zone),
        remark: lowered.map(|amount| format!("This yes is for {amount}, and no more.")),
        findings: findings
            .iter()
            .map(|it| (it.verdict, zone.localize(&visible(&it.message))))
            .collect(),
    }
}
