//! Cacheshield as it is operated: replicated, sharded, short of memory, behind ACLs and monitored.

mod acl;
mod blocking;
mod client_control;
mod cluster;
mod defrag;
mod failover;
mod full_memory;
mod info;
mod leaks;
mod memcheck;
mod migration;
mod monitoring;
mod notifications;
mod persistence;
mod replication;
mod restore;
mod support;
mod tracking;
