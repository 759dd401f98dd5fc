//! What an entry of the chain can be about.

use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::domain::payment::intent::Status;

/// Each is stored and exported under its name in snake case, so none may be renamed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Event {
    Acknowledged,
    AgentAdded,
    AgentRevoked,
    Alert,
    AskedAgain,
    Away,
    Back,
    BatchRequested,
    BreakerCleared,
    CardAuthorization,
    CardCharge,
    CardClosed,
    CardDeclined,
    Checkpoint,
    CodeRequested,
    CodeSent,
    ConsentRefused,
    ConsoleLink,
    ConsoleSignedIn,
    DryRun,
    Erased,
    Evidence,
    FirstApproval,
    GatewayStarted,
    GatewayStopped,
    Halted,
    Inconclusive,
    Lowered,
    Outside,
    PartDown,
    PartUp,
    PasskeyMade,
    PeriodRequested,
    Pinned,
    Policy,
    PolicyChanged,
    PolicyRejected,
    Postponed,
    Pruned,
    Read,
    ReadRefused,
    Reconciled,
    Relayed,
    Replayed,
    Resent,
    Restored,
    Resumed,
    Sealed,
    StoreMigrated,
    Summary,
    ToolsChanged,
    TurnedAway,
    Unrouted,
    WrongCode,
    /// An intent took this status.
    #[serde(untagged)]
    Became(Status),
}

impl Event {
    /// The event of an exported entry, unless it is one that this version does not know.
    pub fn of(entry: &Value) -> Option<Self> {
        Self::deserialize(&entry["event"]).ok()
    }

    pub fn is(self, entry: &Value) -> bool {
        Self::of(entry) == Some(self)
    }
}
