//! Fills in who bought what, for a call that was decided while the provider could not be asked.

use super::{intent::Intent, intent_id::IntentId};
use crate::domain::{
    call::facts::Facts,
    decide::{Command, decider::Decider, need::Decided},
};

impl Intent {
    /// A call that still waits gets fresh facts by another way, which can ask people again.
    pub fn lacks_its_sale(&self) -> bool {
        let is_lacking = |facts: &Facts| facts.gap.is_some() && facts.sale.is_none();
        !self.status().is_waiting() && !self.is_pruned && self.request.facts.iter().any(is_lacking)
    }
}

/// Of these facts it takes only the sale and its customer. The rest stay as the approver saw them.
pub struct FillInSale {
    pub id: IntentId,
    pub facts: Facts,
}

impl Command for FillInSale {
    type Answer = ();

    fn decide(&self, decider: &mut Decider) -> Decided<()> {
        let mut intent = decider.existing(&self.id)?;
        if intent.lacks_its_sale()
            && let Some(facts) = &mut intent.request.facts
        {
            facts.sale = Some(self.facts.sale.clone().unwrap_or_default());
            facts.customer = self.facts.customer.clone();
            decider.save(&intent);
        }
        Ok(())
    }
}
