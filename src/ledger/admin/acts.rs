//! Logs and announces what is done to the ledger's own affairs, such as its keys and its pins.

use crate::domain::{
    Actor, Draft, Event, Notice, Ruling, approval::vouch, notices::announce::to_all,
};
use crate::ledger::{
    run::tell,
    store::{Result, Tx},
};

pub fn record_act(tx: &mut Tx, by: &Actor, event: Event, details: Draft) -> Result<()> {
    tell(tx, |decider| decider.record_act(by, None, event, details))
}

pub fn announce(tx: &mut Tx, notice: &Notice) -> Result<()> {
    tell(tx, |decider| to_all(decider, None, notice))
}

pub fn demand_approver(tx: &mut Tx, by: &Actor) -> Result<Ruling<()>> {
    tell(tx, |decider| vouch::demand_approver(decider, by, None))
}
