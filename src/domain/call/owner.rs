//! Keeps an agent that is for one customer to that customer's records.

use super::{
    Inspection, Request,
    finding::{Finding, Kind, Verdict},
};

const FOREIGN: &str = "the provider does not show this to be one of this customer's records; \
    check the id with them, or try again later";

/// Whose a record is, as far as the provider says.
#[derive(Clone, Debug, Default)]
pub struct Owner {
    /// The buyer's ids and email addresses.
    pub names: Vec<String>,
    /// The ids of the payment, and of the order, subscription or invoice that it was for.
    pub sale: Vec<String>,
}

impl Request {
    /// Whether its agent may see a record. One that is for no single customer sees all.
    pub fn may_see(&self, owner: &Owner) -> bool {
        let Some(customer) = &self.bound_to else { return true };
        let is_given =
            |id: &String| self.given_orders.iter().any(|given| given.eq_ignore_ascii_case(id));
        owner.names.iter().any(|name| name.to_lowercase() == *customer)
            || owner.sale.iter().any(is_given)
    }
}

impl Inspection {
    /// `owners` has one for each record that the call names. It is `None` if the call cannot be kept
    /// to one customer. Another's record and one that does not exist get the same answer, and nothing
    /// else is said of the call.
    pub fn check_owners(&mut self, owners: Option<&[Owner]>) {
        let are_theirs =
            owners.is_some_and(|all| all.iter().all(|owner| self.request.may_see(owner)));
        if self.request.bound_to.is_some() && !are_theirs {
            self.findings = vec![Finding::new(Verdict::Refuse, Kind::Foreign, FOREIGN)];
            self.request.facts = None;
        }
    }
}
