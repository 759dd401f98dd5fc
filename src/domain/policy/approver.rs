//! Who may decide.

use std::{fmt, str::FromStr};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::Policy;
use crate::domain::{
    approval::person::{Actor, Person, Service, SsoUser},
    call::{
        Request,
        finding::{Finding, Kind, Verdict},
    },
    passkey::Fingerprint,
    values::{
        money::{Currency, Limit, Money},
        parse::{List, serde_as_text},
        problem::Problem,
        text::quoted,
    },
};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Approver {
    /// The name that the log and the cards show.
    pub name: String,
    /// Their user id in Slack.
    slack: Option<ChatId>,
    /// Their user id in Discord.
    discord: Option<ChatId>,
    /// Their subject at the identity provider.
    pub oidc: Option<String>,
    /// The entry stands for everyone in this group at the identity provider.
    pub oidc_group: Option<String>,
    /// The fingerprints of the passkeys with which they sign.
    #[serde(default)]
    pub passkeys: List<Fingerprint>,
    /// The most that they can decide on.
    pub up_to: Option<Limit>,
}

impl Approver {
    /// Whether the entry has anything that belongs to one person.
    pub fn is_named(&self) -> bool {
        self.slack.is_some()
            || self.discord.is_some()
            || self.oidc.is_some()
            || !self.passkeys.is_empty()
    }

    /// How many people the entry can be counted as, where two are needed.
    pub fn headcount(&self) -> usize {
        if self.oidc_group.is_some() { 2 } else { 1 }
    }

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
serde_as_text!(ChatId, {"type": ["string", "integer"]});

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
    #[error(
        "nothing shows that you are not the first approver, since one of you is known only by a group; \
         someone else must approve"
    )]
    MaybeSamePerson,
    #[error(
        "this amount needs a passkey, and no code, click or terminal will do; open the link on its card, \
         or the call in the console"
    )]
    NeedsPasskey,
}

impl Policy {
    pub fn person(&self, actor: &Actor) -> Person {
        let (unlisted, via, id) = match actor {
            Actor::Terminal(user) => (user.as_str(), "terminal", None),
            Actor::Chat(service, id) | Actor::Console(service, id) => {
                ("an unlisted user", service.as_str(), Some(id.clone()))
            }
            Actor::Sso(user) => (user.label.as_str(), "oidc", Some(user.subject.clone())),
            Actor::Passkey(name, key) => (name.as_str(), "passkey", Some(key.to_string())),
        };
        let approver = self.approver(actor);
        let name = match approver {
            Some(group) if group.oidc_group.is_some() => format!("{unlisted} ({})", group.name),
            Some(approver) => approver.name.clone(),
            None => unlisted.to_owned(),
        };
        Person {
            name,
            via: via.to_owned(),
            id,
            in_console: matches!(actor, Actor::Console(..) | Actor::Sso(_)),
            verified: approver.is_some(),
            up_to: approver.and_then(|it| it.up_to.as_ref()).map(Limit::to_string),
            sso: if let Actor::Sso(user) = actor { Some(user.clone()) } else { None },
        }
    }

    /// Whether the entry gives anyone a way to decide.
    pub fn can_act(&self, approver: &Approver) -> bool {
        self.bots.iter().any(|bot| approver.id_on(*bot).is_some())
            || approver.oidc.is_some()
            || approver.oidc_group.is_some()
            || !approver.passkeys.is_empty()
    }

    /// Checks that these are surely two people. Someone who is known only by a group could also be
    /// any named approver whose own subject is not listed.
    pub fn are_two(&self, one: &Actor, other: &Actor) -> Result<(), NotAllowed> {
        let subject = |actor: &Actor| match actor {
            Actor::Sso(user) => Some(user.subject.clone()),
            _ => self.approver(actor)?.oidc.clone(),
        };
        let is_member = |actor| self.approver(actor).is_some_and(|it| it.oidc_group.is_some());
        match (subject(one), subject(other)) {
            (Some(one), Some(other)) if one == other => Err(NotAllowed::SamePerson),
            (Some(_), Some(_)) => Ok(()),
            _ if is_member(one) || is_member(other) => Err(NotAllowed::MaybeSamePerson),
            _ if self.person(one).name == self.person(other).name => Err(NotAllowed::SamePerson),
            _ => Ok(()),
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
        match actor {
            Actor::Terminal(_) => None,
            Actor::Chat(service, id) | Actor::Console(service, id) => {
                let has_id = |it: &&Approver| it.id_on(*service).is_some_and(|it| it.0 == *id);
                self.approvers.iter().find(has_id).filter(|_| self.bots.contains(service))
            }
            Actor::Sso(user) => self.approver_by_sso(user),
            Actor::Passkey(name, key) => self.owner_of(key).filter(|owner| owner.name == *name),
        }
    }

    /// A person's own entry comes before any group's, and then the first group that they are in.
    fn approver_by_sso(&self, user: &SsoUser) -> Option<&Approver> {
        let own = self.approvers.iter().find(|it| it.oidc.as_ref() == Some(&user.subject));
        let has_them = |it: &&Approver| it.oidc_group.iter().any(|it| user.groups.contains(it));
        own.or_else(|| self.approvers.iter().find(has_them))
            .filter(|_| self.issuer.as_ref() == Some(&user.issuer))
    }
}
