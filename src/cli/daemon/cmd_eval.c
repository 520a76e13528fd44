#include "cli/commands.h"

#include "base/utf8.h"
#include "cli/daemon/client_connection.h"
#include "isolate/snippet.h"

/* TypeScript is almost a superset of JavaScript, so it is the default. */
static IsolateLanguage detect_language(const char *path)
{
    return path && g_regex_match_simple("\\.[cm]?js$", path, G_REGEX_RAW, 0) ? ISOLATE_JAVASCRIPT
                                                                             : ISOLATE_TYPESCRIPT;
}

int fiber_fn handle_eval_command(ClientConnection *client, GError **error)
{
    const char *path = invocation_get_script_path(&client->invocation);
    if (!client->source || (!path && client->invocation.operands->len))
        return fail_command(
            error, ERROR_INVALID,
            "eval takes one file, or -e CODE; for a directory or arguments, use `sandpit run`");

    size_t length = client->source->len;
    const char *code = utf8_skip_bom(client->source->str, &length);
    Snippet snippet = {.principal = client->manager->local,
                       .language = detect_language(path),
                       .code = code,
                       .code_length = length,
                       .output = &client->output,
                       .progress = &client->progress,
                       .container_command = "`sandpit run`"};
    if (!client_parse_timeout(client, client->manager->settings->isolate_timeout_ms,
                              &snippet.timeout_ms, error))
        return EXIT_SANDPIT_ERROR;
    g_auto(IsolateOutcome) outcome = {};
    if (!snippet_run(client->manager->isolates, &snippet, &outcome, &client->scope, error))
        return EXIT_SANDPIT_ERROR;

    const char *text = g_bytes_get_data(outcome.text, &length);
    uint8_t record_type = outcome.failed ? CLI_RECORD_STDERR : CLI_RECORD_STDOUT;
    if (length && !client_write(client, record_type, text, length, error))
        return EXIT_SANDPIT_ERROR;
    if (length && !client_write(client, record_type, "\n", 1, error))
        return EXIT_SANDPIT_ERROR;
    return outcome.timed_out ? EXIT_TIMED_OUT : outcome.failed;
}
