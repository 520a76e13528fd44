#include "run/diagnose.h"

#include "base/text.h"
#include "base/units.h"
#include "run/final_error.h"

#include <signal.h>
#include <string.h>

constexpr size_t MAX_PACKAGE_LIST_BYTES = 600;
constexpr int64_t DENIAL_TOLERANCE_MS = 100; /* the process starts before `started_ms` is taken */
constexpr int NODE_UNSETTLED_AWAIT = 13;
constexpr int SHELL_CANNOT_RUN = 126;
constexpr int SHELL_NOT_FOUND = 127;
constexpr int APT_FAILED = 100;
constexpr int GIT_FAILED = 128;
constexpr int MIN_NEGATED_ERRNO = 200; /* npm exits with -errno, and ssh with -1 */

/* The first entry whose `text` is in the final error, and whose `exit_code` is 0 or equal, wins. */
static const struct {
    const char *text;
    int exit_code;
    FailureCause cause;
} error_patterns[] = {
    {.text = "Permission denied", .exit_code = SHELL_CANNOT_RUN, .cause = FAILURE_NOT_EXECUTABLE},
    {.text = "require is not defined", .cause = FAILURE_ESM_REQUIRE},
    {.text = "module is not defined", .cause = FAILURE_ESM_MODULE},
    {.text = "exports is not defined", .cause = FAILURE_ESM_EXPORTS},
    {.text = "__dirname is not defined", .cause = FAILURE_ESM_DIRNAME},
    {.text = "__filename is not defined", .cause = FAILURE_ESM_FILENAME},
    {.text = "SyntaxError: Named export", .cause = FAILURE_COMMONJS_NAMED_IMPORT},
    {.text = "does not provide an export", .cause = FAILURE_EXPORT_NOT_FOUND},
    {.text = "EACCES: permission denied", .cause = FAILURE_PERMISSION_DENIED},
    {.text = "EROFS", .cause = FAILURE_READ_ONLY},
    {.text = "launch: Executable doesn't exist", .cause = FAILURE_BROWSER_NOT_FOUND},
    {.text = "Could not find Chrome", .cause = FAILURE_BROWSER_NOT_FOUND},
    {.text = "source: not found", .cause = FAILURE_BASH_SOURCE},
    {.text = "Permission denied", .cause = FAILURE_PERMISSION_DENIED},
    {.text = "Operation not permitted", .cause = FAILURE_PERMISSION_DENIED},
    {.text = "are you root", .cause = FAILURE_PERMISSION_DENIED},
    {.text = "EADDRINUSE", .cause = FAILURE_PORT_IN_USE},
    {.text = "not found", .exit_code = SHELL_NOT_FOUND, .cause = FAILURE_PROGRAM_NOT_FOUND},
    {.text = "ENOENT: no such file or directory", .cause = FAILURE_FILE_NOT_FOUND},
};

/* The exit codes with which downloaders report a failed lookup or connection, even silently. */
static const struct {
    const char *program;
    int exit_code;
} network_exit_codes[] = {
    {.program = "curl", .exit_code = 6},
    {.program = "curl", .exit_code = 7},
    {.program = "wget", .exit_code = 4},
};

/* How clients report a denied lookup or connection without naming the destination. */
static const char *const anonymous_network_errors[] = {
    "fetch failed",
    "Name or service not known",
    "urlopen error",
};

static const char *get_named_hint(const Sandbox *sandbox)
{
    return sandbox_is_named(sandbox) ? " and make a new sandbox, as a named one keeps its limits"
                                     : "";
}

static char *describe_memory_limit(const Sandbox *sandbox, const char *detail)
{
    g_autofree char *memory = units_format_size((uint64_t)sandbox->spec->memory_bytes);
    return g_strdup_printf("out of memory: %s %s. Use less memory, for example by streaming large "
                           "files, or raise SANDBOX_MEMORY_LIMIT%s.",
                           detail, memory, get_named_hint(sandbox));
}

char *diagnose_limits(const Sandbox *sandbox, uint32_t limits)
{
    g_autofree char *disk = units_format_size((uint64_t)sandbox->spec->disk_bytes);
    if (limits & HIT_DISK_LIMIT)
        return g_strdup_printf("the sandbox reached its disk limit of %s. Write less, delete "
                               "files, or raise SANDPIT_DISK_LIMIT%s.",
                               disk, get_named_hint(sandbox));
    if (limits & HIT_MEMORY_LIMIT)
        return describe_memory_limit(sandbox, "the sandbox has");
    if (limits & HIT_PROCESS_LIMIT)
        return g_strdup_printf(
            "the sandbox reached its limit of %d processes and threads. Run fewer at a time.",
            MAX_PROCESSES);
    return nullptr;
}

