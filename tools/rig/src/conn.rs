//! A blocking connection that can send now and receive later, so one thread can play many clients.

use std::io::{self, ErrorKind, Write};
use std::net::{Ipv4Addr, TcpStream};
use std::sync::Once;
use std::time::Duration;

use redis::{FromRedisValue, Parser, RedisResult, Value};
use rustix::process::{Resource, getrlimit, setrlimit};

use crate::command::{Command, describe};
use crate::poll::{PATIENCE, eventually};
use crate::reply::{Info, Read, Reply};

/// Lets this process, and the servers that it starts later, open as many sockets as the system allows.
/// Starting a server does this.
pub fn raise_fd_limit() {
    static ONCE: Once = Once::new();
    ONCE.call_once(|| {
        let mut limit = getrlimit(Resource::Nofile);
        limit.current = limit.maximum;
        setrlimit(Resource::Nofile, limit).expect("the soft limit on open files can rise to the hard one");
    });
}

/// One client. It sends nothing of its own accord, never reconnects and follows no redirect.
/// An error reply is a [`Value::ServerError`], and a RESP3 push is received like any reply.
pub struct Conn {
    stream: TcpStream,
    parser: Parser,
}

/// A read with a timeout fails when its process is stopped and continued, which says nothing of the server.
struct Resuming<'a>(&'a TcpStream);

impl io::Read for Resuming<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        loop {
            match self.0.read(buffer) {
                Err(error) if error.kind() == ErrorKind::Interrupted => {}
                result => return result,
            }
        }
    }
}

impl Conn {
    /// Connects to a port of 127.0.0.1, in RESP2.
    pub fn open(port: u16) -> RedisResult<Self> {
        let stream = TcpStream::connect((Ipv4Addr::LOCALHOST, port))?;
        stream.set_nodelay(true)?;
        stream.set_read_timeout(Some(PATIENCE))?;
        stream.set_write_timeout(Some(PATIENCE))?;
        Ok(Self { stream, parser: Parser::new() })
    }

    /// Switches to RESP3.
    #[must_use]
    pub fn resp3(mut self) -> Self {
        self.call("HELLO 3");
        self
    }

    /// How long a receive waits. The default is [`PATIENCE`].
    pub fn set_timeout(&mut self, timeout: Duration) {
        self.stream.set_read_timeout(Some(timeout)).expect("a timeout above zero");
    }

    /// Writes bytes that are already RESP, such as a packed pipeline.
    pub fn try_send_packed(&mut self, bytes: &[u8]) -> RedisResult<()> {
        Ok(self.stream.write_all(bytes)?)
    }

    pub fn try_send(&mut self, command: impl Command) -> RedisResult<()> {
        self.try_send_packed(&command.into_cmd().get_packed_command())
    }

    /// The next reply. `Err` means that the connection failed or timed out.
    pub fn try_recv(&mut self) -> RedisResult<Value> {
        self.parser.parse_value(Resuming(&self.stream))
    }

    /// Sends and receives. `Err` means that the connection failed or timed out.
    pub fn try_call(&mut self, command: impl Command) -> RedisResult<Value> {
        self.try_send(command)?;
        self.try_recv()
    }

    /// Sends without waiting for the reply.
    #[track_caller]
    pub fn send(&mut self, command: impl Command) {
        self.try_send(command).expect("the server takes a command");
    }

    /// The next reply, which may be an error.
    #[track_caller]
    pub fn recv(&mut self) -> Value {
        self.try_recv().expect("the server answers")
    }

    /// The next reply, which must be a read's.
    #[track_caller]
    pub fn recv_read(&mut self) -> Read {
        self.recv().read()
    }

    /// Runs a command whose reply may be an error.
    #[track_caller]
    pub fn raw(&mut self, command: impl Command) -> Value {
        let cmd = command.into_cmd();
        match self.try_call(&cmd) {
            Ok(reply) => reply,
            Err(error) => panic!("no answer to `{}`: {error}", describe(&cmd)),
        }
    }

