//! Evidence bundles: some entries in full and the rest as digests, under one checkpoint.
//! `docs/operate/evidence.md` describes the format.

use std::collections::BTreeSet;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::{
    Break, Checkpoint, Event, Tree, Trust,
    erasures::Erasures,
    grants::Grants,
    line::{Line, Link},
    signatures::{Signatures, Tally},
    tree::Subtree,
};
use crate::domain::{
    payment::{intent::Status, intent_id::IntentId},
    values::{digest::sha256, json::canonical},
};

pub const BUNDLE_FORMAT: u32 = 1;

/// A bundle's first line.
#[derive(Clone, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Header {
    pub bundle: u32,
    pub checkpoint: Checkpoint,
    pub about: Subject,
}

#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "snake_case", deny_unknown_fields)]
pub enum Subject {
    Intent(IntentId),
    /// `first` to `last` are all the entries of the period.
    Period {
        since: Timestamp,
        until: Timestamp,
        first: i64,
        last: i64,
    },
}

impl Subject {
    /// The entries just outside a period prove where it starts and ends, and show nothing more.
    pub fn is_edge(&self, seq: i64) -> bool {
        let Self::Period { first, last, .. } = self else { return false };
        [first.checked_sub(1), last.checked_add(1)].contains(&Some(seq))
    }
}

pub struct Proven {
    pub header: Header,
    pub entries: u64,
    pub erased: u64,
    /// For one intent: whether its entries reach an end.
    pub has_ended: bool,
    pub passkeys: Tally,
}

pub struct BundleVerifier {
    header: Header,
    tree: Tree,
    named_policies: BTreeSet<String>,
    shown_policies: BTreeSet<String>,
    /// The intent's latest entry so far.
    latest: Option<i64>,
    has_ended: bool,
    /// The entries that are shown from before the period.
    before_period: BTreeSet<i64>,
    /// The entry just before the period. It need not be whole, unless a later one goes on from it.
    neighbour: Option<Link>,
    erasures: Erasures,
    grants: Grants,
    signatures: Signatures,
    entries: u64,
}

impl BundleVerifier {
    pub fn new(mut header: Header, trust: &Trust) -> Result<Self, Break> {
        trust.check_signer(&header.checkpoint)?;
        if trust.checkpoint.as_ref().is_some_and(|kept| *kept != header.checkpoint) {
            let why = "the bundle rests on another checkpoint than the one given; ask for one made with `evidence --checkpoint`";
            return Err(Break::new(header.checkpoint.head.seq, why));
        }
        if let Subject::Period { until, .. } = &mut header.about {
            *until = header.checkpoint.at.min(*until);
        }
        Ok(Self {
            header,
            tree: Tree::default(),
            named_policies: BTreeSet::new(),
            shown_policies: BTreeSet::new(),
            latest: None,
            has_ended: false,
            before_period: BTreeSet::new(),
            neighbour: None,
            erasures: Erasures::default(),
            grants: Grants::default(),
            signatures: Signatures::new(trust.passkeys.clone()),
            entries: 0,
        })
    }

    /// The number of the entry that is due next.
    pub fn next_seq(&self) -> i64 {
        self.tree.size().cast_signed() + 1
    }

    pub fn push(&mut self, line: Value) -> Result<(), Break> {
        let seq = self.next_seq();
        let subtree = match line.get("omitted") {
            Some(_) if line.as_object().is_some_and(|fields| fields.len() > 1) => {
                Err("a line that leaves entries out has more in it".to_owned())
            }
            Some(omitted) => self.check_omitted(omitted, seq),
            None => Line::read(line, seq).and_then(|line| self.check_entry(&line, seq)),
        };
        self.tree.push(subtree.map_err(|cause| Break::new(seq, cause))?);
        Ok(())
    }

    pub fn finish(mut self) -> Result<Proven, Break> {
        self.erasures.trust_permits();
        let Self { header, tree, erasures, entries, has_ended, .. } = &self;
        let fail = |why: &str| Err(Break::new(header.checkpoint.head.seq, why));
        if !header.checkpoint.covers(tree) {
            return fail(
                "the bundle's entries are not those that the checkpoint signs, so it was changed or cut short",
            );
        }
        if let Some(policy) = self.named_policies.difference(&self.shown_policies).next() {
            return fail(&format!(
                "the bundle lacks the text of policy {}",
                crate::domain::values::text::quoted(policy)
            ));
        }
        match &header.about {
            Subject::Intent(id) if self.latest.is_none() => {
                return fail(&format!("the bundle has no entry about {id}"));
            }
            Subject::Period { first, last, .. }
                if !(1..=header.checkpoint.head.seq).contains(first)
                    || !(*first..=header.checkpoint.head.seq).contains(last) =>
            {
                return fail("the period's entries are not among those that the checkpoint signs");
            }
            _ => erasures.check()?,
        }
        Ok(Proven {
            header: header.clone(),
            entries: *entries,
            erased: erasures.count,
            has_ended: *has_ended,
            passkeys: self.signatures.tally.clone(),
        })
    }