/* Returns nullptr if the process reached no resource limit. */
static char *describe_resource_limit(const Sandbox *sandbox, const ProcessOutcome *outcome,
                                     const char *output, const char *final_error)
{
    uint32_t limits = outcome->exit.limits;
    /* The process survived the other limits if it ran until its timeout. */
    if (outcome->kind == OUTCOME_TIMED_OUT)
        return diagnose_limits(sandbox, limits & HIT_DISK_LIMIT);
    /* A shell exits with 128 + SIGXFSZ, and names the signal, if that has killed its command. */
    if (outcome->exit.code == 128 + SIGXFSZ && strstr(output, "File size limit exceeded"))
        limits |= HIT_DISK_LIMIT;
    if (strstr(final_error, "EFBIG: file too large"))
        limits |= HIT_DISK_LIMIT;
    if (strstr(output, "Allocation failed - JavaScript heap out of memory"))
        return describe_memory_limit(sandbox, "the JavaScript heap is full. By default it may use "
                                              "three quarters of the sandbox's");
    return diagnose_limits(sandbox, limits);
}

static char *describe_timeout(const JobSpec *spec)
{
    double seconds = (double)spec->timeout_ms / 1000;
    if (!job_get_port(spec))
        return g_strdup_printf("timed out (ETIMEDOUT) after %g s.", seconds);
    return g_strdup_printf("timed out (ETIMEDOUT): nothing listened on port %u within %g s, so the "
                           "process was killed.",
                           job_get_port(spec), seconds);
}

static char *describe_exit(const ExitStatus *exit, const char *error_line, uint16_t port)
{
    const char *signal = exit->signal ? sigabbrev_np(exit->signal) : nullptr;
    g_autofree char *status = signal ? g_strdup_printf("SIG%s, exit code %d", signal, exit->code)
                                     : g_strdup_printf("exit code %d", exit->code);
    GString *text = g_string_new(nullptr);
    if (error_line)
        g_string_append_printf(text, "%s (%s).", error_line, status);
    else
        g_string_append_printf(text, "the process ended with %s.", status);
    if (port)
        g_string_append_printf(text, " It never listened on port %u.", port);
    return g_string_free(text, false);
}

/* Whether programs exit with `exit_code` after printing an error. Other codes are a script's own.
 */
static bool is_conventional_error_code(int exit_code)
{
    return exit_code <= 2 || exit_code == APT_FAILED || exit_code >= MIN_NEGATED_ERRNO ||
           (exit_code >= SHELL_CANNOT_RUN && exit_code <= GIT_FAILED);
}

static bool has_network_exit_code(const JobSpec *spec, int exit_code)
{
    for (size_t i = 0; i < G_N_ELEMENTS(network_exit_codes); i++) {
        if (spec->kind == JOB_NODE || exit_code != network_exit_codes[i].exit_code)
            continue;
        for (const char *const *argument = spec->args; *argument; argument++) {
            if (strstr(*argument, network_exit_codes[i].program))
                return true;
        }
    }
    return false;
}

static bool is_anonymous_network_error(const char *final_error)
{
    if (strstr(final_error, "[cause]"))
        return false;
    for (size_t i = 0; i < G_N_ELEMENTS(anonymous_network_errors); i++) {
        if (strstr(final_error, anonymous_network_errors[i]))
            return true;
    }
    return false;
}

/* Returns the message of the policy denial that caused the failure, or nullptr. */
static const char *find_denial(const Sandbox *sandbox, const JobSpec *spec,
                               const ProcessOutcome *outcome, const char *final_error)
{
    bool matches_any =
        is_anonymous_network_error(final_error) || has_network_exit_code(spec, outcome->exit.code);
    return denial_log_find(gateway_get_denials(sandbox->gateway),
                           outcome->started_ms - DENIAL_TOLERANCE_MS,
                           matches_any ? nullptr : final_error);
}

/* Describes the decisions of the sandbox that explain `final_error`, or returns nullptr. */
static char *describe_sandbox_causes(const char *denial, const DepsReport *deps,
                                     const char *final_error)
{
    GString *text = g_string_new(nullptr);
    if (denial)
        g_string_append_printf(text, "The connection to %s.", denial);

    g_autoptr(GString) names = g_string_new(nullptr);
    for (size_t i = 0; i < json_array_size(deps->skipped_scripts); i++) {
        const char *name = json_get_cstring(json_array_get(deps->skipped_scripts, i));
        if (!name || !package_name_is_valid(name) || names->len >= MAX_PACKAGE_LIST_BYTES)
            continue;
        g_autofree char *directory = g_strconcat("node_modules/", name, "/", nullptr);
        if (strstr(final_error, directory))
            text_append_item(names, ",", name);
    }
    if (names->len)
        g_string_append_printf(text,
                               "%sThe install script of %s was skipped; if it is needed, set "
                               "SANDPIT_INSTALL_SCRIPTS=%s.",
                               text->len ? " " : "", names->str, names->str);
    return g_string_free(text, text->len == 0);
}

