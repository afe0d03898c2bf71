//! Loopback ports that no other test, in this process or another, will take.

use std::hash::{BuildHasher, RandomState};
use std::net::{Ipv4Addr, SocketAddrV4, UdpSocket};
use std::ops::Range;

use rustix::net::{AddressFamily, SocketFlags, SocketType, bind, socket_with, sockopt};

/// Below the ephemeral range, so that no outgoing connection lands on the port of a server that is down.
const RANGE: Range<u16> = 10_000..30_000;

/// A TCP port on 127.0.0.1, reserved until this is dropped.
///
/// The reservation is a UDP socket of the same number: it leaves the TCP port free for the server,
/// outlasts the server's restarts, and ends with this process.
#[derive(Debug)]
pub struct Port {
    number: u16,
    _claim: UdpSocket,
}

impl Port {
    pub fn reserve() -> Self {
        let random = RandomState::new();
        (0..1000)
            .map(|attempt| RANGE.start + (random.hash_one(attempt) % RANGE.len() as u64) as u16)
            .find_map(|number| {
                let claim = UdpSocket::bind((Ipv4Addr::LOCALHOST, number)).ok()?;
                probe(number).ok()?;
                Some(Self { number, _claim: claim })
            })
            .expect("a free port on 127.0.0.1")
    }

    pub fn number(&self) -> u16 {
        self.number
    }
}

/// Binds as a server would, but doesn't listen. A child that another thread is starting holds every socket
/// of ours for a moment, and a listening one would keep the server from its port.
fn probe(number: u16) -> rustix::io::Result<()> {
    let socket = socket_with(AddressFamily::INET, SocketType::STREAM, SocketFlags::CLOEXEC, None)?;
    sockopt::set_socket_reuseaddr(&socket, true)?;
    bind(&socket, &SocketAddrV4::new(Ipv4Addr::LOCALHOST, number))
}
