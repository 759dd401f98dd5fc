//! How an agent asks each provider for a refund.

use std::sync::LazyLock;

use super::*;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Provider {
    PayPal,
    Stripe,
}

static STRIPE_STARTER: LazyLock<String> = LazyLock::new(|| {
    let folder = tempfile::tempdir().unwrap();
    let mut init = countersign(folder.path());
    assert!(
        init.args(["init", "--provider", "stripe"]).as_std_mut().output().unwrap().status.success()
    );
    std::fs::read_to_string(folder.path().join("gateway.toml")).unwrap()
});

impl Provider {
    /// The rules and budgets that `init` writes for it.
    pub fn shipped_policy(self) -> &'static str {
        match self {
            Self::PayPal => shipped_policy(),
            Self::Stripe => &STRIPE_STARTER[STRIPE_STARTER.find("[[rules]]").unwrap()..],
        }
    }

    pub fn tool(self) -> &'static str {
        match self {
            Self::PayPal => "create_refund",
            Self::Stripe => "stripe_api_write",
        }
    }

    /// A refund of all that is left.
    pub fn without_amount(self, payment: &str) -> Value {
        match self {
            Self::PayPal => json!({"capture_id": payment}),
            Self::Stripe => {
                json!({"stripe_api_operation_id": "PostRefunds", "parameters": {"charge": payment}})
            }
        }
    }

    pub fn arguments(self, payment: &str, value: &str) -> Value {
        let mut arguments = self.without_amount(payment);
        match self {
            Self::PayPal => arguments = refund(payment, value),
            Self::Stripe => arguments["parameters"]["amount"] = cents(value).into(),
        }
        arguments
    }

    pub fn with_note(self, mut arguments: Value, note: &str) -> Value {
        match self {
            Self::PayPal => arguments["note_to_payer"] = note.into(),
            Self::Stripe => arguments["parameters"]["metadata"] = json!({"note": note}),
        }
        arguments
    }

    pub async fn refund(self, agent: &Agent, payment: &str, value: &str) -> Answer {
        agent.call(self.tool(), self.arguments(payment, value)).await
    }
}
