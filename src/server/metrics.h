/* Metrics in the Prometheus text format. Any token may read them, so no label names a token. */
#pragma once

#include "http/http_server.h"
#include "manager/manager.h"

typedef enum { CALL_OK, CALL_FAILED, CALL_CANCELLED, CALL_OUTCOME_COUNT } CallOutcome;
extern const char *const call_outcome_names[CALL_OUTCOME_COUNT];

typedef struct {
    GHashTable *tools; /* tool name -> ToolMetrics */
    uint64_t forwarded_count;
} Metrics;

void metrics_init(Metrics *metrics);
void metrics_clear(Metrics *metrics);

/* `tool` becomes a label, so it must be a known tool name, never arbitrary text from a client. */
void metrics_record_call(Metrics *metrics, const char *tool, CallOutcome outcome, double seconds);

/* Each appends its metrics to `text`, with their HELP and TYPE lines. */
void metrics_print_gauge(GString *text, const char *name, uint64_t value, const char *help);
void metrics_print_calls(GString *text, const Metrics *metrics);
void metrics_print_http(GString *text, const HttpServer *http);
void metrics_print_manager(GString *text, const Manager *manager);
void metrics_print_process(GString *text);
