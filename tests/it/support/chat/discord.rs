//! Discord's REST API, gateway and webhooks.

use axum::{
    Router,
    extract::{FromRequest, Multipart, Request, State as Shared, WebSocketUpgrade},
    http::StatusCode,
    response::{IntoResponse, Response},
    routing::any,
};

use super::*;

pub const TOKEN: &str = "NzAwMDAx.test.discord-bot-token";
const APP: &str = "700001";
const CHANNEL: &str = "500001";
const FINANCE: &str = "500002";

pub fn routes() -> Router<Chat> {
    Router::new().route("/", any(socket)).fallback(api)
}

async fn socket(Shared(chat): Shared<Chat>, upgrade: WebSocketUpgrade) -> Response {
    upgrade.on_upgrade(async move |socket| {
        let url = chat.state().url.replace("http", "ws");
        let on_frame = |frame: Value, go_live: &mut (dyn FnMut() + Send)| match frame["op"].as_u64()
        {
            Some(1) => {
                chat.state().heartbeats += 1;
                (!chat.state().ignores_heartbeats).then(|| json!({"op": 11}))
            }
            Some(op @ (2 | 6)) if frame["d"]["token"].as_str()?.ends_with(TOKEN) => {
                go_live();
                chat.state().resumes += usize::from(op == 6);
                let session = chat.state().new_id();
                let ready = json!({
                    "v": 10, "user": user(APP), "guilds": [], "session_id": session,
                    "resume_gateway_url": url,
                    "application": {"id": APP, "flags": 0},
                });
                Some(if op == 2 {
                    json!({
                        "op": 0, "t": "READY", "d": ready,
                    })
                } else {
                    json!({"op": 0, "t": "RESUMED", "d": {}})
                })
            }
            _ => None,
        };
        let number = |frame: Value| {
            if frame["op"] == 0 {
                with(frame, "s", chat.state().new_id().parse::<u64>().unwrap())
            } else {
                frame
            }
        };
        let interval = chat.state().heartbeat_ms.unwrap_or(41250);
        chat.pump(
            socket,
            json!({"op": 10, "d": {"heartbeat_interval": interval}}),
            on_frame,
            number,
        )
        .await;
    })
}

async fn api(Shared(chat): Shared<Chat>, request: Request) -> Response {
    let (method, path) = (request.method().to_string(), request.uri().path().replace("%40", "@"));
    let is_bot =
        request.headers().get("authorization").is_some_and(|it| *it == *format!("Bot {TOKEN}"));
    let has_components =
        request.uri().query().is_some_and(|it| it.contains("with_components=true"));
    let (body, file) = read(request).await;
    let mut state = chat.state();
    let path: Vec<&str> = path.trim_start_matches("/api/v10").split('/').skip(1).collect();
    let reply = match (method.as_str(), &path[..]) {
        ("GET", ["gateway"]) if state.failures.front() == Some(&"no gateway") => Err("500"),
        ("GET", ["gateway", ..]) => {
            let limit =
                json!({"total": 1000, "remaining": 999, "reset_after": 1, "max_concurrency": 1});
            Ok(
                json!({"url": state.url.replace("http", "ws"), "shards": 1, "session_start_limit": limit}),
            )
        }
        ("POST", ["hook"]) => {
            state.require(has_components, "a webhook's buttons are dropped");
            post_message(&mut state, body, file)
        }
        ("POST", ["interactions", id, _, "callback"]) => callback(&mut state, id, &body),
        ("PATCH", ["webhooks", APP, token, "messages", "@original"]) => {
            check_message(&mut state, &body);
            let interaction =
                state.interactions.get_mut(token.trim_start_matches("interaction-token-")).unwrap();
            interaction.reply = body["content"].as_str().map(str::to_owned);
            Ok(message("1", &body))
        }
        _ if !is_bot => Err("401"),
        ("GET", ["applications", "@me"]) => {
            Ok(json!({"id": APP, "interactions_endpoint_url": null}))
        }
        ("PUT", _) if state.failures.pop_front_if(|it| *it == "no commands").is_some() => {
            Err("500")
        }
        ("PUT", ["applications", APP, "commands"]) => {
            state.commands = body;
            Ok(json!([]))
        }
        ("POST", ["channels", channel @ (CHANNEL | FINANCE), "messages"]) => {
            post_message(&mut state, with(body, "channel", *channel), file)
        }
        ("POST", ["channels", CHANNEL, "messages", id, "threads"]) => {
            state.require_length(&body["name"], 100, "a thread's name");
            match state.threads.insert((*id).to_owned()) {
                true => Ok(json!({"id": id, "type": 11})),
                false => Err("160004"),
            }
        }
        ("POST", ["channels", thread, "messages"]) if state.threads.contains(*thread) => {
            post_message(&mut state, with(body, "channel", *thread), file)
        }
        ("PATCH", ["channels", ..]) if state.lacks == "its old messages" => Err("50005"),
        ("PATCH", ["channels", channel @ (CHANNEL | FINANCE), "messages", id]) => {
            let body = with(body, "channel", *channel);
            check_message(&mut state, &body);
            let found =
                state.messages.iter_mut().find(|it| it.id == *id && it.body["channel"] == *channel);
            found.map(|found| found.body = body.clone()).map(|()| message(id, &body)).ok_or("10008")
        }
        _ => Err("10003"),
    };
    match reply {
        Ok(Value::Null) => StatusCode::NO_CONTENT.into_response(),
        Ok(reply) => as_json(reply).into_response(),
        Err(error) => failure(error),
    }
}

