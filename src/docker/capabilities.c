#include "docker/capabilities.h"

#include "docker/request.h"

static bool is_limit_enforced(const json_t *reply, const char *flag)
{
    const json_t *rootless = json_object_get(reply, "Rootless");
    if (!rootless)
        return json_is_true(json_object_get(reply, flag));
    /* Only Podman reports "Rootless". Its flags describe the kernel, not its user's permissions. */
    return json_is_false(rootless) ||
           (g_strcmp0(json_get_string(reply, "CgroupVersion"), "2") == 0 &&
            g_strcmp0(json_get_string(reply, "CgroupDriver"), "systemd") == 0);
}

static bool has_user_namespace(const json_t *reply)
{
    const json_t *options = json_object_get(reply, "SecurityOptions");
    for (size_t i = 0; i < json_array_size(options); i++) {
        const char *option = json_get_cstring(json_array_get(options, i));
        if (g_strcmp0(option, "name=rootless") == 0 || g_strcmp0(option, "name=userns") == 0)
            return true;
    }
    return json_is_true(json_object_get(reply, "Rootless"));
}

bool fiber_fn engine_get_info(Engine *engine, EngineInfo *info, Scope *scope, GError **error)
{
    if (!engine_connect(engine, scope, error))
        return false;
    if (!engine->info) {
        json_t *reply = engine_call(engine, "GET", "/info", nullptr, scope, error);
        if (!reply)
            return false;
        json_decref(engine->info); /* another fiber may have sent the same request */
        engine->info = reply;
    }

    *info = (EngineInfo){
        .id = json_get_string(engine->info, "ID"),
        .version = json_get_string(engine->info, "ServerVersion") ?: "unknown",
        .cpu_count = json_integer_value(json_object_get(engine->info, "NCPU")),
        .has_user_namespace = has_user_namespace(engine->info),
        .limits_swap = json_is_true(json_object_get(engine->info, "SwapLimit")),
    };
    const char **next = info->unenforced_limits;
    if (!is_limit_enforced(engine->info, "MemoryLimit"))
        *next++ = "memory";
    if (!is_limit_enforced(engine->info, "CpuCfsQuota"))
        *next++ = "cpu";
    if (!is_limit_enforced(engine->info, "PidsLimit"))
        *next = "processes";
    return true;
}

bool fiber_fn engine_fit_limits(Engine *engine, char **waived_limits, ContainerLimits *limits,
                                GError **error)
{
    EngineInfo info;
    if (!engine_get_info(engine, &info, nullptr, error))
        return false;
    for (const char **name = info.unenforced_limits; *name; name++) {
        if (g_strv_contains((const char *const *)waived_limits, *name))
            continue;
        g_autofree char *names = g_strjoinv(",", (char **)info.unenforced_limits);
        return fail(error, ERROR_DENIED,
                    "the engine cannot limit %s. Enable that cgroup controller (a rootless engine "
                    "needs cgroup v2, delegated by systemd), or run without the limit by setting "
                    "SANDPIT_WAIVED_LIMITS=%s",
                    *name, names);
    }
    if (!limits)
        return true;

    if (info.cpu_count) /* the engine rejects a larger value */
        limits->nano_cpus = MIN(limits->nano_cpus, info.cpu_count * NANO_CPUS_PER_CPU);
    if (g_strv_contains(info.unenforced_limits, "memory"))
        limits->memory_bytes = 0;
    if (g_strv_contains(info.unenforced_limits, "cpu"))
        limits->nano_cpus = 0;
    if (g_strv_contains(info.unenforced_limits, "processes"))
        limits->process_count = 0;
    return true;
}
