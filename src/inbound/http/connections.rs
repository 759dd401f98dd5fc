//! Keeps the number of connections under a limit, by closing the one that has been idle longest.

use std::{
    collections::BTreeMap,
    sync::{Arc, Mutex},
    time::Duration,
};

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tokio::{
    sync::{OwnedSemaphorePermit, Semaphore},
    time::{Instant, timeout},
};
use tokio_util::sync::CancellationToken;

use crate::inbound::lock;

const MAX_CONNECTIONS: u64 = 4096;
const RETRY: Duration = Duration::from_millis(10);

/// When a connection became idle, and its number.
type Place = (Instant, u64);
type Idle = Arc<Mutex<BTreeMap<Place, CancellationToken>>>;

pub struct Connections {
    slots: Arc<Semaphore>,
    idle: Idle,
    accepted: u64,
}

pub struct Connection {
    /// This is cancelled when the connection must make room.
    pub evicted: CancellationToken,
    place: Mutex<Place>,
    idle: Idle,
    _slot: Option<OwnedSemaphorePermit>,
}

/// While this lives, its connection is not closed to make room.
pub struct Busy(Arc<Connection>);

/// Raises the limit on open files as far as needed, and leaves half of them for other uses.
pub fn connection_limit() -> usize {
    let Rlimit { current, maximum } = getrlimit(Resource::Nofile);
    let wanted = maximum.unwrap_or(u64::MAX).min(2 * MAX_CONNECTIONS);
    if current.is_some_and(|current| current < wanted) {
        let _ = setrlimit(Resource::Nofile, Rlimit { current: Some(wanted), maximum });
    }
    let files = getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX);
    MAX_CONNECTIONS.min(files / 2) as usize
}

impl Connections {
    pub fn new() -> Self {
        Self {
            slots: Arc::new(Semaphore::new(connection_limit())),
            idle: Idle::default(),
            accepted: 0,
        }
    }

    pub async fn admit(&mut self) -> Arc<Connection> {
        let slot = loop {
            if self.slots.available_permits() == 0 {
                lock(&self.idle).pop_first().inspect(|(_, oldest)| oldest.cancel());
            }
            if let Ok(slot) = timeout(RETRY, self.slots.clone().acquire_owned()).await {
                break slot.ok();
            }
        };
        self.accepted += 1;
        let (place, evicted) = ((Instant::now(), self.accepted), CancellationToken::new());
        lock(&self.idle).insert(place, evicted.clone());
        Arc::new(Connection {
            evicted,
            place: Mutex::new(place),
            idle: self.idle.clone(),
            _slot: slot,
        })
    }
}

impl Connection {
    pub fn busy(self: &Arc<Self>) -> Busy {
        lock(&self.idle).remove(&lock(&self.place));
        Busy(self.clone())
    }
}

impl Drop for Busy {
    fn drop(&mut self) {
        let (mut idle, mut place) = (lock(&self.0.idle), lock(&self.0.place));
        idle.remove(&place);
        place.0 = Instant::now();
        idle.insert(*place, self.0.evicted.clone());
    }
}

impl Drop for Connection {
    fn drop(&mut self) {
        lock(&self.idle).remove(&lock(&self.place));
    }
}
