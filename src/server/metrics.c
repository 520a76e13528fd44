#include "server/metrics.h"

#include <inttypes.h>

const char *const call_outcome_names[CALL_OUTCOME_COUNT] = {
    [CALL_OK] = "ok", [CALL_FAILED] = "failed", [CALL_CANCELLED] = "cancelled"};

static const char *const bucket_bounds[] = {"0.001", "0.0025", "0.005", "0.01", "0.025", "0.05",
                                            "0.1",   "0.25",   "1",     "5",    "30",    "+Inf"};
constexpr size_t BUCKET_COUNT = G_N_ELEMENTS(bucket_bounds);

typedef struct {
    uint64_t outcome_counts[CALL_OUTCOME_COUNT];
    uint64_t bucket_counts[BUCKET_COUNT]; /* cumulative */
    double total_seconds;
} ToolMetrics;

void metrics_init(Metrics *metrics)
{
    *metrics = (Metrics){.tools = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, g_free)};
}

void metrics_clear(Metrics *metrics)
{
    g_hash_table_unref(metrics->tools);
}

void metrics_record_call(Metrics *metrics, const char *tool, CallOutcome outcome, double seconds)
{
    ToolMetrics *entry = g_hash_table_lookup(metrics->tools, tool);
    if (!entry) {
        entry = g_new0(ToolMetrics, 1);
        g_hash_table_insert(metrics->tools, g_strdup(tool), entry);
    }
    entry->outcome_counts[outcome]++;
    entry->total_seconds += seconds;
    for (size_t i = 0; i < BUCKET_COUNT; i++)
        entry->bucket_counts[i] += seconds <= g_ascii_strtod(bucket_bounds[i], nullptr);
}

static void print_header(GString *text, const char *name, const char *type, const char *help)
{
    g_string_append_printf(text, "# HELP %s %s\n# TYPE %s %s\n", name, help, name, type);
}

void metrics_print_gauge(GString *text, const char *name, uint64_t value, const char *help)
{
    print_header(text, name, "gauge", help);
    g_string_append_printf(text, "%s %" PRIu64 "\n", name, value);
}

static void print_outcomes(void *key, void *value, void *text)
{
    const char *tool = key;
    const ToolMetrics *entry = value;
    for (CallOutcome outcome = 0; outcome < CALL_OUTCOME_COUNT; outcome++)
        g_string_append_printf(text,
                               "sandpit_calls_total{tool=\"%s\",outcome=\"%s\"} %" PRIu64 "\n",
                               tool, call_outcome_names[outcome], entry->outcome_counts[outcome]);
}

static void print_durations(void *key, void *value, void *text)
{
    const char *tool = key;
    const ToolMetrics *entry = value;
    for (size_t i = 0; i < BUCKET_COUNT; i++)
        g_string_append_printf(text,
                               "sandpit_call_seconds_bucket{tool=\"%s\",le=\"%s\"} %" PRIu64 "\n",
                               tool, bucket_bounds[i], entry->bucket_counts[i]);
    g_string_append_printf(text,
                           "sandpit_call_seconds_sum{tool=\"%s\"} %.6f\n"
                           "sandpit_call_seconds_count{tool=\"%s\"} %" PRIu64 "\n",
                           tool, entry->total_seconds, tool,
                           entry->bucket_counts[BUCKET_COUNT - 1]);
}

void metrics_print_calls(GString *text, const Metrics *metrics)
{
    print_header(text, "sandpit_calls_total", "counter",
                 "Tool calls that clients sent to this node, by tool and outcome.");
    g_hash_table_foreach(metrics->tools, print_outcomes, text);
    print_header(text, "sandpit_call_seconds", "histogram", "Duration of tool calls, in seconds.");
    g_hash_table_foreach(metrics->tools, print_durations, text);
    print_header(text, "sandpit_forwarded_total", "counter", "Requests forwarded to another node.");
    g_string_append_printf(text, "sandpit_forwarded_total %" PRIu64 "\n", metrics->forwarded_count);
}

void metrics_print_http(GString *text, const HttpServer *http)
{
    print_header(text, "sandpit_http_responses_total", "counter",
                 "HTTP responses by status, excluding responses from services.");
    for (int status = 0; status <= HTTP_MAX_STATUS; status++) {
        if (http->response_counts[status])
            g_string_append_printf(text,
                                   "sandpit_http_responses_total{status=\"%d\"} %" PRIu64 "\n",
                                   status, http->response_counts[status]);
    }
    metrics_print_gauge(text, "sandpit_http_connections", http->connection_count,
                        "Number of open HTTP connections.");
}

void metrics_print_manager(GString *text, const Manager *manager)
{
    PoolStats pool = pool_get_stats(manager->pool);
    metrics_print_gauge(text, "sandpit_containers_warm", pool.warm,
                        "Number of idle, prestarted containers.");
    metrics_print_gauge(text, "sandpit_containers_starting", pool.starting,
                        "Number of containers being started.");
    metrics_print_gauge(text, "sandpit_containers_in_use", pool.in_use,
                        "Number of containers for runs, unnamed sandboxes, installs and workers.");
    metrics_print_gauge(text, "sandpit_container_queue", pool.queued,
                        "Number of calls waiting for a container.");
    metrics_print_gauge(text, "sandpit_sandboxes",
                        sandbox_registry_get_session_count(manager->sandboxes),
                        "Number of open sandboxes.");

    WorkerPoolStats isolates = worker_pool_get_stats(manager->isolates);
    metrics_print_gauge(text, "sandpit_isolate_workers", isolates.workers,
                        "Number of isolate workers in any state.");
    metrics_print_gauge(text, "sandpit_isolate_runs", isolates.busy,
                        "Number of scripts running in isolate workers.");
    metrics_print_gauge(text, "sandpit_isolate_queue", isolates.queued,
                        "Number of calls waiting for an isolate worker.");
    metrics_print_gauge(text, "sandpit_paused_runs", codemode_count_paused(manager->codemode),
                        "Number of scripts waiting for approval.");
}

static uint64_t count_open_fds(void)
{
    g_autoptr(GDir) directory = g_dir_open("/proc/self/fd", 0, nullptr);
    uint64_t count = 0;
    while (directory && g_dir_read_name(directory))
        count++;
    return count;
}

void metrics_print_process(GString *text)
{
    size_t resident_bytes = 0;
    uv_resident_set_memory(&resident_bytes);
    metrics_print_gauge(text, "sandpit_fibers", fiber_get_count(), "Number of active fibers.");
    metrics_print_gauge(text, "process_open_fds", count_open_fds(),
                        "Number of open file descriptors.");
    metrics_print_gauge(text, "process_resident_memory_bytes", resident_bytes,
                        "Resident memory of the manager process, in bytes.");
}
