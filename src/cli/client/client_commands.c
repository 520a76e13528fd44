/* Forwards a command to the daemon, with the script and variables that only the client can read. */
#include "cli/commands.h"

#include "base/units.h"
#include "base/utf8.h"
#include "cli/client/client_session.h"
#include "cli/daemon_socket.h"
#include "cli/display.h"
#include "fs/auto_close.h"

#include <fcntl.h>
#include <string.h>
#include <unistd.h>

constexpr size_t MAX_SOURCE_BYTES = 128 * MiB;

static bool read_script_file(int fd, const char *name, GString *source, GError **error)
{
    char chunk[64 * KiB];
    ssize_t count;
    while ((count = read(fd, chunk, sizeof chunk)) > 0) {
        if (g_string_append_len(source, chunk, count)->len > MAX_SOURCE_BYTES)
            return fail(error, ERROR_LIMIT,
                        "%s is over the limit of 128 MiB for a script; pass data on stdin", name);
    }
    if (count < 0)
        return fail_errno(error, "cannot read %s", name);
    if (g_str_has_prefix(source->str, "\xff\xfe") || g_str_has_prefix(source->str, "\xfe\xff"))
        return fail(error, ERROR_INVALID, "%s is saved as UTF-16; save it as UTF-8", name);
    g_string_erase(source, 0, utf8_skip_bom(source->str, &(size_t){source->len}) - source->str);
    return true;
}

/* The script may be a pipe. `*source` stays nullptr for a directory, or if there is no script. */
static bool read_source(const Invocation *invocation, GString **source, GError **error)
{
    const Command *command = invocation->command;
    const char *code = invocation_get_option(invocation, "eval"),
               *path = invocation_get_script_path(invocation);
    if (!(command->traits & TAKES_SCRIPT) || (path && g_file_test(path, G_FILE_TEST_IS_DIR)) ||
        (!code && !path && !(command->traits & SCRIPT_FROM_STDIN)))
        return true;
    *source = g_string_new(code);
    if (code)
        return true;
    if (!path && isatty(STDIN_FILENO))
        return fail(error, ERROR_INVALID,
                    "give a file, -e CODE, or - to type the script; see `sandpit %s --help`",
                    command->name);
    if (!path || g_str_equal(path, "-"))
        return read_script_file(STDIN_FILENO, "stdin", *source, error);

    auto_close int fd = open(path, O_RDONLY | O_CLOEXEC);
    if (fd < 0)
        return fail_errno(error, "cannot read %s", path);
    return read_script_file(fd, path, *source, error);
}

/* Returns only the variables that --env names, and TERM for a command that uses a terminal. */
static char **collect_environment(const Invocation *invocation, GError **error)
{
    g_autoptr(GStrvBuilder) variables = g_strv_builder_new();
    if ((g_str_equal(invocation->command->name, "shell") ||
         invocation_get_option(invocation, "tty")) &&
        g_getenv("TERM")) {
        g_autofree char *terminal = g_strconcat("TERM=", g_getenv("TERM"), nullptr);
        g_strv_builder_add(variables, terminal);
    }
    for (const char *const *value = invocation_get_option_values(invocation, "env"); *value;
         value++) {
        bool has_value = strchr(*value, '=');
        if (!**value || **value == '=' || (!has_value && !g_getenv(*value)))
            return fail_null(error, ERROR_INVALID,
                             "--env %s: no such variable is set; export it, or give NAME=VALUE",
                             *value);
        g_autofree char *variable =
            has_value ? g_strdup(*value) : g_strconcat(*value, "=", g_getenv(*value), nullptr);
        g_strv_builder_add(variables, variable);
    }
    return g_strv_builder_end(variables);
}

/* An unnamed sandbox stays with the daemon that started it, which may have other settings. */
static int fiber_fn forward_request(const Invocation *invocation, const CommandRequest *request,
                                    GError **error)
{
    Stream *connection = daemon_connect_or_start(invocation, error);
    if (!connection)
        return EXIT_SANDPIT_ERROR;
    int status = client_session_run(connection, request, error);
    if (!error_is(*error, ERROR_NOT_FOUND))
        return status;

    g_autoptr(GPtrArray) names = daemon_list_sockets();
    for (guint i = 0; i < names->len; i++) {
        connection = daemon_connect(names->pdata[i]);
        if (!connection)
            continue;
        g_autoptr(GError) cause = nullptr;
        status = client_session_run(connection, request, &cause);
        if (!error_is(cause, ERROR_NOT_FOUND)) {
            g_clear_error(error);
            *error = g_steal_pointer(&cause);
            break;
        }
    }
    return status;
}

int fiber_fn forward_command(const Invocation *invocation, GError **error)
{
    g_autofree char *cwd = getcwd(nullptr, 0);
    if (!cwd) {
        error_set_errno(error, "cannot use the working directory");
        return EXIT_SANDPIT_ERROR;
    }
    g_autoptr(GString) source = nullptr;
    g_auto(GStrv) variables = collect_environment(invocation, error);
    if (!variables)
        return EXIT_SANDPIT_ERROR;
    if (!read_source(invocation, &source, error))
        return EXIT_SANDPIT_ERROR;
    const CommandRequest request = {.argv = (const char *const *)invocation->argv,
                                    .env = (const char *const *)variables,
                                    .source = source,
                                    .timeout_ms = invocation->settings->run_timeout_ms};
    return forward_request(invocation, &request, error);
}

int fiber_fn forward_command_per_operand(const Invocation *invocation, GError **)
{
    int max_status = 0;
    for (const char *const *operand = invocation_get_operands(invocation, 0); *operand; operand++) {
        g_autoptr(GError) cause = nullptr;
        const char *argv[] = {invocation->command->name, "--", *operand, nullptr};
        int status = forward_request(invocation, &(CommandRequest){.argv = argv}, &cause);
        if (cause)
            display_print_notice(cause->message);
        max_status = MAX(max_status, status);
    }
    return max_status;
}
