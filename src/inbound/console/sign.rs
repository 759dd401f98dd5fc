//! Shows the calls that a passkey is about to sign, and passes the device's answer to the ledger.
//! The link on a card opens this page with no sign-in, since only the signature decides anything.

use askama::Template;
use axum::{
    Router,
    extract::{Path, Request},
    http::{StatusCode, header::CONTENT_TYPE},
    response::IntoResponse,
    routing::{get, post},
};
use serde_json::json;
use std::sync::Arc;

use super::{
    Console, Shared, User,
    guard::read_form,
    intent::IntentPanel,
    page::{ErrorPage, Shown, render},
    reply::refusal,
};
use crate::domain::{
    Approved, Intent, IntentId, Objection, Question, Status,
    approval::{
        set::{MAX_MEMBERS, outline},
        sign::{Invitation, MakeChallenge, TIME_TO_SIGN, TakeSignature},
    },
    passkey::{Bytes, Decision, Flaw},
    payment::intent::version_of,
    set_key,
};
use crate::gate::{REFRESH_WAIT, batch_report, until_run};
use crate::inbound::form::Form;
use crate::system::random;

/// The calls that a page is about, and the key of their set unless it is one call.
struct Subject {
    ids: Vec<IntentId>,
    set: Option<String>,
}

#[derive(Template)]
#[template(path = "sign.html")]
struct Page {
    heading: String,
    panels: Vec<IntentPanel>,
    /// This is `None` if nothing on the page can be signed any more.
    offer: Option<Offer>,
    signers: Vec<String>,
    origin: String,
    /// These are set for someone who is signed in.
    own_name: String,
    csrf: Option<String>,
}

struct Offer {
    ids: String,
    version: String,
    /// What the button calls it.
    name: String,
    can_lower: bool,
    is_unknown: bool,
}

pub fn public_routes() -> Router<Arc<Console>> {
    Router::new()
        .route("/console/sign/{subject}/{card}", get(show_by_link).post(begin_by_link))
        .route("/console/signature", post(finish))
}

pub async fn show(console: Shared, user: User) -> Shown {
    let mut page = console.sign_page(&Subject::picked(&user.form).ids).await?;
    page.own_name = user.actor.iter().map(|it| console.queries.policy().person(it).name).collect();
    page.csrf = Some(user.csrf_token());
    render(&page)
}

pub async fn begin(console: Shared, user: User) -> Shown {
    user.decider()?;
    console.invite(Subject::picked(&user.form), &user.form).await
}

async fn show_by_link(console: Shared, Path((subject, card)): Path<(String, String)>) -> Shown {
    render(&console.sign_page(&console.subject_on(&subject, &card).await?.ids).await?)
}

async fn begin_by_link(
    console: Shared,
    Path((subject, card)): Path<(String, String)>,
    request: Request,
) -> Shown {
    console.demand_same_origin(request.headers())?;
    let mut subject = console.subject_on(&subject, &card).await?;
    let form = read_form(request.into_body()).await?;
    let offered = form.ids("id");
    subject.ids.retain(|id| offered.contains(id));
    console.invite(subject, &form).await
}

async fn finish(console: Shared, request: Request) -> Shown {
    console.demand_same_origin(request.headers())?;
    let ruling = match signature_in(&read_form(request.into_body()).await?) {
        Some(signature) => console.decisions.take_signature(signature).await?,
        None => Err(Flaw::Unreadable.into()),
    };
    match ruling {
        Ok(approved) if !approved.intents.is_empty() => {
            Ok(console.report(&approved).await?.into_response())
        }
        Ok(nothing) => {
            Ok(refusal(nothing.only().err().unwrap_or(Objection::NotFound)).into_response())
        }
        Err(objection) => Ok(refusal(objection).into_response()),
    }
}

fn signature_in(form: &Form) -> Option<TakeSignature> {
    Some(TakeSignature {
        nonce: form.bytes("nonce")?,
        credential: form.bytes("credential")?,
        authenticator_data: form.bytes("authenticator_data")?,
        client_data: form.bytes("client_data")?,
        signature: form.bytes("signature")?,
    })
}

impl Subject {
    fn picked(form: &Form) -> Self {
        let mut ids = form.ids("id");
        ids.sort();
        ids.dedup();
        Self { set: (ids.len() > 1).then(|| set_key(&ids)), ids }
    }
}