    /// Runs a command that must not fail.
    #[track_caller]
    pub fn call(&mut self, command: impl Command) -> Value {
        let cmd = command.into_cmd();
        let reply = self.raw(&cmd);
        if let Some(error) = reply.error() {
            panic!("`{}` failed: {error}", describe(&cmd));
        }
        reply
    }

    /// Runs a command that must fail, and returns the message, code first.
    #[track_caller]
    pub fn error(&mut self, command: impl Command) -> String {
        let cmd = command.into_cmd();
        let reply = self.raw(&cmd);
        let Some(error) = reply.error() else { panic!("`{}` should fail, got {reply:?}", describe(&cmd)) };
        error
    }

    /// Runs a command and converts its reply as the `redis` crate does.
    #[track_caller]
    pub fn get<T: FromRedisValue>(&mut self, command: impl Command) -> T {
        T::from_redis_value(self.call(command)).expect("a reply of the type asked for")
    }

    #[track_caller]
    pub fn ok(&mut self, command: impl Command) {
        assert_eq!(self.call(command), Value::Okay);
    }

    #[track_caller]
    pub fn int(&mut self, command: impl Command) -> i64 {
        self.call(command).int()
    }

    #[track_caller]
    pub fn text(&mut self, command: impl Command) -> String {
        self.call(command).text()
    }

    /// Runs a command that answers `[state, value, token, ms]`.
    #[track_caller]
    pub fn read(&mut self, command: impl Command) -> Read {
        self.call(command).read()
    }

    /// Sends all the commands at once, then collects their replies, errors included.
    #[track_caller]
    pub fn pipeline(&mut self, commands: impl IntoIterator<Item = impl Command>) -> Vec<Value> {
        let packed: Vec<_> = commands.into_iter().map(|each| each.into_cmd().get_packed_command()).collect();
        self.try_send_packed(&packed.concat()).expect("the server takes a pipeline");
        packed.iter().map(|_| self.recv()).collect()
    }

    /// Runs the commands with their replies turned off, which spares a test the parsing of many.
    #[track_caller]
    pub fn quietly(&mut self, commands: impl IntoIterator<Item = impl Command>) {
        self.send("CLIENT REPLY OFF");
        let packed: Vec<_> = commands.into_iter().map(|each| each.into_cmd().get_packed_command()).collect();
        self.try_send_packed(&packed.concat()).expect("the server takes a pipeline");
        self.ok("CLIENT REPLY ON");
    }

    /// Runs the commands in `MULTI`, and returns their replies, errors included.
    #[track_caller]
    pub fn multi(&mut self, commands: impl IntoIterator<Item = impl Command>) -> Vec<Value> {
        self.ok("MULTI");
        self.pipeline(commands);
        self.call("EXEC").items().to_vec()
    }

    /// One section of `INFO`.
    #[track_caller]
    pub fn info(&mut self, section: &str) -> Info {
        Info::parse(&self.text(("INFO", section)))
    }

    /// A figure from `INFO cacheshield`, named without its prefix: `stat("grants")`.
    #[track_caller]
    pub fn stat(&mut self, name: &str) -> i64 {
        self.info("cacheshield").field(&format!("cacheshield_{name}"))
    }

    /// Waits until exactly `count` clients are blocked on this server.
    #[track_caller]
    pub fn await_blocked(&mut self, count: usize) {
        eventually(&format!("{count} clients are blocked"), || {
            self.info("clients").field::<usize>("blocked_clients") == count
        });
    }

    /// The CPU time, user and system, that the server's threads have used.
    pub fn cpu_time(&mut self) -> Duration {
        let cpu = self.info("cpu");
        Duration::from_secs_f64(cpu.field::<f64>("used_cpu_user") + cpu.field::<f64>("used_cpu_sys"))
    }
}