    fn check_omitted(&self, omitted: &Value, seq: i64) -> Result<Subtree, String> {
        let subtree = Subtree::deserialize(omitted).ok().filter(|subtree| self.tree.fits(*subtree));
        let subtree = subtree.ok_or("the entries left out here make no part of the tree")?;
        let end = seq + subtree.entries.cast_signed();
        match self.header.about {
            Subject::Period { first, last, .. } if seq - 1 <= last && end >= first => {
                Err("entries of the period are left out".into())
            }
            _ => Ok(subtree),
        }
    }

    fn check_entry(&mut self, line: &Line, seq: i64) -> Result<Subtree, String> {
        let (body, policy) = (&line.body, line.body["policy"].as_str().unwrap_or_default());
        line.check_attachments()?;
        check_call(line)?;
        self.entries += 1;
        self.erasures.note_permit(line, seq);
        if Event::Policy.is(body)
            && body["text"].as_str().is_some_and(|text| sha256(text.as_bytes()) == policy)
        {
            self.shown_policies.insert(policy.to_owned());
        }
        let at = Timestamp::deserialize(&body["at"]).map_err(|_| "it has no time")?;
        let link = line.link(seq);
        let is_subject = match self.header.about.clone() {
            Subject::Intent(id) => self.follow_intent(&link, &id)?,
            Subject::Period { since, until, first, last } => {
                let is_misplaced = if seq < first { at >= since } else { at < until };
                self.follow_period(link, first, is_misplaced)?;
                (first..=last).contains(&seq)
            }
        };
        // An entry at the edge of a period comes without its past.
        let granted = self.grants.see(body).map_err(str::to_owned).and(self.signatures.see(line));
        granted.or_else(|why| if self.header.about.is_edge(seq) { Ok(()) } else { Err(why) })?;
        if is_subject {
            self.named_policies.insert(policy.to_owned());
        }
        Ok(line.leaf())
    }

    /// Whether the entry is about the intent.
    fn follow_intent(&mut self, link: &Link, id: &IntentId) -> Result<bool, &'static str> {
        self.erasures.see(link);
        if link.intent.as_deref() != Some(id.as_str()) {
            return Ok(false);
        }
        if self.latest.replace(link.seq) != link.earlier {
            return Err("an earlier entry about the intent is left out");
        }
        self.has_ended |= link.is_ending;
        Ok(true)
    }

    /// `is_misplaced` says whether its time would be wrong for a neighbour of the period.
    fn follow_period(
        &mut self,
        link: Link,
        first: i64,
        is_misplaced: bool,
    ) -> Result<(), &'static str> {
        self.before_period.extend((link.seq < first).then_some(link.seq));
        if !self.header.about.is_edge(link.seq) {
            return self.require_whole(&link, first);
        }
        if is_misplaced {
            return Err("it lies in the period, which the bundle says that it does not");
        }
        if link.seq < first {
            self.neighbour = Some(link);
        } else {
            self.erasures.see(&Link { is_erased: false, ..link });
        }
        Ok(())
    }

    /// The entry must have its attachments, and its intent's past must be shown.
    fn require_whole(&mut self, link: &Link, first: i64) -> Result<(), &'static str> {
        if let Some(neighbour) = self.neighbour.take_if(|it| Some(it.seq) == link.earlier) {
            self.require_whole(&neighbour, first)?;
        }
        if link.earlier.is_some_and(|it| it < first && !self.before_period.contains(&it)) {
            return Err("an earlier entry about its intent is left out");
        }
        self.erasures.see(link);
        Ok(())
    }
}

/// The call that is shown must be the one whose hash was decided on. One that was refused for its
/// size was never stored.
fn check_call(line: &Line) -> Result<(), &'static str> {
    let (body, attached) =
        (&line.body, |name: &str| Some(&line.attached.as_ref()?.get(name)?["value"]));
    let is_passed = matches!(
        Event::of(body),
        Some(
            Event::Read
                | Event::Lowered
                | Event::Became(Status::Submitted | Status::AwaitingApproval)
        )
    );
    let Some(arguments) = attached("arguments").filter(|_| is_passed) else { return Ok(()) };
    let mut call =
        json!({"upstream": body["upstream"], "tool": body["tool"], "arguments": arguments});
    for (name, value) in
        ["input", "resolved"].into_iter().filter_map(|name| Some((name, attached(name)?)))
    {
        call[name] = value.clone();
    }
    if body["call"] == sha256(canonical(&call).as_bytes()) {
        Ok(())
    } else {
        Err("its arguments are not the call that it names")
    }
}
