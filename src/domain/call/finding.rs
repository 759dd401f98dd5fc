//! Findings: what each rule, budget and safeguard had to say about a call.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::domain::values::{money::Money, parse::keywords};

const UNSURE: &str = ":unsure";

keywords! {
    /// In order of strictness.
    pub enum Verdict {
        Allow = "allow",
        Ask = "ask",
        Refuse = "refuse",
    }
}

/// Each kind with its `source` and the start of its `key`, as the ledger and the log spell them.
macro_rules! kinds {
    ($($(#[$doc:meta])* $kind:ident = $spelling:expr,)+) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub enum Kind { $($(#[$doc])* $kind,)+ }
        const SPELLINGS: &[(Kind, (&str, &str))] = &[$((Kind::$kind, $spelling)),+];
    };
}

kinds! {
    /// Something is wrong with the call itself.
    Arguments = ("arguments", "arguments"),
    /// The agent is bound to a customer, and the call is not shown to be about theirs.
    Foreign = ("customer", "customer"),
    /// No rule gives a verdict on the call.
    Unmatched = ("rule", "unmatched"),
    Rule = ("rule", ""),
    /// A rule asks for two different approvers.
    TwoPeople = ("two_people", ""),
    /// A rule asks that each yes be signed with a passkey.
    Passkey = ("passkey", ""),
    Budget = ("budget", ""),
    MoreThanIsLeft = ("facts", "left"),
    /// The provider has no such record, or the payment never arrived.
    NotPayable = ("facts", "status"),
    /// What has gone back on the payment could not be read, or the provider's records disagree.
    Unverified = ("facts", "unverified:"),
    NoAmount = ("facts", "open-ended"),
    Disputed = ("facts", "disputed"),
    /// The amount is more than the approver who signed this client in could approve.
    AboveConsent = ("consent", "consent"),
    Halt = ("halt", "halt"),
    Pin = ("pin", "pin:"),
    /// The profile wants a person for every such call.
    Profile = ("profile", "profile"),
    /// The call brings answers to an upstream's questions.
    Input = ("input", "input"),
    OverTheRate = ("rate", "rate"),
    TooManyHeld = ("rate", "held"),
    /// The call is large, and its agent has used up its room in the log.
    NoRoomInLog = ("rate", "log"),
    Breaker = ("breaker", "breaker:"),
    DeniedOnTarget = ("breaker", "denied:"),
    LoweredOnTarget = ("breaker", "lowered:"),
    HeldOnTarget = ("held_twin", "held:"),
    UnknownOnTarget = ("unknown_on_target", "unknown:"),
    HeldLookAlike = ("held_twin", "twin:"),
    /// A look-alike has paid, or may have.
    PaidLookAlike = ("paid_twin", "twin:"),
    /// An equal amount has gone back on the payment by another way than the gateway.
    OutsideLookAlike = ("paid_twin", "outside:"),
    /// A look-alike is said to have failed, without proof.
    FailedLookAlike = ("paid_twin", "failed-twin:"),
    /// Another intent under the same idempotency key has paid, or may have.
    KeyPaid = ("paid_twin", "key:"),
    /// Money has gone back on the same target, about which there are no facts.
    PaidOnTarget = ("paid_twin", "paid:"),
    /// A fact has got worse since people were last asked.
    Changed = ("facts", "changed:"),
    /// The same call has expired, and a person has had it asked again.
    AskedAgain = ("asked_again", "asked_again"),
    /// A yes does not hold in the process that would send the call.
    Grant = ("grant", "grant"),
}

/// What a finding is about.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(into = "StoredConcern", try_from = "StoredConcern")]
pub struct Concern {
    pub kind: Kind,
    /// The rule, budget, tool definition or other intent, for the kinds that name one.
    pub subject: String,
    /// The rule or budget could not be evaluated.
    pub is_unsure: bool,
}

#[derive(Serialize, Deserialize)]
struct StoredConcern {
    source: String,
    key: String,
}

impl Concern {
    /// It is the same at the re-check, even if numbers have moved or a held look-alike has paid.
    pub fn key(&self) -> String {
        let (_, (_, start)) = SPELLINGS[self.kind as usize];
        format!("{start}{}{}", self.subject, if self.is_unsure { UNSURE } else { "" })
    }
}

impl From<Concern> for StoredConcern {
    fn from(concern: Concern) -> Self {
        let (_, (source, _)) = SPELLINGS[concern.kind as usize];
        Self { source: source.to_owned(), key: concern.key() }
    }
}

impl TryFrom<StoredConcern> for Concern {
    type Error = &'static str;

    fn try_from(stored: StoredConcern) -> Result<Self, Self::Error> {
        let read = |&(kind, (source, start)): &(Kind, (&str, &str))| {
            let rest = stored.key.strip_prefix(start).filter(|_| stored.source == source)?;
            let subject = rest.trim_end_matches(UNSURE).to_owned();
            Some(Self { kind, subject, is_unsure: rest.ends_with(UNSURE) })
        };
        SPELLINGS.iter().find_map(read).ok_or("this kind of finding is not known")
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Finding {
    pub verdict: Verdict,
    #[serde(flatten)]
    pub concern: Concern,
    pub message: String,
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub compared: BTreeMap<String, String>,
    /// What the agent is told instead, where `message` is about another agent's intent.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub for_agent: Option<String>,
    /// People were asked before without being shown this, so it is now shown first.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_new: bool,
}

impl Finding {
    pub fn new(verdict: Verdict, kind: Kind, message: impl Into<String>) -> Self {
        let concern = Concern { kind, subject: String::new(), is_unsure: false };
        Self {
            verdict,
            concern,
            message: message.into(),
            compared: BTreeMap::new(),
            for_agent: None,
            is_new: false,
        }
    }

    pub fn flaw(message: String) -> Self {
        Self::new(Verdict::Refuse, Kind::Arguments, message)
    }

    pub fn about(mut self, subject: impl ToString) -> Self {
        self.concern.subject = subject.to_string();
        self
    }

    pub fn kind(&self) -> Kind {
        self.concern.kind
    }

    /// Whether many calls are held for this every day, so that one line can say it for all of them.
    pub fn is_routine(&self) -> bool {
        use Kind::*;
        !self.is_new
            && matches!(self.kind(), Rule | Budget | Unmatched | TwoPeople | Passkey | Breaker)
    }

    /// Whether it refuses a call before any rule or look-up is spent on it.
    pub fn ends_the_inquiry(&self) -> bool {
        matches!(self.kind(), Kind::Arguments | Kind::OverTheRate)
    }

    pub fn comparing(mut self, name: &str, value: impl ToString) -> Self {
        self.compared.insert(name.to_owned(), value.to_string());
        self
    }

    /// Whether it refuses an amount that is too large by itself. A wrong currency is a slip. A full
    /// budget is routine, and so is a customer who asks twice.
    pub fn refuses_the_amount(&self) -> bool {
        let money = |name: &str| self.compared.get(name)?.parse::<Money>().ok();
        let compared = money("amount").zip(money("limit"));
        self.verdict == Verdict::Refuse
            && compared.is_some_and(|(amount, most)| {
                amount.currency() == most.currency() && !amount.is_within(most)
            })
    }

    pub fn agent_message(&self) -> &str {
        self.for_agent.as_deref().unwrap_or(&self.message)
    }
}

#[derive(Clone, Debug, Serialize)]
pub struct Decision {
    pub verdict: Verdict,
    pub findings: Vec<Finding>,
}

impl Decision {
    /// The strictest finding wins. With none at all, nothing has said yes.
    pub fn from_findings(findings: Vec<Finding>) -> Self {
        let verdict = findings.iter().map(|finding| finding.verdict).max();
        Self { verdict: verdict.unwrap_or(Verdict::Refuse), findings }
    }
}

/// The findings that settled a verdict.
pub fn decisive(findings: &[Finding]) -> impl Iterator<Item = &Finding> {
    let strictest = findings.iter().map(|finding| finding.verdict).max();
    findings.iter().filter(move |finding| Some(finding.verdict) == strictest)
}

/// Whether only a signature can approve a call with these findings.
pub fn needs_passkey(findings: &[Finding]) -> bool {
    findings.iter().any(|it| it.kind() == Kind::Passkey && it.verdict == Verdict::Ask)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn findings_keep_their_released_spellings() {
        let cases = [
            ("rule", "unmatched", Kind::Unmatched, "", false),
            ("rule", "rule:0a1b", Kind::Rule, "rule:0a1b", false),
            ("budget", "budget:0a1b:unsure", Kind::Budget, "budget:0a1b", true),
            ("rate", "held", Kind::TooManyHeld, "", false),
            ("breaker", "denied:cs_1", Kind::DeniedOnTarget, "cs_1", false),
            ("held_twin", "twin:cs_1", Kind::HeldLookAlike, "cs_1", false),
            ("paid_twin", "failed-twin:cs_1", Kind::FailedLookAlike, "cs_1", false),
        ];
        for (source, key, kind, subject, is_unsure) in cases {
            let stored = json!({"verdict": "ask", "source": source, "key": key, "message": ""});
            let finding = Finding::deserialize(&stored).unwrap();
            assert_eq!(finding.concern, Concern { kind, subject: subject.into(), is_unsure });
            assert_eq!(json!(finding), stored);
        }
    }

    #[test]
    fn every_kind_reads_back_as_itself() {
        for (kind, _) in SPELLINGS {
            let finding = Finding::new(Verdict::Ask, *kind, "").about("x");
            assert_eq!(Finding::deserialize(&json!(finding)).unwrap(), finding);
        }
    }
}
