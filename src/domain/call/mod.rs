//! A tool call, its hash, and what the gateway has worked out about it.

pub mod account;
pub mod facts;
pub mod finding;
pub mod outcome;
pub mod owner;
pub mod pin;
pub mod profile;

use std::borrow::Cow;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use self::{
    account::{Account, Environment},
    facts::{Facts, NO_FACTS},
};
use crate::domain::{
    approval::person::Actor,
    values::{
        digest::sha256,
        json::{self, Object},
        money::Money,
        parse::keywords,
    },
};

const MAX_ARGUMENT_BYTES: usize = 1 << 20;
const MAX_ARGUMENT_LEVELS: usize = 64;

/// Exactly what is sent upstream.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Call {
    pub upstream: String,
    pub tool: String,
    pub arguments: Value,
    /// The agent's answers to an upstream's questions. They can change what the call does.
    #[serde(default, skip_serializing_if = "Object::is_empty")]
    pub input: Object,
    /// What the gateway's own configuration makes of the arguments, such as a payee's address.
    #[serde(default, skip_serializing_if = "Object::is_empty")]
    pub resolved: Object,
}

impl Call {
    pub fn new(upstream: &str, tool: &str, arguments: Value) -> Self {
        Self {
            upstream: upstream.to_owned(),
            tool: tool.to_owned(),
            arguments,
            input: Object::new(),
            resolved: Object::new(),
        }
    }

    /// All that a person must see of it, apart from its names.
    pub fn contents(&self) -> Cow<'_, Value> {
        let extras = [("input", &self.input), ("resolved", &self.resolved)]
            .into_iter()
            .filter(|(_, it)| !it.is_empty());
        let mut contents: Object =
            extras.map(|(name, it)| (name.to_owned(), it.clone().into())).collect();
        if contents.is_empty() {
            return Cow::Borrowed(&self.arguments);
        }
        contents.insert("arguments".to_owned(), self.arguments.clone());
        Cow::Owned(contents.into())
    }

    pub fn hash(&self) -> String {
        sha256(json::canonical(&self.to_json()).as_bytes())
    }

    /// The first field in which `other` differs.
    pub fn differing_field(&self, other: &Self) -> Option<String> {
        if self.tool != other.tool {
            return Some("tool".to_owned());
        }
        let path = json::first_difference(&self.to_json(), &other.to_json())?;
        Some(path.join(".").trim_start_matches("arguments.").to_owned())
    }

    /// Why the arguments are too much to examine or store, if they are.
    pub fn excess(&self) -> Option<String> {
        if let Some(hazard) = json::hazard(&self.contents(), MAX_ARGUMENT_LEVELS) {
            return Some(format!(
                "the arguments are {hazard}; send plain JSON of at most {MAX_ARGUMENT_LEVELS} levels"
            ));
        }
        let size = self.size();
        (size > MAX_ARGUMENT_BYTES)
            .then(|| format!("the arguments take {size} bytes; the limit is 1 MiB"))
    }

    pub fn size(&self) -> usize {
        serde_json::to_string(&self.contents()).map_or(usize::MAX, |text| text.len())
    }

    fn to_json(&self) -> Value {
        json!(self)
    }
}

keywords! {
    pub enum Access {
        Read = "read",
        Write = "write",
    }
}

keywords! {
    pub enum PaymentKind {
        Refund = "refund",
        Payout = "payout",
        Card = "card",
        Dispute = "dispute",
        /// Money that comes in.
        Received = "received",
        Other = "other",
    }
}

/// The names by which a rule or a budget can pick a call out.
#[derive(Clone, Copy)]
pub struct Names<'a> {
    pub tool: &'a str,
    pub operation: Option<&'a str>,
}

impl<'a> Names<'a> {
    pub fn payment_kind(self) -> PaymentKind {
        let names = Vec::from_iter(self.each().map(str::to_lowercase));
        let named =
            |words: &[&str]| names.iter().any(|name| words.iter().any(|word| name.contains(word)));
        match () {
            () if named(&["request_card"]) => PaymentKind::Card,
            () if named(&["refund"]) => PaymentKind::Refund,
            () if named(&["dispute"]) => PaymentKind::Dispute,
            () if named(&["payout", "send_payment", "send_money", "transfer"]) => {
                PaymentKind::Payout
            }
            () if named(&["pay_order", "capture_order", "capture_payment"]) => {
                PaymentKind::Received
            }
            () => PaymentKind::Other,
        }
    }

    pub fn each(self) -> impl Iterator<Item = &'a str> {
        std::iter::once(self.tool).chain(self.operation)
    }
}

