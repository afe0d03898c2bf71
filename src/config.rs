//! Offers the core's settings as `CONFIG` parameters.

use cacheshield_core::settings::{Kind, SETTINGS, Settings};

use crate::ffi::{Setup, Unit};
use crate::state::with_cache;

pub fn register(setup: &Setup) -> Result<(), String> {
    for setting in SETTINGS {
        let number = |default, unit, field: fn(&mut Settings) -> &mut u64| {
            setup.number_setting(setting.name, default, unit, move |lock, number| {
                with_cache(lock, |cache| *field(&mut cache.settings) = number);
            })
        };
        match setting.kind {
            Kind::Text { default, set } => setup.text_setting(setting.name, default, move |lock, text| {
                // The server puts its own error code before the reason.
                with_cache(lock, |cache| set(&mut cache.settings, text))
                    .map_err(|error| error.to_string().trim_start_matches("ERR ").to_owned())
            }),
            Kind::Count { default, field } => number(default, Unit::Count, field),
            Kind::Bytes { default, field } => number(default, Unit::Bytes, field),
        }?;
    }
    setup.load_settings()
}
