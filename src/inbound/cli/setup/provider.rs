//! What `init` says and writes differently for each provider.

use regex::Regex;

use crate::config::{STARTER, UpstreamConfig};

const STRIPE_TABLE: &str = r#"[upstreams.stripe]
profile = "stripe"
environment = "simulator"   # then "sandbox", then "live"; the simulator needs no account
bearer_token = { env = "STRIPE_KEY" }

"#;

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
pub enum ProviderName {
    Paypal,
    Stripe,
}

impl ProviderName {
    /// The provider whose credentials an upstream takes. Payouts take PayPal's.
    pub fn of(upstream: &UpstreamConfig) -> Option<Self> {
        let provider = upstream.provider()?;
        [Self::Paypal, Self::Stripe].into_iter().find(|name| provider.starts_with(name.word()))
    }

    /// The name of its profile, and of its entry in a client.
    pub fn word(self) -> &'static str {
        match self {
            Self::Paypal => "paypal",
            Self::Stripe => "stripe",
        }
    }

    pub fn title(self) -> &'static str {
        match self {
            Self::Paypal => "PayPal",
            Self::Stripe => "Stripe",
        }
    }

    /// The hosts of its own MCP server.
    pub fn hosts(self) -> &'static [&'static str] {
        match self {
            Self::Paypal => &["mcp.paypal.com", "mcp.sandbox.paypal.com"],
            Self::Stripe => &["mcp.stripe.com"],
        }
    }

    /// A payment that its simulator has.
    pub fn sample(self) -> &'static str {
        match self {
            Self::Paypal => "PayPal order ORDER000000000002",
            Self::Stripe => "the payment of buyer2@example.com",
        }
    }

    /// Stripe's has the same rules as the shipped file, without those on PayPal's tool for disputes.
    pub fn starter(self) -> String {
        if self == Self::Paypal {
            return STARTER.to_owned();
        }
        let paragraph = |start: &str| {
            Regex::new(&format!(r"(?s){start}.*?\n\n")).expect("the pattern is a constant")
        };
        let text = paragraph(r"\[upstreams\.paypal\]").replace(STARTER, STRIPE_TABLE);
        let text = paragraph(r#"\[\[rules\]\]\ntool = "accept_dispute_claim""#).replace(&text, "");
        text.replace(r#"["create_refund", "accept_dispute_claim"]"#, r#""create_refund""#)
    }
}
