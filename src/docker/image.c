#include "docker/image.h"

#include "base/text.h"
#include "base/units.h"
#include "docker/registry_auth.h"
#include "docker/request.h"

#include <string.h>

constexpr size_t MAX_NAME_BYTES = 512;
constexpr unsigned MAX_ABANDONED_PULLS = 4;
constexpr int64_t PULL_IDLE_TIMEOUT_MS = 300'000;
constexpr int64_t PULL_TIMEOUT_MS = 3'600'000;

void image_info_free(ImageInfo *info)
{
    g_free(info->id);
    g_free(info->search_path);
    g_free(info);
}

/* A name goes into request paths unescaped, so its slashes must be its only URL syntax. */
static bool is_valid_name(const char *name)
{
    return g_ascii_isalnum(*name) && text_has_only_chars(name, ALNUM "._-/:@") &&
           strlen(name) <= MAX_NAME_BYTES && !strstr(name, "/.") && !strstr(name, "//");
}

ImageInfo *fiber_fn image_inspect(Engine *engine, const char *name, Scope *scope, GError **error)
{
    if (!is_valid_name(name))
        return fail_null(error, ERROR_INVALID,
                         "\"%.200s\" is not an image name; use a name such as node:26-slim", name);
    g_autofree char *path = g_strdup_printf("/images/%s/json", name);
    g_autoptr(json_t) reply = engine_call(engine, "GET", path, nullptr, scope, error);
    if (!reply)
        return nullptr;
    const char *id = json_get_string(reply, "Id");
    if (!id)
        return fail_null(error, ERROR_FAILED, "the engine returned no id for the image %s", name);

    const char *search_path = nullptr;
    const json_t *env = json_object_get(json_object_get(reply, "Config"), "Env");
    for (size_t i = 0; i < json_array_size(env); i++) {
        const char *variable = json_get_cstring(json_array_get(env, i));
        if (variable && g_str_has_prefix(variable, "PATH="))
            search_path = variable + strlen("PATH=");
    }
    const ImageInfo info = {.id = g_strdup(id), .search_path = g_strdup(search_path)};
    return g_memdup2(&info, sizeof info);
}

/* `layers` maps the id of each layer in the download to its latest byte counts. */
static void update_pull_progress(SingleFlightCall *call, json_t *layers, const json_t *event)
{
    const char *id = json_get_string(event, "id");
    if (id && g_strcmp0(json_get_string(event, "status"), "Downloading") == 0)
        json_object_set(layers, id, json_object_get(event, "progressDetail"));

    uint64_t done_bytes = 0, total_bytes = 0;
    json_t *counts;
    json_object_foreach (layers, id, counts) {
        done_bytes += (uint64_t)json_integer_value(json_object_get(counts, "current"));
        total_bytes += (uint64_t)json_integer_value(json_object_get(counts, "total"));
    }
    call->progress_done = done_bytes;
    call->progress_total = total_bytes;
}

static bool fiber_fn send_pull_request(Engine *engine, const HttpRequest *request,
                                       SingleFlightCall *call, Scope *scope, GError **error)
{
    /* The engine sends the response headers only with its first event. */
    g_auto(Scope) idle_scope = {};
    scope_init(&idle_scope, scope, PULL_IDLE_TIMEOUT_MS);
    g_autoptr(HttpResponse) response = engine_send(engine, request, &idle_scope, error);
    if (!response)
        return false;

    g_auto(LineReader) lines = {.stream = &response->body, .max_bytes = MiB};
    g_autoptr(json_t) layers = json_object();
    for (;;) {
        scope_set_timeout(&idle_scope, PULL_IDLE_TIMEOUT_MS);
        g_autoptr(GError) cause = nullptr;
        g_autoptr(GString) line = line_reader_read_line(&lines, &idle_scope, &cause);
        if (cause)
            return fail_with(error, &cause);
        if (!line)
            return true;

        /* The status was 200, so the engine reports a failure as an event. */
        g_autoptr(json_t) event = json_parse(line->str, line->len, nullptr);
        const char *message = json_get_string(json_object_get(event, "errorDetail"), "message")
                                  ?: json_get_string(event, "error");
        if (message)
            return fail(error, ERROR_FAILED, "%s", message);
        update_pull_progress(call, layers, event);
    }
}

