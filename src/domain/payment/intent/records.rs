//! Holds our own intents against the refunds that the provider lists.

use super::{Intent, Report, Settlement};
use crate::domain::{
    call::{
        Request,
        facts::{Facts, PROVIDER_SKEW, Refund},
        outcome::Outcome,
    },
    values::money::Money,
};

const FOUND: &str = "its reply was lost, and it was found among the provider's refunds";

/// What a list of refunds shows about a call whose answer never came.
#[derive(Debug)]
pub enum Evidence<'a> {
    Found(Report),
    /// These fit, but none can be pinned on this call. `is_surplus` says that our other calls do
    /// not explain them all.
    Ambiguous {
        refunds: Vec<&'a Refund>,
        is_surplus: bool,
    },
    /// This proves nothing, since the list can lag.
    Absent,
}

impl Intent {
    /// A match by amount and time is a guess. So it can confirm a call, which pays nothing more,
    /// but it can never fail one, nor give it the id of a refund that is still pending.
    pub fn weigh<'a>(&self, listed: &'a [Refund], earlier: &[Intent]) -> Evidence<'a> {
        let ours = refunds_of_payment(&self.request, earlier);
        let refunds =
            Vec::from_iter(unclaimed(listed, &ours).filter(|it| self.could_have_made(it)));
        let is_rival = |it: &&&Intent| {
            let is_alike = it.request.is_priced || it.request.amount == self.request.amount;
            let may_have_paid = it.status.counts() || it.is_suspect;
            it.id != self.id && is_alike && it.record_id().is_none() && may_have_paid
        };
        let rivals = ours.iter().filter(is_rival).count();
        let is_certain = |refund: &Refund| {
            let saw_the_list = self.request.facts.as_ref().is_some_and(|it| it.refunds.is_some());
            let delay = self.claim.as_ref().map(|claim| refund.at.duration_since(claim.deadline));
            saw_the_list && delay <= Some(PROVIDER_SKEW) && refund.outcome == Outcome::Confirmed
        };
        // A call that was itself matched by a guess may have taken a colleague's refund, and left its own.
        let is_contested = |refund: &Refund| {
            ours.iter().any(|it| it.id != self.id && it.is_id_guessed && it.could_have_made(refund))
        };
        match refunds[..] {
            [] => Evidence::Absent,
            [only] if rivals == 0 && is_certain(only) && !is_contested(only) => {
                Evidence::Found(Report {
                    provider_id: Some(only.id.clone()),
                    is_id_guessed: true,
                    ..Report::new(Settlement::Confirmed, FOUND.to_owned())
                })
            }
            _ => Evidence::Ambiguous { is_surplus: refunds.len() > rivals, refunds },
        }
    }

    /// Whether the facts of a later `request` speak against this call's having failed.
    pub(super) fn is_listed_for(&self, request: &Request, earlier: &[Intent]) -> bool {
        let listed = request.facts.as_ref().map_or(&[][..], Facts::listed_refunds);
        match (&self.provider_id, self.weigh(listed, earlier)) {
            (Some(id), _) => listed.iter().any(|it| it.id == *id && it.outcome != Outcome::Failed),
            (None, Evidence::Ambiguous { is_surplus, .. }) => is_surplus,
            (None, evidence) => matches!(evidence, Evidence::Found(_)),
        }
    }

    /// Puts the amount that really moved in place of the call's, and says so in the note.
    pub(super) fn book_as_the_provider_says(&mut self, answered: Option<Money>) {
        let moved = answered.or(self.replayed_refund().map(|refund| refund.amount));
        if moved.is_some() && self.request.amount.is_some() && moved != self.request.amount {
            self.amount_sent = self.amount_sent.or(self.request.amount);
            self.request.amount = moved;
        }
        self.note = self.surprise().or(self.note.take());
    }

    /// How the provider's answer differs from what the call asked for, if it does.
    pub fn surprise(&self) -> Option<String> {
        let replay = self.replayed_refund().map(|refund| {
            format!(
                "the provider answered with refund {}, which it had made before, so nothing new was paid",
                refund.id
            )
        });
        let amounts = self.amount_sent.zip(self.request.amount).map(|(sent, moved)| {
            format!("the call was for {sent}, but the provider has it as {moved}, which is what is booked")
        });
        [replay, amounts].into_iter().flatten().reduce(|first, second| format!("{first}; {second}"))
    }

    /// The refund that the provider answered with, if it was there before the call was sent.
    fn replayed_refund(&self) -> Option<&Refund> {
        let before = self.request.facts.as_ref()?.listed_refunds();
        before.iter().find(|refund| Some(&refund.id) == self.provider_id.as_ref())
    }

    pub(super) fn could_have_made(&self, refund: &Refund) -> bool {
        let mut before = self.request.facts.iter().flat_map(Facts::listed_refunds);
        Some(refund.amount) == self.request.amount
            && !before.any(|earlier| earlier.id == refund.id)
            && self
                .claim
                .as_ref()
                .is_some_and(|it| it.at.duration_since(refund.at) <= PROVIDER_SKEW)
    }
}

/// Our own refunds of the payment that `request` is about, whatever came of them.
pub(super) fn refunds_of_payment<'a>(request: &Request, earlier: &'a [Intent]) -> Vec<&'a Intent> {
    let is_ours = |intent: &&Intent| intent.is_on_target_of(request) && intent.request.is_refund();
    earlier.iter().filter(is_ours).collect()
}

/// The refunds that have not failed, and that no intent has as its own, whatever its status.
pub(super) fn unclaimed<'a>(
    listed: &'a [Refund],
    ours: &[&Intent],
) -> impl Iterator<Item = &'a Refund> {
    let is_claimed = |id: &String| ours.iter().any(|it| it.provider_id.as_ref() == Some(id));
    listed.iter().filter(move |it| it.outcome != Outcome::Failed && !is_claimed(&it.id))
}