impl Console {
    /// A link works for as long as the question on its card is open.
    async fn subject_on(&self, subject: &str, card: &str) -> Result<Subject, ErrorPage> {
        let id = subject.parse::<IntentId>().ok();
        let questions = match &id {
            Some(id) => vec![Question::Approve(id.clone()), Question::Resolve(id.clone())],
            None if subject.chars().all(|it| it.is_ascii_hexdigit()) => {
                vec![Question::ApproveSet(subject.to_owned())]
            }
            None => Vec::new(),
        };
        for question in questions {
            match (self.queries.shown_on(&question, card).await?, &id) {
                (None, _) => {}
                (Some(_), Some(id)) => return Ok(Subject { ids: vec![id.clone()], set: None }),
                (Some(shown), None) => {
                    let ids = shown.into_iter().map(|member| member.intent).collect();
                    return Ok(Subject { ids, set: Some(subject.to_owned()) });
                }
            }
        }
        let why = "This link is cut short, or its card has been answered or replaced. The call may still \
                   wait, so use its latest card in chat, or the console's queue.";
        Err(ErrorPage::new(StatusCode::GONE, why))
    }

    async fn sign_page(&self, ids: &[IntentId]) -> Result<Page, ErrorPage> {
        if ids.len() > MAX_MEMBERS {
            return Err(ErrorPage::new(StatusCode::BAD_REQUEST, refusal(Objection::SetSize).1));
        }
        self.refresher.refresh(ids, REFRESH_WAIT).await;
        let (policy, halts) = (self.queries.policy(), self.queries.halts().await?);
        // Only a page about one call has room for long arguments.
        let intents = match ids {
            [id] => Vec::from_iter(self.queries.intent(id).await?),
            _ => self.queries.these(ids).await?,
        };
        let panels =
            Vec::from_iter(intents.iter().map(|it| IntentPanel::to_read(it, &policy, &halts)));
        let can_sign = |it: &&Intent| match it.status() {
            Status::AwaitingApproval => !it.is_abridged,
            status => ids.len() == 1 && matches!(status, Status::Unknown | Status::Pending),
        };
        let open = Vec::from_iter(intents.iter().filter(can_sign).cloned());
        let offer = open.first().map(|first| Offer {
            ids: Vec::from_iter(open.iter().map(|it| it.id.as_str())).join(","),
            version: version_of(&open),
            name: if ids.len() == 1 {
                panels[0].name.clone()
            } else {
                format!("all {}", open.len())
            },
            can_lower: ids.len() == 1 && policy.can_lower(&first.request),
            is_unknown: first.status() != Status::AwaitingApproval,
        });
        Ok(Page {
            heading: if let [one] = &intents[..] { one.title() } else { outline(&open) },
            panels,
            offer,
            signers: policy.signers().map(|approver| approver.name.clone()).collect(),
            origin: self.url.clone(),
            own_name: String::new(),
            csrf: None,
        })
    }

    /// Answers with the options for `navigator.credentials.get`.
    async fn invite(&self, Subject { ids, set }: Subject, form: &Form) -> Shown {
        let command = MakeChallenge {
            nonce: Bytes(random::bytes::<32>().to_vec()),
            approver: form.value("approver").to_owned(),
            decision: form.value("decision").parse().unwrap_or(Decision::Approve),
            version: form.value("version").to_owned(),
            amount: form.owned("amount").filter(|_| set.is_none()),
            ids,
            set,
        };
        let Invitation { challenge, credentials } =
            match self.decisions.make_challenge(command).await? {
                Ok(invitation) => invitation,
                Err(objection) => return Ok(refusal(objection).into_response()),
            };
        let options = json!({
            "nonce": challenge.nonce,
            "challenge": challenge.bytes(),
            "credentials": credentials,
            "timeout": TIME_TO_SIGN.0.as_millis(),
        });
        Ok(([(CONTENT_TYPE, "application/json")], options.to_string()).into_response())
    }

    async fn report(&self, approved: &Approved) -> Result<String, ErrorPage> {
        let ([one], []) = (&approved.intents[..], &approved.left_out[..]) else {
            return Ok(batch_report(&self.queries, approved).await?.0.join("\n"));
        };
        let intents = until_run(&self.queries, std::slice::from_ref(&one.id)).await?;
        let (policy, halts) = (self.queries.policy(), self.queries.halts().await?);
        let panel = IntentPanel::to_read(intents.first().unwrap_or(one), &policy, &halts);
        Ok(format!("You signed {}. {}", panel.name, panel.standing.unwrap_or_default()))
    }
}
