//! Every argument parser, on words that are split at spaces. An error must be one short line of text.
#![no_main]

use cacheshield_core::filter::Spec;
use cacheshield_core::protocol::args::Args;
use cacheshield_core::protocol::{cache, filter};
use cacheshield_fuzz::within_budget;

/// Sizing is part of what a request for a filter costs.
fn size(spec: Spec) {
    assert!(spec.plan(0).bytes() > 0);
}

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let Some((parser, text)) = input.split_first() else { return };
    let words: Vec<&[u8]> = text.split(|&byte| byte == b' ').collect();
    let mut args = Args::new(&words);
    within_budget(input, || {
        let parsed = match parser % 22 {
            0 => cache::read(args, 0.0).map(drop),
            1 => cache::batch_keys(&mut args).and_then(|keys| cache::batch_read(args, keys.len())).map(drop),
            2 => cache::get(args).map(drop),
            3 => cache::set_value(args).map(drop),
            4 => cache::set_null(args).map(drop),
            5 => cache::release(args).map(drop),
            6 => cache::extend(args).map(drop),
            7 => cache::invalidate(args).map(drop),
            8 => cache::apply(args).map(drop),
            9 => filter::reserve(args).map(size),
            10 => filter::insert(args).map(|insert| insert.create.into_iter().for_each(size)),
            11 => filter::begin(args).map(|begin| size(begin.spec)),
            12 => filter::info(args).map(drop),
            13 => filter::apply(args).map(drop),
            14 => cache::listen(args).map(drop),
            15 => cache::withdraw(args).map(drop),
            16 => cache::invalidate_tags(args).map(drop),
            17 => cache::apply_tags(args).map(drop),
            18 => cache::expire(args).map(drop),
            19 => cache::increment(args).map(drop),
            20 => cache::loads(args).map(drop),
            _ => filter::aliases(args).map(drop),
        };
        if let Err(error) = parsed {
            let line = error.to_string();
            assert!(line.starts_with("ERR ") && line.len() < 512, "{line}");
            assert!(line.bytes().all(|byte| matches!(byte, b' '..=b'~')), "{line:?}");
        }
    });
});
