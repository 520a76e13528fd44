/* A process in a container. Freeing a running process kills it and all its descendants. */
#pragma once

#include "io/records.h"

typedef RecordStream Process;
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Process, records_free)

/* A service is a background process whose output goes to a log. */
typedef struct {
    uint16_t port; /* it counts as started once it listens on this port; with 0, immediately */
    const char *description;
} ServiceSpec;

typedef struct {
    const char *const *argv;
    const char *const *env; /* additional NAME=value entries, or null */
    uint32_t flags;         /* START_ flags */
    TerminalSize size;
    const ServiceSpec *service; /* or null */
} ProcessSpec;

/* If the program does not exist, process_wait() fails with ERROR_NOT_FOUND. */
Process *fiber_fn process_start(Channel *channel, const ProcessSpec *spec, Scope *scope,
                                GError **error);

/* Turns a process that was started with START_IDLE into a service. */
bool fiber_fn process_register_service(Process *process, const ServiceSpec *service, Scope *scope,
                                       GError **error);

bool fiber_fn process_write(Process *process, const void *bytes, size_t length, Scope *scope,
                            GError **error);
bool fiber_fn process_close_stdin(Process *process, Scope *scope, GError **error);

/* Signals the process group. SIGKILL reaches all descendants. */
void process_send_signal(Process *process, int signal);

/* The receiver of a process's output. Embed it in a struct that holds the receiver's state. */
typedef struct ProcessOutput ProcessOutput;
struct ProcessOutput {
    /* `type` is RECORD_STDOUT, RECORD_STDERR or RECORD_CONTROL. An error fails process_wait(). */
    bool fiber_fn (*write)(ProcessOutput *self, uint8_t type, const char *bytes, size_t length,
                           Scope *scope, GError **error);
};

typedef struct {
    enum { OUTCOME_EXITED, OUTCOME_LISTENING, OUTCOME_TIMED_OUT } kind;
    ExitStatus exit; /* not for OUTCOME_LISTENING */
    int64_t started_ms, duration_ms;
    uint32_t call_id; /* identifies the process tree in the write log */
} ProcessOutcome;

static inline bool outcome_is_success(const ProcessOutcome *outcome)
{
    return outcome->kind == OUTCOME_LISTENING ||
           (outcome->kind == OUTCOME_EXITED && outcome->exit.code == 0 &&
            !(outcome->exit.limits & HIT_DISK_LIMIT));
}

/*
 * Forwards output until the process exits or listens. After `timeout_ms` the process is killed,
 * which gives OUTCOME_TIMED_OUT. If the agent does not confirm the kill, fails with ERROR_TIMEOUT.
 */
bool fiber_fn process_wait(Process *process, ProcessOutput *output, int64_t timeout_ms,
                           ProcessOutcome *outcome, Scope *scope, GError **error);
