//! Checks each passkey's signature in a log, and that no payment which needed one lacks it.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{Event, line::Line};
use crate::domain::{
    call::Names,
    passkey::{Fingerprint, Roster, Signed},
    payment::intent::Status,
    policy::{Rule, SELFTEST_AGENT},
    values::{money::Money, text::quoted},
};

/// What was found, for the report.
#[derive(Clone, Debug, Default, Serialize)]
pub struct Tally {
    /// How many entries have a signature, and the keys that signed under each name.
    pub signatures: u64,
    pub signers: BTreeMap<String, BTreeSet<Fingerprint>>,
    /// Whether those keys were held against the auditor's own list.
    pub has_roster: bool,
    /// The largest payment in each currency that was sent with no signature.
    pub largest_unsigned: BTreeMap<&'static str, Money>,
}

#[derive(Default)]
pub struct Signatures {
    roster: Option<Roster>,
    /// The rules with a `passkey_above` and no condition, by the digest of their policy.
    rules: HashMap<String, Vec<Rule>>,
    /// For each intent that is open and has a yes: whether every yes is signed.
    is_signed: HashMap<String, bool>,
    /// Each nonce, with the intent that it was used for.
    used: HashSet<(String, String)>,
    /// The entries start in the middle of a log, so a signature may lie before them.
    is_partial: bool,
    pub tally: Tally,
}

impl Signatures {
    pub fn new(roster: Option<Roster>) -> Self {
        let tally = Tally { has_roster: roster.is_some(), ..Tally::default() };
        Self { roster, tally, ..Self::default() }
    }

    pub fn from_the_middle() -> Self {
        Self { is_partial: true, ..Self::default() }
    }

    pub fn see(&mut self, line: &Line) -> Result<(), String> {
        let (entry, event) = (&line.body, Event::of(&line.body));
        if event == Some(Event::Policy) {
            self.keep_rules(entry);
        }
        let Some((id, event)) = entry["intent"].as_str().zip(event) else { return Ok(()) };
        match event {
            Event::Became(Status::AwaitingApproval) | Event::Lowered => {
                self.is_signed.remove(id);
            }
            Event::Became(Status::Approved) | Event::FirstApproval => {
                let is_signed = self.check_signature(line, id)?;
                *self.is_signed.entry(id.to_owned()).or_insert(true) &= is_signed;
            }
            Event::Became(Status::Submitted) if self.is_signed.get(id) != Some(&true) => {
                self.check_unsigned(entry)?;
            }
            Event::Became(status) if status.is_final() => {
                self.is_signed.remove(id);
                self.check_signature(line, id)?;
            }
            _ => {}
        }
        Ok(())
    }

    fn keep_rules(&mut self, entry: &Value) {
        let policy: Value =
            serde_json::from_str(entry["text"].as_str().unwrap_or_default()).unwrap_or_default();
        let all = policy["rules"].as_array().into_iter().flatten();
        let plain = all.filter(|rule| !rule["passkey_above"].is_null() && rule["when"].is_null());
        let rules = Vec::from_iter(plain.filter_map(|rule| Rule::deserialize(rule).ok()));
        if let Some(digest) = entry["policy"].as_str().filter(|_| !rules.is_empty()) {
            self.rules.insert(digest.to_owned(), rules);
        }
    }

    /// Says whether the entry has one.
    fn check_signature(&mut self, line: &Line, id: &str) -> Result<bool, String> {
        if line.body["by"].is_null() && line.body["passkey"].is_null() {
            return Ok(false);
        }
        let mut entry = line.body.clone();
        entry["attached"] = line.attached.clone().unwrap_or_default();
        let signed = Signed::in_entry(&entry)
            .map_err(|flaw| format!("its passkey does not hold: {flaw}"))?;
        let Some((statement, key)) = signed else { return Ok(false) };
        if self.roster.iter().any(|roster| !roster.lists(&statement.approver, &key)) {
            let name = quoted(&statement.approver);
            return Err(format!(
                "it is signed by {key}, which --passkeys does not list for {name}"
            ));
        }
        if !self.used.insert((entry["passkey"]["nonce"].to_string(), id.to_owned())) {
            return Err("its signature has been used before".to_owned());
        }
        self.tally.signatures += 1;
        self.tally.signers.entry(statement.approver).or_default().insert(key);
        Ok(true)
    }

    fn check_unsigned(&mut self, entry: &Value) -> Result<(), String> {
        let amount = Money::deserialize(&entry["amount"]).ok();
        let Some(amount) = amount.filter(|_| !self.is_partial) else { return Ok(()) };
        let text = |name: &str| entry[name].as_str().unwrap_or_default();
        if text("agent") == SELFTEST_AGENT && text("environment") != "live" {
            return Ok(());
        }
        let names = Names { tool: text("tool"), operation: entry["operation"].as_str() };
        let rules = self.rules.get(text("policy")).into_iter().flatten();
        let covering =
            rules.filter(|rule| rule.scope().covers(text("upstream"), names, text("agent")));
        let of_policy =
            covering.flat_map(|rule| &rule.passkey_above).flat_map(|limit| limit.amounts());
        let of_roster = self.roster.as_ref().map_or(&[][..], |roster| &roster.passkey_above);
        let currency = amount.currency();
        if !of_roster.is_empty() && of_roster.iter().all(|most| most.currency() != currency) {
            return Err(format!(
                "it sends {amount} with no passkey's signature, and the passkey_above in --passkeys \
                 has no amount in {currency}; add one"
            ));
        }
        let is_exceeded =
            |most: &&Money| most.currency() == amount.currency() && !amount.is_within(**most);
        if let Some(most) = of_policy.chain(of_roster).find(is_exceeded) {
            return Err(format!(
                "it sends {amount} with no passkey's signature, and one is needed above {most}"
            ));
        }
        let largest = self.tally.largest_unsigned.entry(amount.currency().code()).or_insert(amount);
        if !amount.is_within(*largest) {
            *largest = amount;
        }
        Ok(())
    }
}
