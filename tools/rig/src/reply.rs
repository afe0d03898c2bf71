//! Typed views of replies. Each panics, showing the reply, if it has another shape.

use std::collections::BTreeMap;
use std::fmt;
use std::ops::Deref;
use std::str::FromStr;

use redis::Value;

/// Accessors for a [`Value`] that read alike in RESP2 and RESP3.
pub trait Reply {
    /// An integer, or a boolean as 0 or 1.
    fn int(&self) -> i64;
    /// A string of any kind, or `None` for nil.
    fn bytes(&self) -> Option<Vec<u8>>;
    /// A string of any kind, or a number, as text.
    fn text(&self) -> String;
    /// The elements of an array, set or push.
    fn items(&self) -> &[Value];
    /// A map, or the flat array that stands for one in RESP2.
    fn fields(&self) -> BTreeMap<String, Value>;
    /// The whole message, code first, if this is an error.
    fn error(&self) -> Option<String>;
    /// The `[state, value, token, ms]` of a read.
    fn read(&self) -> Read;
    /// What `CACHE.INBOX` answered: each reply, which is a read's or an error, with its tickets.
    fn deliveries(&self) -> Vec<(&Value, Vec<i64>)>;
}

impl Reply for Value {
    #[track_caller]
    fn int(&self) -> i64 {
        match self {
            Value::Int(number) => *number,
            Value::Boolean(flag) => i64::from(*flag),
            other => panic!("expected an integer, got {other:?}"),
        }
    }

    #[track_caller]
    fn bytes(&self) -> Option<Vec<u8>> {
        match self {
            Value::Nil => None,
            Value::Okay => Some(b"OK".to_vec()),
            Value::BulkString(bytes) => Some(bytes.clone()),
            Value::SimpleString(text) | Value::VerbatimString { text, .. } => Some(text.clone().into_bytes()),
            other => panic!("expected a string, got {other:?}"),
        }
    }

    #[track_caller]
    fn text(&self) -> String {
        match self {
            Value::Int(number) => number.to_string(),
            Value::Double(number) => number.to_string(),
            other => String::from_utf8_lossy(&other.bytes().expect("a string, not nil")).into_owned(),
        }
    }

    #[track_caller]
    fn items(&self) -> &[Value] {
        match self {
            Value::Array(items) | Value::Set(items) | Value::Push { data: items, .. } => items,
            other => panic!("expected an array, got {other:?}"),
        }
    }

    #[track_caller]
    fn fields(&self) -> BTreeMap<String, Value> {
        let Some(pairs) = self.as_map_iter() else { panic!("expected a map, got {self:?}") };
        pairs.map(|(name, value)| (name.text(), value.clone())).collect()
    }

    fn error(&self) -> Option<String> {
        let Value::ServerError(error) = self else { return None };
        Some(format!("{} {}", error.code(), error.details().unwrap_or_default()))
    }

    #[track_caller]
    fn read(&self) -> Read {
        let [state, value, token, ms, ..] = self.items() else { panic!("expected a read, got {self:?}") };
        let state = match state.text().as_str() {
            "hit" => State::Hit,
            "stale" => State::Stale,
            "null" => State::Null,
            "miss" => State::Miss,
            "wait" => State::Wait,
            "busy" => State::Busy,
            "failed" => State::Failed,
            "pending" => State::Pending,
            "noinbox" => State::NoInbox,
            other => panic!("unknown state {other:?}"),
        };
        let token = (*token != Value::Nil).then(|| token.text());
        Read { state, value: value.bytes(), token, ms: ms.int() }
    }

    #[track_caller]
    fn deliveries(&self) -> Vec<(&Value, Vec<i64>)> {
        let deliveries = self.items().iter().map(|delivery| match delivery.items() {
            [reply, tickets, ..] => (reply, tickets.items().iter().map(Reply::int).collect()),
            other => panic!("expected a delivery, got {other:?}"),
        });
        deliveries.collect()
    }
}

/// The first element of a read's reply.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum State {
    Hit,
    Stale,
    Null,
    Miss,
    Wait,
    Busy,
    Failed,
    Pending,
    NoInbox,
}

/// The reply to a read.
#[derive(Clone, PartialEq, Eq)]
pub struct Read {
    pub state: State,
    pub value: Option<Vec<u8>>,
    pub token: Option<String>,
    pub ms: i64,
}

impl Read {
    /// The token, which must be there.
    #[track_caller]
    pub fn token(&self) -> String {
        let Some(token) = &self.token else { panic!("expected a token in {self:?}") };
        token.clone()
    }

    /// The value as text, which must be there.
    #[track_caller]
    pub fn text(&self) -> String {
        let Some(value) = &self.value else { panic!("expected a value in {self:?}") };
        String::from_utf8_lossy(value).into_owned()
    }
}

impl fmt::Debug for Read {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let value = self.value.as_ref().map(|bytes| bytes[..bytes.len().min(80)].escape_ascii().to_string());
        write!(f, "[{:?}, {value:?}, {:?}, {}]", self.state, self.token, self.ms)
    }
}

/// The `name:value` lines of `INFO` or `CLUSTER INFO`. Derefs to a map.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Info(BTreeMap<String, String>);

impl Info {
    pub fn parse(text: &str) -> Self {
        let pairs = text.lines().filter_map(|line| line.split_once(':'));
        Self(pairs.map(|(name, value)| (name.to_owned(), value.to_owned())).collect())
    }

    /// A field that must be there, as a number or any other parsed type.
    #[track_caller]
    pub fn field<T: FromStr>(&self, name: &str) -> T {
        let Some(value) = self.0.get(name).and_then(|text| text.parse().ok()) else {
            panic!("no usable field {name} in {self:?}")
        };
        value
    }

    /// Whether the field is there with this value.
    pub fn has(&self, name: &str, value: &str) -> bool {
        self.0.get(name).is_some_and(|found| found == value)
    }
}

impl Deref for Info {
    type Target = BTreeMap<String, String>;

    fn deref(&self) -> &Self::Target {
        &self.0
    }
}
