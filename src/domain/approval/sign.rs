//! Asks an approver's device to sign a decision, and hands its answer to the procedure that a code
//! would have reached.

use jiff::Timestamp;

use super::{
    approve::{Approve, Approved, Assent, approve, as_approved_by, beside},
    challenge::{Challenge, Signature},
    code::Question,
    end::Resolve,
    grant::statement,
    objection::{Objection, Ruling},
    person::Actor,
    set::MAX_MEMBERS,
};
use crate::domain::{
    audit::{Draft, Event},
    call::outcome::Outcome,
    decide::{Command, decider::Decider, effect::Effect, need::Decided},
    passkey::{Assertion, Bytes, Decision, Flaw, Passkey},
    payment::{
        change,
        intent::{Intent, Shown, Status, version_of},
        intent_id::IntentId,
    },
    values::parse::Period,
};

/// WebAuthn advises five minutes.
pub const TIME_TO_SIGN: Period = Period::seconds(5 * 60);

/// What a person is about to sign.
pub struct MakeChallenge {
    pub nonce: Bytes,
    pub approver: String,
    pub decision: Decision,
    /// The calls that the page offered, and their `version_of` when it displayed them.
    pub ids: Vec<IntentId>,
    pub version: String,
    /// The key of their set, unless it is one call.
    pub set: Option<String>,
    pub amount: Option<String>,
}

/// What a browser needs in order to ask for the signature.
pub struct Invitation {
    pub challenge: Challenge,
    /// The ids of this approver's passkeys.
    pub credentials: Vec<Bytes>,
}

impl Command for MakeChallenge {
    type Answer = Ruling<Invitation>;

    fn decide(&self, decider: &mut Decider) -> Decided<Self::Answer> {
        if self.ids.len() > MAX_MEMBERS {
            return Ok(Err(Objection::SetSize));
        }
        let passkeys = passkeys_of(decider, &self.approver)?;
        let members = change::all_current(decider, &self.ids)?;
        let Some(passkey) = passkeys.first() else { return Ok(Err(Objection::NoPasskey)) };
        let by = Actor::Passkey(self.approver.clone(), passkey.fingerprint());
        Ok(self.challenge(decider, &by, &members).map(|challenge| {
            decider.push(Effect::SaveChallenge(Box::new(challenge.clone())));
            let credentials = passkeys.iter().map(|it| it.credential.clone()).collect();
            Invitation { challenge, credentials }
        }))
    }
}

impl MakeChallenge {
    /// Whatever can be known to stand in the way is said before the person has to sign.
    fn challenge(
        &self,
        decider: &mut Decider,
        by: &Actor,
        members: &[Intent],
    ) -> Ruling<Challenge> {
        let (mut signable, mut objection) = (Vec::new(), Objection::NotFound);
        for member in members {
            match self.as_decided(decider, by, member) {
                Ok(decided) => signable.push((decided, Shown::of(member))),
                Err(why) => objection = why,
            }
        }
        if signable.is_empty() {
            return Err(objection);
        }
        if version_of(members) != self.version {
            return Err(Objection::stale(
                members.iter().max_by_key(|it| it.round).unwrap_or(&signable[0].0),
            ));
        }
        let expires_at = TIME_TO_SIGN.after(decider.now);
        let statements = signable.iter().map(|(intent, shown)| {
            let with = beside(intent, signable.iter().map(|(other, _)| other));
            statement(
                decider.policy,
                &self.approver,
                self.decision,
                intent,
                shown,
                &with,
                expires_at,
            )
        });
        Ok(Challenge {
            nonce: self.nonce.clone(),
            approver: self.approver.clone(),
            decision: self.decision,
            set: self.set.clone(),
            amount: self.amount.clone(),
            shown: members.iter().map(Shown::of).collect(),
            statements: statements.collect(),
            expires_at,
        })
    }

