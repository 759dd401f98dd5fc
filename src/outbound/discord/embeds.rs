//! Renders messages, dialogs and replies for Discord. All text but labels is in code blocks, where
//! nothing is markup, a mention or a link.

use secrecy::ExposeSecret;
use serenity::all::{
    ButtonStyle, CommandOptionType, CreateActionRow, CreateAllowedMentions, CreateButton,
    CreateCommand, CreateCommandOption, CreateEmbed, CreateEmbedFooter, CreateInputText,
    CreateMessage, CreateModal, EditInteractionResponse, EditMessage, InputTextStyle, UserId,
};

use crate::domain::clipped;
use crate::outbound::chat::{ApprovalMessage, Button, Dialog, Field, Reply, SIGN_LABEL, Verb};

/// The ids of a dialog's real inputs.
pub const INPUT: &str = "typed";
pub const AMOUNT: &str = "amount";
const AMBER: u32 = 0x00e0_a030;
const GREY: u32 = 0x0080_8890;
/// Discord takes 25 fields, and 6,000 characters with the footer.
const MAX_FIELDS: usize = 25;
const MAX_FIELD_UNITS: usize = 5600;

pub fn message(message: &ApprovalMessage) -> CreateMessage {
    CreateMessage::new()
        .content(headline(message))
        .embed(embed(message))
        .components(buttons(message))
        .allowed_mentions(mentions(message))
}

pub fn edit(message: &ApprovalMessage) -> EditMessage {
    EditMessage::new()
        .content(headline(message))
        .embed(embed(message))
        .components(buttons(message))
        .allowed_mentions(mentions(message))
}

/// A phone's notification shows this, and not the embed.
fn headline(message: &ApprovalMessage) -> String {
    let mentions: String = message.mentions.iter().map(|id| format!("<@{id}> ")).collect();
    format!("{mentions}**{}**", escaped(&message.title))
}

fn mentions(message: &ApprovalMessage) -> CreateAllowedMentions {
    let users = message.mentions.iter().filter_map(|id| id.parse::<UserId>().ok());
    CreateAllowedMentions::new().users(users)
}

fn embed(message: &ApprovalMessage) -> CreateEmbed {
    let (displayed, rest) = split_fields(message);
    let fields = displayed.iter().map(|Field { label, text }| {
        (if label.is_empty() { "…" } else { label }, code_block(text), false)
    });
    let more = (!rest.is_empty()).then_some("The list goes on in the attached file.");
    let footer = message.footer.as_deref().or(more).unwrap_or("Countersign");
    CreateEmbed::new()
        .colour(if message.needs_attention { AMBER } else { GREY })
        .fields(fields)
        .footer(CreateEmbedFooter::new(footer))
}

