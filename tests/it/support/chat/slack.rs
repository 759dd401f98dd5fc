//! Slack's Web API, Socket Mode and incoming webhooks.

use axum::{
    Router,
    extract::{Path, State as Shared, WebSocketUpgrade},
    http::{HeaderMap, StatusCode},
    response::{IntoResponse, Response},
    routing::{any, post},
};

use super::*;

pub const BOT_TOKEN: &str = "xoxb-test-bot-token";
pub const APP_TOKEN: &str = "xapp-test-app-token";

pub fn routes() -> Router<Chat> {
    Router::new()
        .route("/api/{method}", any(api))
        .route("/socket", any(socket))
        .route("/respond/{id}", post(respond))
        .route("/hook", post(hook))
}

async fn socket(Shared(chat): Shared<Chat>, upgrade: WebSocketUpgrade) -> Response {
    upgrade.on_upgrade(async move |socket| {
        let hello = json!({
            "type": "hello", "num_connections": 1, "connection_info": {"app_id": "A1"},
            "debug_info": {"host": "fake"},
        });
        let on_ack = |ack: Value, _: &mut (dyn FnMut() + Send)| {
            chat.state().acknowledge(ack["envelope_id"].as_str().unwrap());
            None
        };
        chat.pump(socket, hello, on_ack, |frame| frame).await;
    })
}

async fn api(
    Shared(chat): Shared<Chat>,
    Path(method): Path<String>,
    headers: HeaderMap,
    body: String,
) -> Response {
    let (mut state, body) = (chat.state(), json_or_form(&body));
    let token =
        headers.get("authorization").and_then(|it| it.to_str().ok()?.strip_prefix("Bearer "));
    let wanted = if method == "apps.connections.open" { APP_TOKEN } else { BOT_TOKEN };
    let reply = match method.as_str() {
        _ if token != Some(wanted) && matches!(token, Some(BOT_TOKEN | APP_TOKEN)) => {
            Err("not_allowed_token_type")
        }
        _ if token != Some(wanted) => Err("invalid_auth"),
        "auth.test" => Ok(
            json!({"user_id": "UBOT", "team_id": "T1", "team": "Shop", "url": "https://shop.example/"}),
        ),
        "apps.connections.open" => {
            Ok(json!({"url": format!("{}/socket?ticket=1", state.url.replace("http", "ws"))}))
        }
        "views.open" => open_view(&mut state, &body),
        _ if body["channel"] != "C500001" && body["channel"] != "C500002" => {
            Err("channel_not_found")
        }
        "chat.postMessage" => post_message(&mut state, body),
        "chat.update" if state.lacks == "its old messages" => Err("cant_update_message"),
        "chat.update" => {
            check_message(&mut state, &body);
            let message = state
                .messages
                .iter_mut()
                .find(|it| body["ts"] == it.id && body["channel"] == it.body["channel"]);
            message
                .map(|message| message.body = body.clone())
                .map(|()| json!({"channel": body["channel"], "ts": body["ts"], "message": body}))
                .ok_or("message_not_found")
        }
        "chat.postEphemeral" => {
            let waiting = state.interactions.iter().filter(|(_, it)| {
                body["user"] == it.user && it.reply.is_none() && it.dialog.is_none()
            });
            let id = waiting.map(|(id, _)| id.clone()).min();
            reply_privately(&mut state, &id.unwrap_or_default(), &body);
            Ok(json!({}))
        }
        _ => Err("unknown_method"),
    };
    match reply {
        Ok(reply) => as_json(with(reply, "ok", true)).into_response(),
        Err(error) => failure(error),
    }
}

/// In a form, each value that is not plain text is JSON.
fn json_or_form(body: &str) -> Value {
    let value = |text: &str| {
        serde_json::from_str::<Value>(text).ok().filter(|it| !it.is_number()).unwrap_or(text.into())
    };
    let form = || {
        url::form_urlencoded::parse(body.as_bytes())
            .map(|(key, text)| (key, value(&text)))
            .collect()
    };
    serde_json::from_str(body).unwrap_or_else(|_| form())
}

fn failure(error: &str) -> Response {
    match error {
        "429" => (
            StatusCode::TOO_MANY_REQUESTS,
            [("retry-after", "2")],
            as_json(json!({"ok": false, "error": "ratelimited"})),
        )
            .into_response(),
        "500" => StatusCode::INTERNAL_SERVER_ERROR.into_response(),
        error => as_json(json!({"ok": false, "error": error})).into_response(),
    }
}

fn post_message(state: &mut State, body: Value) -> Result<Value, &'static str> {
    check_message(state, &body);
    state.require(
        body["unfurl_links"] == false && body["unfurl_media"] == false,
        "links may unfurl",
    );
    state.admit_post().map_or(Ok(()), Err)?;
    let ts = state.add_message(body.clone(), &body["thread_ts"], None);
    Ok(json!({"channel": body["channel"], "ts": ts, "message": {"ts": ts}}))
}

async fn hook(Shared(chat): Shared<Chat>, body: String) -> Response {
    post_message(&mut chat.state(), serde_json::from_str(&body).unwrap())
        .map_or_else(failure, |_| "ok".into_response())
}

