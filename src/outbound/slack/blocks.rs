//! Renders messages, dialogs and replies in Slack's Block Kit. Only the gateway's own words are markup.

use secrecy::ExposeSecret;
use serde_json::{Value, json};

use crate::outbound::chat::{
    ApprovalMessage, Button, Dialog, Field, PART_UNITS, Reply, Verb, fits,
};

/// The ids of a dialog's inputs, and of their blocks.
pub const INPUT: &str = "typed";
pub const AMOUNT: &str = "amount";

/// An approval request has a header, five sections, its buttons and its small print.
pub fn message(message: &ApprovalMessage) -> Value {
    let (above, below) = message.fields.split_at(message.above_buttons);
    let mut blocks = vec![header(message)];
    blocks.extend(sections(above));
    if !message.buttons.is_empty() {
        blocks.push(json!({"type": "actions", "elements": Vec::from_iter(message.buttons.iter().map(button))}));
    }
    blocks.extend(sections(below));
    let mentions: String = message.mentions.iter().map(|id| format!("<@{id}> ")).collect();
    let link = message.link.as_ref().map(|url| format!("<{url}|Open it at the provider>"));
    let marked = Some(mentions.clone() + &link.unwrap_or_default()).filter(|it| !it.is_empty());
    let marked = marked.map(|text| json!({"type": "mrkdwn", "text": text, "verbatim": true}));
    let small_print =
        Vec::from_iter(marked.into_iter().chain(message.footer.as_deref().map(plain)));
    blocks.extend(
        (!small_print.is_empty()).then(|| json!({"type": "context", "elements": small_print})),
    );
    envelope(&mentions, &message.title, blocks)
}

pub fn reply(Reply { text, link }: &Reply) -> Value {
    let mut blocks = vec![section(text)];
    blocks.extend(link.as_ref().map(|link| {
        let link = json!({"type": "link", "url": link.expose_secret(), "text": "Open the console"});
        json!({"type": "rich_text", "elements": [{"type": "rich_text_section", "elements": [link]}]})
    }));
    let mut reply = envelope("", "Countersign replied", blocks);
    reply["response_type"] = "ephemeral".into();
    // A reply to a click would otherwise take the message's place.
    reply["replace_original"] = false.into();
    reply
}

/// `channel` is where the click was, which a dialog's submission does not say.
pub fn dialog(Dialog { button, call, takes_text }: &Dialog, channel: &str) -> Value {
    let (verb, lowers) = (button.verb, button.verb == Verb::Lower);
    let input = |id: &str, label: &str, is_first: bool| {
        json!({
            "type": "input", "block_id": id, "label": plain(label), "optional": verb.is_denial(),
            "element": {"type": "plain_text_input", "action_id": id, "max_length": 1000, "focus_on_load": is_first},
        })
    };
    // The inputs come next, where a phone's keyboard does not cover them.
    let mut blocks = vec![header(call)];
    blocks.extend(lowers.then(|| input(AMOUNT, "The amount to pay instead", true)));
    blocks.extend(takes_text.then(|| input(INPUT, verb.prompt(), !lowers)));
    blocks.extend(sections(&call.fields));
    json!({
        "type": "modal", "title": plain(verb.label()), "submit": plain(verb.label()), "close": plain("Back"),
        "private_metadata": format!("{button}:{channel}"), "blocks": blocks,
    })
}

fn header(message: &ApprovalMessage) -> Value {
    json!({"type": "header", "text": plain(&message.title)})
}

fn button(button: &Button) -> Value {
    let mut json = json!({"type": "button", "action_id": button.verb, "text": plain(button.verb.label()), "value": button.to_string()});
    match button.verb {
        Verb::Approve | Verb::ApproveSet | Verb::Review => json["style"] = "primary".into(),
        Verb::Deny | Verb::DenySet => json["style"] = "danger".into(),
        _ => {}
    }
    json
}

/// A label is the first line of its section. Outside text has no line breaks, so it cannot make one.
fn sections(fields: &[Field]) -> Vec<Value> {
    let mut texts = Vec::<String>::new();
    for Field { label, text } in fields {
        match texts.last_mut() {
            Some(last) if label.is_empty() && fits(&format!("{last}\n{text}"), PART_UNITS) => {
                *last += &format!("\n{text}")
            }
            _ if label.is_empty() => texts.push(text.clone()),
            _ => texts.push(format!("▌{label}\n{text}")),
        }
    }
    texts.iter().map(|text| section(text)).collect()
}

fn section(text: &str) -> Value {
    json!({"type": "section", "text": plain(text), "expand": true})
}

/// `text` is what a phone's notification shows. Slack reads it as markup.
fn envelope(mentions: &str, text: &str, blocks: Vec<Value>) -> Value {
    let text = text.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;");
    json!({"text": format!("{mentions}{text}"), "blocks": blocks, "parse": "none", "unfurl_links": false, "unfurl_media": false})
}

fn plain(text: &str) -> Value {
    json!({"type": "plain_text", "text": text, "emoji": false})
}
