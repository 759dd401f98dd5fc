//! Handles the MCP requests and notifications of one client.
#![expect(deprecated, reason = "older revisions still use logging and resources/subscribe")]

use std::{
    collections::BTreeSet,
    sync::{Arc, Mutex, MutexGuard},
};

use rmcp::{
    RoleServer, ServerHandler,
    model::*,
    service::{NotificationContext, RequestContext, SubscriptionContext},
};
use serde::{Serialize, de::DeserializeOwned};
use serde_json::{Value, json};
use tokio::sync::{broadcast::error::RecvError, watch};
use tokio_util::sync::{CancellationToken, DropGuard};

use super::{
    Result, Server,
    client::Client,
    conversation::{Conversation, Work, level_name, relayable},
    internal_error,
    relay::Relay,
    tasks, tools, typed,
};
use crate::domain::Object;
use crate::gate::{LogLevel, Message, Relayed, is_stateless_revision};
use crate::inbound::lock;
use crate::ledger::KeyHolder;
use crate::system::random;

const MAX_SUBSCRIPTIONS: usize = 1024;
const MAX_WATCHED_URI_BYTES: usize = 2 << 10;

type Context = RequestContext<RoleServer>;
type Page = Option<PaginatedRequestParams>;

pub struct Session {
    watcher: Watcher,
    /// Over HTTP this is `None`, because each request's own key says whom it is for.
    holder: Option<KeyHolder>,
    id: String,
    closed: DropGuard,
}

/// The session shares this part with the task that sends its notifications.
#[derive(Clone)]
struct Watcher {
    server: Arc<Server>,
    agent: String,
    log_level: watch::Sender<String>,
    subscriptions: Arc<Mutex<Subscriptions>>,
}

#[derive(Default)]
struct Subscriptions {
    wants_notifications: bool,
    is_bound: bool,
    resources: BTreeSet<String>,
    /// This digest of the last tool list shows whether the client must be told of a change.
    tools: Option<blake3::Hash>,
}

impl Session {
    pub fn new(server: Arc<Server>, agent: String, holder: Option<KeyHolder>) -> Self {
        let log_level = watch::Sender::new("debug".to_owned());
        Self {
            watcher: Watcher { server, agent, log_level, subscriptions: Arc::default() },
            holder,
            id: random::token(),
            closed: CancellationToken::new().drop_guard(),
        }
    }

    fn holder(&self, context: &Context) -> Result<KeyHolder> {
        self.holder
            .as_ref()
            .or_else(|| of_request(&context.extensions))
            .cloned()
            .ok_or_else(|| internal_error("this request has no agent"))
    }

    fn conversation(&self, subject: String, context: &Context) -> Result<Conversation> {
        let is_stateless =
            context.protocol_version().is_some_and(|it| is_stateless_revision(it.as_str()));
        let log_level = if is_stateless {
            LogLevel::OfRequest(level_name(context.meta.log_level()))
        } else {
            self.watcher.log_level()
        };
        Ok(Conversation {
            server: self.watcher.server.clone(),
            holder: self.holder(context)?,
            subject,
            caller: self.id.clone(),
            meta: context.meta.0.0.clone(),
            capabilities: relayable(context.client_capabilities().as_ref()),
            client: Client::of(context),
            is_stateless,
            log_level,
            peer: context.peer.clone(),
        })
    }

    async fn relay(
        &self,
        method: Relayed,
        params: impl Serialize,
        context: &Context,
    ) -> Result<Value> {
        if self.holder(context)?.customer.is_some() {
            return Err(ErrorData::invalid_request(
                "an agent for one customer has only tools",
                None,
            ));
        }
        let (params, input) = without_input(params);
        let subject = format!("{method} {} {}", params["name"], params["uri"]);
        let start = |input: Object, exchange| -> Work {
            let (Watcher { server, agent, .. }, mut params) =
                (self.watcher.clone(), params.clone());
            for (name, value) in input {
                params[name] = value;
            }
            // Run it in its own task, so that its time-out fires even while the request is parked.
            let relay = Relay { gate: server.gate.clone(), agent, method, exchange };
            let task = tokio::spawn(relay.run(params));
            Box::pin(async { task.await.unwrap_or_else(|_| Err(internal_error("cancelled"))) })
        };
        until_cancelled(context, self.conversation(subject, context)?.run(input, start)).await
    }

