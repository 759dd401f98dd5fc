//! A call while it waits for people: who is told, what they are shown, and approving less.

use jiff::Timestamp;

use super::{Approver, Policy, condition::Circumstances, people_needed};
use crate::domain::{
    approval::person::Service,
    call::{
        Original, Request,
        finding::{Finding, Kind, Verdict, needs_passkey},
    },
    payment::intent::Intent,
    values::{
        digest::sha256,
        money::{Limit, Money},
        problem::Problem,
    },
};

impl Approver {
    /// Their limit in the intent's currency, if their yes is of use to it.
    pub fn reach_for(&self, intent: &Intent) -> Option<i64> {
        if intent.status().is_waiting()
            && intent.approvals.iter().any(|yes| yes.by.name == self.name)
        {
            return None;
        }
        if intent.status().is_waiting()
            && needs_passkey(&intent.findings)
            && self.passkeys.is_empty()
        {
            return None;
        }
        match (intent.request.amount, &self.up_to) {
            (Some(amount), Some(limit)) => limit
                .in_currency(amount.currency())
                .filter(|it| amount.is_within(*it))
                .map(Money::minor),
            (None, Some(_)) => Some(0),
            (_, None) => Some(i64::MAX),
        }
    }
}

impl Policy {
    pub fn can_lower(&self, request: &Request) -> bool {
        request.can_state_amount
            && request.amount.is_some()
            && self.profiles.contains_key(&request.call.upstream)
    }

    /// The intent as it would be for the amount that a person has typed. A yes that was given to
    /// another amount does not count for it.
    pub fn lowered(&self, intent: &Intent, typed: &str, now: Timestamp) -> Result<Intent, Problem> {
        let request = &intent.request;
        let fixed =
            || Problem::new("this call has no amount that can be lowered", "approve it or deny it");
        let (asked, profile) =
            request.amount.zip(self.profiles.get(&request.call.upstream)).ok_or_else(fixed)?;
        let amount = match Money::from_typed(typed, asked.currency())? {
            amount if amount == asked => return Ok(intent.clone()),
            amount if amount.minor() == 0 => {
                Err(Problem::new("the amount is zero", "to pay nothing, deny the call"))
            }
            amount if amount.is_within(asked) => Ok(amount),
            amount => Err(Problem::new(
                format!("{amount} is more than the call's {asked}"),
                "an amount can only be lowered",
            )),
        }?;
        let call = profile.with_amount(&request.call, amount).ok_or_else(fixed)??;
        let first =
            Original { call: request.call.clone(), hash: request.hash.clone(), amount: asked };
        let original = Some(request.original.clone().unwrap_or(first));
        let mut lowered = intent.clone();
        lowered.request = Request {
            hash: call.hash(),
            call,
            amount: Some(amount),
            is_priced: false,
            original,
            ..request.clone()
        };
        (lowered.round, lowered.approvals) = (intent.round + 1, Vec::new());
        let found = self.rule_findings(&lowered.request, &[], now);
        let is_demand = |kind| matches!(kind, Kind::TwoPeople | Kind::Passkey);
        let still_asks =
            |kind| found.iter().any(|it| it.kind() == kind && it.verdict == Verdict::Ask);
        lowered.findings.retain(|it| !is_demand(it.kind()) || still_asks(it.kind()));
        Ok(lowered)
    }

    /// What the rules without a condition say of a call's amount.
    pub fn amount_findings(&self, request: &Request, now: Timestamp) -> Vec<Finding> {
        let at = Circumstances { now, zone: &self.time_zone, known: &[] };
        let rules = self.rules.iter().filter(|it| it.when.is_none() && it.applies_to(request));
        rules.flat_map(|rule| rule.findings(request, at)).collect()
    }

