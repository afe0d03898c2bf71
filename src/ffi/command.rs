//! Registers commands and calls their handlers.

use std::ffi::{CString, c_char, c_int};
use std::fmt::Display;
use std::mem::zeroed;
use std::ptr::{null, null_mut};

use redis_module::raw::{
    self, RedisModuleCommandArg, RedisModuleCommandInfo, RedisModuleCommandInfoVersion,
    RedisModuleCommandKeySpec, RedisModuleCtx, RedisModuleString,
};

use super::spec::Kind;
use super::{Access, Arg, Command, Context, KeyUse, OK, Param, Setup, c_string, conjure, guard};

#[derive(Clone, Copy)]
pub struct Handler(unsafe extern "C" fn(*mut RedisModuleCtx, *mut *mut RedisModuleString, c_int) -> c_int);

impl Handler {
    /// `run` gets the arguments after the command's name. It replies, or returns an error and doesn't.
    pub const fn new<F, E>(_run: F) -> Self
    where
        F: Fn(&mut Context, &[Arg]) -> Result<(), E> + Copy,
        E: Display,
    {
        Self(dispatch::<F, E>)
    }
}

unsafe extern "C" fn dispatch<F, E>(
    raw: *mut RedisModuleCtx,
    argv: *mut *mut RedisModuleString,
    argc: c_int,
) -> c_int
where
    F: Fn(&mut Context, &[Arg]) -> Result<(), E> + Copy,
    E: Display,
{
    // SAFETY: the context and the arguments are this call's, and `Handler` was shown an `F`.
    let (mut ctx, args, run) = unsafe { (Context::new(raw), Arg::slice(argv, argc), conjure::<F>()) };
    let out = ctx.replier();
    if guard(|| run(&mut ctx, &args[1..]).unwrap_or_else(|error| out.error(&error))).is_none() {
        out.error(&"ERR internal error in cacheshield; see the server's log");
        // Part of a reply may have gone out already, so the client could not trust what follows.
        ctx.close_client(ctx.client_id());
    }
    OK
}

impl Setup<'_> {
    /// Adds an ACL category, where the server lets modules do that. Returns whether it does.
    pub fn acl_category(&self, name: &str) -> bool {
        // SAFETY: the module is loading, and the server copies the name.
        unsafe {
            optional_api!(RedisModule_AddACLCategory)
                .is_some_and(|add| add(self.raw(), c_string(name).as_ptr()) == OK)
        }
    }

    /// `category` is one from [`Setup::acl_category`].
    pub fn command(&self, command: &Command, category: Option<&str>) -> Result<(), String> {
        let (flags, categories) = match command.access {
            Access::Read => ("readonly", "read"),
            Access::Lock => ("may-replicate", "write"),
            Access::Keyless => ("", "write"),
            Access::Write => ("write", "write"),
            Access::Grow => ("write deny-oom", "write"),
            Access::Admin => ("admin allow-loading allow-stale", "admin dangerous"),
        };
        let (mut flags, mut categories) =
            (vec![flags], vec![categories, if command.fast { "fast" } else { "slow" }]);
        categories.extend(category);
        flags.extend(command.fast.then_some("fast"));
        let fixed = || command.keys().map(|(place, ..)| place);
        let (first, last) = (fixed().min().unwrap_or(0), fixed().max().unwrap_or(0));

        let mut arena = Arena::default();
        let version = RedisModuleCommandInfoVersion {
            version: 1,
            sizeof_historyentry: size_of::<raw::RedisModuleCommandHistoryEntry>(),
            sizeof_keyspec: size_of::<RedisModuleCommandKeySpec>(),
            sizeof_arg: size_of::<RedisModuleCommandArg>(),
        };
        let mut key_specs = key_specs(command);
        let info = RedisModuleCommandInfo {
            version: &version,
            summary: arena.text(command.summary),
            complexity: arena.text(command.complexity),
            since: null(),
            history: null_mut(),
            tips: null(),
            arity: command.arity(),
            key_specs: if key_specs.len() > 1 { key_specs.as_mut_ptr() } else { null_mut() },
            args: arena.params(command.params),
        };
        let name = arena.text(&command.name.to_ascii_lowercase());
        let (flags, categories) =
            (arena.text(flags.join(" ").trim_start()), arena.text(&categories.join(" ")));
        // SAFETY: the module is loading. The server copies everything, and the arena outlives these calls.
        let accepted = unsafe {
            api!(RedisModule_CreateCommand)(
                self.raw(),
                name,
                Some(command.handler.0),
                flags,
                first,
                last,
                first.min(1),
            ) == OK
                && {
                    let created = api!(RedisModule_GetCommand)(self.raw(), name);
                    api!(RedisModule_SetCommandInfo)(created, &info) == OK
                        && optional_api!(RedisModule_SetCommandACLCategories)
                            .is_none_or(|set| set(created, categories) == OK)
                }
        };
        if accepted {
            Ok(())
        } else {
            Err(format!("the server refused the command {}: is the name taken?", command.name))
        }
    }
}