    async fn watch(&self, uri: &str, context: &Context) -> Result<()> {
        let is_full = self.watcher.subscriptions().resources.len() >= MAX_SUBSCRIPTIONS;
        if is_full || uri.len() > MAX_WATCHED_URI_BYTES {
            let why = format!(
                "a client can watch {MAX_SUBSCRIPTIONS} resources, with URIs of up to 2 KiB"
            );
            return Err(ErrorData::invalid_params(why, None));
        }
        self.relay(Relayed::Subscribe, json!({"uri": uri}), context).await?;
        self.watcher.subscriptions().resources.insert(uri.to_owned());
        Ok(())
    }
}

impl Watcher {
    fn subscriptions(&self) -> MutexGuard<'_, Subscriptions> {
        lock(&self.subscriptions)
    }

    fn log_level(&self) -> LogLevel {
        LogLevel::OfSession(self.log_level.subscribe())
    }

    /// Lists the tools, and says whether they differ from those last listed.
    async fn tools(&self) -> Result<(Value, bool)> {
        let is_bound = self.subscriptions().is_bound;
        let tools = Value::from(tools::list(&self.server.gate, &self.agent, is_bound).await?);
        let digest = blake3::hash(tools.to_string().as_bytes());
        let has_changed =
            self.subscriptions().tools.replace(digest).is_some_and(|last| last != digest);
        Ok((tools, has_changed))
    }

    async fn tool_list_change(&self) -> Option<Message> {
        self.subscriptions().tools?;
        let (_, has_changed) = self.tools().await.ok()?;
        let method = "notifications/tools/list_changed".to_owned();
        has_changed.then_some(Message { method, params: Value::Null })
    }

    /// Sends the notifications that belong to no request, until the future is dropped.
    fn notifications<Sent: Future + Send>(
        self,
        send: impl Fn(ServerNotification) -> Sent + Send,
    ) -> impl Future<Output = ()> + Send {
        let mut changes = self.server.gate.changes.subscribe();
        let mut announcements = self.server.announcements.subscribe();
        async move {
            loop {
                let message = tokio::select! {
                    Ok(()) = changes.changed() => self.tool_list_change().await,
                    announced = announcements.recv() => match announced {
                        Err(RecvError::Closed) => return,
                        announced => announced.ok().filter(|message| self.wants(message)),
                    },
                };
                if let Some(Ok(notification)) = message.map(|message| typed(&message.to_json())) {
                    send(notification).await;
                }
            }
        }
    }

    fn wants(&self, message: &Message) -> bool {
        match message.method.as_str() {
            // A log line outside any request could be about another agent.
            "notifications/message" => {
                self.server.has_one_agent && self.log_level().accepts(message)
            }
            "notifications/resources/updated" => message.params["uri"]
                .as_str()
                .is_some_and(|uri| self.subscriptions().resources.contains(uri)),
            _ => true,
        }
    }
}

impl ServerHandler for Session {
    fn get_info(&self) -> ServerConfig {
        self.watcher.server.info()
    }

    /// rmcp checks the `Mcp-Param-*` headers against this.
    fn get_tool(&self, name: &str) -> Option<Tool> {
        typed(&tools::definition(self.watcher.server.gate.directory().route(name)?)).ok()
    }

    async fn on_initialized(&self, context: NotificationContext<RoleServer>) {
        if std::mem::replace(&mut self.watcher.subscriptions().wants_notifications, true) {
            return;
        }
        let notifications = self.watcher.clone().notifications(move |notification| {
            let peer = context.peer.clone();
            async move { peer.send_notification(notification).await }
        });
        tokio::spawn(self.closed.token().clone().run_until_cancelled_owned(notifications));
    }

    fn accepted_subscription_filter(
        &self,
        requested: &SubscriptionFilter,
    ) -> Option<SubscriptionFilter> {
        Some(requested.clone())
    }

    async fn listen(&self, subscription: SubscriptionContext) -> Result<()> {
        // The sink drops whatever the client's filter leaves out.
        let notifications = self
            .watcher
            .clone()
            .notifications(|notification| subscription.sink().send(notification));
        let listening = async {
            self.watcher.tools().await?;
            for uri in subscription.accepted().resource_subscriptions.iter().flatten() {
                self.watch(uri, subscription.request_context()).await?;
            }
            notifications.await;
            Ok(())
        };
        // Every request's task is as large as the largest handler, and is copied several times.
        let listening = Box::pin(listening);
        subscription.request_context().ct.run_until_cancelled(listening).await.unwrap_or(Ok(()))
    }

    async fn list_tools(&self, _: Page, context: Context) -> Result<ListToolsResult> {
        self.watcher.subscriptions().is_bound = self.holder(&context)?.customer.is_some();
        Ok(ListToolsResult::with_all_items(typed(&self.watcher.tools().await?.0)?))
    }