async fn respond(Shared(chat): Shared<Chat>, Path(id): Path<String>, body: String) -> &'static str {
    let (mut state, body) = (chat.state(), serde_json::from_str::<Value>(&body).unwrap());
    state.require(
        body["response_type"] == "ephemeral" && body["replace_original"] == false,
        "a reply was public",
    );
    reply_privately(&mut state, &id, &body);
    "ok"
}

fn reply_privately(state: &mut State, id: &str, body: &Value) {
    check_message(state, body);
    let link = body["blocks"][1]["elements"][0]["elements"][0]["url"].as_str().unwrap_or_default();
    let text = body["blocks"][0]["text"]["text"]
        .as_str()
        .map(|text| format!("{text}\n{link}").trim_end().to_owned());
    state.interactions.entry(id.to_owned()).and_modify(|interaction| interaction.reply = text);
}

fn open_view(state: &mut State, body: &Value) -> Result<Value, &'static str> {
    let view = &body["view"];
    for part in ["title", "submit", "close"] {
        state.require_length(&view[part]["text"], 24, part);
    }
    state.require_length(&view["private_metadata"], 3000, "private_metadata");
    check_blocks(state, &view["blocks"], 100);
    let interaction = state
        .interactions
        .get_mut(body["trigger_id"].as_str().unwrap())
        .ok_or("invalid_trigger_id")?;
    if interaction.sent.elapsed() > DEADLINE {
        return Err("expired_trigger_id");
    }
    interaction
        .dialog
        .replace(view.clone())
        .map_or(Ok(json!({"view": stateful(view, "V1")})), |_| Err("exchanged_trigger_id"))
}

fn stateful(view: &Value, id: &str) -> Value {
    with(with(with(view.clone(), "id", id), "team_id", "T1"), "hash", "h")
}

fn check_message(state: &mut State, body: &Value) {
    state.require_length(&body["text"], 4000, "text");
    let unmarked = body["text"].to_string().replace("<@U100001>", "").replace("<@U100002>", "");
    state.require(!unmarked.contains('<'), "the fallback text has markup");
    state.require(body["parse"] == "none", "the text may become links");
    check_blocks(state, &body["blocks"], 50);
}

fn check_blocks(state: &mut State, blocks: &Value, limit: usize) {
    let blocks = blocks.as_array().unwrap();
    state.require(blocks.len() <= limit, "too many blocks");
    let length: usize = blocks
        .iter()
        .filter_map(|it| it["text"]["text"].as_str())
        .map(|it| it.chars().count())
        .sum();
    state.require(length < 11_000, "msg_blocks_too_long");
    for block in blocks {
        let kind = block["type"].as_str().unwrap();
        if let "header" | "section" = kind {
            state.require_length(
                &block["text"]["text"],
                if kind == "header" { 150 } else { 3000 },
                kind,
            );
            state.require(
                block["text"]["type"] == "plain_text" && block["text"]["emoji"] == false,
                "a value is markup",
            );
        }
        for button in
            block["elements"].as_array().into_iter().flatten().filter(|_| kind == "actions")
        {
            state.require_length(&button["text"]["text"], 75, "a button's label");
            state.require_length(&button["value"], 2000, "a button's value");
        }
    }
}

fn envelope(id: &str, kind: &str, payload: Value) -> Value {
    json!({
        "type": kind, "envelope_id": id,
        "accepts_response_payload": payload["type"] != "block_actions", "payload": payload,
    })
}

pub fn click(id: &str, user: &str, url: &str, card: &Message, value: &str) -> Value {
    let payload = json!({
        "type": "block_actions", "team": null, "api_app_id": "A1", "trigger_id": id,
        "user": {"id": user},
        "container": {"type": "message", "message_ts": card.id, "channel_id": "C500001"},
        "channel": {"id": "C500001"},
        "message": {"type": "message", "ts": card.id, "text": card.body["text"], "blocks": card.body["blocks"]},
        "response_url": format!("{url}/respond/{id}"),
        "actions": [{"type": "button", "action_id": value.split(':').next(), "block_id": "b", "value": value}],
    });
    envelope(id, "interactive", payload)
}

pub fn submission(id: &str, user: &str, dialog: &Value, typed: &str) -> Value {
    let inputs =
        dialog["blocks"].as_array().unwrap().iter().filter(|block| block["type"] == "input");
    let filled = inputs.map(|input| {
        let (block, action) = (&input["block_id"], input["element"]["action_id"].as_str().unwrap());
        (
            block.as_str().unwrap(),
            json!({action: {"type": "plain_text_input", "value": part_for(block, typed)}}),
        )
    });
    let values = json!({"values": filled.collect::<Value>()});
    let view = with(stateful(dialog, &format!("V{id}")), "state", values);
    envelope(
        id,
        "interactive",
        json!({"type": "view_submission", "team": {"id": "T1"}, "user": {"id": user}, "view": view}),
    )
}

pub fn command(id: &str, user: &str, url: &str, words: &str) -> Value {
    let payload = json!({
        "team_id": "T1", "channel_id": "C500001", "user_id": user, "command": "/countersign", "text": words,
        "response_url": format!("{url}/respond/{id}"), "trigger_id": id,
    });
    envelope(id, "slash_commands", payload)
}
