//! The passkeys that an auditor was handed by another way than the log.

use std::str::FromStr;

use super::key::Fingerprint;
use crate::domain::values::{money::Money, problem::Problem};

const THRESHOLD: &str = "passkey_above";
const PUNCTUATION: [char; 7] = [',', ';', '=', '[', ']', '"', '\''];

#[derive(Clone, Debug, Default)]
pub struct Roster {
    /// A key with no name may sign for any approver.
    keys: Vec<(Option<String>, Fingerprint)>,
    /// Above these amounts, every payment must have been signed.
    pub passkey_above: Vec<Money>,
}

impl Roster {
    pub fn lists(&self, approver: &str, key: &Fingerprint) -> bool {
        let is_theirs = |name: &String| name.to_lowercase() == approver.to_lowercase();
        self.keys.iter().any(|(name, listed)| listed == key && name.iter().all(is_theirs))
    }

    fn add_line(&mut self, line: &str) -> Result<(), Problem> {
        let plain = line.replace(PUNCTUATION, " ").to_lowercase();
        if let Some(rest) = line.to_lowercase().strip_prefix(THRESHOLD) {
            let rest = rest.replace(['=', '[', ']', '"'], " ");
            for amount in rest.split(", ") {
                self.passkey_above.push(amount.trim().parse()?);
            }
            return Ok(());
        }
        let is_key = |word: &&str| word.starts_with("sha256:") || word.len() == 64;
        let (keys, name): (Vec<_>, Vec<_>) = plain.split_whitespace().partition(is_key);
        if keys.is_empty() {
            let fix = "write a name and a fingerprint, as in \"support-lead sha256:…\", or passkey_above and amounts";
            return Err(Problem::new("it has no fingerprint", fix));
        }
        let name = name.join(" ").trim_end_matches(':').to_owned();
        let name = Some(name).filter(|name| !["", "passkeys"].contains(&name.as_str()));
        for key in keys {
            self.keys.push((name.clone(), key.parse()?));
        }
        Ok(())
    }
}

impl FromStr for Roster {
    type Err = Problem;

    fn from_str(text: &str) -> Result<Self, Problem> {
        let mut roster = Self::default();
        for (number, line) in (1..).zip(text.lines()) {
            let line = line.split('#').next().unwrap_or_default().trim();
            if !line.trim_matches(PUNCTUATION).is_empty() {
                let at_line =
                    |it: Problem| Problem::new(format!("line {number}: {}", it.cause), it.fix);
                roster.add_line(line).map_err(at_line)?;
            }
        }
        if roster.keys.is_empty() {
            return Err(Problem::new("it lists no passkey", "give each fingerprint a line"));
        }
        Ok(roster)
    }
}
