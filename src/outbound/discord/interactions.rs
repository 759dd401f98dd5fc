//! Reads Discord's clicks, dialogs and commands, and answers them.

use std::sync::Arc;

use reqwest::Method;
use serde_json::{Value, json};

use super::{Bot, embeds};
use crate::outbound::chat::{Button, Command, InteractionHandler, Opening, Typed};

// The kinds of interaction.
const COMMAND: u64 = 2;
const CLICK: u64 = 3;
const SUBMISSION: u64 = 5;

// The kinds of answer, and the flag that hides one from the rest of the channel.
const DEFERRED_REPLY: u8 = 5;
const DIALOG: u8 = 9;
const ONLY_FOR_THEM: u8 = 64;

enum Input {
    Click(Button),
    Command(Command),
}

/// Starts the work that an interaction asks for.
pub fn take(bot: &Arc<Bot>, handler: &Arc<InteractionHandler>, interaction: &Value) {
    let data = &interaction["data"];
    let button = Button::parse(text(&data["custom_id"]));
    let input = match (interaction["type"].as_u64(), button) {
        (Some(COMMAND), _) => Input::Command(typed(data)),
        (Some(CLICK), Some(button)) => Input::Click(button),
        (Some(SUBMISSION), Some(button)) => Input::Command(button.submitted(filled_in(data))),
        _ => return,
    };
    let work = answer(bot.clone(), handler.clone(), interaction.clone(), input);
    handler.take(text(&interaction["id"]), work);
}

async fn answer(
    bot: Arc<Bot>,
    handler: Arc<InteractionHandler>,
    interaction: Value,
    input: Input,
) -> anyhow::Result<()> {
    // In a server the sender is a member, and in a direct message a plain user.
    let user = text(&interaction.get("member").unwrap_or(&interaction)["user"]["id"]);
    let [id, token, application] =
        ["id", "token", "application_id"].map(|it| text(&interaction[it]));
    let acknowledge = async |kind: u8, data: Value| {
        let callback = format!("/interactions/{id}/{token}/callback");
        bot.call(Method::POST, &callback, &json!({"type": kind, "data": data})).await
    };
    let command = match input {
        Input::Command(command) => command,
        Input::Click(button) => match handler.click(user, button).await {
            Opening::Dialog(dialog) => return acknowledge(DIALOG, embeds::dialog(&dialog)).await,
            Opening::Command(command) => command,
        },
    };
    // Only one session can acknowledge an interaction, so only one goes on to act on it.
    acknowledge(DEFERRED_REPLY, json!({"flags": ONLY_FOR_THEM})).await?;
    let reply = embeds::reply(&handler.run(user, command).await);
    let original = format!("/webhooks/{application}/{token}/messages/@original");
    bot.call(Method::PATCH, &original, &reply).await
}

fn filled_in(dialog: &Value) -> Typed {
    let input = |id: &str| {
        let mut inputs = items(&dialog["components"]).flat_map(|row| items(&row["components"]));
        inputs.find(|it| it["custom_id"] == id).map_or("", |it| text(&it["value"])).to_owned()
    };
    Typed { text: input(embeds::INPUT), amount: input(embeds::AMOUNT) }
}

/// Turns a subcommand back into the words that Slack would have sent. A note is never read as words.
fn typed(command: &Value) -> Command {
    let subcommand = &command["options"][0];
    let option = |name: &str| {
        items(&subcommand["options"]).find(|it| it["name"] == name).map(|it| &it["value"])
    };
    let mut words = vec![text(&subcommand["name"])];
    // Discord sends the options in the order in which they were filled in.
    for name in ["id", "outcome", "code", "agent", "text", "amount", "suspicious"] {
        match (name, option(name)) {
            ("code", Some(value)) => words.extend(["--code", text(value)]),
            ("amount", Some(value)) => words.extend(["--amount", text(value)]),
            (_, Some(Value::String(value))) => words.push(value),
            (_, Some(Value::Bool(true))) => words.push("--suspicious"),
            _ => {}
        }
    }
    let mut command = Command::parse("/countersign", &words.join(" "));
    if let (Command::Deny { note, .. }, Some(typed)) = (&mut command, option("note")) {
        *note = text(typed).to_owned();
    }
    command
}

fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

fn items(value: &Value) -> impl Iterator<Item = &Value> {
    value.as_array().into_iter().flatten()
}
