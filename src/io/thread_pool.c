#include "io/thread_pool.h"

#include "base/units.h"

/* jansson needs about a millisecond for this much input. */
constexpr size_t LARGE_BYTES = 128 * KiB;

typedef struct {
    void (*work)(void *data);
    void *data;
    GDestroyNotify discard; /* set when the caller stops waiting */
    bool is_done;
    WaitQueue waiter;
} ThreadJob;

static GThreadPool *threads;
static GThreadPool *cancellable_threads;
static GAsyncQueue *finished_jobs;
static uv_async_t wakeup_async;

static void run_job(void *data, void *)
{
    ThreadJob *job = data;
    job->work(job->data);
    g_async_queue_push(finished_jobs, job);
    uv_async_send(&wakeup_async);
}

static void on_finished(uv_async_t *)
{
    for (ThreadJob *job; (job = g_async_queue_try_pop(finished_jobs));) {
        job->is_done = true;
        waitq_wake(&job->waiter);
        if (job->discard) {
            job->discard(job->data);
            g_free(job);
        }
    }
}

bool fiber_fn thread_pool_run_cancellable(Scope *scope, void (*work)(void *data), void *data,
                                          GDestroyNotify discard, GError **error)
{
    if (!threads) {
        finished_jobs = g_async_queue_new();
        uv_async_init(fiber_get_loop(), &wakeup_async, on_finished);
        threads = g_thread_pool_new(run_job, nullptr, THREAD_POOL_MAX_THREADS, false, nullptr);
        cancellable_threads =
            g_thread_pool_new(run_job, nullptr, THREAD_POOL_MAX_THREADS, false, nullptr);
    }
    ThreadJob *job = g_memdup2(&(ThreadJob){.work = work, .data = data}, sizeof(ThreadJob));
    g_thread_pool_push(discard ? cancellable_threads : threads, job, nullptr);

    g_autoptr(GError) scope_error = nullptr;
    while (!job->is_done && !scope_error)
        waitq_wait(&job->waiter, scope, &scope_error);
    if (!job->is_done) {
        job->discard = discard;
        return fail_with(error, &scope_error);
    }
    g_free(job);
    return true;
}

void fiber_fn thread_pool_run(void (*work)(void *data), void *data)
{
    thread_pool_run_cancellable(nullptr, work, data, nullptr, nullptr);
}

void fiber_fn thread_pool_run_if_large(size_t bytes, void (*work)(void *data), void *data)
{
    if (bytes < LARGE_BYTES)
        work(data);
    else
        thread_pool_run(work, data);
}

typedef struct {
    typeof(json_parse) *parse;
    const char *text;
    size_t length;
    GError **error;
    json_t *value;
} JsonParseJob;

static void parse_json(void *data)
{
    JsonParseJob *job = data;
    job->value = job->parse(job->text, job->length, job->error);
}

json_t *fiber_fn thread_pool_parse_json(const char *text, size_t length, GError **error)
{
    JsonParseJob job = {.parse = json_parse, .text = text, .length = length, .error = error};
    thread_pool_run_if_large(length, parse_json, &job);
    return job.value;
}

json_t *fiber_fn thread_pool_parse_exact_json(const char *text, size_t length, GError **error)
{
    JsonParseJob job = {.parse = json_parse_exact, .text = text, .length = length, .error = error};
    thread_pool_run_if_large(length, parse_json, &job);
    return job.value;
}

/* Subtracts the approximate size of `value` from `*budget`. Stops when the budget is exhausted. */
static bool fits_in_budget(const json_t *value, ptrdiff_t *budget)
{
    *budget -= (ptrdiff_t)(16 + json_string_length(value));
    for (size_t i = 0; *budget > 0 && i < json_array_size(value); i++)
        fits_in_budget(json_array_get(value, i), budget);
    for (void *member = json_object_iter((json_t *)value); *budget > 0 && member;
         member = json_object_iter_next((json_t *)value, member))
        fits_in_budget(json_object_iter_value(member), budget);
    return *budget > 0;
}

typedef struct {
    GString *out;
    const json_t *value;
} JsonAppendJob;

static void append_json(void *data)
{
    const JsonAppendJob *job = data;
    json_append(job->out, job->value);
}

void fiber_fn thread_pool_append_json(GString *out, const json_t *value)
{
    JsonAppendJob job = {.out = out, .value = value};
    if (fits_in_budget(value, &(ptrdiff_t){LARGE_BYTES}))
        append_json(&job);
    else
        thread_pool_run(append_json, &job);
}

static void decref_json(void *value)
{
    json_decref(value);
}

void fiber_fn thread_pool_decref_json(json_t *value)
{
    if (fits_in_budget(value, &(ptrdiff_t){LARGE_BYTES}))
        decref_json(value);
    else
        thread_pool_run(decref_json, value);
}
