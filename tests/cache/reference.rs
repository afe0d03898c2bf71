//! The reference pages say what the module itself says about its commands and settings.

use std::collections::BTreeSet;
use std::fs;

use rig::{Reply, Value, repo_root};

use crate::support::*;

fn page(name: &str) -> String {
    fs::read_to_string(repo_root().join("docs").join(name)).expect("the page exists")
}

/// One argument of `COMMAND DOCS`, as a syntax line shows it.
fn syntax(argument: &Value) -> String {
    let fields = argument.fields();
    let has =
        |flag| fields.get("flags").is_some_and(|flags| flags.items().iter().any(|item| item.text() == flag));
    let name = fields["name"].text();
    let value = match fields["type"].text().as_str() {
        "pure-token" => None,
        "block" => Some(fields["arguments"].items().iter().map(syntax).collect::<Vec<_>>().join(" ")),
        _ if has("multiple") && has("optional") => Some(format!("{name} ...")),
        _ if has("multiple") => Some(format!("{name} [{name} ...]")),
        _ => Some(name),
    };
    let words = fields.get("token").map(Reply::text).into_iter().chain(value).collect::<Vec<_>>().join(" ");
    if has("optional") { format!("[{words}]") } else { words }
}

#[test]
fn the_command_reference_has_each_commands_syntax_and_summary_and_no_other() {
    let (server, _) = start();
    let (mut c, page) = (server.connect3(), page("commands.md"));
    let listed = c.call("COMMAND LIST FILTERBY MODULE cacheshield");
    let names: BTreeSet<_> = listed.items().iter().map(|name| name.text().to_uppercase()).collect();
    let headings = page.lines().filter_map(|line| line.strip_prefix("### ")).map(str::to_owned).collect();
    assert_eq!(names, headings);

    for name in names {
        let docs = c.call(("COMMAND DOCS", name.as_str())).fields().pop_first().expect("its docs").1.fields();
        let arguments =
            docs.get("arguments").map_or(Vec::new(), |all| all.items().iter().map(syntax).collect());
        let line = [vec![name.clone()], arguments].concat().join(" ");
        let section = format!("### {name}\n\n```text\n{line}\n```\n\n{}", docs["summary"].text());
        assert!(page.contains(&section), "docs/commands.md lacks:\n{section}");
    }
}

#[test]
fn the_settings_page_has_each_setting_with_its_default() {
    let (_server, mut c) = start();
    let defaults = c.call("CONFIG GET cacheshield.*").fields();
    let page = page("settings.md");
    let rows: Vec<Vec<_>> =
        page.lines().filter(|line| line.starts_with("| `")).map(|row| row.split('`').collect()).collect();
    assert_eq!(rows.len(), defaults.len());
    for row in rows {
        c.call(("CONFIG SET", row[1], row[3]));
    }
    assert_eq!(c.call("CONFIG GET cacheshield.*").fields(), defaults);
}
