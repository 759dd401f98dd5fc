//! Writes one intent's bundle as a page that a person can read, print and file. All that it shows
//! comes from the bundle's own entries, and the bundle is inside it.

use askama::Template;
use serde_json::Value;

use super::{
    STYLE,
    timeline::{self, Step},
};
use crate::domain::{
    Event, Header, Status, Zone,
    audit::describe::text_of,
    passkey::{Fingerprint, Signed, Statement},
    pretty_json,
};

#[derive(Template)]
#[template(path = "evidence.html")]
struct Page<'a> {
    style: &'a str,
    header: &'a Header,
    id: String,
    asked: Vec<(&'static str, String)>,
    signed: Vec<(Statement, Fingerprint)>,
    outcome: Vec<(&'static str, String)>,
    steps: Vec<Step>,
    bundle: String,
}

/// `story` has the intent's entries, and `lines` all the lines of its bundle.
pub fn evidence_page(
    header: &Header,
    story: &[Value],
    lines: &[String],
    zone: &Zone,
) -> askama::Result<String> {
    let first = story.first().unwrap_or(&Value::Null);
    let last =
        story.iter().rfind(|it| Event::of(it).and_then(Event::status).is_some()).unwrap_or(first);
    let sent = story.iter().rfind(|it| Event::Became(Status::Submitted).is(it));
    let attached = |name: &str| first["attached"].get(name).map(|it| pretty_json(&it["value"]));
    let asked = [
        ("Amount", text_of(&first["amount"])),
        ("Tool", text_of(&first["tool"])),
        ("On", text_of(&first["target"])),
        ("Agent", text_of(&first["agent"])),
        ("Money", text_of(&first["environment"])),
        ("Hash", text_of(&first["call"])),
        ("Arguments", attached("arguments")),
        ("The agent's words", attached("reason")),
    ];
    let outcome = [
        ("Status", text_of(&last["event"]).map(|event| event.replace('_', " "))),
        (
            "Amount sent",
            Some(sent.map_or(Some("nothing".to_owned()), |it| text_of(&it["amount"]))).flatten(),
        ),
        ("Hash sent", sent.and_then(|it| text_of(&it["call"]))),
        ("Provider's id", story.iter().rev().find_map(|it| text_of(&it["provider_id"]))),
        ("On the word of", text_of(&last["by"]["name"])),
    ];
    let present = |rows: &[(&'static str, Option<String>)]| {
        rows.iter().filter_map(|(name, value)| Some((*name, value.clone()?))).collect()
    };
    let page = Page {
        style: STYLE,
        header,
        id: text_of(&first["intent"]).unwrap_or_default(),
        asked: present(&asked),
        signed: story.iter().filter_map(|entry| Signed::in_entry(entry).ok()?).collect(),
        outcome: present(&outcome),
        steps: timeline::steps(story, zone),
        // JSON has this character only in strings, where the escape means the same and ends no element.
        bundle: lines.join("\n").replace('<', "\\u003c"),
    };
    page.render()
}