    async fn call_tool(
        &self,
        mut call: CallToolRequestParams,
        context: Context,
    ) -> Result<CallToolResponse> {
        let (tool, arguments) = (call.name.to_string(), call.arguments.take().unwrap_or_default());
        let conversation = self.conversation(tools::subject(&tool), &context)?;
        let calling = tools::converse(&conversation, &tool, &arguments, without_input(call).1);
        let result = until_cancelled(&context, calling).await?;
        if result["resultType"] == "task" {
            return typed(&result).map(CallToolResponse::Task);
        }
        either(&result, CallToolResponse::Complete, CallToolResponse::InputRequired)
    }

    async fn get_task(&self, params: GetTaskParams, context: Context) -> Result<GetTaskResult> {
        let (gate, holder) = (&self.watcher.server.gate, self.holder(&context)?);
        let task = Box::pin(tasks::get(gate, &holder, Client::of(&context), &params.task_id));
        task.await.map(GetTaskResult::new)
    }

    /// A task never asks for input, so whatever comes with this is ignored.
    async fn update_task(&self, params: UpdateTaskParams, context: Context) -> Result<()> {
        let (gate, holder) = (&self.watcher.server.gate, self.holder(&context)?);
        Box::pin(tasks::find(gate, &holder, &params.task_id)).await.map(drop)
    }

    async fn cancel_task(&self, params: CancelTaskParams, context: Context) -> Result<()> {
        let (gate, holder) = (&self.watcher.server.gate, self.holder(&context)?);
        Box::pin(tasks::cancel(gate, &holder, &params.task_id)).await
    }

    async fn list_resources(&self, page: Page, context: Context) -> Result<ListResourcesResult> {
        typed(&self.relay(Relayed::ListResources, page, &context).await?)
    }

    async fn list_resource_templates(
        &self,
        page: Page,
        context: Context,
    ) -> Result<ListResourceTemplatesResult> {
        typed(&self.relay(Relayed::ListTemplates, page, &context).await?)
    }

    async fn read_resource(
        &self,
        params: ReadResourceRequestParams,
        context: Context,
    ) -> Result<ReadResourceResponse> {
        let result = self.relay(Relayed::ReadResource, params, &context).await?;
        either(&result, ReadResourceResponse::Complete, ReadResourceResponse::InputRequired)
    }

    async fn subscribe(&self, params: SubscribeRequestParams, context: Context) -> Result<()> {
        self.watch(&params.uri, &context).await
    }

    async fn unsubscribe(&self, params: UnsubscribeRequestParams, _: Context) -> Result<()> {
        self.watcher.subscriptions().resources.remove(&params.uri);
        Ok(())
    }

    async fn list_prompts(&self, page: Page, context: Context) -> Result<ListPromptsResult> {
        typed(&self.relay(Relayed::ListPrompts, page, &context).await?)
    }

    async fn get_prompt(
        &self,
        params: GetPromptRequestParams,
        context: Context,
    ) -> Result<GetPromptResponse> {
        let result = self.relay(Relayed::GetPrompt, params, &context).await?;
        either(&result, GetPromptResponse::Complete, GetPromptResponse::InputRequired)
    }

    async fn complete(
        &self,
        params: CompleteRequestParams,
        context: Context,
    ) -> Result<CompleteResult> {
        typed(&self.relay(Relayed::Complete, params, &context).await?)
    }

    async fn set_level(&self, params: SetLevelRequestParams, _: Context) -> Result<()> {
        self.watcher.log_level.send_replace(level_name(Some(params.level)).unwrap_or_default());
        Ok(())
    }
}

/// Returns what the HTTP front has attached to the request that brought a message.
fn of_request<T: Send + Sync + 'static>(extensions: &Extensions) -> Option<&T> {
    extensions.get::<hyper::http::request::Parts>()?.extensions.get()
}

/// Splits the answers to an upstream's questions from the other parameters.
fn without_input(params: impl Serialize) -> (Value, Object) {
    let mut params = if let Value::Object(params) = json!(params) { params } else { Object::new() };
    let names = ["inputResponses", "requestState"];
    let input = names.iter().filter_map(|name| params.remove_entry(*name)).collect();
    (params.into(), input)
}

async fn until_cancelled(
    context: &Context,
    request: impl Future<Output = Result<Value>>,
) -> Result<Value> {
    context
        .ct
        .run_until_cancelled(request)
        .await
        .unwrap_or_else(|| Err(internal_error("cancelled")))
}

fn either<T: DeserializeOwned, Response>(
    result: &Value,
    complete: fn(T) -> Response,
    input_required: fn(InputRequiredResult) -> Response,
) -> Result<Response> {
    if result["resultType"] == "input_required" {
        typed(result).map(input_required)
    } else {
        typed(result).map(complete)
    }
}
