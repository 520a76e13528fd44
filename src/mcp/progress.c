#include "mcp/progress.h"

#include "base/truncated_buffer.h"
#include "base/units.h"
#include "base/utf8.h"
#include "rpc/throttle.h"

#include <inttypes.h>

constexpr size_t MAX_MESSAGE_BYTES = 4 * KiB;
constexpr int64_t INTERVAL_MS = 40;
constexpr int64_t HEARTBEAT_INTERVAL_MS = 3000;

typedef struct {
    Progress progress;
    McpRequest *request;
    json_t *token;
    json_int_t sent_count;
    char *unsent_status;
    TruncatedBuffer unsent_output;
    Throttle throttle;
    int64_t start_ms;
    int64_t next_heartbeat_ms;
    FiberGroup heartbeat;
} ProgressNotifier;

static void set_status(Progress *progress, const char *label, uint64_t done, uint64_t total)
{
    ProgressNotifier *self = container_of(progress, ProgressNotifier, progress);
    g_autofree char *done_text = units_format_size(done);
    g_autofree char *total_text = units_format_size(total);
    g_free(self->unsent_status);
    self->unsent_status =
        total ? g_strdup_printf("%s: %s of %s", label, done_text, total_text) : g_strdup(label);
    throttle_trigger(&self->throttle);
}

static void append_output(Progress *progress, const char *bytes, size_t length)
{
    ProgressNotifier *self = container_of(progress, ProgressNotifier, progress);
    truncated_buffer_append(&self->unsent_output, bytes, length);
    throttle_trigger(&self->throttle);
}

/* Moves the unsent output to `message`, except for an incomplete UTF-8 sequence at its end. */
static void drain_output(ProgressNotifier *self, GString *message)
{
    g_auto(TruncatedBuffer) output = self->unsent_output;
    size_t complete_bytes = utf8_get_complete_length(output.data->str, output.data->len);
    size_t incomplete_bytes = output.data->len - complete_bytes;
    truncated_buffer_init(&self->unsent_output, MAX_MESSAGE_BYTES);
    truncated_buffer_append(&self->unsent_output, output.data->str + complete_bytes,
                            incomplete_bytes);
    output.total_bytes -= incomplete_bytes;
    g_string_truncate(output.data, complete_bytes);
    truncated_buffer_format(&output, nullptr, message);
}

/* A status goes first; any output then follows in the next interval. */
static void fiber_fn send_notification(void *data)
{
    ProgressNotifier *self = data;
    g_autofree char *status = g_steal_pointer(&self->unsent_status);
    g_autoptr(GString) message = g_string_new(status);
    if (!status)
        drain_output(self, message);
    else if (self->unsent_output.total_bytes)
        throttle_trigger(&self->throttle);
    if (message->len == 0)
        return;
    self->next_heartbeat_ms = get_time_ms() + HEARTBEAT_INTERVAL_MS;
    mcp_request_send_notification(self->request, "notifications/progress",
                                  json_pack("{s:O, s:I, s:o}", "progressToken", self->token,
                                            "progress", ++self->sent_count, "message",
                                            json_new_from_bytes(message->str, message->len)));
}

/* A client restarts its request timeout at each notification, so a silent call must send some. */
static void fiber_fn send_heartbeats(void *data)
{
    ProgressNotifier *self = data;
    while (scope_sleep(&self->heartbeat.scope, MAX(self->next_heartbeat_ms - get_time_ms(), 1),
                       nullptr)) {
        int64_t now_ms = get_time_ms();
        if (now_ms < self->next_heartbeat_ms)
            continue;
        self->next_heartbeat_ms = now_ms + HEARTBEAT_INTERVAL_MS;
        if (!self->unsent_status)
            self->unsent_status = g_strdup_printf("Still running after %" PRId64 " s",
                                                  (now_ms - self->start_ms) / 1000);
        throttle_trigger(&self->throttle);
    }
}

Progress *progress_notifier_new(McpRequest *request)
{
    json_t *token = json_object_get(json_object_get(request->params, "_meta"), "progressToken");
    if (!json_is_string(token) && !json_is_integer(token))
        return nullptr;
    ProgressNotifier *self = g_new(ProgressNotifier, 1);
    *self = (ProgressNotifier){
        .progress = {.report = set_status, .print = append_output},
        .request = request,
        .token = token,
        .start_ms = get_time_ms(),
        .next_heartbeat_ms = get_time_ms() + HEARTBEAT_INTERVAL_MS,
    };
    truncated_buffer_init(&self->unsent_output, MAX_MESSAGE_BYTES);
    throttle_init(&self->throttle, &request->scope, INTERVAL_MS, send_notification, self);
    fiber_group_init(&self->heartbeat, &request->scope);
    fiber_group_spawn(&self->heartbeat, send_heartbeats, self);
    return &self->progress;
}

void fiber_fn progress_notifier_free(Progress *progress)
{
    if (!progress)
        return;
    ProgressNotifier *self = container_of(progress, ProgressNotifier, progress);
    throttle_cancel(&self->throttle);
    fiber_group_clear(&self->heartbeat);
    throttle_clear(&self->throttle);
    truncated_buffer_clear(&self->unsent_output);
    g_free(self->unsent_status);
    g_free(self);
}
