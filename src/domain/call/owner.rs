//! Keeps an agent that is for one customer to that customer's records.

use super::{
    Inspection,
    finding::{Finding, Kind, Verdict},
};

const FOREIGN: &str = "the provider does not show this to be one of this customer's records; \
    check the id with them, or try again later";

impl Inspection {
    /// `owners` has, for each record that the call names, the ids and addresses of its customer. It
    /// is `None` if the call cannot be kept to one customer. Another's record and one that does not
    /// exist get the same answer, and nothing else is said of the call.
    pub fn check_owners(&mut self, owners: Option<&[Vec<String>]>) {
        let Some(customer) = &self.request.bound_to else { return };
        let is_theirs =
            |names: &Vec<String>| names.iter().any(|name| name.to_lowercase() == *customer);
        if !owners.is_some_and(|owners| owners.iter().all(is_theirs)) {
            self.findings = vec![Finding::new(Verdict::Refuse, Kind::Foreign, FOREIGN)];
            self.request.facts = None;
        }
    }
}
