//! A large ledger against a small one. Both are filled through the gateway. It takes 5 GB of disk.

use std::{
    process::Stdio,
    time::{Duration, Instant},
};

use crate::{
    client::Until,
    median,
    rig::{Rig, peak_megabytes},
};

/// Each write makes two entries.
const INTENTS: u64 = 1_000_000;
const FEW_INTENTS: u64 = 5000;

pub async fn run() {
    let (small, large) = (Rig::new(), Rig::new());
    let (mut few, mut many) = (small.over_http(true).await, large.over_http(true).await);
    for (client, intents) in [(&mut few, FEW_INTENTS), (&mut many, INTENTS / 2)] {
        client.run("pay", 128, Until::Calls(intents)).await;
        client.run("hold", 1, Until::Calls(25)).await;
    }
    pages(&small, &large).await;
    verify(&large).await;

    many.run("pay", 128, Until::Calls(INTENTS / 2)).await;
    let mut times = Vec::new();
    for _ in 0..9 {
        let empty = Rig::new();
        let none =
            empty.over_http(true).await.run("pay", 1, Until::Calls(1000)).await.median_micros;
        times.push((none, many.run("pay", 1, Until::Calls(1000)).await.median_micros));
    }
    let (none, full) = (median(times.iter().map(|it| it.0)), median(times.iter().map(|it| it.1)));
    crate::targets::at_most("A write at a million intents, against none", 1.2, full / none);
    println!(
        "A write's median with a million intents in its budget's window: {full:.0} µs; from an empty ledger: {none:.0} µs; {:.2} times",
        full / none
    );
}

struct Visitor {
    client: reqwest::Client,
    origin: String,
    cookie: String,
}

impl Visitor {
    async fn sign_in(rig: &Rig) -> Self {
        let link =
            String::from_utf8(rig.command(&["console", "--link"]).output().await.unwrap().stdout)
                .unwrap();
        let (origin, token) = link.trim().split_once("/sign-in?token=").unwrap();
        #[expect(deprecated, reason = "the same backend as the gateway")]
        let _ = rustls::crypto::ring::default_provider().install_default();
        let client = reqwest::Client::builder()
            .no_proxy()
            .tls_certs_only([])
            .redirect(reqwest::redirect::Policy::none())
            .build()
            .unwrap();
        let entered = client
            .post(format!("{origin}/sign-in"))
            .form(&[("token", token)])
            .send()
            .await
            .unwrap();
        let cookie =
            entered.headers()["set-cookie"].to_str().unwrap().split(';').next().unwrap().to_owned();
        Self { client, origin: origin.to_owned(), cookie }
    }

    async fn get(&self, path: &str) -> (f64, String) {
        let began = Instant::now();
        let response = self
            .client
            .get(format!("{}/{path}", self.origin))
            .header("cookie", &self.cookie)
            .send()
            .await;
        let page = response.unwrap().error_for_status().unwrap().text().await.unwrap();
        (began.elapsed().as_secs_f64() * 1e6, page)
    }
}

async fn pages(small: &Rig, large: &Rig) {
    let mut visitors = Vec::new();
    for rig in [small, large] {
        // A search for an agent with no calls is the worst case, and its name must be known.
        assert!(rig.command(&["agent", "add", "nobody"]).output().await.unwrap().status.success());
        let visitor = Visitor::sign_in(rig).await;
        let id =
            visitor.get("history?from=5000").await.1.split("/console/intents/").nth(1).unwrap()
                [..19]
                .to_owned();
        visitors.push((visitor, id));
    }
    println!("| Page | 10,000 entries, µs | A million, µs | Times |\n|---|---|---|---|");
    let searches = [
        "",
        "?from=5000",
        "?q=ID",
        "?tool=hold",
        "?status=confirmed&agent=nobody",
        "?since=2020-01-01&until=2999-01-01",
    ];
    let paths = ["queue", "overview", "intents/ID"]
        .map(str::to_owned)
        .into_iter()
        .chain(searches.map(|it| format!("history{it}")));
    for path in paths {
        let mut times = [Vec::new(), Vec::new()];
        for _ in 0..101 {
            for ((visitor, id), times) in visitors.iter().zip(&mut times) {
                times.push(visitor.get(&path.replace("ID", id)).await.0);
            }
        }
        let [few, many] = times.map(median);
        println!("| `{path}` | {few:.0} | {many:.0} | {:.2} |", many / few);
    }
}

async fn verify(rig: &Rig) {
    let (began, mut peak) = (Instant::now(), 0.0);
    let mut process =
        rig.command(&["verify-log"]).stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap();
    while let Some(so_far) = peak_megabytes(&process) {
        peak = so_far;
        tokio::time::sleep(Duration::from_millis(20)).await;
    }
    assert!(process.wait().await.unwrap().success());
    println!(
        "\nverify-log on a million entries: {peak:.0} MB at its peak, {:.0} s",
        began.elapsed().as_secs_f64()
    );
}
