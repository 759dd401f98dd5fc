//! The index of a shop that has had a million payments in 180 days.

use std::{
    collections::HashMap,
    sync::{
        Arc,
        atomic::{AtomicI64, Ordering},
    },
    time::{Duration, Instant},
};

use axum::{
    Router,
    body::Bytes,
    extract::{Query, State},
    http::{HeaderMap, Method, StatusCode, Uri},
    routing::get,
};
use jiff::Timestamp;

use crate::{median, support::*, targets::at_most};

const SECONDS: i64 = 179 * 24 * 3600;
const PAGE: i64 = 500;

/// Stands before the simulator, and makes up the rows of its search as they are asked for.
struct Front {
    simulator: String,
    client: reqwest::Client,
    first_second: i64,
    /// While this is zero, the search is not permitted.
    rows: AtomicI64,
}

async fn search(
    front: State<Arc<Front>>,
    query: Query<HashMap<String, String>>,
) -> (StatusCode, String) {
    let rows = front.rows.load(Ordering::Relaxed);
    if rows == 0 {
        return (StatusCode::FORBIDDEN, "{}".to_owned());
    }
    let number = |name: &str| {
        let second = query[name].parse::<Timestamp>().unwrap().as_second();
        ((second - front.first_second) * rows / SECONDS).clamp(0, rows)
    };
    let (first, end) = (number("start_date"), number("end_date"));
    if end - first > 10_000 {
        return (StatusCode::BAD_REQUEST, json!({"name": "RESULTSET_TOO_LARGE"}).to_string());
    }
    let row = |n: i64| {
        let at = Timestamp::from_second(front.first_second + n * SECONDS / rows).unwrap();
        let id = &blake3::hash(&n.to_le_bytes()).to_hex().to_uppercase()[..34];
        format!(
            r#"{{"transaction_info":{{"transaction_id":"{}","paypal_reference_id":"{}","paypal_reference_id_type":"ODR",
            "transaction_event_code":"T0006","transaction_initiation_date":"{at}","invoice_id":"N-{n}","transaction_status":"S",
            "transaction_amount":{{"currency_code":"USD","value":"20.00"}}}},"payer_info":{{"email_address":"p{n}@example.com"}}}}"#,
            &id[..17],
            &id[17..]
        )
    };
    let start = first + (query["page"].parse::<i64>().unwrap() - 1) * PAGE;
    let details = Vec::from_iter((start..end.min(start + PAGE)).map(row)).join(",");
    let pages = (end - first + PAGE - 1) / PAGE;
    (StatusCode::OK, format!(r#"{{"total_pages":{pages},"transaction_details":[{details}]}}"#))
}

async fn pass_on(
    front: State<Arc<Front>>,
    method: Method,
    uri: Uri,
    headers: HeaderMap,
    body: Bytes,
) -> (StatusCode, Bytes) {
    let request = front.client.request(method, format!("{}{uri}", front.simulator));
    let response = request.headers(headers).body(body).send().await.unwrap();
    (response.status(), response.bytes().await.unwrap())
}

async fn open_shop() -> (Shop, Arc<Front>, Agent) {
    let mut shop = Shop::with("").await;
    let first_second = Timestamp::now().as_second() - SECONDS - 4 * 3600;
    let simulator = shop.paypal.url.clone();
    let front = Arc::new(Front { simulator, client: http(), first_second, rows: 0.into() });
    let router = Router::new().route("/v1/reporting/transactions", get(search)).fallback(pass_on);
    shop.paypal.url = serve(router.with_state(front.clone())).await;
    shop.configure(&format!("{BANDS}{NO_LIMITS}[[budgets]]\nwindow = '24h'\namount = '9000 USD'"));
    let agent = Agent::start(shop.command(&["serve"]).env("COUNTERSIGN_LOG", "error")).await;
    (shop, front, agent)
}

/// The gateway's own memory, without the ledger's pages that the system has mapped for it.
fn megabytes(agent: &Agent) -> f64 {
    let status = std::fs::read_to_string(format!("/proc/{}/status", agent.pid)).unwrap();
    let line = status.lines().find_map(|line| line.strip_prefix("RssAnon:")).unwrap();
    line.trim_end_matches("kB").trim().parse::<f64>().unwrap() / 1024.0
}

async fn refund_millis(shop: &Shop, agent: &Agent) -> f64 {
    let capture = shop.paypal.sell("buyer", "5.00 USD").await;
    // The pause spreads the samples over the index's work and its rests.
    tokio::time::sleep(Duration::from_millis(100)).await;
    let began = Instant::now();
    agent.refund(&capture, "1.00").await.is("confirmed");
    began.elapsed().as_secs_f64() * 1e3
}

async fn is_indexed(agent: &Agent) -> bool {
    let found = agent.call("countersign_find_payments", json!({"query": "N-1"})).await.json();
    let since = found["indexes"][0]["since"].as_str().map(|since| since.parse().unwrap());
    since.is_some_and(|since| Timestamp::now().duration_since(since).as_hours() >= 180 * 24)
}

pub async fn run() {
    let (_small_shop, small_front, small) = open_shop().await;
    let (shop, front, large) = open_shop().await;
    let mut idle = Vec::new();
    for _ in 0..60 {
        idle.push(refund_millis(&shop, &large).await);
    }
    let at_rest = megabytes(&large);
    small_front.rows.store(1000, Ordering::Relaxed);
    front.rows.store(1_000_000, Ordering::Relaxed);
    let began = Instant::now();
    let mut busy = Vec::new();
    let mut peak = at_rest;
    while !is_indexed(&large).await {
        for _ in 0..20 {
            busy.push(refund_millis(&shop, &large).await);
            peak = peak.max(megabytes(&large));
        }
    }
    let (idle, busy) = (median(idle), median(busy));
    println!(
        "A million payments took {:.0} s. A refund took {idle:.1} ms before and {busy:.1} ms meanwhile",
        began.elapsed().as_secs_f64()
    );
    at_most("Indexing a million payments: MB more than idle", 20.0, peak - at_rest);
    at_most("A refund while indexing, against idle", 1.2, busy / idle);

    // Each search finds one payment, which the simulator then says at once that it does not have.
    let search = async |agent: &Agent, n: i32| {
        let began = Instant::now();
        agent.find(&format!("p{n}@example.com")).await;
        began.elapsed().as_secs_f64() * 1e6
    };
    let mut times = Vec::new();
    for n in 0..201 {
        times.push([search(&small, n * 4).await, search(&large, n * 4000).await]);
    }
    let [few, many] = [0, 1].map(|n| median(times.iter().map(|turn| turn[n])));
    println!(
        "A search takes {few:.0} µs among a thousand payments, and {many:.0} µs among a million"
    );
    at_most("A search among a million payments, against a thousand", 1.5, many / few);
}
