//! Carries slack-morphism's Web API client over the gateway's own HTTP client, which has the limits
//! on time and size, and keeps `Retry-After`.

use std::time::Duration;

use futures_util::{FutureExt, future::BoxFuture};
use reqwest::{Method, Url};
use serde::{Serialize, de::DeserializeOwned};
use slack_morphism::{
    ClientResult, SlackClientApiCallContext, SlackClientHttpConnector, SlackClientId,
    SlackClientSecret,
    errors::{SlackClientApiError, SlackClientError, SlackRateLimitError},
    multipart_form::FileMultipartData,
};

use crate::gate::Undeliverable;
use crate::outbound::endpoint::{Endpoint, send};

type Answer<'a, T> = BoxFuture<'a, ClientResult<T>>;

pub struct Connector(pub Endpoint);

impl Connector {
    async fn call<T: DeserializeOwned>(
        &self,
        url: Url,
        body: String,
        context: SlackClientApiCallContext<'_>,
    ) -> ClientResult<T> {
        let method = url.path_segments().and_then(Iterator::last).unwrap_or_default();
        let token = context.token.map_or("", |token| &token.token_value.0);
        let exchange = async {
            let request = self.0.request(Method::POST, &format!("/{method}")).await?;
            let request = request.header("content-type", "application/json; charset=utf-8");
            let response = send(request.bearer_auth(token).body(body)).await;
            response.map_err(|error| error.context("Slack could not be reached"))?.success()
        };
        let reply = exchange.await.map_err(|it: Undeliverable| failed(it.cause, it.retry_after))?;
        // Nothing that was sent may come back in a cause, since it can hold a code or a sign-in link.
        match reply["error"].as_str().filter(|code| is_error_name(code)) {
            Some(code) => Err(SlackClientError::ApiError(SlackClientApiError::new(code.into()))),
            None if reply["ok"] == true
                && let Ok(answer) = serde_json::from_str(&reply.to_string()) =>
            {
                Ok(answer)
            }
            None => {
                Err(failed(format!("{method} did not answer as Slack does; check api_url"), None))
            }
        }
    }
}

impl SlackClientHttpConnector for Connector {
    /// Slack takes a POST for every method.
    fn http_get_uri<'a, T: DeserializeOwned + Send + 'a>(
        &'a self,
        url: Url,
        context: SlackClientApiCallContext<'a>,
    ) -> Answer<'a, T> {
        self.call(url, "{}".to_owned(), context).boxed()
    }

    fn http_post_uri<'a, Body: Serialize + Send + Sync, T: DeserializeOwned + Send + 'a>(
        &'a self,
        url: Url,
        body: &'a Body,
        context: SlackClientApiCallContext<'a>,
    ) -> Answer<'a, T> {
        self.call(url, serde_json::json!(body).to_string(), context).boxed()
    }

    fn http_get_with_client_secret<'a, T: DeserializeOwned + Send + 'a>(
        &'a self,
        _: Url,
        _: &'a SlackClientId,
        _: &'a SlackClientSecret,
    ) -> Answer<'a, T> {
        not_carried()
    }

    fn http_post_uri_multipart_form<'a, 'p, T, Fields, Text>(
        &'a self,
        _: Url,
        _: Option<FileMultipartData<'p>>,
        _: &'p Fields,
        _: SlackClientApiCallContext<'a>,
    ) -> Answer<'a, T>
    where
        T: DeserializeOwned + Send + 'a,
        Fields: IntoIterator<Item = (&'p str, Option<Text>)> + Clone,
        Text: AsRef<str> + 'p + Send,
    {
        not_carried()
    }

    fn http_post_uri_binary<'a, 'p, T: DeserializeOwned + Send + 'a>(
        &'a self,
        _: Url,
        _: String,
        _: &'a [u8],
        _: SlackClientApiCallContext<'a>,
    ) -> Answer<'a, T> {
        not_carried()
    }
}

fn not_carried<'a, T: Send + 'a>() -> Answer<'a, T> {
    let cause = "the gateway neither uploads files nor installs apps".to_owned();
    std::future::ready(Err(failed(cause, None))).boxed()
}

/// Of the library's errors, only this kind has room for both a cause and a pause.
fn failed(cause: String, retry_after: Option<Duration>) -> SlackClientError {
    let error = SlackRateLimitError::new().with_code(cause).opt_retry_after(retry_after);
    SlackClientError::RateLimitError(error)
}

pub fn undeliverable(error: SlackClientError) -> Undeliverable {
    let (cause, retry_after) = match error {
        SlackClientError::ApiError(SlackClientApiError { code, .. }) => {
            (format!("Slack answered {code}{}", fix(&code)), None)
        }
        SlackClientError::RateLimitError(error) => {
            (error.code.unwrap_or_default(), error.retry_after)
        }
        _ => ("the request to Slack could not be made".to_owned(), None),
    };
    Undeliverable { cause, retry_after }
}

fn is_error_name(code: &str) -> bool {
    code.len() <= 64 && code.bytes().all(|byte| byte.is_ascii_lowercase() || byte == b'_')
}

fn fix(code: &str) -> &'static str {
    match code {
        "not_in_channel" => "; the bot is not in the channel, so type /invite @Countersign there",
        "channel_not_found" => {
            "; check the channel's id, and if it is private, invite the bot to it"
        }
        "missing_scope" => {
            "; the bot needs chat:write and commands, and the app token connections:write. Add the scope and reinstall the app"
        }
        "invalid_auth" | "not_authed" | "token_revoked" | "account_inactive" => {
            "; copy the token again from the app's settings"
        }
        "not_allowed_token_type" => "; bot_token starts with xoxb-, and app_token with xapp-",
        _ => "",
    }
}
