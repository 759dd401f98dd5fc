//! Renders messages, dialogs and replies in Slack's Block Kit. Only the gateway's own words are markup.

use secrecy::ExposeSecret;
use slack_morphism::prelude::*;

use crate::outbound::chat::{
    ApprovalMessage, Button, Dialog, Field, PART_UNITS, Reply, SIGN_LABEL, Verb, fits,
};

/// The ids of a dialog's inputs, and of their blocks.
pub const INPUT: &str = "typed";
pub const AMOUNT: &str = "amount";

/// An approval request has a header, five sections, its buttons and its small print.
pub fn message(message: &ApprovalMessage) -> SlackMessageContent {
    let (above, below) = message.fields.split_at(message.above_buttons);
    let mut blocks = vec![header(message)];
    blocks.extend(sections(above));
    // A link works from a webhook too, where a button would report a fault.
    blocks.extend(message.sign_url.iter().map(|url| link_block(url, SIGN_LABEL)));
    if !message.buttons.is_empty() {
        blocks.push(SlackActionsBlock::new(message.buttons.iter().map(button).collect()).into());
    }
    blocks.extend(sections(below));
    let mentions: String = message.mentions.iter().map(|id| format!("<@{id}> ")).collect();
    let link = message.link.as_ref().map(|url| format!("<{url}|Open it at the provider>"));
    let marked = mentions.clone() + &link.unwrap_or_default();
    let mut small_print = Vec::new();
    if !marked.is_empty() {
        let text = SlackBlockMarkDownText::new(marked).with_verbatim(true);
        small_print.push(SlackContextBlockElement::MarkDown(text));
    }
    small_print.extend(message.footer.as_deref().map(plain).map(SlackContextBlockElement::Plain));
    if !small_print.is_empty() {
        blocks.push(SlackContextBlock::new(small_print).into());
    }
    content(&mentions, &message.title, blocks)
}

pub fn reply(Reply { text, link }: &Reply) -> SlackMessageContent {
    let mut blocks = vec![section(text)];
    blocks.extend(link.iter().map(|url| link_block(url.expose_secret(), "Open the console")));
    content("", "Countersign replied", blocks)
}

/// `channel` is where the click was, which a dialog's submission does not say.
pub fn dialog(Dialog { button, call, takes_text }: &Dialog, channel: &SlackChannelId) -> SlackView {
    let verb = button.verb;
    let lowers = verb == Verb::Lower;
    let input = |id: &str, label: &str, is_first: bool| -> SlackBlock {
        let element = SlackBlockPlainTextInputElement::new()
            .with_action_id(id.into())
            .with_max_length(1000)
            .with_focus_on_load(is_first);
        SlackInputBlock::new(plain(label).into(), element.into())
            .with_block_id(id.into())
            .with_optional(verb.is_denial())
            .into()
    };
    // The inputs come next, where a phone's keyboard does not cover them.
    let mut blocks = vec![header(call)];
    blocks.extend(lowers.then(|| input(AMOUNT, "The amount to pay instead", true)));
    blocks.extend(takes_text.then(|| input(INPUT, verb.prompt(), !lowers)));
    blocks.extend(sections(&call.fields));
    let modal = SlackModalView::new(plain(verb.label()).into(), blocks)
        .with_submit(plain(verb.label()).into())
        .with_close(plain("Back").into())
        .with_private_metadata(format!("{button}:{channel}"));
    SlackView::Modal(modal)
}

fn link_block(url: &str, label: &str) -> SlackBlock {
    let link = SlackRichTextLink::new(url.into()).with_text(label.into());
    let line = SlackRichTextSection::new(vec![SlackRichTextInlineElement::Link(link)]);
    SlackRichTextBlock::new(vec![SlackRichTextElement::Section(line)]).into()
}

fn header(message: &ApprovalMessage) -> SlackBlock {
    SlackHeaderBlock::new(plain(&message.title).into()).into()
}

fn button(button: &Button) -> SlackActionBlockElement {
    let style = match button.verb {
        Verb::Approve | Verb::ApproveSet | Verb::Review => Some(SlackBlockButtonStyle::Primary),
        Verb::Deny | Verb::DenySet => Some(SlackBlockButtonStyle::Danger),
        _ => None,
    };
    SlackBlockButtonElement::new(plain(button.verb.label()).into())
        .with_action_id(button.verb.as_str().into())
        .with_value(button.to_string())
        .opt_style(style)
        .into()
}

/// A label is the first line of its section. Outside text has no line breaks, so it cannot make one.
fn sections(fields: &[Field]) -> Vec<SlackBlock> {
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

fn section(text: &str) -> SlackBlock {
    SlackSectionBlock::new().with_text(SlackBlockText::Plain(plain(text))).with_expand(true).into()
}

/// `text` is what a phone's notification shows. Slack reads it as markup.
fn content(mentions: &str, text: &str, blocks: Vec<SlackBlock>) -> SlackMessageContent {
    let text = text.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;");
    SlackMessageContent::new().with_text(format!("{mentions}{text}")).with_blocks(blocks)
}

fn plain(text: &str) -> SlackBlockPlainText {
    SlackBlockPlainText::new(text.to_owned()).with_emoji(false)
}
