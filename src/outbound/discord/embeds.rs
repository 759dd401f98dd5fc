//! Renders messages, dialogs and replies for Discord. All text but labels is in code blocks, where
//! nothing is markup, a mention or a link.

use secrecy::ExposeSecret;
use serde_json::{Value, json};

use crate::domain::clipped;
use crate::outbound::chat::{ApprovalMessage, Button, Dialog, Field, Reply, Verb};

/// The ids of a dialog's real inputs.
pub const INPUT: &str = "typed";
pub const AMOUNT: &str = "amount";
const AMBER: u32 = 0x00e0_a030;
const GREY: u32 = 0x0080_8890;
/// Discord takes 25 fields, and 6,000 characters with the footer.
const MAX_FIELDS: usize = 25;
const MAX_FIELD_UNITS: usize = 5600;

pub fn message(message: &ApprovalMessage) -> Value {
    let field = |Field { label, text }: &Field| json!({"name": if label.is_empty() { "…" } else { label }, "value": code_block(text)});
    let button = |button: &Button| {
        let style = match button.verb {
            Verb::Approve | Verb::ApproveSet | Verb::Review => 3,
            Verb::Deny | Verb::DenySet => 4,
            _ => 2,
        };
        json!({"type": 2, "style": style, "label": button.verb.label(), "custom_id": button.to_string()})
    };
    let link = message
        .link
        .iter()
        .map(|url| json!({"type": 2, "style": 5, "label": "Open it at the provider", "url": url}));
    let buttons = Vec::from_iter(message.buttons.iter().map(button).chain(link));
    let colour = if message.needs_attention { AMBER } else { GREY };
    let (displayed, rest) = split_fields(message);
    let mut embed = json!({"color": colour, "fields": Vec::from_iter(displayed.iter().map(field))});
    let more = (!rest.is_empty()).then_some("The list goes on in the attached file.");
    embed["footer"] = json!({"text": message.footer.as_deref().or(more).unwrap_or("Countersign")});
    let mentions: String = message.mentions.iter().map(|id| format!("<@{id}> ")).collect();
    json!({
        // A phone's notification shows the content, and not the embed.
        "content": format!("{mentions}**{}**", escaped(&message.title)),
        "embeds": [embed],
        "components": Vec::from_iter((!buttons.is_empty()).then(|| row(&buttons))),
        "allowed_mentions": {"parse": [], "users": message.mentions},
    })
}

/// The text of the fields that do not fit, and of those that were cut short.
pub fn left_over(message: &ApprovalMessage) -> Option<String> {
    let rest = split_fields(message).1.iter().map(|field| &*field.text);
    let text = Vec::from_iter(rest.chain(message.overflow.as_deref())).join("\n");
    (!text.is_empty()).then_some(text)
}

fn split_fields(message: &ApprovalMessage) -> (&[Field], &[Field]) {
    let mut units = 0;
    let fits = |Field { label, text }: &&Field| {
        units += format!("{label}…{}", code_block(text)).encode_utf16().count();
        units <= MAX_FIELD_UNITS
    };
    message.fields.split_at(message.fields.iter().take(MAX_FIELDS).take_while(fits).count())
}

pub fn reply(Reply { text, link }: &Reply) -> Value {
    // In angle brackets, a link is not fetched for a preview.
    let link = link.as_ref().map(|link| format!("\n<{}>", link.expose_secret()));
    json!({"content": code_block(text) + &link.unwrap_or_default(), "allowed_mentions": {"parse": []}})
}

/// The call is restated in a text input whose value is ignored, because an input never shows markup.
pub fn dialog(Dialog { button, call, takes_text }: &Dialog) -> Value {
    let lines = call.fields.iter().map(|Field { label, text }| format!("{label}: {text}"));
    let restated = std::iter::once(call.title.clone()).chain(lines).collect::<Vec<_>>().join("\n");
    let input = |id: &str, label: &str| {
        let is_required = !button.verb.is_denial();
        row(&[
            json!({"type": 4, "style": 1, "custom_id": id, "label": label, "max_length": 1000, "required": is_required}),
        ])
    };
    let mut rows = vec![row(&[json!({
        "type": 4, "style": 2, "custom_id": "call", "label": "The call (editing this changes nothing)",
        "value": restated, "required": false,
    })])];
    rows.extend((button.verb == Verb::Lower).then(|| input(AMOUNT, "The amount to pay instead")));
    rows.extend(takes_text.then(|| input(INPUT, button.verb.prompt())));
    let title = clipped(&format!("{}: {}", button.verb.label(), call.title), 40);
    json!({"custom_id": button.to_string(), "title": title, "components": rows})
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
    let id = text("id", "The id on the card, which starts with cs_, or several", true);
    let agent = [text("agent", "Only this agent", false)];
    let code = text("code", "The one-time code on the card. Without it, one is sent", false);
    let suspicious =
        json!({"type": 5, "name": "suspicious", "description": "Also trip the agent's breaker"});
    let options = [
        subcommand("halt", "Stop writes at once", &agent),
        subcommand("resume", "Lift a halt", &agent),
        subcommand(
            "clear-breaker",
            "Let an agent pay by the rules again",
            &[text("agent", "The agent whose breaker has tripped", true)],
        ),
        subcommand("console", "Get a link that signs you in to the web console", &[]),
        subcommand(
            "find",
            "Find calls",
            &[text("text", "An id, order, invoice, name, email or amount", true)],
        ),
        subcommand("pending", "List the calls that wait for a decision", &[]),
        subcommand(
            "approve",
            "Approve held calls",
            &[id.clone(), code.clone(), text("amount", "Pay only this much", false)],
        ),
        subcommand(
            "deny",
            "Deny held calls",
            &[id.clone(), text("note", "A note for the agent", false), suspicious],
        ),
        subcommand(
            "resolve",
            "Say what became of a call",
            &[id, text("outcome", "confirmed or failed", true), code],
        ),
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
