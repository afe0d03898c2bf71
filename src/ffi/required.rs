//! The API functions without which the module refuses to load.
//!
//! `api!` compiles only for a function that is listed here, and one that it never names is dead code.
#![allow(non_upper_case_globals)]

macro_rules! functions {
    ($($name:ident)*) => {
        $(pub const $name: &str = stringify!($name);)*

        /// Those that the server lacks.
        pub fn missing() -> Vec<&'static str> {
            // SAFETY: the pointers were written before this, and never are again.
            let found = unsafe { [$((stringify!($name), optional_api!($name).is_some())),*] };
            found.into_iter().filter_map(|(name, present)| (!present).then_some(name)).collect()
        }
    };
}

functions! {
    RedisModule_ACLCheckCommandPermissions
    RedisModule_Alloc
    RedisModule_AvoidReplicaTraffic
    RedisModule_BlockClient
    RedisModule_Call
    RedisModule_CallReplyProto
    RedisModule_Calloc
    RedisModule_CloseKey
    RedisModule_CreateCommand
    RedisModule_CreateDataType
    RedisModule_CreateString
    RedisModule_CreateStringFromLongLong
    RedisModule_CreateTimer
    RedisModule_DeauthenticateAndCloseClient
    RedisModule_DefragAlloc
    RedisModule_DigestAddStringBuffer
    RedisModule_DigestEndSequence
    RedisModule_EmitAOF
    RedisModule_Free
    RedisModule_FreeCallReply
    RedisModule_FreeClusterNodesList
    RedisModule_FreeModuleUser
    RedisModule_FreeServerInfo
    RedisModule_FreeString
    RedisModule_GetAbsExpire
    RedisModule_GetBlockedClientPrivateData
    RedisModule_GetClientId
    RedisModule_GetClientUserNameById
    RedisModule_GetClusterNodeInfo
    RedisModule_GetClusterNodesList
    RedisModule_GetCommand
    RedisModule_GetContextFlags
    RedisModule_GetCurrentCommandName
    RedisModule_GetDbIdFromOptCtx
    RedisModule_GetDetachedThreadSafeContext
    RedisModule_GetKeyNameFromOptCtx
    RedisModule_GetLFU
    RedisModule_GetModuleUserFromUserName
    RedisModule_GetSelectedDb
    RedisModule_GetServerInfo
    RedisModule_InfoAddFieldCString
    RedisModule_InfoAddSection
    RedisModule_KeyType
    RedisModule_LoadConfigs
    RedisModule_LoadStringBuffer
    RedisModule_Log
    RedisModule_MallocSize
    RedisModule_Milliseconds
    RedisModule_ModuleTypeGetType
    RedisModule_ModuleTypeGetValue
    RedisModule_ModuleTypeReplaceValue
    RedisModule_ModuleTypeSetValue
    RedisModule_NotifyKeyspaceEvent
    RedisModule_OpenKey
    RedisModule_RegisterInfoFunc
    RedisModule_RegisterNumericConfig
    RedisModule_RegisterStringConfig
    RedisModule_Replicate
    RedisModule_ReplicateVerbatim
    RedisModule_ReplySetArrayLength
    RedisModule_ReplyWithArray
    RedisModule_ReplyWithBool
    RedisModule_ReplyWithDouble
    RedisModule_ReplyWithError
    RedisModule_ReplyWithLongLong
    RedisModule_ReplyWithMap
    RedisModule_ReplyWithNull
    RedisModule_ReplyWithSimpleString
    RedisModule_ReplyWithStringBuffer
    RedisModule_SaveStringBuffer
    RedisModule_SelectDb
    RedisModule_ServerInfoGetFieldC
    RedisModule_SetAbsExpire
    RedisModule_SetCommandInfo
    RedisModule_SetDisconnectCallback
    RedisModule_SetLFU
    RedisModule_SetModuleOptions
    RedisModule_StopTimer
    RedisModule_StringDMA
    RedisModule_StringPtrLen
    RedisModule_StringSet
    RedisModule_SubscribeToServerEvent
    RedisModule_TryAlloc
    RedisModule_UnblockClient
    RedisModule_UnlinkKey
}
