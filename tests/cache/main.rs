//! The cache commands as a client sees them, on a real server. Each test starts its own.
//!
//! No test needs the machine to be punctual. What must still be there lasts an hour, what must have
//! ended lasts a millisecond, and the rest is polled for.

mod backoff;
mod bad_input;
mod batches;
mod command_docs;
mod connections;
mod consistency;
mod copies;
mod edits;
mod empty_cache;
mod example_config;
mod fencing;
mod fills;
mod golden;
mod golden_tags;
mod holds;
mod inboxes;
mod invalidation;
mod leases;
mod limits;
mod lines;
mod load_reports;
mod loading;
mod negatives;
mod passes;
mod persistence;
mod plain_strings;
mod quiet_hits;
mod reads;
mod reference;
mod refresh;
mod settings;
mod stampede;
mod support;
mod tag_memory;
mod tags;
mod transcripts;
mod waiters;
