//! The world that a seed makes, and the events that can happen in it.

use std::{
    collections::BTreeSet,
    sync::{Arc, Mutex, MutexGuard, PoisonError},
};

use fastrand::Rng;
use jiff::{SignedDuration, Timestamp};

use super::{
    child::{Child, Machine},
    judge::Memory,
    people::Ticket,
    process::{CONFIGS, Connection, Database, DatabaseFault, Gateway},
    provider::{Books, Rail, Stage},
    shop::Backup,
};
use crate::config::Config;
use crate::domain::{Account, Environment, Outcome, OutgoingNotice, Period};
use crate::gate::UpstreamSettings;

const STEPS: usize = 80;

type Event = fn(&mut World);

/// What can happen, and how often at most. A seed turns some of these down or off, since a world
/// with every fault at once rarely gets far.
const EVENTS: [(u32, Event); 23] = [
    (12, |world| world.hurry()),
    (16, |world| world.call()),
    (14, |world| world.catch_up()),
    (10, |world| world.commit()),
    (10, |world| world.move_an_attempt()),
    (10, |world| world.work()),
    (10, |world| world.answer_a_request()),
    (8, |world| world.resolve()),
    (8, |world| world.let_time_pass()),
    (5, |world| world.answer_a_set()),
    (4, |world| world.change_the_books()),
    (3, |world| world.restart()),
    (2, |world| world.freeze_or_thaw()),
    (3, |world| world.hang_or_wake()),
    (2, |world| world.step_a_clock()),
    (2, |world| world.halt_or_resume()),
    (1, |world| world.cancel()),
    (3, |world| world.refund_by_hand()),
    (2, |world| world.open_or_end_a_dispute()),
    (2, |world| world.back_up_or_roll_back()),
    (2, |world| world.open_a_page()),
    (2, |world| world.charge_a_card()),
    (2, |world| world.fail_a_completed_refund()),
];
/// So many of the first events happen in every world.
const ALWAYS: usize = 9;

pub struct World<'a> {
    pub random: Rng,
    pub config: &'static Config,
    pub backup: Option<Backup>,
    /// The amounts that tickets are for, and the rails that they take.
    pub amounts: &'static [&'static str],
    pub rails: &'static [Rail],
    pub database: &'a mut Database,
    pub books: Arc<Mutex<Books>>,
    pub gateways: Vec<Gateway>,
    /// The ledger as approvers and operators reach it.
    pub terminal: Connection,
    pub tickets: Vec<Ticket>,
    /// What the approvers' channel has received.
    pub inbox: Vec<OutgoingNotice>,
    pub memory: Memory,
    pub has_records: bool,
    pub cases: BTreeSet<&'static str>,
    /// How many gateways in four pass an idempotency key to the provider.
    keyed: u8,
    rotates_credentials: bool,
    credentials: usize,
    started: usize,
}

impl<'a> World<'a> {
    pub fn new(seed: u64, database: &'a mut Database) -> Self {
        // In tests, the ledger's ids and codes come from this generator.
        fastrand::seed(seed);
        database.empty();
        let mut random = Rng::with_seed(seed);
        let books = Books {
            now: "2026-01-01T00:00Z".parse().unwrap(),
            random: random.fork(),
            faults: [20, 45, 70][random.usize(0..3)],
            shows_merchant: random.bool(),
            attempts: Vec::new(),
            payments: Vec::new(),
            claims: Vec::new(),
            story: Vec::new(),
        };
        let config = &CONFIGS[[0, 0, 1, 2][random.usize(0..4)]];
        Self {
            config,
            backup: None,
            amounts: if random.u8(0..6) == 0 { &["450", "480"] } else { &["20", "20", "25", "50"] },
            rails: if random.u8(0..4) == 0 { &Rail::ALL } else { &[Rail::Refunds] },
            terminal: Connection::open(config, database, books.now),
            database,
            books: Arc::new(Mutex::new(books)),
            gateways: Vec::new(),
            tickets: Vec::new(),
            inbox: Vec::new(),
            memory: Memory::default(),
            has_records: random.u8(0..4) > 0,
            cases: BTreeSet::new(),
            keyed: [0, 2, 4, 4][random.usize(0..4)],
            rotates_credentials: random.bool(),
            credentials: 0,
            started: 0,
            random,
        }
    }

