#include "codemode/upstream/variables.h"

#include "base/text.h"
#include "base/utf8.h"

#include <string.h>

/*
 * Group 1 is the `$` that escapes a reference. Group 2 is the content of ${...} or {env:...}.
 * Group 3 is the name in $NAME, which must be uppercase and start a word, so that passwords and
 * hashes that contain `$` stay literal.
 */
#define REFERENCE_PATTERN                                     \
    "(?|(\\$?)\\$\\{([^}]*)\\}|()\\{((?:env|file):[^}]*)\\}|" \
    "(?<![^\\s:=,/@])(\\$?)()\\$([A-Z_][A-Z0-9_]*)\\b)"

/* Groups: the name, then the value in single quotes, in double quotes, or unquoted. */
#define DOTENV_PATTERN                                                                  \
    "^[ \\t]*(?:export[ \\t]+)?([\\w.-]+)[ \\t]*=[ \\t]*"                               \
    "(?:'([^']*)'|\"((?:\\\\.|[^\"\\\\])*+)\"|([^\\r\\n]*?)(?=[ \\t]+#|(?<=[ \\t])#|[ " \
    "\\t]*\\r?$))"

/* A project's .vscode/mcp.json or .cursor/mcp.json implies its workspace directory. */
static char *find_workspace_directory(const Settings *settings)
{
    g_autofree char *directory = g_path_get_dirname(settings->config_path);
    g_autofree char *parent = g_path_get_dirname(directory);
    bool is_editor_directory =
        g_str_has_suffix(directory, "/.vscode") || g_str_has_suffix(directory, "/.cursor");
    if (is_editor_directory && !g_str_equal(parent, g_get_home_dir()))
        return g_steal_pointer(&parent);
    return g_get_current_dir();
}

void variable_context_init(VariableContext *context, const Settings *settings)
{
    *context = (VariableContext){
        .inputs = json_object_get(settings->config, "inputs"),
        .workspace_directory = find_workspace_directory(settings),
        .server_env = g_new0(char *, 1),
        .external_values = g_string_new(nullptr),
    };
}

void variable_context_clear(VariableContext *context)
{
    g_free(context->workspace_directory);
    g_strfreev(context->server_env);
    if (context->external_values)
        g_string_free(context->external_values, true);
    g_free(context->error);
}

static void record_error(VariableContext *context, const char *subject, const char *problem)
{
    if (context->error)
        return;
    g_autofree char *message = g_strdup_printf("it was not started: %s %s", subject, problem);
    context->error = g_utf8_make_valid(message, -1);
}

static char *get_editor_variable(const VariableContext *context, const char *name)
{
    if (g_strv_contains((const char *[]){"workspaceFolder", "workspaceRoot", "cwd", nullptr}, name))
        return g_strdup(context->workspace_directory);
    if (g_str_equal(name, "workspaceFolderBasename"))
        return g_path_get_basename(context->workspace_directory);
    if (g_str_equal(name, "userHome"))
        return g_strdup(g_get_home_dir());
    if (g_str_equal(name, "pathSeparator") || g_str_equal(name, "/"))
        return g_strdup("/");
    return nullptr;
}

static const char *get_input_default(const VariableContext *context, const char *id)
{
    for (size_t i = 0; i < json_array_size(context->inputs); i++) {
        const json_t *input = json_array_get(context->inputs, i);
        if (g_strcmp0(json_get_string(input, "id"), id) == 0)
            return json_get_string(input, "default");
    }
    return nullptr;
}

/* Returns the value of ${`expression`}, or nullptr with the reason in `*problem`. */
static char *resolve_reference(const VariableContext *context, const char *expression,
                               const char **problem)
{
    char *editor_value = get_editor_variable(context, expression);
    if (editor_value)
        return editor_value;
    if (g_str_has_prefix(expression, "input:")) {
        *problem = "needs a prompt, which Sandpit cannot show; use ${env:NAME} instead";
        return g_strdup(get_input_default(context, expression + strlen("input:")));
    }

    if (g_str_has_prefix(expression, "env:"))
        expression += strlen("env:");
    g_auto(GStrv) parts = g_strsplit(expression, ":-", 2);
    if (!text_has_only_chars(parts[0], ALNUM "_")) {
        *problem = "is not a supported variable; use ${NAME}, or $${ for a literal ${";
        return nullptr;
    }
    *problem = "is not set in Sandpit's environment; set it, or give a default: ${NAME:-default}";
    const char *value = g_getenv(parts[0]) ?: g_environ_getenv(context->server_env, parts[0]);
    return g_strdup(parts[1] && !(value && *value) ? parts[1] : value);
}

