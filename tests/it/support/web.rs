//! Servers that print their URL, and a bare MCP client over HTTP.

use std::process::Stdio;

use tokio::{
    io::{AsyncBufReadExt, BufReader},
    process::{Child, Command},
};

use super::*;

pub struct Listening {
    pub url: String,
    pub process: Child,
}

impl Listening {
    pub async fn start(command: &mut Command) -> Self {
        let mut process = command.stdout(Stdio::piped()).spawn().unwrap();
        let url = BufReader::new(process.stdout.take().unwrap()).lines().next_line().await.unwrap();
        Self { url: url.expect("the server starts"), process }
    }
}

impl Shop {
    pub async fn serve_http(&self, more: &[&str]) -> Listening {
        Listening::start(&mut self.service(&[&["serve", "--http", "127.0.0.1:0"], more].concat()))
            .await
    }

    pub async fn add_agent(&self, name: &str) -> String {
        self.run(&["agent", "add", name]).await.ok().out.trim().to_owned()
    }

    /// The fixture server over HTTP. Port 0 picks a free one.
    pub async fn fixture(&self, kind: &str, port: &str) -> Listening {
        Listening::start(node("fixture/server.js").args([kind, port]).current_dir(self.path("")))
            .await
    }

    /// Replaces PayPal with other upstreams.
    pub fn configure_only(&self, tables: &str) {
        self.write(
            "gateway.toml",
            rehearsing(&format!("{}{}\n{tables}", self.store_table(), self.channels)),
        );
    }

    /// The calls that a fixture's paying tools received.
    pub fn payments(&self) -> Vec<Value> {
        self.read("payments.log").lines().map(|line| serde_json::from_str(line).unwrap()).collect()
    }
}

/// The table of an upstream that runs the fixture server over stdio.
pub fn fixture_table(name: &str, kind: &str) -> String {
    format!(
        "[upstreams.{name}]\ncommand = {}\n",
        json!(["node", script("fixture/server.js"), kind])
    )
}

/// The messages in a body, whether that is JSON or an event stream.
pub fn messages_in(body: &str) -> Vec<Value> {
    let lines = body.lines().map(|line| line.trim_start_matches("data: "));
    lines.filter_map(|line| serde_json::from_str(line).ok()).collect()
}

#[derive(Clone)]
pub struct WebClient {
    client: reqwest::Client,
    url: String,
    key: String,
    session: Option<String>,
    /// What a stateless client says of itself.
    pub name: &'static str,
    capabilities: Value,
}

impl WebClient {
    /// A client of 2026-07-28, which has no session.
    pub fn stateless(url: &str, key: &str) -> Self {
        Self {
            client: http(),
            url: url.to_owned(),
            key: key.to_owned(),
            session: None,
            name: "test",
            capabilities: json!({"elicitation": {}}),
        }
    }

    pub fn with_tasks(self) -> Self {
        Self { capabilities: json!({"extensions": {"io.modelcontextprotocol/tasks": {}}}), ..self }
    }

    pub async fn open_session(url: &str, key: &str, revision: &str) -> Self {
        let client = Self::stateless(url, key);
        let hello = json!({
            "protocolVersion": revision, "capabilities": {"elicitation": {}},
            "clientInfo": {"name": "admin", "version": "0"},
        });
        let response = client
            .post()
            .json(&json!({"jsonrpc": "2.0", "id": 0, "method": "initialize", "params": hello}))
            .send()
            .await
            .unwrap();
        let client = Self {
            session: Some(response.headers()["mcp-session-id"].to_str().unwrap().to_owned()),
            ..client
        };
        assert_has(response.text().await.unwrap(), revision);
        client
            .post()
            .json(&json!({"jsonrpc": "2.0", "method": "notifications/initialized"}))
            .send()
            .await
            .unwrap();
        client
    }

    pub fn with_key(&self, key: &str) -> Self {
        Self { key: key.to_owned(), ..self.clone() }
    }

    pub fn post(&self) -> reqwest::RequestBuilder {
        let request = self
            .client
            .post(&self.url)
            .bearer_auth(&self.key)
            .header("accept", "application/json, text/event-stream");
        self.session
            .iter()
            .fold(request, |request, session| request.header("mcp-session-id", session))
    }

    /// Every request has the id 1.
    pub fn request(&self, method: &str, mut params: Value) -> reqwest::RequestBuilder {
        let mut request = self.post();
        if self.session.is_none() {
            params["_meta"]["io.modelcontextprotocol/protocolVersion"] = "2026-07-28".into();
            params["_meta"]["io.modelcontextprotocol/clientCapabilities"] =
                self.capabilities.clone();
            params["_meta"]["io.modelcontextprotocol/clientInfo"] =
                json!({"name": self.name, "version": "0"});
            request =
                request.header("mcp-protocol-version", "2026-07-28").header("mcp-method", method);
            request = params["name"]
                .as_str()
                .or(params["taskId"].as_str())
                .into_iter()
                .fold(request, |request, name| request.header("mcp-name", name));
        }
        request.json(&json!({"jsonrpc": "2.0", "id": 1, "method": method, "params": params}))
    }

    pub async fn respond_to(&self, method: &str, params: Value) -> Value {
        let body = self.request(method, params).send().await.unwrap().text().await.unwrap();
        messages_in(&body).pop().unwrap_or_else(|| panic!("{body}"))
    }

    /// The messages that answer a tool call. The last is its response.
    pub async fn exchange(&self, params: Value) -> Vec<Value> {
        let body = self.request("tools/call", params).send().await.unwrap().text().await.unwrap();
        messages_in(&body)
    }

    pub async fn call(&self, tool: &str, arguments: Value) -> Answer {
        Answer::new(
            &self.exchange(json!({"name": tool, "arguments": arguments})).await.pop().unwrap(),
        )
    }

    pub async fn status_code(&self) -> u16 {
        self.request("tools/list", json!({})).send().await.unwrap().status().as_u16()
    }
}
