//! The pure core. It does no I/O, has no async code, and takes the time as an argument.

pub mod account;
pub mod approval;
pub mod audit;
pub mod batch;
pub mod books;
pub mod calendar;
pub mod call;
pub mod code;
pub mod digest;
pub mod effect;
pub mod facts;
pub mod finding;
pub mod flood;
pub mod health;
pub mod intent;
pub mod intent_id;
pub mod json;
pub mod money;
pub mod notice;
pub mod oauth;
pub mod outcome;
pub mod parse;
pub mod person;
pub mod pin;
pub mod policy;
pub mod problem;
pub mod profile;
pub mod reconcile;
pub mod retention;
pub mod set_card;
pub mod share;
pub mod summary;
pub mod terms;
pub mod text;
pub mod vendor;
pub mod virtual_card;
pub mod webhook_signature;

// The other layers import from here, as they do from the gate and the ledger.
pub use self::{
    account::{Account, CREDENTIALS, Environment, Merchants},
    approval::{Approve, Approved, Assent, Codes, Grant, Objection, Ruling},
    audit::{
        AuditKey, BUNDLE_FORMAT, Break, BundleVerifier, Checkpoint, CheckpointSigner, Draft, Entry,
        Event, Head, Header, Keys, Place, Proven, PublicKey, Signer, Subject, Trail, Tree, Trust,
        Verified, Verifier,
    },
    batch::set_key,
    books::Books,
    calendar::{Span, Zone},
    call::{Access, Call, Request},
    code::{Code, MAX_TRIES, Question, SentCode},
    digest::sha256,
    effect::{Effect, Effects},
    facts::{Facts, Lookup, Refund},
    finding::{Decision, Finding, Verdict, decisive},
    health::{Part, PartKind, State},
    intent::{
        Claim, Evidence, FOREVER, Intent, ProviderKey, Remark, Repeat, Report, Settlement, Shown,
        Status, Step, complete_facts,
    },
    intent_id::IntentId,
    json::Object,
    money::{Currency, Money},
    notice::{Notice, OutgoingNotice, Receipt},
    outcome::{Delivery, Outcome},
    parse::{Glob, List, Period},
    person::{Actor, Service},
    pin::Pin,
    policy::{
        ApprovalSettings, Approver, Budget, BudgetScope, ChatId, Exposure, Halt, History,
        Inventory, Limits, Lint, NotAllowed, Offered, Payee, Per, Policy, Preview, Rule, Trip,
        Usage, people_needed,
    },
    problem::Problem,
    profile::{Profile, Reading, ToolTraits},
    set_card::SetCard,
    text::{as_uuid, clipped, inert, pretty_json, quoted, sentence, visible},
    vendor::Descriptors,
    virtual_card::{Authorization, Charge, Response, Terms, Totals, VirtualCard},
    webhook_signature::SigningKey,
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