typedef struct {
    VariableContext *context;
    ExpandMode mode;
} Expansion;

static gboolean expand_reference(const GMatchInfo *match, GString *out, void *data)
{
    const Expansion *expansion = data;
    g_autofree char *reference = g_match_info_fetch(match, 0);
    g_autofree char *escape = g_match_info_fetch(match, 1);
    bool is_bare = !g_str_has_suffix(reference, "}");
    if (is_bare && expansion->mode == EXPAND_SHELL_SCRIPT) {
        g_string_append(out, reference);
        return false;
    }
    if (*escape) {
        g_string_append(out, reference + 1);
        return false;
    }

    const char *problem = nullptr;
    g_autofree char *expression = g_match_info_fetch(match, is_bare ? 3 : 2);
    g_autofree char *value = resolve_reference(expansion->context, expression, &problem);
    if (!value) {
        record_error(expansion->context, reference, problem);
        return false;
    }
    g_string_append(out, value);
    g_string_append_printf(expansion->context->external_values, "%s=%s\n", reference, value);
    return false;
}

char *variables_expand(VariableContext *context, const char *text, ExpandMode mode)
{
    bool is_in_home =
        mode == EXPAND_ALL && (g_str_equal(text, "~") || g_str_has_prefix(text, "~/"));
    g_autofree char *source =
        g_strconcat(is_in_home ? "${userHome}" : "", text + is_in_home, nullptr);
    if (!strpbrk(source, "${"))
        return g_steal_pointer(&source);
    g_autoptr(GRegex) regex = g_regex_new(REFERENCE_PATTERN, 0, 0, nullptr);
    Expansion expansion = {.context = context, .mode = mode};
    return g_regex_replace_eval(regex, source, -1, 0, 0, expand_reference, &expansion, nullptr);
}

static char *get_dotenv_value(const GMatchInfo *match)
{
    constexpr int DOUBLE_QUOTED_GROUP = 3;
    int group = g_match_info_get_match_count(match) - 1;
    g_autofree char *text = g_match_info_fetch(match, group);
    GString *value = g_string_new(nullptr);
    for (const char *position = text; *position; position++) {
        bool is_escape =
            group == DOUBLE_QUOTED_GROUP && *position == '\\' && strchr("nr\"\\", position[1]);
        position += is_escape;
        char byte = *position;
        if (is_escape && g_ascii_isalpha(byte))
            byte = byte == 'n' ? '\n' : '\r';
        g_string_append_c(value, byte);
    }
    return g_string_free(value, false);
}

void variables_load_env_file(VariableContext *context, const char *path)
{
    g_autofree char *absolute_path = g_canonicalize_filename(path, context->workspace_directory);
    g_autofree char *content = nullptr;
    size_t length = 0;
    g_autoptr(GError) cause = nullptr;
    if (!g_file_get_contents(absolute_path, &content, &length, &cause)) {
        record_error(context, "cannot read its \"envFile\":", cause->message);
        return;
    }
    g_string_append_printf(context->external_values, "%s=%s\n", absolute_path, content);

    g_autoptr(GRegex) regex =
        g_regex_new(DOTENV_PATTERN, G_REGEX_RAW | G_REGEX_MULTILINE, 0, nullptr);
    g_autoptr(GMatchInfo) match = nullptr;
    g_regex_match(regex, utf8_skip_bom(content, &length), 0, &match);
    for (; g_match_info_matches(match); g_match_info_next(match, nullptr)) {
        g_autofree char *name = g_match_info_fetch(match, 1);
        g_autofree char *value = get_dotenv_value(match);
        context->server_env = g_environ_setenv(context->server_env, name, value, true);
    }
}
