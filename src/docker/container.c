#include "docker/container.h"

#include "base/units.h"
#include "docker/request.h"

#include <string.h>

constexpr int64_t OOM_EVENT_WAIT_MS = 1000;

void container_info_free(ContainerInfo *info)
{
    g_free((void *)info->command);
    json_decref(info->json);
    g_free(info);
}

const char *container_info_get_label(const ContainerInfo *info, const char *key)
{
    return json_get_string(info->labels, key) ?: "";
}

ContainerInfo *fiber_fn container_inspect(Engine *engine, const char *name, Scope *scope,
                                          GError **error)
{
    g_autofree char *path = engine_format_path("/containers/%s/json", name);
    json_t *json = engine_call(engine, "GET", path, nullptr, scope, error);
    if (!json)
        return nullptr;
    const json_t *config = json_object_get(json, "Config");
    const json_t *host = json_object_get(json, "HostConfig");
    const json_t *command = json_object_get(config, "Cmd");
    ContainerInfo *info = g_new(ContainerInfo, 1);
    *info = (ContainerInfo){
        .id = json_get_string(json, "Id") ?: "",
        .is_running = json_is_true(json_object_get(json_object_get(json, "State"), "Running")),
        .pid = (int)json_integer_value(json_object_get(json_object_get(json, "State"), "Pid")),
        .user = json_get_string(config, "User") ?: "",
        .command = g_new0(const char *, json_array_size(command) + 1),
        .memory_bytes = json_integer_value(json_object_get(host, "Memory")),
        .has_bridge_network = g_strcmp0(json_get_string(host, "NetworkMode"), "bridge") == 0,
        .json = json,
        .labels = json_object_get(config, "Labels"),
    };
    for (size_t i = 0; i < json_array_size(command); i++)
        info->command[i] = json_get_cstring(json_array_get(command, i));
    return info;
}

GPtrArray *fiber_fn container_list(Engine *engine, const char *const *labels, Scope *scope,
                                   GError **error)
{
    static const char *const inactive_states[] = {"created", "exited", "dead", nullptr};
    g_autofree char *filter = engine_format_label_filter(labels);
    g_autofree char *path = engine_format_path("/containers/json?all=1&filters=%s", filter);
    g_autoptr(json_t) reply = engine_call(engine, "GET", path, nullptr, scope, error);
    if (!reply)
        return nullptr;

    GPtrArray *containers = g_ptr_array_new_with_free_func((GDestroyNotify)container_info_free);
    for (size_t i = 0; i < json_array_size(reply); i++) {
        json_t *json = json_array_get(reply, i);
        const char *state = json_get_string(json, "State") ?: "";
        const ContainerInfo info = {
            .id = json_get_string(json, "Id") ?: "",
            .is_running = g_str_equal(state, "running"),
            .is_inactive = g_strv_contains(inactive_states, state),
            .created_seconds = json_integer_value(json_object_get(json, "Created")),
            .json = json_incref(json),
            .labels = json_object_get(json, "Labels"),
        };
        g_ptr_array_add(containers, g_memdup2(&info, sizeof info));
    }
    return containers;
}

bool fiber_fn container_create(Engine *engine, const char *name, const ContainerConfig *config,
                               Scope *scope, GError **error)
{
    g_autofree char *path = engine_format_path("/containers/create?name=%s", name);
    g_autoptr(json_t) body = container_config_to_json(config);
    g_autoptr(GError) cause = nullptr;
    g_autoptr(json_t) reply = engine_call(engine, "POST", path, body, scope, &cause);
    if (error_is(cause, ERROR_FAILED) && strstr(cause->message, "name is already in use"))
        cause->code = ERROR_CONFLICT; /* Podman returns status 500 for this conflict */
    if (!reply)
        return fail_with(error, &cause);

    /* A warning is the only sign that the engine has dropped a limit. Each is logged once. */
    const json_t *warnings = json_object_get(reply, "Warnings");
    for (size_t i = 0; i < json_array_size(warnings); i++) {
        const char *warning = json_get_cstring(json_array_get(warnings, i));
        if (warning && !g_quark_try_string(warning))
            log_warning("warning from the engine: %s", g_intern_string(warning));
    }
    return true;
}

bool fiber_fn container_start(Engine *engine, const char *name, Scope *scope, GError **error)
{
    g_autofree char *path = engine_format_path("/containers/%s/start", name);
    return engine_send_command(engine, "POST", path, scope, error);
}

