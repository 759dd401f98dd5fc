//! What this process has decided, and how long its upstreams take.

use std::time::Instant;

use prometheus_client::{
    metrics::{counter::Counter, family::Family, histogram::Histogram},
    registry::Registry,
};

use crate::domain::{Access, Status};
use crate::ledger::Admission;

const SECONDS: [f64; 11] = [0.001, 0.005, 0.025, 0.1, 0.25, 0.5, 1.0, 2.5, 5.0, 10.0, 30.0];

pub type Labels = Vec<(&'static str, String)>;

pub struct Metrics {
    calls: Family<[(&'static str, &'static str); 2], Counter>,
    latency: Family<Labels, Histogram>,
}

impl Default for Metrics {
    fn default() -> Self {
        Self {
            calls: Family::default(),
            latency: Family::new_with_constructor(|| Histogram::new(SECONDS)),
        }
    }
}

impl Metrics {
    pub fn register(&self, registry: &mut Registry) {
        registry.register(
            "calls",
            "Tool calls, by the verdict on their arrival",
            self.calls.clone(),
        );
        registry.register(
            "upstream_seconds",
            "How long upstreams took over tool calls",
            self.latency.clone(),
        );
    }

    pub(super) fn admitted(&self, access: Access, admission: &Admission) {
        let verdict = match admission {
            Admission::Read(..) | Admission::Claimed(..) => "allow",
            Admission::Stopped(intent) if intent.status() == Status::AwaitingApproval => "ask",
            Admission::Refused(_) | Admission::Stopped(_) => "refuse",
            Admission::Replay(_) => "replay",
        };
        self.calls.get_or_create(&[("access", access.as_str()), ("verdict", verdict)]).inc();
    }

    pub(super) async fn timed<T>(&self, upstream: &str, request: impl Future<Output = T>) -> T {
        let began = Instant::now();
        let answer = request.await;
        self.latency
            .get_or_create(&vec![("upstream", upstream.to_owned())])
            .observe(began.elapsed().as_secs_f64());
        answer
    }
}
