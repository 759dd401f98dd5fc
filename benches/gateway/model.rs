//! What a model is kept waiting for, and how much it is made to read.

use std::time::{Duration, Instant};

use crate::{median, support::*, targets::at_most};

const HOLD: Duration = Duration::from_secs(600);

/// A gateway that knows no tools yet must wait for its child, as every start once did.
pub async fn start_to_tools() {
    let used = Shop::with(shipped_policy()).await;
    used.agent().await.disconnect().await;
    let time = async |shop: &Shop| {
        let began = Instant::now();
        let agent = Agent::start(shop.command(&["serve"]).env("COUNTERSIGN_LOG", "error")).await;
        assert!(agent.tools().await.iter().any(|tool| tool["name"] == "create_refund"));
        let taken = began.elapsed().as_secs_f64() * 1e3;
        agent.call("get_order", json!({"id": "ORDER000000000001"})).await;
        agent.disconnect().await;
        taken
    };
    let mut times = Vec::new();
    for _ in 0..11 {
        let new = Shop::with(shipped_policy()).await;
        new.run(&["init", "--ledger"]).await.ok();
        times.push([time(&new).await, time(&used).await]);
    }
    let [first, later] = [0, 1].map(|n| median(times.iter().map(|turn| turn[n])));
    println!("From start to PayPal's tools: {first:.0} ms the first time, and {later:.0} ms later");
    at_most("Start to tools, against a start that waits for the child", 0.2, later / first);
}

/// Each model does as its answers say, and looks once more when the customer comes back.
pub async fn a_long_hold() {
    let shop = Shop::with(shipped_policy()).await;
    let gateway = shop.serve_http(&["--agent", "support"]).await;
    let unknown = WebClient::stateless(&gateway.url, "");
    let mut patient = unknown.clone();
    patient.name = "claude-code";
    let tasks = patient.clone().with_tasks();
    let (short, long, task) = tokio::join!(
        by_polling(&shop, &unknown, CHAIR),
        by_polling(&shop, &patient, DESK),
        as_a_task(&shop, &tasks)
    );
    for (way, seen, most) in [
        ("as a task", task, 2.0),
        ("with waits of 50 s", long, 10.0),
        ("with waits of 4 s", short, 10.0),
    ] {
        let bytes: usize = seen.iter().map(String::len).sum();
        println!(
            "A hold of ten minutes {way}: the model sees {} answers, of {bytes} bytes in all",
            seen.len()
        );
        at_most(
            &format!("Answers that a model sees in a hold of ten minutes, {way}"),
            most,
            seen.len() as f64,
        );
    }
}

async fn approve_at(shop: &Shop, id: &str, time: Instant) {
    tokio::time::sleep_until(time.into()).await;
    shop.approve(id).await.ok();
    shop.until_status(id, "confirmed").await;
}

async fn by_polling(shop: &Shop, client: &WebClient, capture: &str) -> Vec<String> {
    let end = Instant::now() + HOLD;
    let held = client.call("create_refund", refund(capture, "80.00")).await.held();
    let advised = regex::Regex::new(r"wait_seconds (\d+)").unwrap();
    let mut seen = vec![held.text];
    while let Some(wait) = advised.captures(seen.last().unwrap()).filter(|_| Instant::now() < end) {
        let poll = json!({"id": held.id, "wait_seconds": wait[1].parse::<u64>().unwrap()});
        seen.push(client.call("countersign_status", poll).await.text);
    }
    approve_at(shop, &held.id, end).await;
    seen.push(client.call("countersign_status", json!({"id": held.id})).await.is("confirmed").text);
    seen
}

/// The client polls by itself, and shows its model only the task's start and its result.
async fn as_a_task(shop: &Shop, client: &WebClient) -> Vec<String> {
    let end = Instant::now() + HOLD;
    let call = json!({"name": "create_refund", "arguments": refund("CAPTURE0000000015", "80.00")});
    let task = client.respond_to("tools/call", call).await["result"].take();
    approve_at(shop, task["taskId"].as_str().unwrap(), end).await;
    let done = client.respond_to("tasks/get", json!({"taskId": task["taskId"]})).await;
    vec![
        task["statusMessage"].as_str().unwrap().to_owned(),
        Answer::new(&done["result"]).is("confirmed").text,
    ]
}
