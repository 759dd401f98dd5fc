//! Renders messages, dialogs and replies in Slack's Block Kit. Only labels are markup.

use secrecy::ExposeSecret;
use serde_json::{Value, json};

use crate::outbound::channels::chat::{ApprovalMessage, Button, Dialog, Field, Reply, Verb};

/// The id of a dialog's one input, and of its block.
pub const INPUT: &str = "typed";

pub fn message(message: &ApprovalMessage) -> Value {
    let mut blocks = message_blocks(message);
    if let Some((id, round)) = &message.buttons {
        let button = |verb, style: &str| {
            let button = Button { verb, id: id.clone(), round: *round };
            json!({
                "type": "button", "action_id": verb, "text": plain(button.label()), "style": style,
                "value": button.to_string(),
            })
        };
        blocks.push(json!({
            "type": "actions",
            "elements": [button(Verb::Approve, "primary"), button(Verb::Deny, "danger")],
        }));
    }
    envelope(&message.title, blocks)
}

pub fn reply(Reply { text, link }: &Reply) -> Value {
    let mut blocks = vec![json!({"type": "section", "text": plain(text)})];
    blocks.extend(link.as_ref().map(|link| {
        let link = json!({"type": "link", "url": link.expose_secret(), "text": "Open the console"});
        json!({"type": "rich_text", "elements": [{"type": "rich_text_section", "elements": [link]}]})
    }));
    let mut reply = envelope("Countersign replied", blocks);
    reply["response_type"] = "ephemeral".into();
    // A reply to a click would otherwise take the message's place.
    reply["replace_original"] = false.into();
    reply
}

pub fn dialog(Dialog { button, call }: &Dialog) -> Value {
    let mut blocks = message_blocks(call);
    let input = json!({
            "type": "input",
            "block_id": INPUT,
            "label": plain(button.prompt()),
            "optional": button.verb == Verb::Deny,
            "element": {"type": "plain_text_input", "action_id": INPUT, "max_length": 1000, "focus_on_load": true},
    });
    // The input comes second, where a phone's keyboard does not cover it.
    blocks.insert(1, input);
    json!({
        "type": "modal",
        "title": plain(&format!("{} this call?", button.label())),
        "submit": plain(button.label()),
        "close": plain("Back"),
        "private_metadata": button.to_string(),
        "blocks": blocks,
    })
}

fn message_blocks(message: &ApprovalMessage) -> Vec<Value> {
    let field = |Field { label, text }: &Field| {
        [
            json!({
                "type": "context",
                "elements": [{"type": "mrkdwn", "text": format!("*{label}*"), "verbatim": true}],
            }),
            json!({"type": "section", "text": plain(text), "expand": true}),
        ]
    };
    let header = json!({"type": "header", "text": plain(&message.title)});
    std::iter::once(header).chain(message.fields.iter().flat_map(field)).collect()
}

/// `text` is what a phone's notification shows. Slack reads it as markup.
fn envelope(text: &str, blocks: Vec<Value>) -> Value {
    let text = text.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;");
    json!({"text": text, "blocks": blocks, "parse": "none", "unfurl_links": false, "unfurl_media": false})
}

fn plain(text: &str) -> Value {
    json!({"type": "plain_text", "text": text, "emoji": false})
}
