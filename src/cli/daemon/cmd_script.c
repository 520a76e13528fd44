/* The code mode commands: script and types. */
#include "cli/commands.h"

#include "cli/daemon/client_connection.h"

#include <string.h>

typedef struct {
    ApprovalPrompter base;
    ClientConnection *client;
    bool has_requested_stdin;
    GString *input; /* received, and not yet returned by read_line() */
} TerminalPrompter;

static bool check_code_mode(const ClientConnection *client, GError **error)
{
    if (!codemode_is_enabled(client->manager->codemode))
        return fail(error, ERROR_INVALID,
                    "scripts have no tools; add servers to \"mcpServers\" in %s",
                    client->manager->settings->config_path);
    return true;
}

static json_t *parse_data_option(const ClientConnection *client, GError **error)
{
    const char *text = invocation_get_option(&client->invocation, "data");
    g_autoptr(json_t) data = text ? json_parse_exact(text, strlen(text), nullptr) : json_object();
    if (!json_is_object(data) || json_is_big_integer(data))
        return fail_null(error, ERROR_INVALID,
                         "--data must be a JSON object, such as '{\"id\":7}'");
    return g_steal_pointer(&data);
}

/* Returns nullptr at the end of the input. */
static char *fiber_fn read_line(TerminalPrompter *prompter)
{
    ClientConnection *client = prompter->client;
    GString *input = prompter->input;
    if (!prompter->has_requested_stdin)
        client_request_stdin(client, STDIN_FOR_PROMPT, nullptr);
    prompter->has_requested_stdin = true;

    while (!memchr(input->str, '\n', input->len)) {
        const Frame *record = records_receive(client->records, &client->scope, nullptr);
        if (!record || record->length == 0)
            return nullptr;
        g_string_append_len(input, record->payload, record->length);
    }
    size_t length = (size_t)((char *)memchr(input->str, '\n', input->len) - input->str);
    char *line = g_strndup(input->str, length);
    g_string_erase(input, 0, (gssize)length + 1);
    return g_strstrip(line);
}

static ApprovalDecision fiber_fn get_decision(ApprovalPrompter *base, const char *prompt,
                                              const char *, Scope *)
{
    TerminalPrompter *prompter = container_of(base, TerminalPrompter, base);
    ClientConnection *client = prompter->client;
    client_end_progress(client);
    if (!(client->flags & CLIENT_IS_INTERACTIVE)) {
        client_print_notice(
            client,
            "a call needs approval, and was denied because there is no terminal for the prompt; "
            "to allow it, add its tool to \"never\" under \"approval\" in %s",
            client->manager->settings->config_path);
        return APPROVAL_DENIED;
    }

    g_autofree char *text = g_strconcat(prompt, "\nApprove? [y/N] ", nullptr);
    client_write(client, CLI_RECORD_STDERR, text, strlen(text), nullptr);
    g_autofree char *line = read_line(prompter);
    if (!line)
        client->flags &= ~CLIENT_IS_INTERACTIVE;
    bool is_approved = line && (!g_ascii_strcasecmp(line, "y") || !g_ascii_strcasecmp(line, "yes"));
    return is_approved ? APPROVAL_GRANTED : APPROVAL_DENIED;
}

static json_t *fiber_fn run_script(ClientConnection *client, json_t *data, GError **error)
{
    g_autoptr(GString) input = g_string_new(nullptr);
    TerminalPrompter prompter = {
        .base.get_decision = get_decision, .client = client, .input = input};
    const ScriptCaller caller = {.principal = client->manager->local,
                                 .progress = &client->progress,
                                 .prompter = &prompter.base};
    const ScriptSource script = {
        .text = client->source->str, .length = client->source->len, .data = data};
    json_t *result =
        codemode_run_script(client->manager->codemode, &caller, &script, &client->scope, error);
    client_end_progress(client);
    return result;
}

/* Prints FILE:LINE:COLUMN: MESSAGE, which editors can parse. */
static void fiber_fn print_diagnostics(ClientConnection *client, json_t *diagnostics)
{
    const char *path = invocation_get_script_path(&client->invocation);
    g_autoptr(GString) text = g_string_new(nullptr);
    size_t i;
    json_t *diagnostic;
    json_array_foreach (diagnostics, i, diagnostic) {
        g_string_append_printf(text, "%s:%" JSON_INTEGER_FORMAT ":%" JSON_INTEGER_FORMAT ": %s\n",
                               path ? path : "script",
                               json_integer_value(json_object_get(diagnostic, "line")),
                               json_integer_value(json_object_get(diagnostic, "column")),
                               json_string_value(json_object_get(diagnostic, "message")));
    }
    client_write(client, CLI_RECORD_STDERR, text->str, text->len, nullptr);
}

int fiber_fn handle_script_command(ClientConnection *client, GError **error)
{
    if (!client->source ||
        (!invocation_get_script_path(&client->invocation) && client->invocation.operands->len))
        return fail_command(error, ERROR_INVALID, "script takes one file, or -e CODE");
    if (!check_code_mode(client, error))
        return EXIT_SANDPIT_ERROR;
    g_autoptr(json_t) data = parse_data_option(client, error);
    if (!data)
        return EXIT_SANDPIT_ERROR;
    g_autoptr(json_t) result = run_script(client, data, error);
    if (!result)
        return EXIT_SANDPIT_ERROR;

    /* An unavailable server causes type errors in the script, so its warning comes first. */
    const json_t *warnings = json_object_get(result, "warnings");
    json_t *failure = json_object_get(result, "error");
    for (size_t i = 0; failure && i < json_array_size(warnings); i++)
        client_print_notice(client, "%s", json_string_value(json_array_get(warnings, i)));
    if (json_object_get(failure, "diagnostics"))
        print_diagnostics(client, json_object_get(failure, "diagnostics"));
    g_autofree char *text = json_print(result);
    client_print_line(client, text);
    return g_strcmp0(json_get_string(failure, "name"), "TimeoutError") == 0 ? EXIT_TIMED_OUT
                                                                            : failure != nullptr;
}

int fiber_fn handle_types_command(ClientConnection *client, GError **error)
{
    if (!check_code_mode(client, error))
        return EXIT_SANDPIT_ERROR;
    Manager *manager = client->manager;
    g_autoptr(GString) declarations =
        codemode_get_declarations(manager->codemode, manager->local, &client->scope, error);
    if (!declarations)
        return EXIT_SANDPIT_ERROR;
    return client_write(client, CLI_RECORD_STDOUT, declarations->str, declarations->len, error)
               ? 0
               : EXIT_SANDPIT_ERROR;
}
