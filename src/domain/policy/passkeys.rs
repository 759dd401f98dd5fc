//! What the policy says of passkeys: where they work, whose they are, and when one is needed.

use super::{Approver, Lint, Policy, Rule, SELFTEST_AGENT};
use crate::domain::{
    call::Request,
    passkey::{Fingerprint, Origin, Passkey},
    values::{money::Money, problem::Problem},
};

const SET_URL: &str = "set url under [http] to the console's domain over HTTPS, such as \
    \"https://countersign.example.com\". On this machine alone, \"http://localhost:8700\" will do";

impl Policy {
    /// It is `None` if passkeys cannot work at the console's address.
    pub fn passkey_origin(&self) -> Option<Origin> {
        Origin::parse(self.origin.as_ref()?)
    }

    /// The approvers who have a passkey that counts.
    pub fn signers(&self) -> impl Iterator<Item = &Approver> {
        let works = self.passkey_origin().is_some();
        self.approvers.iter().filter(move |approver| works && !approver.passkeys.is_empty())
    }

    pub fn owner_of(&self, key: &Fingerprint) -> Option<&Approver> {
        self.signers().find(|approver| approver.passkeys.contains(key))
    }

    /// The approver as whom a passkey signs. One that another approver has made was pasted into the
    /// wrong entry, and signs as nobody.
    pub fn signer_with(&self, passkey: &Passkey) -> Option<&Approver> {
        let owner = self.owner_of(&passkey.fingerprint())?;
        let is_its_maker = |it: &Approver| it.name == passkey.made_by && it.oidc_group.is_none();
        (is_its_maker(owner) || !self.approvers.iter().any(is_its_maker)).then_some(owner)
    }

    /// Whether a stored call may be one that needs a signature. It believes only the call's own
    /// arguments, so an amount or a fact that was edited into the ledger changes nothing.
    pub fn may_need_passkey(&self, stored: &Request) -> bool {
        let mut request = Request::new(&stored.agent, stored.call.clone(), stored.account.clone());
        if let Some(profile) = self.profiles.get(&request.call.upstream) {
            profile.classify(&mut request);
        }
        let is_within = |rule: &Rule, amount: Money| {
            let most = rule.passkey_above.as_ref().and_then(|it| it.in_currency(amount.currency()));
            most.is_some_and(|most| amount.is_within(most))
        };
        let mut rules = self.rules.iter().filter(|rule| rule.passkey_above.is_some());
        (request.agent != SELFTEST_AGENT || request.is_live())
            && rules.any(|rule| {
                rule.applies_to(&request) && !request.amount.is_some_and(|it| is_within(rule, it))
            })
    }

    /// Finds what keeps passkeys from working. A gateway still starts with these faults, since its
    /// console is where the first passkey is made.
    pub fn passkey_faults(&self) -> Vec<Lint> {
        let rules = self.rules.iter().enumerate().filter(|(_, it)| it.passkey_above.is_some());
        if self.passkey_origin().is_none() {
            let cause = match &self.origin {
                Some(origin) => format!("browsers offer no passkeys at {origin}"),
                None => "passkeys are tied to the console's address, and none is set".to_owned(),
            };
            let owner = self.approvers.iter().position(|it| !it.passkeys.is_empty());
            let places = rules.map(|(index, _)| ("rules", index, "passkey_above"));
            let place = places.chain(owner.map(|index| ("approvers", index, "passkeys"))).next();
            let problem = Problem::new(cause, SET_URL);
            return Vec::from_iter(place.map(|(table, index, key)| Lint {
                table,
                index,
                key,
                problem,
            }));
        }
        let fault = |(index, rule)| {
            Some(Lint {
                table: "rules",
                index,
                key: "passkey_above",
                problem: self.lack_of_signers(rule)?,
            })
        };
        rules.filter_map(fault).collect()
    }

    fn lack_of_signers(&self, rule: &Rule) -> Option<Problem> {
        let needed = if rule.two_people_above.is_some() { 2 } else { 1 };
        let is_lacking = |threshold: &&Money| {
            let reaches = |approver: &&Approver| {
                approver.up_to.iter().all(|limit| {
                    limit
                        .in_currency(threshold.currency())
                        .is_some_and(|it| !it.is_within(**threshold))
                })
            };
            self.signers().filter(reaches).count() < needed
        };
        let threshold = rule.passkey_above.as_ref()?.amounts().iter().find(is_lacking)?;
        let who = if needed == 1 { "nobody" } else { "no two people" };
        Some(Problem::new(
            format!("{who} could sign for more than {threshold}"),
            "have an approver whose up_to is higher make a passkey on the console's Access page, \
             and add its fingerprint to their passkeys",
        ))
    }
}
