//! A connection that sends and receives separately, and whose socket can be watched.

use std::io::Write;
use std::net::TcpStream;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use rig::redis::{FromRedisValue, InfoDict, Parser, Value};

pub struct Wire {
    pub stream: TcpStream,
    parser: Parser,
}

impl Wire {
    pub fn connect(port: u16) -> Result<Self> {
        Ok(Self { stream: dial(port)?, parser: Parser::new() })
    }

    /// Sends a command whose arguments have no spaces in them.
    pub fn send(&mut self, line: &str) -> Result<()> {
        Ok(self.stream.write_all(&pack(line))?)
    }

    /// The next reply. An error reply is an error.
    pub fn receive(&mut self) -> Result<Value> {
        Ok(self.parser.parse_value(&self.stream)?.extract_error()?)
    }

    pub fn call<T: FromRedisValue>(&mut self, line: &str) -> Result<T> {
        self.send(line)?;
        Ok(rig::redis::from_redis_value(self.receive().with_context(|| format!("{line:.60}"))?)?)
    }

    /// Runs a command for its effect.
    pub fn run(&mut self, line: &str) -> Result<()> {
        self.call::<Value>(line).map(drop)
    }

    /// Loads a script and returns its hash.
    pub fn load_script(&mut self, source: &str) -> Result<String> {
        self.stream.write_all(&rig::redis::cmd("SCRIPT").arg("LOAD").arg(source).get_packed_command())?;
        Ok(rig::redis::from_redis_value(self.receive()?)?)
    }

    /// The sum of some numeric `INFO` fields.
    pub fn info(&mut self, section: &str, fields: &[&str]) -> Result<f64> {
        let info: InfoDict = self.call(&format!("INFO {section}"))?;
        fields.iter().map(|field| info.get::<f64>(field).with_context(|| format!("INFO lacks {field}"))).sum()
    }

    /// The CPU seconds that the server's process has used, in the kernel too.
    pub fn cpu(&mut self) -> Result<f64> {
        self.info("cpu", &["used_cpu_sys", "used_cpu_user"])
    }

    /// Waits until an `INFO clients` field has this value.
    pub fn await_clients(&mut self, field: &str, wanted: usize) -> Result<()> {
        let start = std::time::Instant::now();
        while self.info("clients", &[field])? != wanted as f64 {
            ensure!(start.elapsed() < Duration::from_secs(30), "{field} never became {wanted}");
            std::thread::sleep(Duration::from_micros(200));
        }
        Ok(())
    }
}

pub fn dial(port: u16) -> Result<TcpStream> {
    let stream = TcpStream::connect(("127.0.0.1", port))?;
    stream.set_nodelay(true)?;
    stream.set_read_timeout(Some(Duration::from_secs(60)))?;
    Ok(stream)
}

/// The bytes of a command whose arguments have no spaces in them.
pub fn pack(line: &str) -> Vec<u8> {
    rig::redis::Cmd::new().arg(line.split(' ').collect::<Vec<_>>()).get_packed_command()
}
