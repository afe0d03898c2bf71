//! The servers that the module accepts.

use cacheshield_core::server::{Unsupported, check_version};

#[test]
fn redis_is_accepted_from_7_0_6() {
    for version in [None, Some(0x06_00_09), Some(0x06_02_0e), Some(0x06_ff_ff)] {
        assert_eq!(check_version(version), Err(Unsupported::TooOld));
    }
    for patch in 0..=5 {
        assert_eq!(check_version(Some(0x07_00_00 + u32::from(patch))), Err(Unsupported::Faulty(patch)));
    }
    for version in [0x07_00_06, 0x07_00_0f, 0x07_02_00, 0x07_02_04, 0x08_00_00, 0xff_ff_ff] {
        assert_eq!(check_version(Some(version)), Ok(()), "{version:x}");
    }
}
