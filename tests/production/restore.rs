//! Damaged payloads with valid checksums: `RESTORE` refuses them or stores something sound, and never
//! allocates more than their size justifies.

use std::fs;

use rand::seq::IndexedRandom;
use rand::{Rng, SeedableRng, rngs::StdRng};
use rig::redis::Parser;
use rig::{Conn, Reply, Server};

use crate::support::{size, store_every_kind, used_memory};

/// The RDB type byte, and the module type's id with the encoding version in its last ten bits.
const HEAD: usize = 10;
const OPCODE_END: u8 = 0;
const OPCODE_STRING: u8 = 5;

const EXTREMES: [u64; 10] = [0, 1, 63, 1 << 16, 1 << 22, 1 << 28, 1 << 31, 1 << 32, 1 << 63, u64::MAX];

/// A `DUMP` of a module value, taken apart. Each field is an RDB opcode and its bytes.
#[derive(Clone)]
struct Payload {
    head: Vec<u8>,
    fields: Vec<(u8, Vec<u8>)>,
    rdb_version: Vec<u8>,
}

impl Payload {
    fn parse(dump: &[u8]) -> Self {
        let (head, mut rest) = dump.split_at(HEAD);
        let mut fields = Vec::new();
        loop {
            let opcode = take(&mut rest, 1)[0];
            let bytes = match opcode {
                OPCODE_END => return Self { head: head.to_vec(), fields, rdb_version: rest[..2].to_vec() },
                1 | 2 => take_length(&mut rest).to_le_bytes().to_vec(),
                3 | 4 => take(&mut rest, if opcode == 3 { 4 } else { 8 }).to_vec(),
                _ => {
                    let length = take_length(&mut rest);
                    take(&mut rest, length as usize).to_vec()
                }
            };
            fields.push((opcode, bytes));
        }
    }

    fn body(&self) -> Vec<u8> {
        let length = |value: u64| [&[0x81][..], &value.to_be_bytes()].concat();
        let mut body = Vec::new();
        for (opcode, bytes) in &self.fields {
            body.push(*opcode);
            body.extend(match *opcode {
                1 | 2 => length(u64::from_le_bytes(bytes[..].try_into().expect("eight bytes"))),
                OPCODE_STRING => [&length(bytes.len() as u64), &bytes[..]].concat(),
                _ => bytes.clone(),
            });
        }
        body.push(OPCODE_END);
        body
    }

    fn seal(&self, body: &[u8]) -> Vec<u8> {
        let mut dump = [&self.head, body, &self.rdb_version].concat();
        dump.extend(crc::Crc::<u64>::new(&crc::CRC_64_REDIS).checksum(&dump).to_le_bytes());
        dump
    }

    /// Damages what the module reads, and keeps the server's framing sound.
    fn damage_fields(&mut self, rng: &mut StdRng) {
        let index = rng.random_range(0..self.fields.len());
        let (opcode, bytes) = &mut self.fields[index];
        match rng.random_range(0..10) {
            0 if *opcode == OPCODE_STRING => bytes.resize(rng.random_range(0..=2 * bytes.len()), 0xff),
            1 => self.fields.insert(index, self.fields[index].clone()),
            2 if index > 0 => drop(self.fields.remove(index)),
            3 => self.fields.truncate(index + 1),
            _ => scribble(bytes, rng),
        }
    }
}

fn take<'a>(bytes: &mut &'a [u8], count: usize) -> &'a [u8] {
    bytes.split_off(..count).expect("a whole payload")
}

fn take_length(bytes: &mut &[u8]) -> u64 {
    let first = take(bytes, 1)[0];
    let (high, more) = match first {
        0..0x40 => (first, 0),
        0x40..0x80 => (first & 0x3f, 1),
        0x80 => (0, 4),
        0x81 => (0, 8),
        _ => panic!("a string in a special encoding"),
    };
    take(bytes, more).iter().fold(u64::from(high), |value, byte| value << 8 | u64::from(*byte))
}

