//! Replays every `redis-cli` transcript in README.md and docs/, so that the examples stay true.
//!
//! A transcript is a `console` block with `> COMMAND` lines, each followed by what `redis-cli` prints.
//! Each page gets one new server and one connection, and its blocks run in order. Lines must match
//! exactly, but for indentation and these:
//!
//! - Any token stands for the real one, here and in the commands that follow.
//! - Any positive time stands for any other; 0 and -1 must be exact. The times are a read's numbers, a session,
//!   the reply to a fill, `TTL` or `PTTL`, and map fields whose names end in `ms`.
//! - `#` starts a comment, at the start of a line or after two spaces. `# 2s later` waits that long.

use std::fs;
use std::path::{Path, PathBuf};

use rig::{Conn, Reply, Value, repo_root};

use crate::support::*;

#[derive(Clone, Copy, PartialEq)]
enum Kind {
    Exact,
    Token,
    Time,
}

/// One line of `redis-cli`'s output: the numbering of the arrays that it opens, then a value.
struct Line {
    numbering: String,
    value: String,
    kind: Kind,
}

fn render(reply: &Value, kind: Kind, numbering: String, lines: &mut Vec<Line>) {
    let value = match reply {
        Value::Array(items) if !items.is_empty() => {
            let is_read = matches!(
                items[..],
                [Value::BulkString(_), _, Value::Nil | Value::BulkString(_), Value::Int(_), ..]
            );
            for (index, item) in items.iter().enumerate() {
                let kind = match (index, item) {
                    (2, Value::BulkString(_)) if is_read => Kind::Token,
                    (3.., _) if is_read => Kind::Time,
                    (_, &Value::Int(number)) if number > 1 << 32 => Kind::Time,
                    (1.., Value::Int(_)) if format!("{:?}", items[index - 1]).contains("_ms") => Kind::Time,
                    (1.., _) if items[index - 1] == Value::BulkString(b"ms".to_vec()) => Kind::Time,
                    _ => Kind::Exact,
                };
                let outer = if index == 0 { numbering.as_str() } else { "" };
                render(item, kind, format!("{outer}{}) ", index + 1), lines);
            }
            return;
        }
        Value::Array(_) => "(empty array)".to_owned(),
        Value::Nil => "(nil)".to_owned(),
        Value::Int(number) => format!("(integer) {number}"),
        Value::BulkString(bytes) => format!("\"{}\"", bytes.escape_ascii()).replace("\\'", "'"),
        other => other.error().map_or_else(|| other.text(), |error| format!("(error) {error}")),
    };
    lines.push(Line { numbering, value, kind });
}

fn is_positive(value: &str) -> bool {
    value
        .strip_prefix("(integer) ")
        .and_then(|number| number.parse::<i64>().ok())
        .is_some_and(|number| number > 0)
}

struct Session {
    conn: Conn,
    /// Each token as the page shows it, and as the server gave it.
    tokens: Vec<(String, String)>,
}

impl Session {
    fn run(&mut self, command: &str) -> Vec<Line> {
        let command = self
            .tokens
            .iter()
            .rev()
            .fold(command.to_owned(), |text, (shown, real)| text.replace(shown, real));
        // The server splits an inline command by the same rules as `redis-cli`.
        self.conn.try_send_packed(format!("{command}\r\n").as_bytes()).expect("the server takes a command");
        let reply = self.conn.recv();
        let kind = match (command.to_uppercase().split(' ').next(), &reply) {
            (Some("CACHE.SETJ" | "CACHE.SETNULL" | "TTL" | "PTTL"), _) => Kind::Time,
            (Some("CACHE.BF.BEGIN"), Value::BulkString(_)) => Kind::Token,
            _ => Kind::Exact,
        };
        let mut lines = Vec::new();
        render(&reply, kind, String::new(), &mut lines);
        lines
    }

    fn matches(&mut self, shown: &str, real: &Line) -> bool {
        let shown = shown.replace(")  ", ") ");
        let Some(shown) = shown.strip_prefix(&real.numbering) else { return false };
        match real.kind {
            Kind::Token if shown.starts_with('"') => {
                self.tokens
                    .push((shown.trim_matches('"').to_owned(), real.value.trim_matches('"').to_owned()));
                true
            }
            Kind::Time if is_positive(shown) => is_positive(&real.value),
            _ => shown == real.value,
        }
    }
}

