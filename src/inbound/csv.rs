//! Writes intents as CSV rows that are safe to open in a spreadsheet.

use jiff::Timestamp;

use crate::domain::{
    Intent, Money, Span, Totals,
    books::{Item, Movement, signed},
    visible,
};

type Column = (&'static str, fn(&Intent) -> Option<String>);

const COLUMNS: [Column; 28] = [
    ("id", |it| Some(it.id.to_string())),
    ("received_at", |it| time(it.created_at)),
    ("changed_at", |it| time(it.changed_at)),
    ("status", |it| Some(it.status().to_string())),
    ("amount", |it| it.request.amount.map(Money::decimal)),
    ("currency", |it| it.request.amount.map(|amount| amount.currency().to_string())),
    ("tool", |it| Some(it.request.call.tool.clone())),
    ("operation", |it| it.request.operation.clone()),
    ("target", |it| it.request.target.clone()),
    ("provider_id", |it| it.provider_id.clone()),
    ("agent", |it| Some(it.request.agent.clone())),
    ("upstream", |it| Some(it.request.call.upstream.clone())),
    ("environment", |it| Some(it.request.account.environment.to_string())),
    ("approved_by", Intent::approved_by),
    ("approved_at", |it| it.approved_by().and(time(it.approvals.last()?.at))),
    ("ended_by", |it| it.ended_by.clone()),
    ("card_held", |it| on_card(it, |totals| totals.held)),
    ("card_captured", |it| on_card(it, |totals| totals.captured)),
    ("card_returned", |it| on_card(it, |totals| totals.returned)),
    ("reason", |it| it.request.reason.clone()),
    ("note", |it| it.note.clone()),
    ("call_hash", |it| Some(it.request.hash.clone())),
    ("kind", |it| Some(it.payment_kind().to_string())),
    ("asked_amount", |it| {
        it.request.original.as_ref().map(|it| it.amount).or(it.request.amount).map(Money::decimal)
    }),
    ("customer_name", |it| it.sale().name),
    ("customer_email", |it| it.sale().email),
    ("order", |it| it.sale().order),
    ("invoice", |it| it.sale().invoice),
];

pub fn header() -> anyhow::Result<String> {
    line(column_names())
}

fn column_names() -> impl Iterator<Item = &'static str> {
    COLUMNS.iter().map(|(name, _)| *name).chain(["paid_at", "paid_amount"])
}

/// The rows of one item of the books.
pub fn rows(item: Item, span: Span) -> anyhow::Result<Vec<String>> {
    let movement = match item {
        Item::Intent(intent) => return Ok(vec![row(intent, span)?]),
        Item::Movement(movement) => movement,
    };
    let outside = movement.outside().map(|minor| ("outside", minor));
    let parts = outside.into_iter().chain(movement.fee().map(|minor| ("fee", minor)));
    parts.map(|(status, minor)| movement_row(movement, status, minor)).collect()
}

/// A fee has no `paid_amount`, so that column adds up to what has gone to customers and payees.
fn movement_row(movement: &Movement, status: &str, minor: i64) -> anyhow::Result<String> {
    let row = &movement.row;
    let amount = signed(minor, row.amount.currency());
    let is_paid = status == "outside";
    let cell = |name: &str| match name {
        "id" | "provider_id" => Some(as_text(&row.id)),
        "received_at" | "changed_at" => time(row.at),
        "status" => Some(status.to_owned()),
        "amount" => Some(amount.clone()),
        "currency" => Some(row.amount.currency().to_string()),
        "target" => row.payment.as_deref().map(as_text),
        "upstream" => Some(as_text(&movement.source.upstream)),
        "environment" => Some(movement.source.environment.to_string()),
        "kind" => Some(row.kind.to_string()),
        "paid_at" if is_paid => time(row.at),
        "paid_amount" if is_paid => Some(amount.clone()),
        _ => None,
    };
    line(column_names().map(|name| cell(name).unwrap_or_default()))
}

pub fn text_row<'a>(cells: impl IntoIterator<Item = &'a str>) -> anyhow::Result<String> {
    line(cells.into_iter().map(as_text))
}

/// The last two cells say what the intent has paid within `span`.
pub fn row(intent: &Intent, span: Span) -> anyhow::Result<String> {
    let paid = intent.paid_in(span);
    let paid = [paid.and_then(|it| time(it.at)), paid.map(|it| it.decimal())]
        .map(Option::unwrap_or_default);
    line(COLUMNS.iter().map(|(_, cell)| as_text(&cell(intent).unwrap_or_default())).chain(paid))
}

fn line(cells: impl Iterator<Item = impl AsRef<[u8]>>) -> anyhow::Result<String> {
    let mut writer = csv::WriterBuilder::new().buffer_capacity(512).from_writer(Vec::new());
    writer.write_record(cells)?;
    Ok(String::from_utf8(writer.into_inner()?)?.trim_end().to_owned())
}

/// Prefixes `'` to text that a spreadsheet would run as a formula. In locales that separate
/// cells with `;`, a new cell can start after any `;`, even inside quotes.
fn as_text(cell: &str) -> String {
    let is_formula = |part: &str| {
        part.trim_start_matches(|c: char| c.is_whitespace() || c == '"')
            .starts_with(['=', '+', '-', '@', '＝', '＋', '－', '＠'])
    };
    let guarded = |part: &str| if is_formula(part) { format!("'{part}") } else { part.to_owned() };
    visible(cell).split(';').map(guarded).collect::<Vec<_>>().join(";")
}

fn time(at: Timestamp) -> Option<String> {
    Some(format!("{at:.0}"))
}

fn on_card(intent: &Intent, part: fn(Totals) -> i64) -> Option<String> {
    let card = intent.card.as_ref()?;
    Money::from_minor(part(card.totals()), card.cap.currency()).map(Money::decimal)
}