/// Flips a bit or plants an extreme number, most often near the start, where headers are.
fn scribble(bytes: &mut [u8], rng: &mut StdRng) {
    let reach = if rng.random_bool(0.8) { bytes.len().min(128) } else { bytes.len() };
    if reach == 0 {
        return;
    }
    let target = &mut bytes[rng.random_range(0..reach)..];
    if rng.random_bool(0.5) {
        target[0] ^= 1 << rng.random_range(0..8);
    } else {
        let extreme = EXTREMES.choose(rng).expect("not empty").to_le_bytes();
        let width = target.len().min(rng.random_range(1..=8));
        target[..width].copy_from_slice(&extreme[..width]);
    }
}

fn start() -> (Server, Conn, Vec<Payload>) {
    // jemalloc starts its background threads when it likes, and each reserves over 100 MB of address space.
    let server =
        Server::builder().config("rdbcompression no\nlatency-tracking no\njemalloc-bg-thread no").start();
    let mut conn = server.connect();
    let mut keys = store_every_kind(&mut conn);
    keys.retain(|key| conn.text(("TYPE", key)) != "string");
    keys.sort();
    let payloads = keys.iter().map(|key| Payload::parse(&conn.get::<Vec<u8>>(("DUMP", key)))).collect();
    conn.ok("FLUSHALL SYNC");
    (server, conn, payloads)
}

/// Uses whatever `k` now holds in each way, and deletes it. Errors are fine; the rig notices a crash.
fn exercise(conn: &mut Conn) {
    conn.pipeline([
        "CACHE.INFO k",
        "CACHE.GET k",
        "CACHE.XFETCH k LEASE 1ms",
        "CACHE.INVALIDATE k STALE 1s",
        "CACHE.BF.INFO k",
        "CACHE.BF.MEXISTS k 1 2 3",
        "DEBUG DIGEST-VALUE k",
        "COPY k copy",
        "DUMP k",
        "DEL k copy",
    ]);
}

/// Restores that many damaged payloads, of both types in turn.
fn restore_damaged(
    conn: &mut Conn,
    payloads: &[Payload],
    count: usize,
    damage: fn(Payload, &mut StdRng) -> Vec<u8>,
) {
    let mut rng = StdRng::seed_from_u64(count as u64);
    let (entries, filters): (Vec<_>, Vec<_>) =
        payloads.iter().partition(|each| each.head == payloads[0].head);
    let mut refused = 0;
    for kind in [entries, filters].iter().cycle().take(count) {
        let dump = damage((*kind.choose(&mut rng).expect("both types")).clone(), &mut rng);
        if conn.raw(("RESTORE k 0", &dump)).error().is_some() {
            refused += 1;
            continue;
        }
        let kept = conn.int("MEMORY USAGE k") as usize;
        assert!(kept < 2 * dump.len() + 1024, "{kept} bytes kept for {}", dump.escape_ascii());
        exercise(conn);
    }
    println!("{refused} of {count} payloads refused");
    assert!(refused > 0 && refused < count, "the damage is too light or too heavy to prove much");
    assert_eq!((conn.int("DBSIZE"), conn.stat("negative_entries")), (0, 0));
}

/// `VmSize` or `VmPeak`. Address space shows even memory that the server never touched.
fn address_space(server: &Server, field: &str) -> u64 {
    let status =
        fs::read_to_string(format!("/proc/{}/status", server.pid())).expect("our own child's status");
    let kilobytes = rig::Info::parse(&status)[field].trim().trim_end_matches(" kB").parse::<u64>();
    kilobytes.expect("a size in kB") << 10
}

