//! The Cacheshield server module.
