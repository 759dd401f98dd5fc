//! Lists intents. One page looks at few rows, however large the ledger is.

use jiff::Timestamp;

use crate::domain::{Intent, Status, payment::terms};
use crate::ledger::{
    Queries, Result,
    store::{Param, Query, Tx, params},
    tables::entries,
};

/// The most that a page looks at, when no one index covers its filter.
const MAX_CANDIDATES: i64 = 2000;
const MAX_TOOL_NAMES: usize = 200;

/// Which intents to list. Each field that is set narrows the list.
#[derive(Clone, Debug, Default)]
pub struct Filter {
    /// Any id, an order, an invoice, part of a customer's name or email, or an amount.
    pub text: Option<String>,
    /// The record that the calls are on, in upper case.
    pub target: Option<String>,
    pub statuses: Vec<Status>,
    pub agent: Option<String>,
    pub tool: Option<String>,
    /// The customer whose conversation they came from.
    pub bound_to: Option<String>,
    pub since: Option<Timestamp>,
    pub until: Option<Timestamp>,
    pub newest_first: bool,
    pub limit: u32,
    /// The `next` of the page before.
    pub from: Option<i64>,
}

pub struct Page {
    /// Each is abridged.
    pub intents: Vec<Intent>,
    /// Where to go on, if there may be more. A page can be short, or empty, and still have it.
    pub next: Option<i64>,
}

impl Queries {
    pub async fn intents(&self, filter: Filter) -> Result<Page> {
        self.read_apart(move |tx| page(tx, &filter)).await
    }

    /// The tools that intents have. Each takes one step in an index.
    pub async fn tool_names(&self) -> Result<Vec<String>> {
        self.read_apart(|tx| {
            let (sql, mut names) = (
                "SELECT tool FROM intents WHERE tool > ?1 ORDER BY tool LIMIT 1",
                Vec::<String>::new(),
            );
            while names.len() < MAX_TOOL_NAMES
                && let Some(name) =
                    tx.query_texts(sql, params![names.last().map_or("", String::as_str)])?.pop()
            {
                names.push(name);
            }
            Ok(names)
        })
        .await
    }
}

fn page(tx: &mut Tx, filter: &Filter) -> Result<Page> {
    let mut low = filter.since.map_or(Ok(0), |time| first_intent_from(tx, time))?;
    let mut high = filter.until.map_or(Ok(i64::MAX), |time| first_intent_from(tx, time))? - 1;
    match filter.from {
        Some(from) if filter.newest_first => high = high.min(from),
        Some(from) => low = low.max(from),
        None => {}
    }
    let mut searched = Vec::new();
    let found_by = filter.text.as_deref().map(|text| found_by(text, &mut searched));
    let (clauses, values) = conditions(filter, found_by, &searched);
    let order = if filter.newest_first { "DESC" } else { "ASC" };
    let select = |columns: &str, clauses: &[String], rest: &str| {
        let clauses: String = clauses.iter().map(|clause| format!(" AND {clause}")).collect();
        format!(
            "SELECT {columns} FROM intents WHERE seq >= ?1 AND seq <= ?2{clauses} ORDER BY seq {order} {rest}"
        )
    };
    let mut next = None;
    if clauses.len() > 1 {
        // The first condition is the narrowest, and its index finds the candidates.
        let used = searched.len().max(usize::from(clauses[0].contains("?4")));
        let all = [params![low, high, MAX_CANDIDATES].as_slice(), &values[..used]].concat();
        next = tx.query_int(&select("seq", &clauses[..1], "LIMIT 1 OFFSET ?3"), &all)?;
    }
    match next {
        Some(beyond) if filter.newest_first => low = beyond + 1,
        Some(beyond) => high = beyond - 1,
        None => {}
    }
    let all = [params![low, high, i64::from(filter.limit) + 1].as_slice(), &values].concat();
    let (sql, mut intents) =
        (select("COALESCE(abridged, record), seq", &clauses, "LIMIT ?3"), Vec::new());
    tx.scan(&sql, &all, |row| {
        if intents.len() < filter.limit as usize {
            let mut intent: Intent = row.json(0)?;
            intent.abridge();
            intents.push(intent);
        } else {
            next = row.maybe_int(1);
        }
        Ok(())
    })?;
    Ok(Page { intents, next })
}

