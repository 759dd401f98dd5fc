//! The pure core. It does no I/O, has no async code, and takes the time as an argument.

pub mod approval;
pub mod audit;
pub mod books;
pub mod call;
pub mod cards;
pub mod decide;
pub mod health;
pub mod index;
pub mod notices;
pub mod oauth;
pub mod passkey;
pub mod payment;
pub mod policy;
pub mod values;
pub mod wording;

// The other layers import from here, as they do from the gate and the ledger.
pub use self::{
    approval::{
        approve::{Approve, Approved, Assent},
        code::{Code, Codes, MAX_TRIES, Question, SentCode},
        end::Deny,
        objection::{Objection, Ruling},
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
        Access, Call, Inspection, Request,
        account::{Account, CREDENTIALS, Environment, Merchants},
        facts::{Facts, Lookup, Refund},
        finding::{Decision, Finding, Verdict, decisive, needs_passkey},
        outcome::{Delivery, Outcome},
        owner::Owner,
        pin::Pin,
        profile::{Profile, Reading, ToolTraits},
    },
    cards::{Authorization, Charge, Response, Terms, Totals, VirtualCard, vendor::Descriptors},
    decide::{Command, effect::Effect, need::Need, selection::Selection},
    health::{Part, PartKind, State},
    notices::{Notice, OutgoingNotice, Receipt},
    payment::{
        intent::{
            FOREVER, Intent, ProviderKey, Remark, Report, Shown, Status, Step, complete_facts,
        },
        intent_id::IntentId,
        lease::{Claimant, Lease},
    },
    policy::{
        ApprovalSettings, Approver, Budget, BudgetScope, ChatId, Exposure, Halt, Inventory, Limits,
        Lint, NotAllowed, Offered, Payee, Per, Policy, Preview, Rule, Usage, people_needed,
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