    fn as_decided(&self, decider: &mut Decider, by: &Actor, intent: &Intent) -> Ruling {
        match (self.decision, intent.status()) {
            (Decision::Approve, _) => as_approved_by(decider, by, self.amount.as_deref(), intent),
            (_, Status::Unknown | Status::Pending) if self.set.is_none() => {
                decider.policy.may_decide(by, intent.request.amount)?;
                Ok(intent.clone())
            }
            _ => Err(Objection::wrong_status(intent)),
        }
    }
}

/// A device's answer to the challenge that has this nonce.
pub struct TakeSignature {
    pub nonce: Bytes,
    pub credential: Bytes,
    pub authenticator_data: Bytes,
    pub client_data: Bytes,
    pub signature: Bytes,
}

impl Command for TakeSignature {
    type Answer = Ruling<Approved>;

    fn decide(&self, decider: &mut Decider) -> Decided<Self::Answer> {
        let Some(challenge) = decider.snapshot.challenge(&self.nonce)? else {
            return Ok(Err(Objection::ChallengeGone));
        };
        let ids = Vec::from_iter(challenge.shown.iter().map(|shown| shown.intent.clone()));
        let members = change::all_current(decider, &ids)?;
        decider.push(Effect::SpendChallenge(self.nonce.clone()));
        let passkeys = passkeys_of(decider, &challenge.approver)?;
        let origin = decider.policy.passkey_origin();
        let passkey = passkeys.iter().find(|it| it.credential == self.credential);
        let verified =
            passkey.zip(origin).ok_or(Objection::NoPasskey).and_then(|(passkey, origin)| {
                let signature = in_time(challenge, decider.now)?
                    .answered_by(self.assertion(passkey), &origin)?;
                Ok((Actor::Passkey(challenge.approver.clone(), passkey.fingerprint()), signature))
            });
        match verified {
            Ok((by, signature)) => carry_out(decider, by, signature, &members),
            Err(why) => {
                let note = format!("a signature in the name of {}: {why}", challenge.approver);
                decider.record(members.first(), Event::TurnedAway, Draft::of("note", note));
                Ok(Err(why))
            }
        }
    }
}

impl TakeSignature {
    fn assertion(&self, passkey: &Passkey) -> Assertion {
        Assertion {
            public_key: passkey.public_key.clone(),
            authenticator_data: self.authenticator_data.clone(),
            client_data: self.client_data.clone(),
            signature: self.signature.clone(),
        }
    }
}

fn in_time(challenge: &Challenge, now: Timestamp) -> Result<Challenge, Flaw> {
    let mut deadlines = challenge.statements.iter().map(|statement| statement.expires_at);
    if deadlines.all(|deadline| now <= deadline) { Ok(challenge.clone()) } else { Err(Flaw::Late) }
}

fn carry_out(
    decider: &mut Decider,
    by: Actor,
    signature: Signature,
    members: &[Intent],
) -> Decided<Ruling<Approved>> {
    let Challenge { decision, set, amount, .. } = signature.challenge().clone();
    let Some(id) = members.first().map(|first| first.id.clone()) else {
        return Ok(Err(Objection::NotFound));
    };
    let assent = Assent::Signature(Box::new(signature));
    let outcome = match decision {
        Decision::Approve => {
            let question = set.map_or(Question::Approve(id), Question::ApproveSet);
            let codes = decider.snapshot.codes(&question)?;
            return approve(decider, &Approve { by, assent, amount }, members, codes);
        }
        Decision::Confirmed => Outcome::Confirmed,
        Decision::Failed => Outcome::Failed,
    };
    let resolved = Resolve { id, outcome, by, assent, note: None }.decide(decider)?;
    Ok(resolved.map(|intent| Approved { intents: vec![intent], left_out: Vec::new() }))
}

/// Those that the policy lists for this approver, and whose public keys the ledger has.
fn passkeys_of<'a>(decider: &Decider<'a>, approver: &str) -> Decided<Vec<&'a Passkey>> {
    let is_theirs = |passkey: &&Passkey| {
        decider.policy.signer_with(passkey).is_some_and(|owner| owner.name == approver)
    };
    Ok(decider.snapshot.passkeys()?.iter().filter(is_theirs).collect())
}
