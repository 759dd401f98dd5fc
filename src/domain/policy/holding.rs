//! A call while it waits for people: who is told, what they are shown, and approving less.

use jiff::Timestamp;

use super::{Approver, Policy, people_needed};
use crate::domain::{
    approval::person::Service,
    call::{
        Original, Request,
        finding::{Finding, Kind, Verdict},
    },
    payment::intent::Intent,
    values::{
        digest::sha256,
        money::{Limit, Money},
        problem::Problem,
    },
};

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
        let needs_two = people_needed(&self.rule_findings(&lowered.request, &[], now)) > 1;
        lowered.findings.retain(|it| needs_two || it.kind() != Kind::TwoPeople);
        Ok(lowered)
    }

    /// The ids of the approvers who can decide on an intent, the lowest limit first. Unless
    /// `is_wide`, it stops at the first limit that gives enough people.
    pub fn to_mention(&self, service: Service, intent: &Intent, is_wide: bool) -> Vec<String> {
        let reach = |approver: &Approver| match (intent.request.amount, &approver.up_to) {
            (Some(amount), Some(limit)) => limit
                .in_currency(amount.currency())
                .filter(|it| amount.is_within(*it))
                .map(Money::minor),
            (None, Some(_)) => Some(0),
            (_, None) => Some(i64::MAX),
        };
        let is_free = |it: &&Approver| {
            !intent.status().is_waiting()
                || intent.approvals.iter().all(|yes| yes.by.name != it.name)
        };
        let able = self
            .approvers
            .iter()
            .filter(is_free)
            .filter_map(|it| Some((reach(it)?, it.id_on(service)?.0.clone())));
        let mut able = Vec::from_iter(able);
        able.sort_by_key(|(reach, _)| *reach);
        let last_needed =
            people_needed(&intent.findings).saturating_sub(intent.approvals.len() + 1);
        let enough =
            able.get(last_needed).filter(|_| !is_wide).map_or(i64::MAX, |(reach, _)| *reach);
        able.into_iter().filter(|(reach, _)| *reach <= enough).map(|(_, id)| id).collect()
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
        let people = (people_needed(&intent.findings), intent.approvals.len(), exceeded);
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
        let cases = [
            ("50 USD", false, false, "ULOW1"),
            ("50 USD", false, true, "ULOW1 UMID1 UALL1"),
            ("51 USD", false, false, "UMID1"),
            ("51 USD", true, false, "UMID1 UALL1"),
            ("301 USD", false, true, "UALL1"),
        ];
        for (amount, needs_two, is_wide, expected) in cases {
            let mut held = intent(1, refund("a", None), Status::AwaitingApproval, 1);
            held.request.amount = amount.parse().ok();
            held.findings
                .extend(needs_two.then(|| Finding::new(Verdict::Ask, Kind::TwoPeople, "")));
            assert_eq!(
                policy.to_mention(Service::Slack, &held, is_wide).join(" "),
                expected,
                "{amount}"
            );
        }
    }
}
