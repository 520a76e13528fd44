#include "codemode/checker.h"

#include "base/units.h"

#define TIMEOUT_MS 5000

const WorkerKind checker_worker_kind = {.directory = "checker", .memory_bytes = GiB};

void checker_prewarm(WorkerPool *workers, const Principal *principal)
{
    worker_pool_prewarm(workers, principal, &(WorkerSetup){.key = "no declarations"});
}

static json_t *parse_diagnostics(const Message *done, GError **error)
{
    json_t *diagnostics = json_object_get(done->head, "diagnostics");
    bool is_valid = done->type == MESSAGE_DONE && json_is_array(diagnostics);

    for (size_t i = 0; is_valid && i < json_array_size(diagnostics); i++) {
        is_valid = json_unpack_ex(json_array_get(diagnostics, i), nullptr, JSON_VALIDATE_ONLY,
                                  "{s:i, s:i, s:s!}", "line", "column", "message") == 0;
    }
    if (!is_valid)
        return fail_null(error, ERROR_INVALID,
                         "worker protocol error: expected a list of diagnostics");
    return json_incref(diagnostics);
}

static json_t *fiber_fn request_diagnostics(Worker *worker, const ScriptSource *script,
                                            Scope *scope, GError **error)
{
    g_auto(Scope) timeout_scope = {};
    scope_init(&timeout_scope, scope, TIMEOUT_MS);
    g_autoptr(GBytes) text = g_bytes_new_static(script->text, script->length);
    g_auto(Message) done = {};

    if (!worker_send(worker, &(Message){.type = MESSAGE_RUN, .body = text}, &timeout_scope, error))
        return nullptr;
    if (!worker_receive(worker, &done, &timeout_scope, error))
        return nullptr;
    return parse_diagnostics(&done, error);
}

static json_t *make_limit_diagnostic(const char *limit)
{
    return json_pack("[{s:i, s:i, s:s++}]", "line", 1, "column", 1, "message", "The type check ",
                     limit, ". Shorten the script, or simplify its types.");
}

static json_t *fiber_fn handle_check_error(Worker *worker, const GError *cause, Scope *scope,
                                           GError **error)
{
    if (!scope_check(scope, error))
        return nullptr;
    if (error_is(cause, ERROR_TIMEOUT))
        return make_limit_diagnostic("timed out at its limit of " G_STRINGIFY(TIMEOUT_MS) " ms");
    if (error_is(cause, ERROR_LOST) && worker_get_exit_reason(worker, scope) != WORKER_LOST)
        return make_limit_diagnostic("ran out of memory");
    return fail_null(error, ERROR_FAILED,
                     "the type checker was lost (%s), and none of the script ran. The next call "
                     "uses a new worker",
                     cause->message);
}

json_t *fiber_fn checker_check_script(WorkerPool *workers, const ScriptCaller *caller,
                                      Catalog *catalog, const ScriptSource *script, Scope *scope,
                                      GError **error)
{
    const WorkerSetup setup = {.key = catalog->key, .body = catalog->declarations};
    Worker *worker =
        worker_pool_acquire(workers, caller->principal, &setup, caller->progress, scope, error);
    if (!worker)
        return nullptr;

    g_autoptr(GError) cause = nullptr;
    json_t *diagnostics = request_diagnostics(worker, script, scope, &cause);
    if (cause)
        diagnostics = handle_check_error(worker, cause, scope, error);
    worker_pool_release(workers, worker, !cause);
    return diagnostics;
}