static bool fiber_fn pull_image(Engine *engine, const char *name, SingleFlightCall *call,
                                GError **error)
{
    Scope *scope = &call->scope;

    /* Without a tag or a digest, the engine would pull every tag. */
    bool has_tag = strchr(strrchr(name, '/') ?: name, ':');
    g_autofree char *path =
        engine_format_path("/images/create?fromImage=%s%s", name, has_tag ? "" : ":latest");
    g_autofree char *credentials = registry_auth_encode(name, scope);
    g_auto(HttpHeaders) headers = {};
    http_headers_add(&headers, "X-Registry-Auth", credentials);
    const HttpRequest request = {.method = "POST", .url = path, .extra_headers = &headers};

    g_auto(Scope) pull_scope = {};
    scope_init(&pull_scope, scope, PULL_TIMEOUT_MS);
    g_autoptr(GError) cause = nullptr;
    if (send_pull_request(engine, &request, call, &pull_scope, &cause))
        return true;
    if (!scope_check(scope, error))
        return false;
    if (error_is(cause, ERROR_TIMEOUT))
        return fail(error, ERROR_FAILED,
                    "pulling the image %s timed out after %s. Check that the engine can reach the "
                    "registry, or run `docker pull` first",
                    name,
                    scope_check(&pull_scope, nullptr) ? "5 minutes without progress" : "an hour");
    return fail(error, ERROR_FAILED,
                "cannot pull the image %s: %s. Check its name and tag, or run `docker login` if it "
                "is private",
                name, cause->message);
}

typedef struct {
    Engine *engine;
    SingleFlightCall *call;
    char *name;
} PendingPull;

static void fiber_fn run_pull(void *data)
{
    g_autofree PendingPull *pull = data;
    g_autofree char *name = pull->name;
    g_autoptr(SingleFlightCall) call = pull->call;
    pull_image(pull->engine, name, call, &call->error);
}

/* The engine discards a pull when its request is closed, so a background fiber sends that. */
static SingleFlightCall *start_pull(Engine *engine, const char *name)
{
    engine->pulls.max_abandoned_calls = MAX_ABANDONED_PULLS;
    const PendingPull pull = {.engine = engine,
                              .call = single_flight_begin(&engine->pulls, name, nullptr),
                              .name = g_strdup(name)};
    fiber_spawn(run_pull, g_memdup2(&pull, sizeof pull));
    return pull.call;
}

ImageInfo *fiber_fn image_inspect_or_pull(Engine *engine, const char *name, Progress *progress,
                                          Scope *scope, GError **error)
{
    g_autoptr(GError) cause = nullptr;
    ImageInfo *info = image_inspect(engine, name, scope, &cause);
    if (info)
        return info;
    if (!error_is(cause, ERROR_NOT_FOUND))
        return fail_with_null(error, &cause);
    g_autoptr(SingleFlightWaiter) pull =
        single_flight_join(single_flight_find(&engine->pulls, name) ?: start_pull(engine, name));
    g_autofree char *label = g_strdup_printf("Pulling %s", name);
    if (!single_flight_wait(pull, progress, label, scope, error))
        return nullptr;
    return image_inspect(engine, name, scope, error);
}

void fiber_fn image_cancel_pulls(Engine *engine)
{
    single_flight_cancel_all(&engine->pulls);
}

bool fiber_fn image_remove_unused(Engine *engine, const char *repository, int64_t min_age_seconds,
                                  EvictionStats *freed, Scope *scope, GError **error)
{
    g_autofree char *filter = g_strdup_printf("{\"reference\":[\"%s\"]}", repository);
    g_autofree char *list_path = engine_format_path("/images/json?filters=%s", filter);
    g_autoptr(json_t) images = engine_call(engine, "GET", list_path, nullptr, scope, error);
    for (size_t i = 0; i < json_array_size(images); i++) {
        const json_t *image = json_array_get(images, i);
        int64_t age_seconds = time(nullptr) - json_integer_value(json_object_get(image, "Created"));
        if (min_age_seconds && age_seconds < min_age_seconds)
            continue;
        const char *id = json_get_string(image, "Id") ?: "";
        g_autofree char *history_path = engine_format_path("/images/%s/history", id);
        g_autoptr(json_t) layers =
            engine_call(engine, "GET", history_path, nullptr, scope, nullptr);

        /* Without `force`, the engine rejects the removal of an image that is in use. */
        g_autofree char *path = engine_format_path("/images/%s?noprune=1", id);
        if (!engine_send_command(engine, "DELETE", path, scope, nullptr))
            continue;
        freed->count++;
        freed->bytes +=
            (uint64_t)json_integer_value(json_object_get(json_array_get(layers, 0), "Size"));
    }
    return images != nullptr;
}