/// A call with everything that a decision needs to know about it.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Request {
    pub agent: String,
    pub call: Call,
    pub hash: String,
    #[serde(rename = "realm")]
    pub account: Account,
    /// The name that the profile gives this kind of call, where one tool does many things.
    pub operation: Option<String>,
    /// The digest of the tool's definition, if the upstream's tools are pinned.
    pub definition: Option<String>,
    pub access: Access,
    /// What the call acts on, such as a capture's id.
    pub target: Option<String>,
    /// Whether calls like this have an amount, even if this one leaves it out.
    pub moves_money: bool,
    pub can_state_amount: bool,
    pub amount: Option<Money>,
    /// Whether `amount` comes from the facts, because the call states none.
    pub is_priced: bool,
    /// The call states an amount in its payment's currency, and the facts have not said which that is.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub lacks_currency: bool,
    /// `None` for a tool about which nothing is ever looked up.
    pub facts: Option<Facts>,
    pub idempotency_key: Option<String>,
    /// The agent's own words for the approver.
    pub reason: Option<String>,
    /// The agent's own name for the ticket that the call is for.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub reference: Option<String>,
    /// What the agent asked for, if a person has lowered the amount since.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub original: Option<Original>,
    /// The customer whose conversation it came from, if its agent is bound to one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub bound_to: Option<String>,
    /// The approver who signed its client in. It bears only on the call's arrival.
    #[serde(skip)]
    pub consent_by: Option<Actor>,
    /// The orders that its agent was given besides its customer's. They bear only on its arrival.
    #[serde(skip)]
    pub given_orders: Vec<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Original {
    pub call: Call,
    pub hash: String,
    pub amount: Money,
}

/// A request, and what examining the call itself has found.
#[derive(Clone, Debug)]
pub struct Inspection {
    pub request: Request,
    pub findings: Vec<finding::Finding>,
}

impl Request {
    /// A write about which nothing more is known yet.
    pub fn new(agent: &str, call: Call, account: Account) -> Self {
        Self {
            agent: agent.to_owned(),
            hash: call.hash(),
            call,
            account,
            operation: None,
            definition: None,
            access: Access::Write,
            target: None,
            moves_money: false,
            can_state_amount: false,
            amount: None,
            is_priced: false,
            lacks_currency: false,
            facts: None,
            idempotency_key: None,
            reason: None,
            reference: None,
            original: None,
            bound_to: None,
            consent_by: None,
            given_orders: Vec::new(),
        }
    }

