//! Prints lists as tables. On a terminal they fit its width. In a pipe each row is one whole line.

use comfy_table::{
    Attribute, Cell, CellAlignment, Color, ColumnConstraint, ContentArrangement, Width,
    presets::NOTHING,
};

use super::terminal::{ReaderLeft, has_colour, stream};
use crate::domain::{Currency, Money, books::signed, visible};

/// On a narrower terminal than this, the `Extra` columns are left out.
const WIDE: u16 = 110;
const GAP: u16 = 2;

/// Each holds the column's heading.
#[derive(Clone, Copy)]
pub enum Column {
    /// An id or a time, which is never broken.
    Whole(&'static str),
    /// The same, but at least this wide, for a long list that is printed in several parts.
    Steady(&'static str, u16),
    /// A figure, aligned to the right.
    Figure(&'static str),
    /// A status or an event, coloured by its meaning.
    Status(&'static str, u16),
    /// Words, which wrap.
    Text(&'static str),
    Extra(&'static str),
}

pub struct Table {
    columns: &'static [Column],
    rows: Vec<Vec<String>>,
    has_printed: bool,
    max_height: Option<usize>,
}

impl Table {
    pub fn new(columns: &'static [Column]) -> Self {
        Self { columns, rows: Vec::new(), has_printed: false, max_height: None }
    }

    /// On a terminal, what does not fit in so many lines is cut, with a mark.
    pub fn with_max_height(self, lines: usize) -> Self {
        Self { max_height: Some(lines), ..self }
    }

    /// Whatever could control a terminal is spelt out.
    pub fn row(&mut self, cells: impl IntoIterator<Item = String>) {
        self.rows.push(cells.into_iter().map(|cell| visible(&cell)).collect());
    }

    pub fn waiting_rows(&self) -> usize {
        self.rows.len()
    }

    /// Prints the rows that have been added since the last time, under the headings if they are the first.
    pub fn stream(&mut self) -> anyhow::Result<()> {
        if self.rows.is_empty() {
            return Ok(());
        }
        let has_colour = has_colour();
        let mut table = comfy_table::Table::new();
        table.load_style(NOTHING).set_content_arrangement(ContentArrangement::Dynamic);
        if has_colour {
            table.enforce_styling().style_text_only();
        }
        if !std::mem::replace(&mut self.has_printed, true) {
            table.set_header(self.columns.iter().map(|column| match has_colour {
                true => Cell::new(column.heading()).add_attribute(Attribute::Bold),
                false => Cell::new(column.heading()),
            }));
        }
        for row in self.rows.drain(..) {
            table.add_row(row.into_iter().zip(self.columns).map(|(text, column)| {
                let is_status = matches!(column, Column::Status(..));
                match colour_of(&text).filter(|_| has_colour && is_status) {
                    Some(colour) => Cell::new(text).fg(colour),
                    None => Cell::new(text),
                }
            }));
        }
        if let Some(lines) = self.max_height {
            table
                .set_truncation_indicator("…")
                .row_iter_mut()
                .for_each(|row| _ = row.max_height(lines));
        }
        let is_narrow = table.width().is_some_and(|width| width < WIDE);
        for (drawn, column) in table.column_iter_mut().zip(self.columns) {
            column.lay_out(drawn.set_padding((0, GAP)), is_narrow);
        }
        stream(&table.trim_fmt())
    }

    /// Ignores a closed output, so that the command runs to its end and its exit status is true.
    pub fn print(&mut self) -> anyhow::Result<()> {
        self.stream().or_else(|error| error.downcast().map(|ReaderLeft| ()))
    }
}

impl Column {
    fn heading(self) -> &'static str {
        let (Self::Whole(heading)
        | Self::Steady(heading, _)
        | Self::Figure(heading)
        | Self::Status(heading, _)
        | Self::Text(heading)
        | Self::Extra(heading)) = self;
        heading
    }

    fn lay_out(self, drawn: &mut comfy_table::Column, is_narrow: bool) {
        if let Self::Figure(_) = self {
            drawn.set_cell_alignment(CellAlignment::Right);
        }
        drawn.set_constraint(match self {
            Self::Extra(_) if is_narrow => ColumnConstraint::Hidden,
            Self::Text(_) | Self::Extra(_) => return,
            Self::Whole(_) | Self::Figure(_) | Self::Status(_, 0) => ColumnConstraint::ContentWidth,
            Self::Steady(_, least) | Self::Status(_, least) => {
                ColumnConstraint::LowerBoundary(Width::Fixed(least + GAP))
            }
        });
    }
}

fn colour_of(word: &str) -> Option<Color> {
    match word {
        "confirmed" | "approved" | "ok" => Some(Color::Green),
        "awaiting_approval" | "pending" | "submitted" | "warning" | "starting" => {
            Some(Color::Yellow)
        }
        "refused" | "denied" | "failed" | "unknown" | "alert" | "halted" | "down" => {
            Some(Color::Red)
        }
        _ => None,
    }
}

/// Adds amounts up in each of their currencies, as in `80.00 USD and 12.00 EUR`.
pub fn total(amounts: impl IntoIterator<Item = Money>) -> Option<String> {
    let mut sums: Vec<(Currency, i64)> = Vec::new();
    for amount in amounts {
        match sums.iter_mut().find(|(currency, _)| *currency == amount.currency()) {
            Some((_, sum)) => *sum = sum.saturating_add(amount.minor()),
            None => sums.push((amount.currency(), amount.minor())),
        }
    }
    let worded =
        sums.iter().map(|(currency, sum)| format!("{} {currency}", signed(*sum, *currency)));
    (!sums.is_empty()).then(|| Vec::from_iter(worded).join(" and "))
}