/// Ends with the zeroed spec that the server looks for.
///
/// A counted run of keys is enough for ACLs, but most servers route only by fixed places or by a callback
/// (`getkeys-api`). They run that callback on their I/O threads in a way that crashes them. So the first
/// key's place is declared as well, for routing alone, and the handler must check the other keys' slots.
fn key_specs(command: &Command) -> Vec<RedisModuleCommandKeySpec> {
    // SAFETY: a spec is integers and a pointer that may be null.
    let blank: RedisModuleCommandKeySpec = unsafe { zeroed() };
    let starting_at = |place, flags: u32| {
        let mut spec = blank;
        spec.flags = flags.into();
        spec.begin_search_type = raw::RedisModuleKeySpecBeginSearchType_REDISMODULE_KSPEC_BS_INDEX;
        spec.bs.index.pos = place;
        spec
    };
    let mut specs = Vec::new();
    for (place, key, usage) in command.keys() {
        let mut flags = match usage {
            KeyUse::Read => raw::REDISMODULE_CMD_KEY_RO | raw::REDISMODULE_CMD_KEY_ACCESS,
            KeyUse::Update => raw::REDISMODULE_CMD_KEY_RW | raw::REDISMODULE_CMD_KEY_UPDATE,
            KeyUse::ReadAndUpdate => {
                raw::REDISMODULE_CMD_KEY_RW
                    | raw::REDISMODULE_CMD_KEY_ACCESS
                    | raw::REDISMODULE_CMD_KEY_UPDATE
            }
        };
        if key.repeated {
            let mut counted = starting_at(place - 1, flags);
            counted.find_keys_type = raw::RedisModuleKeySpecFindKeysType_REDISMODULE_KSPEC_FK_KEYNUM;
            (counted.fk.keynum.firstkey, counted.fk.keynum.keystep) = (1, 1);
            specs.push(counted);
            flags |= raw::REDISMODULE_CMD_KEY_NOT_KEY;
        }
        let mut single = starting_at(place, flags);
        single.find_keys_type = raw::RedisModuleKeySpecFindKeysType_REDISMODULE_KSPEC_FK_RANGE;
        single.fk.range.keystep = 1;
        specs.push(single);
    }
    specs.push(blank);
    specs
}

/// Keeps alive what the C description of a command points to.
#[derive(Default)]
struct Arena {
    texts: Vec<CString>,
    lists: Vec<Vec<RedisModuleCommandArg>>,
    keys: c_int,
}

impl Arena {
    fn text(&mut self, text: &str) -> *const c_char {
        self.texts.push(c_string(text));
        self.texts[self.texts.len() - 1].as_ptr()
    }

    /// A list that ends with a zeroed argument, or null for none.
    fn params(&mut self, params: &[Param]) -> *mut RedisModuleCommandArg {
        if params.is_empty() {
            return null_mut();
        }
        // SAFETY: an argument is integers and pointers that may be null.
        let blank: RedisModuleCommandArg = unsafe { zeroed() };
        let mut list: Vec<_> = params.iter().map(|param| self.param(param, blank)).chain([blank]).collect();
        let start = list.as_mut_ptr();
        self.lists.push(list);
        start
    }

    fn param(&mut self, param: &Param, mut arg: RedisModuleCommandArg) -> RedisModuleCommandArg {
        arg.name = self.text(&param.name.to_ascii_lowercase());
        arg.token = param.word.map_or(null(), |word| self.text(word));
        arg.key_spec_index = -1;
        let flag = |set: bool, flag: u32| if set { flag.cast_signed() } else { 0 };
        arg.flags = flag(param.optional, raw::REDISMODULE_CMD_ARG_OPTIONAL)
            | flag(param.repeated, raw::REDISMODULE_CMD_ARG_MULTIPLE);
        arg.type_ = match param.kind {
            Kind::Key(_) => {
                arg.key_spec_index = self.keys;
                self.keys += 1;
                raw::RedisModuleCommandArgType_REDISMODULE_ARG_TYPE_KEY
            }
            Kind::Text => raw::RedisModuleCommandArgType_REDISMODULE_ARG_TYPE_STRING,
            Kind::Integer => raw::RedisModuleCommandArgType_REDISMODULE_ARG_TYPE_INTEGER,
            Kind::Number => raw::RedisModuleCommandArgType_REDISMODULE_ARG_TYPE_DOUBLE,
            Kind::Flag => raw::RedisModuleCommandArgType_REDISMODULE_ARG_TYPE_PURE_TOKEN,
            Kind::Group(params) => {
                arg.subargs = self.params(params);
                raw::RedisModuleCommandArgType_REDISMODULE_ARG_TYPE_BLOCK
            }
        };
        arg
    }
}