async fn read(request: Request) -> (Value, Option<String>) {
    if !request
        .headers()
        .get("content-type")
        .is_some_and(|it| it.as_bytes().starts_with(b"multipart"))
    {
        return (
            serde_json::from_str(&String::from_request(request, &()).await.unwrap())
                .unwrap_or_default(),
            None,
        );
    }
    let (mut form, mut parts) =
        (Multipart::from_request(request, &()).await.unwrap(), HashMap::new());
    while let Some(part) = form.next_field().await.unwrap() {
        parts.insert(part.name().unwrap().to_owned(), part.text().await.unwrap());
    }
    (serde_json::from_str(&parts["payload_json"]).unwrap(), parts.remove("files[0]"))
}

fn failure(error: &str) -> Response {
    let (status, code) = match error.parse::<u32>().unwrap_or(500) {
        429 => {
            return (
                StatusCode::TOO_MANY_REQUESTS,
                [("retry-after", "2")],
                as_json(json!({"retry_after": 2, "global": false})),
            )
                .into_response();
        }
        status @ ..600 => (status as u16, 0),
        code @ 10000..20000 => (404, code),
        code @ (40060 | 160_004) => (400, code),
        code => (403, code),
    };
    (StatusCode::from_u16(status).unwrap(), as_json(json!({"code": code, "message": "refused"})))
        .into_response()
}

fn post_message(
    state: &mut State,
    body: Value,
    file: Option<String>,
) -> Result<Value, &'static str> {
    check_message(state, &body);
    state.admit_post().map_or(Ok(()), Err)?;
    match state.lacks {
        "Read Message History" if body["message_reference"].is_object() => return Err("160002"),
        "Embed Links" => return Ok(message("1", &with(body, "embeds", json!([])))),
        _ => {}
    }
    let id = state.add_message(body.clone(), &body["message_reference"]["message_id"], file);
    Ok(message(&id, &body))
}

fn callback(state: &mut State, id: &str, body: &Value) -> Result<Value, &'static str> {
    if !state.acknowledge(id) {
        return Err("40060");
    }
    let data = &body["data"];
    if body["type"] == 9 {
        state.require_length(&data["title"], 45, "a dialog's title");
        state.require_length(&data["custom_id"], 100, "custom_id");
        for input in components(data) {
            state.require_length(&input["label"], 45, "an input's label");
            state.require(
                input["value"].as_str().unwrap_or("").chars().count() <= 4000,
                "an input's value is too long",
            );
        }
        state.interactions.get_mut(id).unwrap().dialog = Some(data.clone());
    } else {
        state.require(body["type"] == 5 && data["flags"] == 64, "a reply was public");
    }
    Ok(Value::Null)
}

fn components(body: &Value) -> impl Iterator<Item = &Value> {
    body["components"]
        .as_array()
        .into_iter()
        .flatten()
        .flat_map(|row| row["components"].as_array().unwrap())
}

