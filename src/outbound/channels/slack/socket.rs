//! Receives clicks and commands over Socket Mode. Callbacks run one at a time, so none may wait.

use std::sync::Arc;

use anyhow::anyhow;
use serde_json::json;
use slack_morphism::{errors::SlackClientError, prelude::*};

use super::{Bot, api_token, blocks, explain};
use crate::outbound::channels::{
    chat::{Button, Command, InteractionHandler, Opening},
    endpoint::Endpoint,
};

#[derive(Clone)]
struct Listener {
    bot: Arc<Bot>,
    handler: Arc<InteractionHandler>,
}

pub async fn listen(bot: Arc<Bot>, handler: Arc<InteractionHandler>) -> anyhow::Result<()> {
    let token = api_token(&bot.app_token);
    let environment = SlackClientEventsListenerEnvironment::new(Arc::new(bot.new_client()?))
        .with_error_handler(on_error)
        .with_user_state(Listener { bot, handler });
    let callbacks = SlackSocketModeListenerCallbacks::new()
        .with_hello_events(|_, _, _| async { tracing::info!(channel = "slack", "connected") })
        .with_command_events(on_command)
        .with_interaction_events(on_interaction);
    let settings = SlackClientSocketModeConfig::new()
        .with_max_connections_count(1)
        .with_reconnect_timeout_in_seconds(3);
    let listener = SlackClientSocketModeListener::new(&settings, Arc::new(environment), callbacks);
    listener.listen_for(&token).await.map_err(|error| anyhow!(explain(error).cause))?;
    listener.start().await;
    std::future::pending().await
}

/// A success status makes slack-morphism acknowledge the envelope.
fn on_error(
    error: Box<dyn std::error::Error + Send + Sync>,
    _: Arc<SlackHyperClient>,
    _: SlackClientEventsUserState,
) -> HttpStatusCode {
    let cause = error
        .downcast::<SlackClientError>()
        .map_or("an event could not be handled".to_owned(), |it| explain(*it).cause);
    tracing::warn!(channel = "slack", "{cause}");
    HttpStatusCode::OK
}

async fn listener_in(state: &SlackClientEventsUserState) -> UserCallbackResult<Listener> {
    Ok(state.read().await.get_user_state::<Listener>().ok_or("the listener has no state")?.clone())
}

async fn on_command(
    event: SlackCommandEvent,
    _: Arc<SlackHyperClient>,
    state: SlackClientEventsUserState,
) -> UserCallbackResult<SlackCommandEventResponse> {
    let listener = listener_in(&state).await?;
    let command = Command::parse(event.text.as_deref().unwrap_or_default());
    let work = listener.clone().answer(event.user_id.0, command, Some(event.response_url));
    listener.handler.take(&event.trigger_id.0, work);
    let placeholder = SlackMessageContent::new().with_text("One moment…".to_owned());
    Ok(SlackCommandEventResponse::new(placeholder))
}

async fn on_interaction(
    event: SlackInteractionEvent,
    _: Arc<SlackHyperClient>,
    state: SlackClientEventsUserState,
) -> UserCallbackResult<()> {
    let listener = listener_in(&state).await?;
    match event {
        SlackInteractionEvent::BlockActions(click) => {
            let mut actions = click.actions.iter().flatten();
            let button = actions.find_map(|action| Button::parse(action.value.as_deref()?));
            if let (Some(user), Some(button)) = (click.user, button) {
                let (trigger, url) = (click.trigger_id.0, click.response_url);
                let work = listener.clone().click(user.id.0, button, trigger.clone(), url);
                listener.handler.take(&trigger, work);
            }
        }
        SlackInteractionEvent::ViewSubmission(submission) => {
            let view = json!(submission.view);
            let input = &view["state"]["values"][blocks::INPUT][blocks::INPUT];
            let typed = input["value"].as_str().unwrap_or_default();
            if let Some(button) = view["private_metadata"].as_str().and_then(Button::parse) {
                let command = button.submitted(typed.to_owned());
                let work = listener.clone().answer(submission.user.id.0, command, None);
                listener.handler.take(&submission.view.state_params.id.0, work);
            }
        }
        _ => {}
    }
    Ok(())
}

impl Listener {
    async fn click(
        self,
        user: String,
        button: Button,
        trigger: String,
        url: Option<SlackResponseUrl>,
    ) -> anyhow::Result<()> {
        match self.handler.click(&user, button).await {
            Opening::Command(command) => self.answer(user, command, url).await,
            Opening::Dialog(dialog) => {
                let body = json!({"trigger_id": trigger, "view": blocks::dialog(&dialog)});
                let Err(failure) = self.bot.call("views.open", &body).await else { return Ok(()) };
                let cause = failure.cause;
                let text =
                    format!("The dialog did not open ({cause}). Try again, or use /countersign.");
                self.answer(user, Command::Reply(text), url).await
            }
        }
    }

    /// A dialog's submission has no `response_url`, so its reply goes to the channel, privately.
    async fn answer(
        self,
        user: String,
        command: Command,
        url: Option<SlackResponseUrl>,
    ) -> anyhow::Result<()> {
        let mut reply = blocks::reply(&self.handler.run(&user, command).await);
        let sent = match url {
            Some(url) => Endpoint::new(url.0.as_str().parse()?).post_json(&reply).await,
            None => {
                (reply["channel"], reply["user"]) = (self.bot.channel.as_str().into(), user.into());
                self.bot.call("chat.postEphemeral", &reply).await.map(drop)
            }
        };
        sent.map_err(|failure| anyhow!(failure.cause))
    }
}
