//! The upstream: an MCP server over stdio that does as little as one can.

use std::io::{BufRead, BufReader, BufWriter, Write};

use serde::Deserialize;
use serde_json::{Value, json};

#[derive(Deserialize)]
struct Request<'a> {
    id: Option<Value>,
    method: &'a str,
}

pub fn serve() {
    let (mut input, mut output) =
        (BufReader::with_capacity(1 << 16, std::io::stdin()), BufWriter::new(std::io::stdout()));
    let tool = |name| {
        json!({
            "name": name,
            "inputSchema": {"type": "object", "properties": {"payment": {"type": "string"}, "amount": {"type": "string"}}},
        })
    };
    let more = std::env::var("MORE_TOOLS").map_or(0, |count| count.parse().unwrap());
    let names = ["echo", "hang", "pay", "hold"]
        .map(str::to_owned)
        .into_iter()
        .chain((0..more).map(|n| format!("more_{n}")));
    let tools = format!(r#""result":{}"#, json!({"tools": Vec::from_iter(names.map(tool))}));
    let mut line = String::new();
    while input.read_line(&mut line).unwrap() > 0 {
        if let Ok(Request { id: Some(id), method }) = serde_json::from_str(&line)
            && !line.contains(r#""name":"hang""#)
        {
            let answer = match method {
                "tools/call" => r#""result":{"content":[{"type":"text","text":"echoed"}]}"#,
                "initialize" => {
                    r#""result":{"protocolVersion":"2025-11-25","capabilities":{"tools":{}},"serverInfo":{"name":"echo","version":"0"}}"#
                }
                "tools/list" => &tools,
                "ping" => r#""result":{}"#,
                _ => r#""error":{"code":-32601,"message":"no such method"}"#,
            };
            writeln!(output, r#"{{"jsonrpc":"2.0","id":{id},{answer}}}"#).unwrap();
        }
        if input.buffer().is_empty() && output.flush().is_err() {
            return;
        }
        line.clear();
    }
}
