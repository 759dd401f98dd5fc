//! A bare MCP client over stdio, which can send what a real one would not.

use std::{
    collections::HashMap,
    process::Stdio,
    sync::{
        Arc, Mutex,
        atomic::{AtomicU64, Ordering},
    },
};

use tokio::{
    io::{AsyncBufReadExt, AsyncWriteExt, BufReader},
    process::{Child, ChildStdin, Command},
    sync::oneshot,
};

use super::*;

type Waiting = Arc<Mutex<Option<HashMap<u64, oneshot::Sender<Value>>>>>;

pub struct Agent {
    pub pid: u32,
    pub initialized: Value,
    process: Child,
    input: tokio::sync::Mutex<ChildStdin>,
    next_id: AtomicU64,
    waiting: Waiting,
    transcript: Arc<Mutex<String>>,
}

#[derive(Clone, Debug)]
pub struct Answer {
    pub result: Value,
    pub id: String,
    pub status: String,
    pub text: String,
    pub is_error: bool,
    pub replayed: bool,
}

impl Answer {
    pub fn new(response: &Value) -> Self {
        assert!(response["error"].is_null(), "{response}");
        let (result, text) =
            (response["result"].clone(), |value: &Value| value.as_str().unwrap_or("").to_owned());
        let intent = &result["_meta"]["countersign/intent"];
        let blocks: Vec<_> = result["content"]
            .as_array()
            .unwrap()
            .iter()
            .map(|block| text(&block["text"]))
            .collect();
        Self {
            id: text(&intent["id"]),
            status: text(&intent["status"]),
            text: blocks.join("\n"),
            is_error: result["isError"] == true,
            replayed: intent["replayed"] == true,
            result,
        }
    }

    #[track_caller]
    pub fn is(self, status: &str) -> Self {
        assert_eq!(self.status, status, "{}", self.text);
        self
    }

    #[track_caller]
    pub fn held(self) -> Self {
        self.is("awaiting_approval")
    }

    #[track_caller]
    pub fn says(self, part: &str) -> Self {
        assert_has(&self.text, part);
        self
    }

    /// The upstream's own text, parsed.
    pub fn json(&self) -> Value {
        serde_json::from_str(self.result["content"][0]["text"].as_str().unwrap()).unwrap()
    }
}

impl Agent {
    pub async fn start(command: &mut Command) -> Self {
        Self::try_start(command).await.expect("the gateway starts")
    }

    pub async fn try_start(command: &mut Command) -> Option<Self> {
        let mut process = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        let (waiting, transcript): (Waiting, Arc<Mutex<String>>) =
            (Arc::new(Mutex::new(Some(HashMap::new()))), Arc::default());
        let mut lines = BufReader::new(process.stdout.take().unwrap()).lines();
        let (answered, seen) = (waiting.clone(), transcript.clone());
        tokio::spawn(async move {
            while let Ok(Some(line)) = lines.next_line().await {
                seen.lock().unwrap().push_str(&format!("{line}\n"));
                // Anything but the protocol on stdout ends the session, and with it the test.
                let Ok(message) = serde_json::from_str::<Value>(&line) else { break };
                let id = message["id"].as_u64().filter(|_| message["method"].is_null());
                if let Some(caller) =
                    id.and_then(|id| answered.lock().unwrap().as_mut()?.remove(&id))
                {
                    let _ = caller.send(message);
                }
            }
            answered.lock().unwrap().take();
        });
        let (pid, input) = (process.id().unwrap(), process.stdin.take().unwrap().into());
        let mut agent = Self {
            pid,
            initialized: Value::Null,
            process,
            input,
            next_id: 1.into(),
            waiting,
            transcript,
        };
        let hello = json!({
            "protocolVersion": "2025-11-25",
            "capabilities": {"sampling": {}, "elicitation": {"form": {}, "url": {}}, "roots": {}},
            "clientInfo": {"name": "test", "version": "0"},
        });
        agent.initialized = agent.send("initialize", hello).await.await.ok()?["result"].take();
        agent.write(r#"{"jsonrpc":"2.0","method":"notifications/initialized"}"#).await;
        Some(agent)
    }

    pub async fn write(&self, line: &str) {
        let _ = self.input.lock().await.write_all(format!("{line}\n").as_bytes()).await;
    }

    /// Sends a request now. The receiver fails if the gateway ends without answering.
    pub async fn send(
        &self,
        method: &str,
        params: impl std::fmt::Display,
    ) -> oneshot::Receiver<Value> {
        let (id, (sender, receiver)) =
            (self.next_id.fetch_add(1, Ordering::Relaxed), oneshot::channel());
        self.waiting.lock().unwrap().as_mut().map(|waiting| waiting.insert(id, sender));
        self.write(&format!(
            r#"{{"jsonrpc":"2.0","id":{id},"method":"{method}","params":{params}}}"#
        ))
        .await;
        receiver
    }

    pub async fn request(&self, method: &str, params: impl std::fmt::Display) -> Value {
        let response = tokio::time::timeout(PATIENCE, self.send(method, params).await).await;
        response.expect("the gateway answers").expect("the gateway stays up")
    }

    pub async fn tools(&self) -> Vec<Value> {
        let response = self.request("tools/list", json!({})).await;
        response["result"]["tools"].as_array().unwrap_or_else(|| panic!("{response}")).clone()
    }

    pub async fn call(&self, tool: &str, arguments: impl std::fmt::Display) -> Answer {
        Answer::new(
            &self
                .request("tools/call", format!(r#"{{"name":"{tool}","arguments":{arguments}}}"#))
                .await,
        )
    }

    pub async fn refund(&self, capture: &str, value: &str) -> Answer {
        self.call("create_refund", refund(capture, value)).await
    }

    /// The payments that a search finds.
    pub async fn find(&self, query: &str) -> Vec<Value> {
        let found = self.call("countersign_find_payments", json!({"query": query})).await;
        let payments = found.result["structuredContent"]["payments"].as_array();
        payments.unwrap_or_else(|| panic!("{}", found.text)).clone()
    }

    pub async fn begin_refund(&self, arguments: Value) -> oneshot::Receiver<Value> {
        self.send("tools/call", json!({"name": "create_refund", "arguments": arguments})).await
    }

    pub async fn status(&self, id: &str) -> Answer {
        self.call("countersign_status", json!({"id": id})).await
    }

    pub async fn until_status(&self, id: &str, status: &str) -> Answer {
        until(&format!("{id} is {status}"), async || {
            Some(self.status(id).await).filter(|it| it.status == status)
        })
        .await
    }

    /// Everything that the gateway has written to this client.
    pub fn transcript(&self) -> String {
        self.transcript.lock().unwrap().clone()
    }

    /// The process that runs PayPal's server.
    pub fn server(&self) -> Option<u32> {
        children_of(self.pid)
            .into_iter()
            .find(|(_, line)| line.contains("launcher.cjs"))
            .map(|(pid, _)| pid)
    }

    pub async fn disconnect(mut self) {
        drop(self.input);
        assert!(
            tokio::time::timeout(PATIENCE, self.process.wait()).await.unwrap().unwrap().success()
        );
    }

    pub async fn crash(mut self) {
        self.process.kill().await.unwrap();
    }
}
