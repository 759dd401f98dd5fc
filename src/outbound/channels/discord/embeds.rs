//! Renders messages, dialogs and replies for Discord. All text but labels is in code blocks, where
//! nothing is markup, a mention or a link.

use secrecy::ExposeSecret;
use serde_json::{Value, json};

use crate::domain::clipped;
use crate::outbound::channels::chat::{ApprovalMessage, Button, Dialog, Field, Reply, Verb};

/// The id of a dialog's one real input.
pub const INPUT: &str = "typed";
const AMBER: u32 = 0x00e0_a030;
const GREY: u32 = 0x0080_8890;

pub fn message(message: &ApprovalMessage) -> Value {
    let field = |Field { label, text }: &Field| json!({"name": label, "value": code_block(text)});
    let rows = message.buttons.iter().map(|(id, round)| {
        let button = |verb, style: u8| {
            let button = Button { verb, id: id.clone(), round: *round };
            json!({"type": 2, "style": style, "label": button.label(), "custom_id": button.to_string()})
        };
        row(&[button(Verb::Approve, 3), button(Verb::Deny, 4)])
    });
    let colour = if message.needs_attention { AMBER } else { GREY };
    json!({
        // A phone's notification shows the content, and not the embed.
        "content": format!("**{}**", escaped(&message.title)),
        "embeds": [{"color": colour, "fields": message.fields.iter().map(field).collect::<Vec<_>>()}],
        "components": rows.collect::<Vec<_>>(),
        "allowed_mentions": {"parse": []},
    })
}

pub fn reply(Reply { text, link }: &Reply) -> Value {
    // In angle brackets, a link is not fetched for a preview.
    let link = link.as_ref().map(|link| format!("\n<{}>", link.expose_secret()));
    json!({"content": code_block(text) + &link.unwrap_or_default(), "allowed_mentions": {"parse": []}})
}

/// serenity reads back only text inputs, so the call is restated in one whose value is ignored.
pub fn dialog(Dialog { button, call }: &Dialog) -> Value {
    let lines = call.fields.iter().map(|Field { label, text }| format!("{label}: {text}"));
    let restated = std::iter::once(call.title.clone()).chain(lines).collect::<Vec<_>>().join("\n");
    let is_required = button.verb == Verb::Approve;
    json!({
        "custom_id": button.to_string(),
        "title": clipped(&format!("{} {}", button.label(), call.title), 44),
        "components": [
            row(&[json!({
                "type": 4, "style": 2, "custom_id": "call",
                "label": "The call (editing this changes nothing)", "value": restated,
                "required": false,
            })]),
            row(&[json!({
                "type": 4, "style": 1, "custom_id": INPUT, "label": button.prompt(),
                "max_length": 1000, "required": is_required,
            })]),
        ],
    })
}

/// Describes `/countersign` and its subcommands, for registering with Discord.
pub fn commands() -> Value {
    let text = |name: &str, description: &str, required: bool| {
        json!({
            "type": 3, "name": name, "description": description, "required": required,
            "max_length": 1000,
        })
    };
    let subcommand = |name: &str, description: &str, options: &[Value]| {
        json!({
            "type": 1, "name": name, "description": description, "options": options,
        })
    };
    let id = text("id", "The id on the card, which starts with cs_", true);
    let agent = [text("agent", "Only this agent", false)];
    let code = text("code", "The one-time code on the card", true);
    let options = [
        subcommand("halt", "Stop writes at once", &agent),
        subcommand("resume", "Lift a halt", &agent),
        subcommand("console", "Get a link that signs you in to the web console", &[]),
        subcommand("pending", "List the calls that wait for a decision", &[]),
        subcommand("approve", "Approve a held call", &[id.clone(), code]),
        subcommand("deny", "Deny a held call", &[id, text("note", "A note for the agent", false)]),
    ];
    json!([{"type": 1, "name": "countersign", "description": "Decide on an agent's payments", "options": options}])
}

fn row(components: &[Value]) -> Value {
    json!({"type": 1, "components": components})
}

/// The text has no backticks: `inert` has escaped them, so it cannot close the block.
fn code_block(text: &str) -> String {
    format!("```\n{text}\n```")
}

fn escaped(text: &str) -> String {
    let escape = |c| "\\*_~`|<>#-[]()@".contains(c).then_some('\\').into_iter().chain([c]);
    text.chars().flat_map(escape).collect()
}
