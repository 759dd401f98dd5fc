//! Answers a form. The page's script shows the message in place. A browser without it is sent to a
//! page that shows the message, so that a reload never sends the form again.

use axum::{
    http::{StatusCode, header::SET_COOKIE},
    response::{IntoResponse, Redirect},
};

use super::{page::Shown, user::SignedIn};
use crate::domain::{Objection, Ruling, clipped, sentence};

/// Carries a message to the next page, and lasts a few seconds.
pub const MESSAGE_COOKIE: &str = "countersign_message";

pub struct Reply {
    page: String,
    message: Option<(StatusCode, String)>,
}

pub fn refusal(objection: Objection) -> (StatusCode, String) {
    match objection {
        Objection::CodeSent => (
            StatusCode::ACCEPTED,
            "A fresh code is on its way to the approvers' channels.".to_owned(),
        ),
        Objection::NotAllowed(why) => (StatusCode::FORBIDDEN, sentence(&why.to_string())),
        objection => (StatusCode::CONFLICT, sentence(&objection.to_string()).replace('`', "")),
    }
}

impl Reply {
    pub fn of<T>(page: String, ruling: Ruling<T>) -> Self {
        Self { page, message: ruling.err().map(refusal) }
    }

    pub fn report(page: String, lines: &[String]) -> Self {
        Self { page, message: Some((StatusCode::OK, lines.join("\n"))) }
    }

    pub fn to(self, user: &SignedIn) -> Shown {
        let page = Redirect::to(&self.page);
        Ok(match self.message {
            None => page.into_response(),
            Some((_, text)) if user.wants_page => {
                let value = hex::encode(clipped(&text, 450));
                let cookie = format!(
                    "{MESSAGE_COOKIE}={value}; Path=/console; Max-Age=5; HttpOnly; SameSite=Strict"
                );
                ([(SET_COOKIE, cookie)], page).into_response()
            }
            Some(message) => message.into_response(),
        })
    }
}
