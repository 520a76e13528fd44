/*
 * Runs one script in a new V8 isolate.
 *
 * The script's profile, which is implemented in images/isolate/, defines its API. The script can
 * affect the outside only through requests, which the caller of isolate_run() handles. All limits
 * are enforced in the manager, not in the worker.
 */
#pragma once

#include "isolate/worker_pool.h"

#define ISOLATE_HEAP_MB 512
constexpr unsigned ISOLATE_MAX_LOGS = 250'000;

typedef enum : uint16_t {
    ISOLATE_JAVASCRIPT,
    ISOLATE_TYPESCRIPT,
} IsolateLanguage;

/* The console method that produced a log message. */
typedef enum : uint16_t {
    ISOLATE_LOG,
    ISOLATE_INFO,
    ISOLATE_DEBUG,
    ISOLATE_WARN,
    ISOLATE_ERROR,
    ISOLATE_TRACE,
} IsolateLevel;

typedef struct {
    const char *name;               /* the name of a module in images/isolate/profiles/ */
    const char *key;                /* identifies the profile and `setup`; see WorkerSetup */
    GBytes *setup;                  /* passed to that module; may be nullptr */
    unsigned max_parallel_requests; /* further requests queue inside the isolate */
    unsigned max_requests;          /* exceeding this ends the run */
} IsolateProfile;

typedef struct {
    const char *method;
    json_t *params; /* not validated; may be nullptr */
    GBytes *body;

    /* Set by handle_request(), which gives up ownership. Both may remain nullptr. */
    json_t *reply_head;
    GBytes *reply_body;
    const char *error_name; /* the name of the rejection's Error; nullptr means "Error" */
} IsolateRequest;

typedef struct {
    const Principal *principal;
    Progress *progress; /* or nullptr */
    const IsolateProfile *profile;
    IsolateLanguage language;
    const char *code;
    size_t code_length;
    json_t *input;      /* passed to the profile; may be nullptr */
    int64_t timeout_ms; /* 0 selects SANDPIT_ISOLATE_TIMEOUT; may be NO_TIMEOUT */

    /* `text` need not be valid UTF-8. Returning an error stops the script. */
    bool fiber_fn (*write_log)(void *data, IsolateLevel level, const char *text, size_t length,
                               Scope *scope, GError **error);

    /*
     * Runs in one fiber per request, started in request order. `scope` ends when the script aborts
     * the request or the run ends. An error rejects the script's promise with the error's message.
     */
    bool fiber_fn (*handle_request)(void *data, IsolateRequest *request, Scope *scope,
                                    GError **error);
    void *data;
} IsolateJob;

typedef struct {
    bool failed; /* the script threw, exceeded a limit, or lost its worker */
    bool timed_out;
    json_t *head; /* an object with the profile's report, plus `name` and `message` if failed */
    GBytes *text; /* the result as the profile formats it, or the error with its stack */
    int64_t duration_us;
} IsolateOutcome;

void isolate_outcome_clear(IsolateOutcome *outcome);
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(IsolateOutcome, isolate_outcome_clear)

/* The WorkerKind of the pool that the functions below take. */
extern const WorkerKind isolate_worker_kind;

/* Calls worker_pool_prewarm() with the setup of `profile`. */
void isolate_prewarm(WorkerPool *workers, const Principal *principal,
                     const IsolateProfile *profile);

/*
 * Runs `job` and fills `outcome`, even if the script fails. Returns an error only if no worker
 * could be acquired, write_log() failed, or `scope` ended. Waits for every handle_request() call
 * before returning.
 */
bool fiber_fn isolate_run(WorkerPool *workers, const IsolateJob *job, IsolateOutcome *outcome,
                          Scope *scope, GError **error);

/*
 * handle_request() calls this before it waits for a user. Until `request` is resumed or answered,
 * the worker's quota permit is released, and the script's idle time does not count towards its
 * timeout.
 */
void isolate_request_pause(IsolateRequest *request);
void isolate_request_resume(IsolateRequest *request);

/* Waits until the script has processed every reply so far and is blocked on another. */
bool fiber_fn isolate_request_wait_until_idle(IsolateRequest *request, Scope *scope,
                                              GError **error);
