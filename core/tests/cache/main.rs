//! The cache's state machine, driven through a model server on a virtual clock.

mod chance;
mod copies;
mod format;
mod histories;
mod host;
mod inboxes;
mod lines;
mod oracle;
mod parsing;
mod scale;
mod tag_histories;
mod tags;
mod timelines;
mod versions;
