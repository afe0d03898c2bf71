//! memcached as a peer, through its meta commands: `mg` with `N` grants a lease on a miss, and `ms`
//! with `C` is the fenced fill. It has one worker thread, like the servers beside it.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpStream;
use std::process::{Child, Command};
use std::time::Instant;

use anyhow::{Context, Result, ensure};

use crate::job::{Cost, key, value};
use crate::wire::dial;

pub const NAME: &str = "memcached";
const READ: &[u8] = b" v t c N10\r\n";

struct Process(Child);

impl Drop for Process {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

pub struct Memcached {
    _process: Process,
    stream: BufReader<TcpStream>,
    value: Vec<u8>,
}

impl Memcached {
    /// Starts a server that holds `keys` values of `size` bytes.
    pub fn start(size: usize, keys: u64) -> Result<Self> {
        let reserved = rig::Port::reserve();
        let port = reserved.number();
        // `-u` matters only to root, as whom memcached won't run.
        let arguments = format!("-l 127.0.0.1 -p {port} -U 0 -t 1 -m 8192 -I 4m -R 1000 -u nobody");
        let child = Command::new("memcached").args(arguments.split(' ')).spawn();
        let process = Process(child.context("can't start memcached, which `make bench` installs")?);
        let stream = BufReader::new(rig::eventually_some("memcached listens", || dial(port).ok()));
        let mut server = Self { _process: process, stream, value: value(size).into_bytes() };
        for batch in (0..keys).collect::<Vec<_>>().chunks(500) {
            server.store(batch, |_| String::new())?;
        }
        Ok(server)
    }

    pub fn hits(&mut self, ids: &[u64], depth: usize) -> Result<Cost> {
        self.timed(ids, depth, |server, batch| {
            server.send(batch, b"mg ", |_, out| out.extend(READ))?;
            for _ in batch {
                let (header, body) = server.item()?;
                ensure!(body == server.value && !header.contains('W'), "expected a hit, got {header}");
            }
            Ok(())
        })
    }

    pub fn fills(&mut self, ids: &[u64], depth: usize) -> Result<Cost> {
        let cost = self.timed(ids, depth, |server, batch| {
            server.send(batch, b"mg ", |_, out| out.extend(READ))?;
            let mut fences = Vec::new();
            for _ in batch {
                let (header, _) = server.item()?;
                let cas = header
                    .split(' ')
                    .find_map(|flag| flag.strip_prefix('c'))
                    .filter(|_| header.contains('W'));
                fences.push(format!(" C{}", cas.with_context(|| format!("expected a lease, got {header}"))?));
            }
            server.store(batch, |i| fences[i].clone())
        })?;
        self.send(ids, b"md ", |_, out| out.extend(b"\r\n"))?;
        self.done(ids.len())?;
        Ok(cost)
    }

    fn timed(
        &mut self,
        ids: &[u64],
        depth: usize,
        run: impl Fn(&mut Self, &[u64]) -> Result<()>,
    ) -> Result<Cost> {
        let (cpu, start) = (self.cpu()?, Instant::now());
        ids.chunks(depth).try_for_each(|batch| run(self, batch))?;
        let (wall, scale) = (start.elapsed().as_secs_f64(), 1e9 / ids.len() as f64);
        Ok(Cost { cpu: (self.cpu()? - cpu) * scale, wall: wall * scale })
    }

    fn store(&mut self, ids: &[u64], flags: impl Fn(usize) -> String) -> Result<()> {
        let value = self.value.clone();
        self.send(ids, b"ms ", |i, out| {
            out.extend(format!(" {} T3600{}\r\n", value.len(), flags(i)).bytes());
            out.extend(&value);
            out.extend(b"\r\n");
        })?;
        self.done(ids.len())
    }

    fn send(&mut self, ids: &[u64], command: &[u8], rest: impl Fn(usize, &mut Vec<u8>)) -> Result<()> {
        let mut out = Vec::new();
        for (i, &id) in ids.iter().enumerate() {
            out.extend(command);
            out.extend(key(id));
            rest(i, &mut out);
        }
        Ok(self.stream.get_mut().write_all(&out)?)
    }

    fn line(&mut self) -> Result<String> {
        let mut line = String::new();
        ensure!(self.stream.read_line(&mut line)? > 0, "memcached hung up");
        Ok(line.trim_end().into())
    }

    fn done(&mut self, replies: usize) -> Result<()> {
        for _ in 0..replies {
            let line = self.line()?;
            ensure!(line == "HD", "memcached answered {line}");
        }
        Ok(())
    }

    /// A `VA` reply's first line and its value.
    fn item(&mut self) -> Result<(String, Vec<u8>)> {
        let header = self.line()?;
        let size = header.strip_prefix("VA ").and_then(|rest| rest.split(' ').next());
        let size: usize = size.with_context(|| format!("memcached answered {header}"))?.parse()?;
        let mut body = vec![0; size + 2];
        self.stream.read_exact(&mut body)?;
        body.truncate(size);
        Ok((header, body))
    }

    fn cpu(&mut self) -> Result<f64> {
        self.stream.get_mut().write_all(b"stats\r\n")?;
        let mut seconds = 0.0;
        loop {
            match self.line()?.split(' ').collect::<Vec<_>>()[..] {
                ["STAT", "rusage_user" | "rusage_system", used] => seconds += used.parse::<f64>()?,
                ["END"] => return Ok(seconds),
                _ => {}
            }
        }
    }
}