    pub fn run(&mut self) -> Result<(), String> {
        (0..self.random.usize(1..=3)).for_each(|_| self.start_gateway());
        let mut events = Vec::new();
        for (index, (weight, event)) in EVENTS.into_iter().enumerate() {
            let share = self.random.u32(u32::from(index < ALWAYS)..3);
            events.extend((0..weight * share).map(|_| event));
        }
        for _ in 0..STEPS {
            events[self.random.usize(0..events.len())](self);
            self.judge_step()?;
        }
        self.calm_down()?;
        self.judge_end()
    }

    pub fn books(&self) -> MutexGuard<'_, Books> {
        self.books.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn now(&self) -> Timestamp {
        self.books().now
    }

    pub fn tell(&self, line: String) {
        self.books().tell(line);
    }

    pub fn story(&self) -> Vec<String> {
        self.books().story.clone()
    }

    pub fn coverage(&self) -> BTreeSet<&'static str> {
        self.cases.clone()
    }

    pub fn any_gateway(&mut self) -> usize {
        self.random.usize(0..self.gateways.len())
    }

    pub fn start_gateway(&mut self) {
        let (number, is_brokered) = (self.started, self.random.u8(0..4) < self.keyed);
        let credentials = format!("paypal:{}", self.credentials);
        self.tell(format!(
            "gateway {number} starts as {credentials}, with a broker: {is_brokered}"
        ));
        let books = self.books.clone();
        let machine =
            Arc::new(Machine { number, books, skew: Mutex::default(), is_hung: Mutex::default() });
        let connection = Connection::open(self.config, self.database, machine.clock());
        let child = |rail: Rail| {
            let id =
                if rail == Rail::Refunds { credentials.clone() } else { "paypal:0".to_owned() };
            let settings = UpstreamSettings {
                name: rail.upstream().to_owned(),
                prefix: String::new(),
                profile: self.config.policy.profiles[rail.upstream()].clone(),
                account: Account { environment: Environment::Live, id },
                timeout: Period::seconds(5),
                keyed: is_brokered || rail != Rail::Refunds,
                require_idempotency_key: false,
                pins: false,
                ignored_arguments: Vec::new(),
            };
            let (machine, ledger) = (machine.clone(), connection.ledger.clone());
            Arc::new(Child { machine, rail, settings, ledger, has_records: self.has_records })
        };
        let children = Rail::ALL.map(child).into();
        self.gateways.push(Gateway::start(children, connection, self.database));
        self.started += 1;
    }

    fn restart(&mut self) {
        let index = self.any_gateway();
        let crashed = self.gateways.remove(index);
        self.tell(format!("gateway {} crashes", crashed.machine.number));
        crashed.machine.release(true);
        self.credentials += usize::from(self.rotates_credentials);
        self.start_gateway();
    }

    fn commit(&mut self) {
        let faults =
            [DatabaseFault::Locked, DatabaseFault::CommitFails, DatabaseFault::CommitUnclear];
        let (index, fault) = (self.any_gateway(), faults.get(self.random.usize(0..20)).copied());
        if let Some(fault) = fault {
            self.tell(format!("gateway {} meets {fault:?}", self.gateways[index].machine.number));
        }
        self.gateways[index].commit(self.database, fault);
    }

    fn work(&mut self) {
        let index = self.any_gateway();
        for job in 0..4 {
            if self.random.u8(0..4) > 0 {
                self.gateways[index].work(job);
            }
        }
    }

    fn move_an_attempt(&mut self) {
        let movable = self.movable_attempts();
        if let Some(index) = self.random.choice(movable) {
            self.books().advance(index);
            self.gateways.iter_mut().for_each(|gateway| gateway.pass(SignedDuration::ZERO));
        }
    }

    fn movable_attempts(&self) -> Vec<usize> {
        let is_hung = |number| {
            self.gateways
                .iter()
                .any(|it| it.machine.number == number && *it.machine.is_hung.lock().unwrap())
        };
        let books = self.books();
        let can_move = |index: &usize| match books.attempts[*index].stage {
            Stage::Over | Stage::AtBroker => false,
            Stage::InChild(_) | Stage::BeforeBroker(_) => !is_hung(books.attempts[*index].child),
            _ => true,
        };
        (0..books.attempts.len()).filter(can_move).collect()
    }

    /// Moves everything on for a few rounds, so that calls also get to their ends.
    fn hurry(&mut self) {
        for _ in 0..self.random.usize(1..8) {
            self.round();
        }
    }

    /// A few seconds pass in which the gateways do their background work, as they usually would.
    fn catch_up(&mut self) {
        self.hurry();
        let seconds = self.random.i64(1..7);
        self.pass(SignedDuration::from_secs(seconds));
        self.gateways.iter_mut().for_each(|gateway| (0..4).for_each(|job| gateway.work(job)));
        self.hurry();
    }

    fn round(&mut self) {
        self.movable_attempts().into_iter().for_each(|index| self.books().advance(index));
        self.gateways.iter_mut().for_each(|gateway| gateway.commit(self.database, None));
    }

    fn let_time_pass(&mut self) {
        let seconds = [1, 2, 3, 6, 6, 20, 60, 400, 2400, 7 * 3600, 25 * 3600];
        let seconds = seconds[self.random.usize(0..seconds.len())];
        // A time-out must fire when it is due, and not only at the end of a leap of hours.
        if seconds > 3600 {
            (0..2).for_each(|_| self.pass(SignedDuration::from_secs(10)));
        }
        self.pass(SignedDuration::from_secs(seconds));
    }

    fn pass(&mut self, time: SignedDuration) {
        // No gateway can stop a child that hangs for hours while the gateway itself is frozen.
        let frozen = self.gateways.iter().filter(|it| it.frozen.is_some() && time.as_hours() > 0);
        frozen.for_each(|gateway| gateway.machine.release(false));
        self.books().now += time;
        self.gateways.iter_mut().for_each(|gateway| gateway.pass(time));
    }

    fn step_a_clock(&mut self) {
        let (index, skew) = (self.any_gateway(), [-3600, -90, 0, 30][self.random.usize(0..4)]);
        let machine = &self.gateways[index].machine;
        *machine.skew.lock().unwrap() = SignedDuration::from_secs(skew);
        self.tell(format!("gateway {}'s clock is now off by {skew}s", machine.number));
    }

    fn freeze_or_thaw(&mut self) {
        let index = self.any_gateway();
        let gateway = &mut self.gateways[index];
        match gateway.frozen.take() {
            Some(missed) => gateway.pass(missed.try_into().unwrap()),
            None => gateway.frozen = Some(Default::default()),
        }
        let line =
            format!("gateway {} is frozen: {}", gateway.machine.number, gateway.frozen.is_some());
        self.tell(line);
    }

    fn hang_or_wake(&mut self) {
        let index = self.any_gateway();
        let machine = &self.gateways[index].machine;
        *machine.is_hung.lock().unwrap() ^= true;
        self.tell(format!(
            "gateway {}'s child hangs: {}",
            machine.number,
            machine.is_hung.lock().unwrap()
        ));
    }

    /// Some refunds are listed at last, in any order, and some pending ones end.
    fn change_the_books(&mut self) {
        let mut books = self.books.lock().unwrap();
        for index in 0..books.payments.len() {
            let moment = books.story.len();
            let payment = &mut books.payments[index];
            payment.listed_since = payment.listed_since.or(self.random.bool().then_some(moment));
            if payment.refund.outcome == Outcome::Pending && self.random.bool() {
                payment.refund.outcome =
                    if self.random.bool() { Outcome::Confirmed } else { Outcome::Failed };
                let line = format!("{} ends as {}", payment.refund.id, payment.refund.outcome);
                books.tell(line);
            }
        }
    }

    /// The faults stop, and one healthy gateway is left to finish the work.
    fn calm_down(&mut self) -> Result<(), String> {
        self.tell("the faults stop".to_owned());
        self.books().faults = 0;
        self.gateways.drain(..).for_each(|gateway| gateway.machine.release(true));
        self.start_gateway();
        if self.memory.is_halted {
            self.halt_or_resume();
        }
        for _ in 0..4 {
            self.pass(SignedDuration::from_mins(6));
            let moment = self.books().story.len();
            for payment in &mut self.books().payments {
                payment.listed_since.get_or_insert(moment);
                if payment.refund.outcome == Outcome::Pending {
                    payment.refund.outcome = Outcome::Confirmed;
                }
            }
            (0..4).for_each(|job| self.gateways[0].work(job));
            (0..32).for_each(|_| self.round());
            self.judge_step()?;
        }
        Ok(())
    }
}
