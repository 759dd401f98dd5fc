//! The pure core. It does no I/O, has no async code, and takes the time as an argument.

pub mod approval;
pub mod audit;
pub mod books;
pub mod call;
pub mod cards;
pub mod decide;
pub mod health;
pub mod notices;
pub mod oauth;
pub mod payment;
pub mod policy;
pub mod values;
pub mod wording;

// The other layers import from here, as they do from the gate and the ledger.
pub use self::{
    approval::{
        Approve, Approved, Assent, Codes, Grant, Objection, Ruling,
        code::{Code, MAX_TRIES, Question, SentCode},
        person::{Actor, Service},
        set::set_key,
    },
    audit::{
        AuditKey, BUNDLE_FORMAT, Break, BundleVerifier, Checkpoint, CheckpointSigner, Draft, Entry,
        Event, Head, Header, Keys, Place, Proven, PublicKey, Signer, Subject, Trail, Tree, Trust,
        Verified, Verifier,
    },
    books::Books,
    call::{
        Access, Call, Request,
        account::{Account, CREDENTIALS, Environment, Merchants},
        facts::{Facts, Lookup, Refund},
        finding::{Decision, Finding, Verdict, decisive},
        outcome::{Delivery, Outcome},
        pin::Pin,
        profile::{Profile, Reading, ToolTraits},
    },
    cards::{Authorization, Charge, Response, Terms, Totals, VirtualCard, vendor::Descriptors},
    decide::effect::{Effect, Effects},
    health::{Part, PartKind, State},
    notices::{Notice, OutgoingNotice, Receipt},
    payment::{
        intent::{
            Claim, Evidence, FOREVER, Intent, ProviderKey, Remark, Repeat, Report, Settlement,
            Shown, Status, Step, complete_facts,
        },
        intent_id::IntentId,
    },
    policy::{
        ApprovalSettings, Approver, Budget, BudgetScope, ChatId, Exposure, Halt, History,
        Inventory, Limits, Lint, NotAllowed, Offered, Payee, Per, Policy, Preview, Rule, Trip,
        Usage, people_needed,
    },
    values::{
        calendar::{Span, Zone},
        digest::sha256,
        json::Object,
        money::{Currency, Money},
        parse::{Glob, List, Period},
        problem::Problem,
        text::{as_uuid, clipped, inert, pretty_json, quoted, sentence, visible},
        webhook_signature::SigningKey,
    },
    wording::set_card::SetCard,
};

#[cfg(test)]
pub mod testing {
    use proptest::test_runner::{Config, RngSeed};

    /// The same cases on every run, so that a failure can be repeated.
    pub fn seeded() -> Config {
        Config {
            cases: 2000,
            rng_seed: RngSeed::Fixed(1),
            failure_persistence: None,
            ..Config::default()
        }
    }
}
