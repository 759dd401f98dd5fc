//! Stores what a decision asks for. Nothing in here chooses anything.

use super::{
    load::load,
    store::{Result, Tx},
    tables::{
        accounts, call_counts, challenges, charges, chat_cards, codes, daily, floods, halts,
        intents, keys, outbox, passkeys, presences, processes, restores, sets, transactions,
    },
};
use crate::domain::{Draft, Effect, Event, IntentId, Need, decide::snapshot::Found};

/// Stores each effect, and brings the snapshot up to date with it for the next command.
pub fn save(tx: &mut Tx, effects: Vec<Effect>) -> Result<()> {
    for effect in effects {
        tx.snapshot.take_in(&effect, tx.policy, tx.asked_at);
        store(tx, effect)?;
    }
    tx.mark_snapshot_current();
    Ok(())
}

fn store(tx: &mut Tx, effect: Effect) -> Result<()> {
    match effect {
        Effect::Record { about: Some(id), event, details } => record_about(tx, id, event, details),
        Effect::Record { about: None, event, details } => tx.record(event, details),
        Effect::Begin(_) => Ok(()),
        Effect::Save { intent, before } => intents::save(tx, &intent, before.as_deref()),
        Effect::SaveCharges(intent) => charges::replace(tx, &intent),
        Effect::RememberKey { agent, key, intent } => {
            keys::insert_agents(tx, &agent, &key, &intent)
        }
        Effect::TakeProviderKey { family, intent } => keys::save_providers(tx, &family, &intent),
        Effect::NoteMerchant { account, merchant } => accounts::insert(tx, &account, &merchant),
        Effect::RenewLease(lease) => processes::renew(tx, &lease),
        Effect::SaveTransaction { source, row, intent } => {
            transactions::save(tx, &source, &row, intent.as_ref())
        }
        Effect::CountCall(agent) => call_counts::add_one(tx, &agent),
        Effect::CountArrival { account, amount, verdict } => {
            daily::add(tx, &account, amount, verdict)
        }
        Effect::SaveFlood { agent, flood } => floods::save(tx, &agent, &flood),
        Effect::Queue { channel, about, notice } => {
            outbox::insert(tx, &channel, about.as_ref(), &notice)
        }
        Effect::Withdraw { about, notice } => outbox::withdraw(tx, about.as_ref(), &notice),
        Effect::ForgetBurstMessage(key) => chat_cards::delete(tx, &key),
        Effect::Wake => {
            tx.has_news = true;
            Ok(())
        }
        Effect::Warn { about, text } => {
            tracing::warn!(intent = %about, "{text}");
            Ok(())
        }
        Effect::CountWrongCode(question) => codes::count_wrong(tx, &question),
        Effect::SpendCodes(question) => codes::spend(tx, &question),
        Effect::VoidCodes(question) => codes::delete(tx, &question),
        Effect::OpenSet { key, members } => sets::open(tx, &key, &members),
        Effect::CloseSet(key) => sets::close(tx, &key),
        Effect::ForgetSets(before) => sets::delete_before(tx, before),
        Effect::SaveChallenge(challenge) => challenges::insert(tx, &challenge),
        Effect::SpendChallenge(nonce) => challenges::delete(tx, &nonce),
        Effect::SavePasskey(passkey) => passkeys::insert(tx, &passkey),
        Effect::ForgetPasskey(key) => passkeys::delete(tx, &key),
        Effect::SavePresence(presence) => presences::save(tx, &presence),
        Effect::ForgetPresence(name) => presences::delete(tx, &name),
        Effect::SaveHalt(halt) => halts::save(tx, &halt),
        Effect::LiftHalt(agent) => halts::delete(tx, agent.as_deref()),
        Effect::ClearBreaker { agent, since } => intents::clear_breaker(tx, &agent, since),
        Effect::NoteRestore { lost_head } => restores::insert(tx, lost_head.as_deref()),
    }
}

/// `earlier` links an intent's entries, so that a bundle cannot leave one out unseen.
fn record_about(tx: &mut Tx, id: IntentId, event: Event, details: Draft) -> Result<()> {
    let need = Need::LastEntry(id.clone());
    load(tx, vec![need.clone()])?;
    let earlier = tx.snapshot.last_entry(&id)?;
    tx.record(event, details.with("intent", &id).with("earlier", earlier))?;
    tx.snapshot.insert(need, Found::Entry(Some(tx.head().seq)));
    Ok(())
}