    pub fn names(&self) -> Names<'_> {
        Names { tool: &self.call.tool, operation: self.operation.as_deref() }
    }

    /// A provider may take an id in any letter case, so case must not make a second target.
    pub fn comparable_target(&self) -> Option<String> {
        self.target.as_ref().map(|target| target.to_uppercase())
    }

    /// What calls are grouped by for repeats: the payment behind a dispute, and otherwise the target.
    pub fn subject(&self) -> Option<String> {
        let payment = self.facts.as_ref().and_then(|facts| facts.payment.as_ref());
        payment.map(|id| id.to_uppercase()).or_else(|| self.comparable_target())
    }

    /// The other targets under which calls about the same payment are filed.
    pub fn related_targets(&self) -> Vec<String> {
        let Some(facts) = &self.facts else { return Vec::new() };
        let disputes = facts.disputes.iter().map(|dispute| &dispute.id);
        let related =
            facts.payment.iter().chain(&facts.ids).chain(disputes).map(|id| id.to_uppercase());
        related.filter(|id| Some(id) != self.comparable_target().as_ref()).collect()
    }

    /// Whether `other` names this call's payment, by any of its ids.
    pub fn shares_subject_with(&self, other: &Self) -> bool {
        let mut ids = self.facts.iter().flat_map(|facts| &facts.ids);
        self.target.is_some()
            && (self.subject() == other.subject()
                || ids.any(|id| Some(id) == other.target.as_ref()))
    }

    /// The facts in words, or what is unchecked where there can be none.
    pub fn fact_lines(&self, now: Timestamp) -> Vec<String> {
        match &self.facts {
            Some(facts) => facts.lines(now),
            None => Vec::from_iter(self.gives_money_back().then(|| NO_FACTS.to_owned())),
        }
    }

    pub fn payment_kind(&self) -> PaymentKind {
        self.names().payment_kind()
    }

    pub fn is_refund(&self) -> bool {
        self.moves_money && self.payment_kind() == PaymentKind::Refund
    }

    /// Whether it gives back money from one payment. That payment's past never stops mattering,
    /// whereas a payee can rightly get the same amount every month.
    pub fn gives_money_back(&self) -> bool {
        self.moves_money
            && matches!(self.payment_kind(), PaymentKind::Refund | PaymentKind::Dispute)
    }

    /// The call as its agent made it, and that call's hash.
    pub fn asked(&self) -> (&Call, &str) {
        self.original.as_ref().map_or((&self.call, &self.hash), |it| (&it.call, &it.hash))
    }

    /// The hash that its agent asked for, and that of the call which first asked for the input that this one brings.
    pub fn hashes(&self) -> [String; 2] {
        let (call, hash) = self.asked();
        let first =
            (!call.input.is_empty()).then(|| Call { input: Object::new(), ..call.clone() }.hash());
        [hash.to_owned(), first.unwrap_or_else(|| hash.to_owned())]
    }

    /// Whether the two have one amount, as they were asked for or as they have been lowered.
    pub fn shares_amount_with(&self, other: &Self) -> bool {
        self.amounts().iter().any(|amount| other.amounts().contains(amount))
    }

    /// Its amount now, and as it was asked for.
    pub fn amounts(&self) -> [Option<Money>; 2] {
        [self.amount, self.original.as_ref().map_or(self.amount, |asked| Some(asked.amount))]
    }

    pub fn customer(&self) -> Option<&str> {
        self.facts.as_ref()?.customer.as_deref()
    }

    /// Whether it came from this customer's conversation, or with none, from no customer's.
    pub fn is_bound_to(&self, customer: Option<&str>) -> bool {
        self.bound_to.as_deref() == customer
    }

    pub fn is_live(&self) -> bool {
        self.account.environment == Environment::Live
    }

    pub fn is_simulated(&self) -> bool {
        self.account.environment == Environment::Simulator
    }

    /// The amount and the tool, as in `80.00 USD create_refund`.
    pub fn headline(&self) -> String {
        let tool = crate::domain::values::text::visible(
            self.operation.as_ref().unwrap_or(&self.call.tool),
        );
        self.amount.map_or(tool.clone(), |amount| format!("{amount} {tool}"))
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn call(arguments: &str) -> Call {
        Call::new("u", "t", serde_json::from_str(arguments).unwrap())
    }

    /// Few distinct leaves, so that nearly equal values come up often.
    fn json_text() -> impl Strategy<Value = String> {
        let leaf = "null|true|1|1\\.0|\"1\"|\"\"|900719925474099[23]|1844674407370955161[67]";
        leaf.prop_recursive(3, 8, 3, |inner| {
            prop_oneof![
                prop::collection::vec(inner.clone(), 0..3)
                    .prop_map(|items| format!("[{}]", items.join(","))),
                ("[ab]", inner).prop_map(|(key, item)| format!("{{\"{key}\":{item}}}")),
            ]
        })
    }

    #[test]
    fn the_hash_is_sha256_of_the_canonical_call() {
        // printf '{"arguments":{"a":1},"tool":"t","upstream":"u"}' | sha256sum
        assert_eq!(
            call(r#"{"a": 1}"#).hash(),
            "sha256:3e400e6131f9f59afa9502a23a3897f7123a43be20bcc7f039975d758ec736ce"
        );
    }

    #[test]
    fn the_differing_field_is_named() {
        let (a, b) = (call(r#"{"amount":{"value":"1"}}"#), call(r#"{"amount":{"value":"2"}}"#));
        assert_eq!(a.differing_field(&b).unwrap(), "amount.value");
    }

    proptest! {
        #![proptest_config(crate::domain::testing::seeded())]

        #[test]
        fn calls_hash_alike_only_when_every_value_is_alike(a in json_text(), b in json_text()) {
            prop_assert_eq!(call(&a).hash() == call(&b).hash(), a == b);
        }

        #[test]
        fn key_order_and_spacing_do_not_matter(a in json_text(), b in json_text()) {
            let (one, other) = (format!("{{\"x\":{a},\"y\":{b}}}"), format!("{{ \"y\" : {b},\n\"x\": {a} }}"));
            prop_assert_eq!(call(&one).hash(), call(&other).hash());
        }

        #[test]
        fn text_cannot_slide_between_upstream_and_tool(name in "[a-z\",:]{2,8}", cut in 1..2_usize) {
            let split = |at| Call { upstream: name[..at].into(), tool: name[at..].into(), ..call("{}") };
            prop_assert_ne!(split(cut).hash(), split(cut + 1).hash());
        }
    }
}
