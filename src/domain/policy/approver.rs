//! Who may decide.

use std::{fmt, str::FromStr};

use serde::{Deserialize, Serialize};

use super::Policy;
use crate::domain::{
    approval::person::{Actor, Person, Service},
    call::{
        Request,
        finding::{Finding, Kind, Verdict},
    },
    values::{
        money::{Currency, Limit, Money},
        parse::serde_as_text,
        problem::Problem,
        text::quoted,
    },
};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Approver {
    pub name: String,
    slack: Option<ChatId>,
    discord: Option<ChatId>,
    pub up_to: Option<Limit>,
}

impl Approver {
    pub fn id_on(&self, service: Service) -> Option<&ChatId> {
        match service {
            Service::Slack => self.slack.as_ref(),
            Service::Discord => self.discord.as_ref(),
        }
    }
}

/// A chat service's id for a user or a channel. Names will not do: anyone can change theirs.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ChatId(pub String);

impl ChatId {
    pub fn is_of_a_user(&self, service: Service) -> bool {
        match service {
            Service::Slack => self.0.starts_with(['U', 'W']),
            Service::Discord => self.0.bytes().all(|byte| byte.is_ascii_digit()),
        }
    }
}

impl FromStr for ChatId {
    type Err = Problem;

    fn from_str(text: &str) -> Result<Self, Problem> {
        let id = text.trim().to_ascii_uppercase();
        if !(5..=32).contains(&id.len())
            || !id.bytes().all(|b| b.is_ascii_alphanumeric())
            || !id.contains(|c: char| c.is_ascii_digit())
        {
            return Err(Problem::new(
                format!("{} is not an id", quoted(text)),
                "use the id and not the name: \"Copy member ID\" or the channel's details in Slack, \
                 \"Copy ID\" in Discord's developer mode",
            ));
        }
        Ok(Self(id))
    }
}

impl fmt::Display for ChatId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}
serde_as_text!(ChatId);

/// Why someone may not decide.
#[derive(Clone, Debug, thiserror::Error)]
pub enum NotAllowed {
    #[error("only the approvers named in gateway.toml can do this, and you are not one")]
    Stranger,
    #[error("{0} is above your limit of {1}; someone with a higher limit must decide")]
    OverLimit(Money, String),
    #[error("your limit of {1} does not cover {0}; you can deny it, and someone else must approve")]
    OtherCurrency(Currency, String),
    #[error("live money takes a one-time code, and so a channel; set one up under [channels]")]
    LiveNeedsChannel,
    #[error("approvals are made in chat; to allow them here, set terminal = true under [approval]")]
    TerminalOff,
    #[error("this needs two named approvers in chat, and a terminal is not one")]
    TerminalNotOneOfTwo,
    #[error("you have approved this already; it now needs a second person")]
    SamePerson,
}

impl Policy {
    pub fn person(&self, actor: &Actor) -> Person {
        let (name, via, id) = match actor {
            Actor::Terminal(user) => (user.as_str(), "terminal", None),
            Actor::Chat(service, id) | Actor::Console(service, id) => {
                ("an unlisted user", service.as_str(), Some(id.clone()))
            }
        };
        let approver = self.approver(actor);
        Person {
            name: approver.map_or(name, |it| &it.name).to_owned(),
            via: via.to_owned(),
            id,
            in_console: matches!(actor, Actor::Console(..)),
            verified: approver.is_some(),
            up_to: approver.and_then(|it| it.up_to.as_ref()).map(Limit::to_string),
        }
    }

    /// Whether someone may approve or deny a call for this amount.
    pub fn may_decide(&self, actor: &Actor, amount: Option<Money>) -> Result<(), NotAllowed> {
        if let Actor::Terminal(_) = actor {
            return Ok(());
        }
        let approver = self.approver(actor).ok_or(NotAllowed::Stranger)?;
        let Some((amount, limit)) = amount.zip(approver.up_to.as_ref()) else { return Ok(()) };
        match limit.in_currency(amount.currency()) {
            Some(most) if amount.is_within(most) => Ok(()),
            Some(most) => Err(NotAllowed::OverLimit(amount, most.to_string())),
            None => Err(NotAllowed::OtherCurrency(amount.currency(), limit.to_string())),
        }
    }

    /// A client gets no more without a person than the approver who signed it in could approve.
    pub(super) fn consent_finding(&self, request: &Request) -> Option<Finding> {
        let approver = request.consent_by.as_ref().filter(|_| request.moves_money)?;
        let person = self.person(approver);
        let is_within = self.may_decide(approver, request.amount).is_ok()
            && (request.amount.is_some() || person.up_to.is_none());
        let message =
            format!("{} signed this client in, and may not approve this amount", person.name);
        (!is_within).then(|| Finding::new(Verdict::Ask, Kind::AboveConsent, message))
    }

    fn approver(&self, actor: &Actor) -> Option<&Approver> {
        let (Actor::Chat(service, id) | Actor::Console(service, id)) = actor else { return None };
        let has_id = |approver: &&Approver| approver.id_on(*service).is_some_and(|it| it.0 == *id);
        self.approvers.iter().find(has_id).filter(|_| self.bots.contains(service))
    }
}
