//! Markdown tables, filled a cell at a time, and the marked regions of the page that hold them.

use std::fmt;

use anyhow::{Context, Result};

use crate::stats::figure;

const TARGETS: &str = "Against the targets";

#[derive(Clone, Copy)]
pub enum Target {
    AtMost(f64),
    AtLeast(f64),
    /// A figure that is given for comparison only.
    None,
}

/// A scenario's tables. Tables, rows and columns keep the order of their first use, with the targets on top.
#[derive(Default)]
pub struct Report {
    tables: Vec<Table>,
}

#[derive(Default)]
struct Table {
    title: String,
    columns: Vec<String>,
    rows: Vec<Vec<String>>,
}

impl Report {
    /// Sets one cell. `row` is the row's leading cells, each with its column's heading.
    pub fn put(&mut self, title: &str, row: &[(&str, &str)], column: &str, cell: impl ToString) {
        let table = find_or_push(
            &mut self.tables,
            |table| table.title == title,
            || Table {
                title: title.into(),
                columns: row.iter().map(|(heading, _)| heading.to_string()).collect(),
                rows: Vec::new(),
            },
        );
        let table = &mut self.tables[table];
        let labels: Vec<String> = row.iter().map(|(_, label)| label.to_string()).collect();
        let column = find_or_push(&mut table.columns, |heading| heading == column, || column.into());
        let row = find_or_push(&mut table.rows, |cells| cells.starts_with(&labels), || labels.clone());
        let cells = &mut table.rows[row];
        cells.resize(cells.len().max(column + 1), String::new());
        cells[column] = cell.to_string();
        self.tables.sort_by_key(|table| table.title != TARGETS);
    }

    /// Gives a figure beside its target.
    pub fn judge(&mut self, server: &str, measure: &str, measured: f64, target: Target) {
        let shown = figure(measured);
        match target {
            Target::AtMost(most) => {
                self.verdict(server, measure, &format!("≤ {most}"), &shown, measured <= most)
            }
            Target::AtLeast(least) => {
                self.verdict(server, measure, &format!("≥ {least}"), &shown, measured >= least)
            }
            Target::None => self.put(TARGETS, &[("measure", measure), ("target", "")], server, shown),
        }
    }

    /// Like [`Self::judge`], for a target that isn't one bound.
    pub fn verdict(&mut self, server: &str, measure: &str, target: &str, shown: &str, met: bool) {
        let cell = format!("{shown} {}", if met { "met" } else { "**missed**" });
        self.put(TARGETS, &[("measure", measure), ("target", target)], server, cell);
    }
}

fn find_or_push<T>(items: &mut Vec<T>, wanted: impl Fn(&T) -> bool, new: impl FnOnce() -> T) -> usize {
    items.iter().position(wanted).unwrap_or_else(|| {
        items.push(new());
        items.len() - 1
    })
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for Table { title, columns, rows } in &self.tables {
            writeln!(f, "{title}:\n\n| {} |\n|{}", columns.join(" | "), " --- |".repeat(columns.len()))?;
            for row in rows {
                let cells: Vec<&str> =
                    (0..columns.len()).map(|i| row.get(i).map_or("", String::as_str)).collect();
                writeln!(f, "| {} |", cells.join(" | "))?;
            }
            writeln!(f)?;
        }
        Ok(())
    }
}

/// Replaces what stands between `<!-- bench:name -->` and the next `<!-- /bench -->`.
pub fn splice(page: &str, name: &str, text: &str) -> Result<String> {
    let (open, close) = (format!("<!-- bench:{name} -->"), "<!-- /bench -->");
    let (before, rest) = page.split_once(&open).with_context(|| format!("the page lacks {open}"))?;
    let (_, after) =
        rest.split_once(close).with_context(|| format!("the page lacks {close} after {open}"))?;
    Ok(format!("{before}{open}\n{text}{close}{after}"))
}

/// `300 B`, `16 KB`, `1 MB`.
pub fn bytes(size: usize) -> String {
    match size {
        _ if size.is_multiple_of(1 << 20) => format!("{} MB", size >> 20),
        _ if size.is_multiple_of(1 << 10) => format!("{} KB", size >> 10),
        _ => format!("{size} B"),
    }
}

/// `160`, `10k`, `5M`.
pub fn count(number: u64) -> String {
    match number {
        1_000_000.. => format!("{}M", number as f64 / 1e6),
        1_000.. => format!("{}k", number as f64 / 1e3),
        _ => number.to_string(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn targets_come_first_and_a_figure_past_its_bound_is_missed() {
        let mut report = Report::default();
        report.put("Cost", &[("size", "1")], "a", 10);
        report.put("Cost", &[("size", "2")], "b", 20);
        report.judge("one", "cost", 1.5, Target::AtMost(1.5));
        report.judge("two", "cost", 1.52, Target::AtMost(1.5));
        let expected = "Against the targets:\n\n\
            | measure | target | one | two |\n| --- | --- | --- | --- |\n\
            | cost | ≤ 1.5 | 1.50 met | 1.52 **missed** |\n\n\
            Cost:\n\n| size | a | b |\n| --- | --- | --- |\n| 1 | 10 |  |\n| 2 |  | 20 |\n\n";
        assert_eq!(report.to_string(), expected);
    }

    #[test]
    fn splice_replaces_only_the_named_region() {
        let page = "a\n<!-- bench:x -->\nold\n<!-- /bench -->\nb\n<!-- bench:y -->\nold\n<!-- /bench -->\n";
        assert_eq!(splice(page, "x", "new\n").unwrap(), page.replacen("old", "new", 1));
        assert!(splice(page, "z", "new\n").is_err());
    }
}