fn buttons(message: &ApprovalMessage) -> Vec<CreateActionRow> {
    let button = |button: &Button| {
        let style = match button.verb {
            Verb::Approve | Verb::ApproveSet | Verb::Review => ButtonStyle::Success,
            Verb::Deny | Verb::DenySet => ButtonStyle::Danger,
            _ => ButtonStyle::Secondary,
        };
        CreateButton::new(button.to_string()).style(style).label(button.verb.label())
    };
    let link = |url| CreateButton::new_link(url).label("Open it at the provider");
    let all =
        Vec::from_iter(message.buttons.iter().map(button).chain(message.link.iter().map(link)));
    let sign = Vec::from_iter(
        message.sign_url.iter().map(|url| CreateButton::new_link(url).label(SIGN_LABEL)),
    );
    [sign, all].into_iter().filter(|row| !row.is_empty()).map(CreateActionRow::Buttons).collect()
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

pub fn reply(Reply { text, link }: &Reply) -> EditInteractionResponse {
    // In angle brackets, a link is not fetched for a preview.
    let link = link.as_ref().map(|link| format!("\n<{}>", link.expose_secret()));
    EditInteractionResponse::new()
        .content(code_block(text) + &link.unwrap_or_default())
        .allowed_mentions(CreateAllowedMentions::new())
}

/// The call is restated in a text input whose value is ignored, because an input never shows markup.
pub fn dialog(Dialog { button, call, takes_text }: &Dialog) -> CreateModal {
    let lines = call.fields.iter().map(|Field { label, text }| format!("{label}: {text}"));
    let restated = std::iter::once(call.title.clone()).chain(lines).collect::<Vec<_>>().join("\n");
    let input = |id: &str, label: &str| {
        CreateInputText::new(InputTextStyle::Short, label, id)
            .max_length(1000)
            .required(!button.verb.is_denial())
    };
    let label = "The call (editing this changes nothing)";
    let call_input = CreateInputText::new(InputTextStyle::Paragraph, label, "call");
    let mut inputs = vec![call_input.value(restated).required(false)];
    inputs.extend((button.verb == Verb::Lower).then(|| input(AMOUNT, "The amount to pay instead")));
    inputs.extend(takes_text.then(|| input(INPUT, button.verb.prompt())));
    let title = clipped(&format!("{}: {}", button.verb.label(), call.title), 40);
    CreateModal::new(button.to_string(), title)
        .components(inputs.into_iter().map(CreateActionRow::InputText).collect())
}

/// Describes `/countersign` and its subcommands, for registering with Discord.
pub fn command() -> CreateCommand {
    let text = |name: &str, description: &str, is_required: bool| {
        CreateCommandOption::new(CommandOptionType::String, name, description)
            .required(is_required)
            .max_length(1000)
    };
    let subcommand = |name: &str, description: &str, options: &[&CreateCommandOption]| {
        CreateCommandOption::new(CommandOptionType::SubCommand, name, description)
            .set_sub_options(options.iter().copied().cloned())
    };
    let id = text("id", "The id on the card, which starts with cs_, or several", true);
    let agent = text("agent", "Only this agent", false);
    let tripped = text("agent", "The agent whose breaker has tripped", true);
    let query = text("text", "An id, order, invoice, name, email or amount", true);
    let code = text("code", "The one-time code on the card. Without it, one is sent", false);
    let amount = text("amount", "Pay only this much", false);
    let note = text("note", "A note for the agent", false);
    let outcome = text("outcome", "confirmed or failed", true);
    let until = text("until", "The day on which you are back, or a length such as 3d", false);
    let description = "Also trip the agent's breaker";
    let suspicious =
        CreateCommandOption::new(CommandOptionType::Boolean, "suspicious", description);
    CreateCommand::new("countersign").description("Decide on an agent's payments").set_options(
        vec![
            subcommand("halt", "Stop writes at once", &[&agent]),
            subcommand("resume", "Lift a halt", &[&agent]),
            subcommand("clear-breaker", "Let an agent pay by the rules again", &[&tripped]),
            subcommand("console", "Get a link that signs you in to the web console", &[]),
            subcommand("agents", "List the agents that have a key or a sign-in", &[]),
            subcommand(
                "revoke",
                "End an agent's keys and sign-ins",
                &[&text("agent", "The agent's name", true)],
            ),
            subcommand("find", "Find calls", &[&query]),
            subcommand("pending", "List the calls that wait for a decision", &[]),
            subcommand("approve", "Approve held calls", &[&id, &code, &amount]),
            subcommand("deny", "Deny held calls", &[&id, &note, &suspicious]),
            subcommand("ask-again", "Have a call that expired asked again", &[&id]),
            subcommand("away", "Be passed over while others can decide", &[&until]),
            subcommand("back", "Be called again, and hear what waits", &[]),
            subcommand("resolve", "Say what became of a call", &[&id, &outcome, &code]),
        ],
    )
}

/// The text has no backticks: `inert` has escaped them, so it cannot close the block.
fn code_block(text: &str) -> String {
    format!("```\n{text}\n```")
}

fn escaped(text: &str) -> String {
    let escape = |c| "\\*_~`|<>#-[]()@".contains(c).then_some('\\').into_iter().chain([c]);
    text.chars().flat_map(escape).collect()
}
