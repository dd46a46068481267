//! Writes rows as a table, JSON Lines or CSV, holding only a few at a time.

use std::io::{self, BufWriter, Stdout, Write};

use callgate_evidence::{History, Hit};
use callgate_policy::text::{clipped, visible};
use serde_json::Map;

use super::flags::Filters;
use super::row::{PRIVATE, PUBLIC, Row};
use crate::failure::Failure;

/// The table's columns, each with whether a decision can fill it.
const COLUMNS: [(&str, bool); 15] = [
    ("seq", true),
    ("time", true),
    ("kind", false),
    ("action", false),
    ("operator", false),
    ("agent", true),
    ("user", true),
    ("tool", true),
    ("decision", true),
    ("reason", true),
    ("rules", true),
    ("policy", true),
    ("outcome", true),
    ("approved_by", true),
    ("targets", true),
];

/// The rows that are measured together, for the width of the columns.
const MEASURED_ROWS: usize = 200;

pub struct Output {
    out: BufWriter<Stdout>,
    format: Format,
    fields: Vec<&'static str>,
    private: bool,
    headed: bool,
}

enum Format {
    Table { widths: Vec<usize>, rows: Vec<Vec<String>> },
    Json,
    Csv,
}

impl Output {
    pub fn new(json: bool, flags: &Filters) -> Result<Self, Failure> {
        let all = PUBLIC.into_iter().chain(PRIVATE.into_iter().filter(|_| flags.payloads)).collect();
        let (format, fields, private) = match (json, flags.csv) {
            (true, true) => return Err(Failure::Usage("choose either --json or --csv".to_owned())),
            (true, false) => (Format::Json, all, flags.payloads),
            (false, true) => (Format::Csv, all, flags.payloads),
            (false, false) => {
                let decisions = flags.kind.as_deref().is_none_or(|kind| kind == "decision");
                let shown = COLUMNS.into_iter().filter(|(_, filled)| *filled || !decisions);
                let fields = Vec::from_iter(shown.map(|(field, _)| field));
                let widths = fields.iter().map(|field| field.len()).collect();
                (Format::Table { widths, rows: Vec::new() }, fields, true)
            }
        };
        Ok(Self { out: BufWriter::with_capacity(1 << 16, io::stdout()), format, fields, private, headed: false })
    }

    pub fn add(&mut self, history: &History, hit: &Hit) -> Result<(), Failure> {
        let row = Row::new(history, hit, self.private)?;
        let fields = self.fields.iter().copied();
        match &mut self.format {
            Format::Json => {
                let object = Map::from_iter(fields.map(|field| (field.to_owned(), row.get(field).clone())));
                serde_json::to_writer(&mut self.out, &object).map_err(io::Error::from)?;
                self.out.write_all(b"\n")?;
            }
            Format::Csv => {
                let cells = Vec::from_iter(fields.map(|field| inert(row.text(field))));
                self.head_csv()?;
                write_csv(&mut self.out, &cells)?;
            }
            Format::Table { rows, .. } => {
                rows.push(fields.map(|field| cell(&row, field)).collect());
                if rows.len() >= MEASURED_ROWS {
                    self.flush()?;
                }
            }
        }
        Ok(())
    }

    pub fn flush(&mut self) -> io::Result<()> {
        match &mut self.format {
            Format::Table { widths, rows } if !rows.is_empty() => {
                for row in rows.iter() {
                    let shown = widths.iter_mut().zip(row).filter(|(width, _)| **width > 0);
                    shown.for_each(|(width, cell)| *width = cell.chars().count().max(*width));
                }
                let heads = self.fields.iter().map(|field| field.replace('_', " ").to_uppercase()).collect();
                let head = (!std::mem::replace(&mut self.headed, true)).then_some(heads);
                for row in head.into_iter().chain(rows.drain(..)) {
                    let shown = widths.iter().zip(&row).filter(|(width, _)| **width > 0);
                    let line: String = shown.map(|(width, cell)| format!("{cell:width$}  ")).collect();
                    writeln!(self.out, "{}", line.trim_end())?;
                }
            }
            Format::Csv => self.head_csv()?,
            _ => {}
        }
        self.out.flush()
    }

    pub fn finish(mut self) -> io::Result<()> {
        // A table that is whole before its first line is written can leave out its empty columns.
        if let (Format::Table { widths, rows }, false) = (&mut self.format, self.headed) {
            if rows.is_empty() {
                eprintln!("No record matches.");
            }
            for (column, width) in widths.iter_mut().enumerate() {
                if rows.iter().filter_map(|row| row.get(column)).all(String::is_empty) {
                    *width = 0;
                }
            }
        }
        self.flush()
    }

    fn head_csv(&mut self) -> io::Result<()> {
        if std::mem::replace(&mut self.headed, true) { Ok(()) } else { write_csv(&mut self.out, &self.fields) }
    }
}

fn cell(row: &Row, field: &str) -> String {
    let (text, chars) = match field {
        "time" => (format!("{:.19}Z", row.text(field)), 20),
        "user" if !row.get("user_name").is_null() => (row.text("user_name"), 60),
        "rules" | "targets" | "approved_by" => (row.text(field), 120),
        _ => (row.text(field), 60),
    };
    visible(&clipped(&text, chars)).into_owned()
}

/// A spreadsheet would run a cell that starts like this as a formula.
fn inert(cell: String) -> String {
    if cell.starts_with(['=', '+', '-', '@', '\t', '\r']) { format!("'{cell}") } else { cell }
}

/// Through memory, because the library hides the kind of an I/O error, and a closed pipe is no failure.
fn write_csv(out: &mut impl Write, cells: &[impl AsRef<[u8]>]) -> io::Result<()> {
    let mut line = csv::WriterBuilder::new().buffer_capacity(512).from_writer(Vec::new());
    line.write_record(cells)?;
    line.flush()?;
    out.write_all(line.get_ref())
}
