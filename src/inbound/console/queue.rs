//! Shows the queue, which has the calls that need a person, and a set that was picked from it.

use askama::Template;
use jiff::Timestamp;

use super::{
    Shared, User,
    intent::IntentPanel,
    page::{Frame, Shown, render},
};
use crate::domain::{
    Intent, IntentId, Status,
    approval::set::{MAX_MEMBERS, outline},
    needs_passkey,
};
use crate::ledger::{self, Filter};

const SHOWN: u32 = 200;

#[derive(Template)]
#[template(path = "queue.html")]
struct Page {
    frame: Frame,
    unknown: Vec<IntentPanel>,
    /// Those that wait, and those that were decided while the page was open.
    held: Vec<IntentPanel>,
    /// Those that were ticked before a review.
    picked: Vec<IntentId>,
}

#[derive(Template)]
#[template(path = "set.html")]
struct SetPage {
    frame: Frame,
    members: Vec<IntentPanel>,
    /// The count, total and largest of the members that still wait.
    waiting: Option<String>,
    can_sign: bool,
    /// Whether a code could approve any of them.
    takes_code: bool,
}

impl SetPage {
    fn ids(&self) -> String {
        self.ids_without("")
    }

    fn ids_without(&self, id: &str) -> String {
        let ids = self.members.iter().map(|it| it.row.id.as_str());
        Vec::from_iter(ids.filter(|other| *other != id)).join(",")
    }
}

pub async fn show(console: Shared, user: User) -> Shown {
    let listed = async |status| -> ledger::Result<Vec<Intent>> {
        let filter = Filter { statuses: vec![status], limit: SHOWN, ..Filter::default() };
        Ok(console.queries.intents(filter).await?.intents)
    };
    let mut held = console.with_fresh_facts(&user, || listed(Status::AwaitingApproval)).await?;
    let unknown = listed(Status::Unknown).await?;
    held.retain(|it| {
        !it.is_overdue(Timestamp::now()) && unknown.iter().all(|other| other.id != it.id)
    });
    let mut kept = user.form.ids("keep");
    kept.retain(|id| unknown.iter().chain(&held).all(|it| it.id != *id));
    held.extend(console.queries.these(&kept).await?);
    held.sort_by_key(|it| it.created_at);
    let (frame, policy) = (
        console.frame(&user, "Queue", "/console/queue".to_owned()).await?,
        console.queries.policy(),
    );
    let codes = console.queries.open_codes().await?;
    let panels = |intents: &[Intent]| {
        intents
            .iter()
            .map(|it| IntentPanel::to_decide(it, &user, &policy, &frame.halts, &codes))
            .collect()
    };
    render(&Page {
        unknown: panels(&unknown),
        held: panels(&held),
        picked: user.form.ids("picked"),
        frame,
    })
}

pub async fn show_set(console: Shared, user: User) -> Shown {
    let (ids, policy) = (user.form.ids("id"), console.queries.policy());
    let frame = console.frame(&user, "Queue", set_address(&ids)).await?;
    let mut intents = console.with_fresh_facts(&user, || console.queries.these(&ids)).await?;
    let members =
        intents.iter().map(|it| IntentPanel::to_read(it, &policy, &frame.halts)).collect();
    intents.retain(|it| it.status() == Status::AwaitingApproval);
    render(&SetPage {
        can_sign: policy.signers().any(|approver| approver.name == frame.name),
        takes_code: intents.iter().any(|it| !needs_passkey(&it.findings)),
        waiting: (!intents.is_empty()).then(|| outline(&intents)),
        frame,
        members,
    })
}

pub fn set_address(ids: &[IntentId]) -> String {
    format!("/console/set?id={}", Vec::from_iter(ids.iter().map(IntentId::as_str)).join(","))
}