bool fiber_fn container_kill(Engine *engine, const char *name, Scope *scope, GError **error)
{
    g_autofree char *path = engine_format_path("/containers/%s/kill", name);
    return engine_send_command(engine, "POST", path, scope, error);
}

bool fiber_fn container_remove(Engine *engine, const char *name, Scope *scope, GError **error)
{
    g_autofree char *path = engine_format_path("/containers/%s?force=1&v=1", name);
    g_autoptr(GError) cause = nullptr;
    engine_send_command(engine, "DELETE", path, scope, &cause);
    if (cause && !error_is(cause, ERROR_NOT_FOUND) && !error_is(cause, ERROR_CONFLICT))
        return fail_with(error, &cause);
    return true;
}

bool fiber_fn container_wait_for_removal(Engine *engine, const char *name, Scope *scope,
                                         GError **error)
{
    g_autofree char *path = engine_format_path("/containers/%s/wait?condition=removed", name);
    g_autoptr(GError) cause = nullptr;
    engine_send_command(engine, "POST", path, scope, &cause);
    if (cause && !error_is(cause, ERROR_NOT_FOUND))
        return fail_with(error, &cause);
    return true;
}

/* The engine replays recent events, then streams new ones. The OOM event can follow the exit. */
bool fiber_fn container_has_oom_event(Engine *engine, const char *name, Scope *scope)
{
    g_auto(Scope) wait_scope = {};
    scope_init(&wait_scope, scope, OOM_EVENT_WAIT_MS);
    g_autoptr(json_t) filters =
        json_pack("{s:[s], s:[s, s]}", "container", name, "event", "start", "oom");
    g_autofree char *filter = json_print(filters);
    g_autofree char *path = engine_format_path("/events?since=1&filters=%s", filter);
    g_autoptr(HttpResponse) response =
        engine_send(engine, &(HttpRequest){.url = path}, &wait_scope, nullptr);
    if (!response)
        return false;

    g_auto(LineReader) lines = {.stream = &response->body, .max_bytes = MiB};
    for (bool is_last_event_oom = false;;) {
        g_autoptr(GString) line = line_reader_read_line(&lines, &wait_scope, nullptr);
        if (!line)
            return is_last_event_oom;
        g_autoptr(json_t) event = json_parse(line->str, line->len, nullptr);
        is_last_event_oom = g_strcmp0(json_get_string(event, "Action"), "oom") == 0;
    }
}

bool fiber_fn container_put_archive(Engine *engine, const char *name, const char *tar,
                                    size_t length, Scope *scope, GError **error)
{
    g_autofree char *path =
        engine_format_path("/containers/%s/archive?path=/&noOverwriteDirNonDir=1", name);
    g_auto(HttpHeaders) headers = {};
    http_headers_add(&headers, "Content-Type", "application/x-tar");
    const HttpRequest request = {.method = "PUT",
                                 .url = path,
                                 .extra_headers = &headers,
                                 .body = tar,
                                 .body_length = length};
    g_autoptr(GString) reply = engine_fetch(engine, &request, MiB, scope, error);
    return reply != nullptr;
}

GString *fiber_fn container_get_archive(Engine *engine, const char *name, const char *path,
                                        size_t max_bytes, Scope *scope, GError **error)
{
    g_autofree char *url = engine_format_path("/containers/%s/archive?path=%s", name, path);
    return engine_fetch(engine, &(HttpRequest){.method = "GET", .url = url}, max_bytes, scope,
                        error);
}

bool fiber_fn container_has_path(Engine *engine, const char *name, const char *path, Scope *scope,
                                 GError **error)
{
    g_autofree char *url = engine_format_path("/containers/%s/archive?path=%s", name, path);
    return engine_send_command(engine, "HEAD", url, scope, error);
}

bool fiber_fn container_commit(Engine *engine, const char *name, const char *repository,
                               const char *tag, Scope *scope, GError **error)
{
    g_autofree char *path =
        engine_format_path("/commit?container=%s&repo=%s&tag=%s", name, repository, tag);
    g_autoptr(json_t) body = json_object(); /* Podman requires a body */
    g_autoptr(json_t) reply = engine_call(engine, "POST", path, body, scope, error);
    return reply != nullptr;
}