/* Returns the port on the sandbox's loopback interface that refused a connection, or 0. */
static uint16_t find_refused_port(const char *final_error)
{
    static GRegex *pattern;
    if (!pattern)
        pattern = g_regex_new("(?:ECONNREFUSED |ERR_CONNECTION_REFUSED at https?://)"
                              "(?:127\\.0\\.0\\.1|localhost|::1)(?::(\\d+))?",
                              G_REGEX_RAW, 0, nullptr);
    g_autoptr(GMatchInfo) match = nullptr;
    if (!g_regex_match(pattern, final_error, 0, &match))
        return 0;
    g_autofree char *port = g_match_info_fetch(match, 1);
    return port && *port ? (uint16_t)g_ascii_strtoull(port, nullptr, 10) : 80;
}

static char *find_missing_package(const char *final_error)
{
    const char *start =
        strstr(final_error, "Cannot find package '") ?: strstr(final_error, "Cannot find module '");
    if (!start)
        return nullptr;
    start = strchr(start, '\'') + 1;
    size_t length = strcspn(start, "/'");
    if (*start == '@' && start[length] == '/')
        length += 1 + strcspn(start + length + 1, "/'");
    g_autofree char *name = g_strndup(start, length);
    return package_name_is_valid(name) ? g_steal_pointer(&name) : nullptr;
}

static FailureCause classify_error(int exit_code, const char *final_error)
{
    for (size_t i = 0; i < G_N_ELEMENTS(error_patterns); i++) {
        int expected_code = error_patterns[i].exit_code ?: exit_code;
        if (exit_code == expected_code && strstr(final_error, error_patterns[i].text))
            return error_patterns[i].cause;
    }
    /* A SyntaxError with a stack frame in user code was thrown at run time, as by JSON.parse(). */
    bool has_user_frame = strstr(final_error, "(file://") || strstr(final_error, "at file://");
    if (g_str_has_prefix(final_error, "SyntaxError") && !has_user_frame)
        return FAILURE_SYNTAX_ERROR;
    return FAILURE_UNKNOWN;
}

static char *format_output(const TruncatedBuffer *buffer)
{
    GString *text = g_string_new(nullptr);
    truncated_buffer_format(buffer, nullptr, text);
    g_string_replace(text, "\r", "", 0);
    return g_string_free(text, false);
}

Diagnosis diagnose_job(const Sandbox *sandbox, const JobSpec *spec, const JobResult *result,
                       const TruncatedBuffer *stdout_buffer, const TruncatedBuffer *stderr_buffer)
{
    const ProcessOutcome *outcome = &result->outcome;
    bool has_timed_out = outcome->kind == OUTCOME_TIMED_OUT;
    int exit_code = outcome->exit.code;
    uint16_t port = job_get_port(spec);

    /* An error is on stdout after console.log(error) or `2>&1`. */
    g_autofree char *output =
        format_output(stderr_buffer->total_bytes ? stderr_buffer : stdout_buffer);
    g_autofree char *last_message = final_error_extract(output, exit_code);
    const char *final_error =
        has_timed_out || is_conventional_error_code(exit_code) ? last_message : "";
    const char *denial = find_denial(sandbox, spec, outcome, final_error);

    Diagnosis diagnosis = {
        .summary = describe_resource_limit(sandbox, outcome, output, final_error),
        .sandbox_causes = describe_sandbox_causes(denial, &result->deps, final_error)};
    if (diagnosis.summary) {
        diagnosis.cause = FAILURE_RESOURCE_LIMIT;
        return diagnosis;
    }
    if (has_timed_out) {
        diagnosis.summary = describe_timeout(spec);
        diagnosis.cause = port ? FAILURE_LISTEN_TIMEOUT : FAILURE_TIMEOUT;
        return diagnosis;
    }

    g_autofree char *error_line = final_error_get_error_line(last_message);
    diagnosis.summary = describe_exit(&outcome->exit, error_line, port);
    diagnosis.missing_package = find_missing_package(final_error);
    diagnosis.refused_port = find_refused_port(final_error);
    if (diagnosis.missing_package)
        diagnosis.cause = FAILURE_PACKAGE_NOT_FOUND;
    else if (diagnosis.refused_port)
        diagnosis.cause = FAILURE_LOCALHOST_REFUSED;
    else if (exit_code == NODE_UNSETTLED_AWAIT && strstr(output, "unsettled top-level await"))
        diagnosis.cause = FAILURE_UNSETTLED_AWAIT;
    else if (!denial)
        diagnosis.cause = classify_error(exit_code, final_error);
    if (diagnosis.cause == FAILURE_UNKNOWN && port && exit_code == 0)
        diagnosis.cause = FAILURE_SERVICE_EXITED;
    return diagnosis;
}

void diagnosis_clear(Diagnosis *diagnosis)
{
    g_free(diagnosis->summary);
    g_free(diagnosis->missing_package);
    g_free(diagnosis->sandbox_causes);
}
