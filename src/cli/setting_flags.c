#include "cli/setting_flags.h"

#define FLAGS(...) ((const char *const[]){__VA_ARGS__, nullptr})

#define NETWORK_FLAGS "network", "allow"
#define ENGINE_FLAGS "runtime", "waived-limits"
#define INSTALL_FLAGS "install-timeout", "install-scripts", "store-limit", "queue-timeout"
#define POOL_FLAGS ENGINE_FLAGS, INSTALL_FLAGS, "pool-size", "max-containers"
#define RESOURCE_FLAGS "files-dir", "files-mode", "memory", "cpus", "disk", "default-image"
#define SANDBOX_FLAGS POOL_FLAGS, NETWORK_FLAGS, RESOURCE_FLAGS
#define ISOLATE_FLAGS POOL_FLAGS, "isolate-image", "isolate-timeout", "isolate-workers"
#define APPROVAL_FLAGS "approval-timeout", "max-paused"

/* A command that is not listed uses no setting. */
static const struct {
    const char *command;
    const char *const *flags; /* nullptr for all */
} settings_by_command[] = {
    {.command = "run", .flags = FLAGS(SANDBOX_FLAGS, "script-timeout", "results-limit")},
    {.command = "up", .flags = FLAGS(SANDBOX_FLAGS, "script-timeout", "idle-timeout")},
    {.command = "exec", .flags = FLAGS(NETWORK_FLAGS, "script-timeout")},
    {.command = "shell", .flags = FLAGS(SANDBOX_FLAGS)},
    /* A named sandbox on Docker's bridge opens only with --network bridge. */
    {.command = "cp", .flags = FLAGS("network")},
    {.command = "logs", .flags = FLAGS("network")},
    {.command = "eval", .flags = FLAGS(ISOLATE_FLAGS, NETWORK_FLAGS)},
    {.command = "script", .flags = FLAGS(ISOLATE_FLAGS, APPROVAL_FLAGS, "role")},
    {.command = "types", .flags = FLAGS("role")},
    {.command = "mcp",
     .flags = FLAGS(SANDBOX_FLAGS, ISOLATE_FLAGS, APPROVAL_FLAGS, "role", "script-timeout",
                    "idle-timeout", "results-limit")},
    {.command = "serve"},
    {.command = "token", .flags = FLAGS(ENGINE_FLAGS, "role", "files-dir", "default-image")},
    {.command = "health", .flags = FLAGS("listen", "tls-cert")},
    {.command = "doctor"},
    {.command = "prune", .flags = FLAGS(ENGINE_FLAGS, "default-image")},
    {.command = "manager"},
};

bool command_uses_setting(const Command *command, const char *flag)
{
    if (g_str_equal(command->name, "serve") && g_str_equal(flag, "role"))
        return false; /* each token has its own */
    for (size_t i = 0; i < G_N_ELEMENTS(settings_by_command); i++) {
        const char *const *flags = settings_by_command[i].flags;
        if (g_str_equal(settings_by_command[i].command, command->name))
            return !flags || g_strv_contains(flags, flag);
    }
    return false;
}

static bool check_setting_flag(const Invocation *invocation, const char *flag, GError **error)
{
    const Command *command = invocation->command;
    bool is_used = command_uses_setting(command, flag);
    bool is_on_sandbox = command->traits & TAKES_SANDBOX && invocation->operands->len > 0;
    bool is_fixed = g_strv_contains(FLAGS(RESOURCE_FLAGS, ENGINE_FLAGS), flag);
    if (is_on_sandbox && is_fixed)
        return fail(error, ERROR_INVALID,
                    "--%s has no effect on an existing sandbox; pass it to `sandpit up`", flag);
    if (!is_used)
        return fail(error, ERROR_INVALID, "--%s has no effect on `sandpit %s`; omit it", flag,
                    command->name);
    return true;
}

static bool has_flag(const Invocation *invocation, const char *name)
{
    return invocation_get_option(invocation, name) ||
           g_hash_table_contains(invocation->setting_flags, name);
}

static bool check_conflicts(const Invocation *invocation, GError **error)
{
    /* The first flag of each pair leaves the second without effect. */
    static const char *const conflicts[][2] = {
        {"json", "quiet"},
        {"image", "default-image"},
        {"timeout", "script-timeout"},
        {"timeout", "isolate-timeout"},
        {"name", "idle-timeout"},
    };
    for (size_t i = 0; i < G_N_ELEMENTS(conflicts); i++) {
        if (has_flag(invocation, conflicts[i][0]) && has_flag(invocation, conflicts[i][1]))
            return fail(error, ERROR_INVALID, "--%s has no effect with --%s; omit one of them",
                        conflicts[i][1], conflicts[i][0]);
    }
    return true;
}

bool invocation_check_flags(const Invocation *invocation, GError **error)
{
    for (const Setting *setting = settings_table; setting->env; setting++) {
        if (!g_hash_table_contains(invocation->setting_flags, setting->flag))
            continue;
        if (!check_setting_flag(invocation, setting->flag, error))
            return false;
    }
    return check_conflicts(invocation, error);
}

bool invocation_check_flags_for_unnamed(const Invocation *invocation, GError **error)
{
    for (const Setting *setting = settings_table; setting->env; setting++) {
        bool is_per_command = g_str_equal(setting->flag, "script-timeout");
        if (!is_per_command && g_hash_table_contains(invocation->setting_flags, setting->flag))
            return fail(
                error, ERROR_INVALID,
                "--%s has no effect on an existing unnamed sandbox; pass it to `sandpit up`",
                setting->flag);
    }
    return true;
}
