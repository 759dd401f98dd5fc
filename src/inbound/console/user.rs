//! Who a request to the console comes from.

use crate::domain::Actor;
use crate::inbound::form::Form;

/// Handlers receive this once the request's session has been checked.
#[derive(Clone)]
pub struct SignedIn {
    pub session: String,
    /// This is `None` for someone who can only read.
    pub actor: Option<Actor>,
    pub form: Form,
    /// The browser itself sent the request, and not the page's script.
    pub wants_page: bool,
    /// What came of the form that led here.
    pub message: Option<String>,
}

impl SignedIn {
    /// Every form carries this token. Another site cannot know it, and it hides the session id.
    pub fn csrf_token(&self) -> String {
        hex::encode(blake3::derive_key("countersign console form", self.session.as_bytes()))
    }
}