pub fn first_intent_from(tx: &mut Tx, time: Timestamp) -> Result<i64> {
    entries::first_seq_from(tx, time, |seq| {
        let sql = "SELECT created_at FROM intents WHERE seq >= ?1 ORDER BY seq LIMIT 1";
        Query::first(sql, params![seq], |row| row.time(0))
    })
}

/// The condition that the whole text fits, or else each of its words. It adds its values.
fn found_by(typed: &str, values: &mut Vec<String>) -> String {
    let typed = typed.trim().replace('\0', "");
    let mut ways = vec![fitting(&typed, values)];
    let words = terms::words_of(&typed).into_iter();
    let words = Vec::from_iter(
        words.map(|word| format!("SELECT seq FROM ({}) AS word", fitting(word, values))),
    );
    if !words.is_empty() {
        ways.push(format!("SELECT seq FROM ({}) AS words", words.join(" INTERSECT ")));
    }
    format!("seq IN ({})", ways.join(" UNION ALL "))
}

/// Selects the intents that have this text as an id, as an amount or in a name.
fn fitting(text: &str, values: &mut Vec<String>) -> String {
    let mut bind = |value: String| {
        values.push(value);
        format!("?{}", values.len() + 3)
    };
    let terms::Sought { starts, exact } = terms::of_query(text);
    let (id, exact) = (bind(text.to_owned()), bind(exact));
    let mut sql = format!(
        "SELECT seq FROM intents WHERE id = LOWER({id})
        UNION ALL SELECT seq FROM intents WHERE target = UPPER({id})
        UNION ALL SELECT seq FROM intents WHERE provider_id IN ({id}, UPPER({id}), LOWER({id}))
        UNION ALL SELECT seq FROM intents WHERE customer IN ({id}, UPPER({id}), LOWER({id}))
        UNION ALL SELECT seq FROM terms WHERE field = 1 AND term = {exact}"
    );
    for start in starts {
        let (last, first) = (bind(start.clone() + &"z".repeat(terms::MAX_TERM_CHARS)), bind(start));
        sql += &format!(
            " UNION ALL SELECT seq FROM terms WHERE field = 0 AND term >= {first} AND term <= {last}"
        );
    }
    sql
}

/// The filter as SQL conditions and their values, whose parameters are numbered from 4.
fn conditions<'a>(
    filter: &'a Filter,
    found_by: Option<String>,
    searched: &'a [String],
) -> (Vec<String>, Vec<Param<'a>>) {
    let mut clauses = Vec::from_iter(found_by);
    let mut values = Vec::from_iter(searched.iter().map(Param::from));
    for (clause, value) in [
        ("target = ?", &filter.target),
        ("agent = ?", &filter.agent),
        ("tool = ?", &filter.tool),
        ("bound_to = ?", &filter.bound_to),
    ] {
        if let Some(value) = value {
            clauses.push(clause.replace('?', &format!("?{}", values.len() + 4)));
            values.push(value.into());
        }
    }
    if !filter.statuses.is_empty() {
        let words: Vec<_> = filter.statuses.iter().map(|status| format!("'{status}'")).collect();
        clauses.insert(
            usize::from(filter.text.is_some() || filter.target.is_some()),
            format!("status IN ({})", words.join(", ")),
        );
    }
    // The others are hidden from the planner, so that it uses only the first one's index.
    clauses
        .iter_mut()
        .skip(1)
        .for_each(|clause| *clause = format!("CASE WHEN {clause} THEN 1 END = 1"));
    (clauses, values)
}
