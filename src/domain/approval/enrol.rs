//! Keeps a passkey that someone has made, and announces it. Only `gateway.toml` makes it count.

use super::{
    objection::{Objection, Ruling},
    person::Actor,
    vouch::demand_approver,
};
use crate::domain::{
    audit::{Draft, Event},
    decide::{Command, decider::Decider, effect::Effect, need::Decided},
    notices::announce,
    passkey::{Assertion, Bytes, Fingerprint, Flaw, Passkey},
};

/// When someone makes more than this that the policy does not list, their oldest is forgotten.
const MAX_UNLISTED: usize = 10;
/// This is WebAuthn's own limit for a credential's id, and more than any key takes.
const MAX_BYTES: usize = 1100;

pub struct Enrol {
    pub by: Actor,
    pub credential: Bytes,
    pub public_key: Bytes,
}

impl Command for Enrol {
    type Answer = Ruling<Fingerprint>;

    fn decide(&self, decider: &mut Decider) -> Decided<Self::Answer> {
        let Self { by, credential, public_key } = self;
        let (policy, known) = (decider.policy, decider.snapshot.passkeys()?);
        if let Err(objection) = demand_approver(decider, by, None) {
            return Ok(Err(objection));
        }
        let fits = [credential, public_key].iter().all(|it| (1..=MAX_BYTES).contains(&it.0.len()));
        if !fits || !Assertion::is_public_key(public_key) {
            return Ok(Err(Objection::Signature(Flaw::Unreadable)));
        }
        let (name, key) = (policy.person(by).name, Fingerprint::of(public_key));
        if known.iter().any(|passkey| passkey.fingerprint() == key) {
            return Ok(Ok(key));
        }
        let own = known.iter().rev().filter(|it| it.made_by == name).map(Passkey::fingerprint);
        for old in own.filter(|it| policy.owner_of(it).is_none()).skip(MAX_UNLISTED - 1) {
            decider.push(Effect::ForgetPasskey(old));
        }
        let text = format!(
            "{name} has made the passkey {key}. It counts only once gateway.toml lists it. \
             Before you add it, ask them by another way whether it is theirs."
        );
        decider.push(Effect::SavePasskey(Passkey {
            credential: credential.clone(),
            public_key: public_key.clone(),
            made_by: name,
            made_at: decider.now,
        }));
        decider.record_act(by, None, Event::PasskeyMade, Draft::of("fingerprint", &key));
        announce::news(decider, &text);
        Ok(Ok(key))
    }
}
