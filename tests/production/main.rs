//! Cacheshield as it is operated: replicated, sharded, short of memory, behind ACLs and monitored.

mod acl;
mod blocking;
mod client_control;
mod clock;
mod cluster;
mod defrag;
mod failover;
mod full_memory;
mod info;
mod large_values;
mod leaks;
mod lease_book;
mod memcheck;
mod migration;
mod monitoring;
mod notifications;
mod persistence;
mod refused_writes;
mod replication;
mod restore;
mod support;
mod tag_acl;
mod tag_cluster;
mod tag_persistence;
mod tracking;
mod upgrade;
