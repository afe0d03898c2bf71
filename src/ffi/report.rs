//! Reads a section of the server's `INFO`. Making one takes some microseconds.

use std::ffi::CStr;
use std::ptr::null_mut;

use redis_module::raw::RedisModuleServerInfoData;

use super::{Context, Lock, c_string};

/// How many databases the server has.
pub fn databases(_: Lock) -> u32 {
    // SAFETY: the lock is held, and the module has loaded.
    let mut ctx = unsafe { Context::detached() };
    let selected = ctx.db();
    let count = (0..).take_while(|&db| ctx.select_db(db)).count();
    ctx.select_db(selected);
    count as u32
}

pub struct Report(*mut RedisModuleServerInfoData);

impl Report {
    pub fn new(_: Lock, section: &CStr) -> Self {
        // SAFETY: the lock is held. With no context, the report is ours to free.
        Self(unsafe { api!(RedisModule_GetServerInfo)(null_mut(), section.as_ptr()) })
    }

    pub fn text(&self, field: &str) -> Option<&str> {
        // SAFETY: the server returns null, or a C string that lives as long as the report.
        unsafe {
            let text = api!(RedisModule_ServerInfoGetFieldC)(self.0, c_string(field).as_ptr());
            if text.is_null() { None } else { CStr::from_ptr(text).to_str().ok() }
        }
    }

    /// 0 for a field that is missing.
    pub fn number(&self, field: &str) -> u64 {
        self.text(field).and_then(|text| text.parse().ok()).unwrap_or(0)
    }
}

impl Drop for Report {
    fn drop(&mut self) {
        // SAFETY: the report is ours, and is freed once.
        unsafe { api!(RedisModule_FreeServerInfo)(null_mut(), self.0) }
    }
}
