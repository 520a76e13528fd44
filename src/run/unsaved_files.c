#include "run/unsaved_files.h"

#include "run/report.h"

char *fiber_fn unsaved_files_keep(SandboxSession *session, const GError *save_error, GError **error)
{
    Sandbox *sandbox = session->sandbox;
    g_auto(Report) report;
    report_init(&report, session->results, sandbox->spec->principal, nullptr);
    if (!workspace_export_unsaved(sandbox->workspace, report_add_change, &report, error)) {
        g_prefix_error(error,
                       "%s, and cannot keep it with the saved results: ", save_error->message);
        return nullptr;
    }
    if (report.file_count == 0)
        return g_strdup(save_error->message);

    GString *text = g_string_new(save_error->message);
    g_string_append(text, ". The unsaved files are kept with the saved results:\n");
    g_autoptr(GString) lines = g_string_new(nullptr);
    truncated_buffer_format(&report.changes.buffer, nullptr, lines);
    g_string_append(text, g_strchomp(lines->str));
    if (report.changes.uri)
        g_string_append_printf(text, "\nThe full list is at %s", report.changes.uri);
    g_string_append(text, "\nCopy them before SANDPIT_RESULTS_LIMIT evicts them");
    log_warning("the sandbox %s could not save %zu files in FILES_DIR; they are kept in %s",
                sandbox->id, report.file_count, report.directory.path);
    return g_string_free(text, false);
}
