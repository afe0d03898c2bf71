/* A module that takes the names that RedisBloom takes, for test runs that have no RedisBloom. */

typedef int (*GetApi)(const char *name, void *function);
typedef int (*Handler)(void *ctx, void **argv, int argc);

static int (*reply_with_integer)(void *ctx, long long value);

static int answer_one(void *ctx, void **argv, int argc) {
    (void)argv, (void)argc;
    return reply_with_integer(ctx, 1);
}

int RedisModule_OnLoad(void *ctx, void **argv, int argc) {
    static const char *names[] = {"bf.reserve", "bf.add",     "bf.madd", "bf.insert",
                                  "bf.exists",  "bf.mexists", "bf.card", "bf.info"};
    void (*set_attributes)(void *ctx, const char *name, int version, int api_version);
    int (*create_command)(void *ctx, const char *name, Handler handler, const char *flags, int, int, int);
    GetApi get_api = *(GetApi *)ctx;

    (void)argv, (void)argc;
    get_api("RedisModule_SetModuleAttribs", &set_attributes);
    get_api("RedisModule_CreateCommand", &create_command);
    get_api("RedisModule_ReplyWithLongLong", &reply_with_integer);
    set_attributes(ctx, "bf", 1, 1);
    for (unsigned i = 0; i < sizeof names / sizeof *names; i++)
        if (create_command(ctx, names[i], answer_one, "write", 1, 1, 1) != 0) return 1;
    return 0;
}