/// The lines of the page's transcripts, each with its number.
fn transcript_lines(page: &str) -> Vec<(usize, &str)> {
    let mut lines = (1..).zip(page.lines().map(str::trim));
    let mut found = Vec::new();
    while lines.any(|(_, line)| line == "```console") {
        let block: Vec<_> = lines.by_ref().take_while(|(_, line)| *line != "```").collect();
        found.extend(block.into_iter().skip_while(|(_, line)| !line.starts_with(['>', '#'])));
    }
    let uncommented =
        found.into_iter().map(|(number, line)| (number, line.split("  #").next().unwrap_or(line).trim()));
    uncommented.filter(|(_, line)| !line.is_empty()).collect()
}

/// The wait that a comment such as `# 1.5s later` asks for.
fn pause_ms(comment: &str) -> Option<u64> {
    let seconds: f64 = comment.strip_prefix("# ")?.split_once("s later")?.0.trim().parse().ok()?;
    Some((seconds * 1000.0) as u64)
}

/// Replays a page, and returns the number of its commands or its first untruth.
fn replay(page: &str) -> Result<usize, String> {
    let (_server, conn) = start();
    let mut session = Session { conn, tokens: Vec::new() };
    let mut lines = transcript_lines(page).into_iter().peekable();
    let mut commands = 0;
    while let Some((number, line)) = lines.next() {
        let Some(command) = line.strip_prefix("> ") else {
            outlast(pause_ms(line).unwrap_or(0));
            continue;
        };
        let shown: Vec<_> =
            std::iter::from_fn(|| lines.next_if(|(_, line)| !line.starts_with(['>', '#']))).collect();
        let real = session.run(command);
        if shown.len() != real.len()
            || !shown.iter().zip(&real).all(|((_, shown), real)| session.matches(shown, real))
        {
            let real: Vec<_> = real.iter().map(|line| format!("{}{}", line.numbering, line.value)).collect();
            return Err(format!("line {number}: `{command}` answers\n{}", real.join("\n")));
        }
        commands += 1;
    }
    Ok(commands)
}

fn replay_file(path: &Path) -> usize {
    let page = fs::read_to_string(path).unwrap_or_else(|error| panic!("{}: {error}", path.display()));
    replay(&page).unwrap_or_else(|untruth| panic!("{}, {untruth}", path.display()))
}

fn pages_under(dir: &Path) -> Vec<PathBuf> {
    let paths = fs::read_dir(dir).expect("a directory of docs").map(|entry| entry.expect("an entry").path());
    let paths = paths.flat_map(|path| if path.is_dir() { pages_under(&path) } else { vec![path] });
    paths.filter(|path| path.extension().is_some_and(|extension| extension == "md")).collect()
}

#[test]
fn the_readme_is_true() {
    assert!(replay_file(&repo_root().join("README.md")) > 0, "the README has no transcript");
}

#[test]
fn the_docs_are_true() {
    let pages = pages_under(&repo_root().join("docs"));
    assert!(!pages.is_empty());
    pages.iter().for_each(|page| println!("{}: {} commands", page.display(), replay_file(page)));
}

#[test]
fn an_untrue_transcript_is_caught() {
    let page = r#"```console
        > CACHE.GETLOCK k
        1) "miss"
        2) (nil)
        3) "some-token"  # load it
        4) (integer) 10000
        > CACHE.SETJ k "a value" 50ms STALE 1h TOKEN some-token
        (integer) 53
        # 0.1s later
        > CACHE.MGETLOCK 1 k
        1) 1) "stale"
           2) "a value"
           3) "another-token"
           4) (integer) 3599950
        ```"#;
    assert_eq!(replay(page), Ok(3));
    for (truth, untruth) in [
        ("miss", "hit"),
        ("2) \"a value", "2) \"another"),
        ("TOKEN some", "TOKEN no"),
        (") 53", ") 0"),
        ("2) (nil)", ""),
    ] {
        assert!(replay(&page.replace(truth, untruth)).is_err(), "{untruth}");
    }
}