    /// The ids of the approvers who can decide on an intent, the lowest limit first. It stops at the
    /// first limit that gives enough people, and goes `wider` by so many further limits. Those who are
    /// `away` are passed over, unless the others are too few.
    pub fn to_mention(
        &self,
        service: Service,
        intent: &Intent,
        wider: u32,
        away: &[String],
    ) -> Vec<String> {
        let able = self
            .approvers
            .iter()
            .filter_map(|it| Some((it.reach_for(intent)?, it.id_on(service)?, &it.name)));
        let mut able = Vec::from_iter(able);
        able.sort_by_key(|(reach, ..)| *reach);
        let last_needed =
            people_needed(&intent.findings).saturating_sub(intent.approvals.len() + 1);
        if able.iter().filter(|(.., name)| !away.contains(name)).count() > last_needed {
            able.retain(|(.., name)| !away.contains(name));
        }
        let mut limits = Vec::from_iter(able.iter().skip(last_needed).map(|(reach, ..)| *reach));
        limits.dedup();
        let enough = limits.get(wider as usize).copied().unwrap_or(i64::MAX);
        able.into_iter()
            .filter(|(reach, ..)| *reach <= enough)
            .map(|(_, id, _)| id.0.clone())
            .collect()
    }

    /// What the calls of one burst have in common: the agent, the tool, and the people and the
    /// channel that they go to. One that has a warning, a dispute or a refund by hand stands alone.
    pub fn burst_of(&self, intent: &Intent) -> Option<String> {
        let Request { agent, call, operation, amount, account, facts, .. } = &intent.request;
        let is_routine = |it: &Finding| {
            it.verdict == Verdict::Allow || it.is_routine() || it.kind() == Kind::HeldOnTarget
        };
        let has_a_past =
            facts.as_ref().is_some_and(|it| it.is_disputed() || !it.outside.is_empty());
        let limits = self.approvers.iter().filter_map(|it| it.up_to.as_ref()).chain(&self.routes);
        let exceeded = limits
            .filter(|it: &&Limit| amount.is_some_and(|amount| it.is_exceeded_by(amount)))
            .count();
        let demands = (people_needed(&intent.findings), needs_passkey(&intent.findings));
        let people = (demands, intent.approvals.len(), exceeded);
        let shared = serde_json::json!([
            agent,
            call.upstream,
            call.tool,
            operation,
            account,
            amount.map(Money::currency),
            people
        ]);
        let is_groupable =
            self.approval.group_after > 0 && !has_a_past && intent.findings.iter().all(is_routine);
        is_groupable.then(|| sha256(shared.to_string().as_bytes())[7..31].to_owned())
    }

    /// See `Profile::apply_facts`.
    pub fn apply_facts(&self, request: &mut Request) -> Option<Finding> {
        self.profiles.get(&request.call.upstream)?.apply_facts(request)
    }

    pub fn link(&self, request: &Request) -> Option<String> {
        self.profiles.get(&request.call.upstream)?.link(request)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::domain::payment::intent::{
        Status,
        tests::{intent, refund},
    };

    #[test]
    fn the_lowest_sufficient_limit_is_mentioned_first_and_a_reminder_goes_wider() {
        let approver = |(id, limit)| {
            toml::from_str(&format!("name = '{id}'\nslack = '{id}'\n{limit}")).unwrap()
        };
        let people = [
            ("UALL1", ""),
            ("UMID1", "up_to = '300 USD'"),
            ("ULOW1", "up_to = '50 USD'"),
            ("UEUR1", "up_to = '900 EUR'"),
        ];
        let policy = Policy { approvers: people.map(approver).into(), ..Policy::default() };
        // The amount, whether it needs two, the number of reminders, who is away, and who is called.
        let cases = [
            ("50 USD", false, 0, "", "ULOW1"),
            ("50 USD", false, 1, "", "ULOW1 UMID1"),
            ("50 USD", false, 2, "", "ULOW1 UMID1 UALL1"),
            ("50 USD", false, 0, "ULOW1", "UMID1"),
            ("50 USD", false, 9, "UMID1", "ULOW1 UALL1"),
            ("51 USD", false, 0, "", "UMID1"),
            ("51 USD", true, 0, "", "UMID1 UALL1"),
            ("51 USD", true, 0, "UMID1", "UMID1 UALL1"),
            ("301 USD", false, 1, "UALL1", "UALL1"),
        ];
        for (amount, needs_two, wider, away, expected) in cases {
            let mut held = intent(1, refund("a", None), Status::AwaitingApproval, 1);
            held.request.amount = amount.parse().ok();
            held.findings
                .extend(needs_two.then(|| Finding::new(Verdict::Ask, Kind::TwoPeople, "")));
            assert_eq!(
                policy.to_mention(Service::Slack, &held, wider, &[away.to_owned()]).join(" "),
                expected,
                "{amount}"
            );
        }
    }
}