fn check_message(state: &mut State, body: &Value) {
    state.require_length(&body["content"], 2000, "content");
    state.require(body["allowed_mentions"]["parse"] == json!([]), "mentions are allowed");
    let fields = body["embeds"][0]["fields"].as_array().cloned().unwrap_or_default();
    let mut total = 0;
    for field in &fields {
        total += state.require_length(&field["name"], 256, "a field's name")
            + state.require_length(&field["value"], 1024, "a field");
        let value = field["value"].as_str().unwrap();
        state.require(
            value.starts_with("```\n")
                && value.ends_with("\n```")
                && value.matches('`').count() == 6,
            "a value is markup",
        );
    }
    state.require(total <= 6000 && fields.len() <= 25, "the embeds are too large");
    state.require(components(body).count() <= 5, "a row has too many buttons");
    for button in components(body) {
        let (key, limit) = if button["style"] == 5 { ("url", 512) } else { ("custom_id", 100) };
        state.require_length(&button[key], limit, key);
        state.require_length(&button["label"], 80, "a button's label");
    }
}

fn user(id: &str) -> Value {
    json!({"id": id, "username": "user", "discriminator": "0"})
}

fn message(id: &str, body: &Value) -> Value {
    let or_none = |name: &str| body.get(name).cloned().unwrap_or(json!([]));
    json!({
        "id": id, "channel_id": CHANNEL, "author": user(APP), "content": body["content"], "type": 0,
        "timestamp": "2026-01-01T00:00:00Z", "tts": false, "mention_everyone": false,
        "mentions": [], "mention_roles": [],
        "attachments": [], "embeds": or_none("embeds"), "components": or_none("components"),
        "pinned": false,
    })
}

fn interaction(id: &str, from: &str, kind: u8, data: Value) -> Value {
    let member = json!({
        "user": user(from), "roles": [], "deaf": false, "mute": false, "flags": 0,
        "permissions": "0",
    });
    let interaction = json!({
        "type": kind, "id": id, "application_id": APP, "guild_id": "600001", "channel_id": CHANNEL,
        "member": member,
        "token": format!("interaction-token-{id}"), "version": 1, "locale": "en-GB",
        "entitlements": [], "app_permissions": "0",
        "authorizing_integration_owners": {}, "attachment_size_limit": 10_485_760, "data": data,
    });
    json!({"op": 0, "t": "INTERACTION_CREATE", "d": interaction})
}

pub fn click(id: &str, user: &str, _: &str, card: &Message, value: &str) -> Value {
    let mut event = interaction(id, user, 3, json!({"custom_id": value, "component_type": 2}));
    event["d"]["message"] = message(&card.id, &card.body);
    event
}

/// Fills in the input that came empty.
pub fn submission(id: &str, user: &str, dialog: &Value, typed: &str) -> Value {
    let filled = |input: &Value| {
        let value = input["value"].as_str().unwrap_or(part_for(&input["custom_id"], typed));
        json!({"type": 1, "components": [{"type": 4, "custom_id": input["custom_id"], "value": value}]})
    };
    interaction(
        id,
        user,
        5,
        json!({
            "custom_id": dialog["custom_id"],
            "components": components(dialog).map(filled).collect::<Vec<_>>(),
        }),
    )
}

/// Only a subcommand that was registered can be sent, and only with its own options.
pub fn command(id: &str, user: &str, registered: &Value, words: &str) -> Value {
    let (name, rest) = words.split_once(' ').unwrap_or((words, ""));
    let subcommand =
        registered[0]["options"].as_array().unwrap().iter().find(|it| it["name"] == name).unwrap();
    let declared = subcommand["options"].as_array().cloned().unwrap_or_default();
    let texts = Vec::from_iter(declared.iter().filter(|it| it["type"] == 3));
    let given = texts.iter().zip(rest.splitn(texts.len(), ' ').filter(|value| !value.is_empty()));
    // In a test's words, `+` stands for a space within one option.
    let options: Vec<_> = given
        .map(|(option, value)| json!({"name": option["name"], "type": 3, "value": value.replace('+', " ")}))
        .collect();
    interaction(
        id,
        user,
        2,
        json!({
            "id": "800001", "name": "countersign", "type": 1,
            "options": [{"name": name, "type": 1, "options": options}],
        }),
    )
}