#[test]
fn damaged_fields_cost_no_more_memory_than_their_payload() {
    let (server, mut conn, payloads) = start();
    for payload in &payloads {
        conn.ok(("RESTORE k 0", payload.seal(&payload.body())));
        exercise(&mut conn);
    }
    // Start-up leaves a peak above the present size, under which an allocation would pass unseen.
    let gap = address_space(&server, "VmPeak") - address_space(&server, "VmSize");
    conn.multi(["SELECT 1", &format!("SETRANGE ballast {gap} x"), "SELECT 0"]);

    let (peak, used) = (address_space(&server, "VmPeak"), used_memory(&mut conn));
    restore_damaged(&mut conn, &payloads, size(2000, 100_000), |mut payload, rng| {
        for _ in 0..rng.random_range(1..=3) {
            payload.damage_fields(rng);
        }
        payload.seal(&payload.body())
    });
    let (spike, leak) = (address_space(&server, "VmPeak") - peak, used_memory(&mut conn) - used);
    println!("peak address space grew by {spike} bytes, used memory by {leak}");
    assert!(spike < 32 << 20 && leak < 256 << 10);

    conn.int(("SETRANGE k", 64 << 20, "x"));
    assert!(
        address_space(&server, "VmPeak") - peak >= 32 << 20,
        "a 64 MB allocation would have passed unseen"
    );
}

/// The server sizes its own buffers by the lengths in the framing, so no bound on memory applies here.
#[test]
fn damaged_framing_gets_errors() {
    let (_server, mut conn, payloads) = start();
    restore_damaged(&mut conn, &payloads, size(2000, 100_000), |payload, rng| {
        let mut body = payload.body();
        scribble(&mut body, rng);
        payload.seal(&body)
    });
}

#[test]
fn truncated_payloads_and_unknown_versions_are_refused() {
    let (_server, mut conn, payloads) = start();
    for mut payload in payloads {
        let body = payload.body();
        // The last bytes are left out, because the server takes a zero in the trailer for the end mark.
        for length in 0..body.len().saturating_sub(11) {
            conn.error(("RESTORE k 0", payload.seal(&body[..length])));
        }
        payload.head[HEAD - 1] += 1;
        conn.error(("RESTORE k 0", payload.seal(&body)));
    }
    assert_eq!(conn.int("DBSIZE"), 0);
}

/// Clients can send the commands that replication uses, so those check their input too.
#[test]
fn damaged_replication_commands_get_errors() {
    let server =
        Server::builder().config("appendonly yes\nappendfsync always\naof-use-rdb-preamble no").start();
    let mut conn = server.connect();
    store_every_kind(&mut conn);
    let mut commands = internal_commands(&server);
    crate::persistence::rewrite_aof(&mut conn);
    commands.extend(internal_commands(&server));
    conn.ok("CONFIG SET appendonly no cacheshield.max-filter-size 1mb");
    assert!(commands.len() > 10, "{commands:?}");

    let mut rng = StdRng::seed_from_u64(1);
    let count = size(1500, 100_000);
    let mut refused = 0;
    for _ in 0..count {
        let mut words = commands.choose(&mut rng).expect("not empty").clone();
        words[1] = b"k".to_vec();
        let index = rng.random_range(2..words.len());
        match rng.random_range(0..6) {
            0 => words[index] = EXTREMES.choose(&mut rng).expect("not empty").to_string().into_bytes(),
            1 => words[index].resize(rng.random_range(0..64), 0xff),
            2 => words.truncate(index),
            _ => scribble(&mut words[index], &mut rng),
        }
        refused += usize::from(conn.raw(("", words)).error().is_some());
        if rng.random_bool(0.5) {
            exercise(&mut conn);
        }
    }
    assert!(refused > 0 && refused < count);
    // Whatever was accepted must also load again.
    conn.ok("DEBUG RELOAD");
}

/// The module's commands in the AOF that have arguments after their key.
fn internal_commands(server: &Server) -> Vec<Vec<Vec<u8>>> {
    let files =
        fs::read_dir(server.dir().join("appendonlydir")).expect("an AOF").flatten().map(|file| file.path());
    let mut commands: Vec<Vec<Vec<u8>>> = Vec::new();
    for path in files.filter(|path| path.extension().is_some_and(|extension| extension == "aof")) {
        // A rewrite's old files are being deleted.
        let bytes = fs::read(path).unwrap_or_default();
        let (mut parser, mut rest) = (Parser::new(), &bytes[..]);
        while let Ok(command) = parser.parse_value(&mut rest) {
            commands.push(command.items().iter().filter_map(Reply::bytes).collect());
        }
    }
    commands.retain(|words| words.len() > 2 && words[0].to_ascii_uppercase().starts_with(b"CACHE."));
    commands
}
