#include "codemode/upstream/server_spec.h"

#include "base/match.h"
#include "base/text.h"
#include "codemode/upstream/variables.h"

#include <string.h>

/* Less than the script timeout, so that a script can catch the timeout of a call. */
constexpr int DEFAULT_TIMEOUT_MS = 25'000;

/* "timeout" is in seconds for Cline and Roo Code, up to this value. Others use milliseconds. */
constexpr int MAX_TIMEOUT_SECONDS = 3600;

#define KEYS(...) ((const char *const[]){__VA_ARGS__, nullptr})

typedef struct {
    UpstreamSpec *spec;
    json_t *unused_members; /* a shallow copy of the entry, less the members that took effect */
    VariableContext variables;
} SpecParser;

static void spec_parser_clear(SpecParser *parser)
{
    json_decref(parser->unused_members);
    variable_context_clear(&parser->variables);
}

G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(SpecParser, spec_parser_clear)

/* Marks the first of the synonyms `keys` that is not null as used. Returns its value, or nullptr.
 */
static json_t *take_member(SpecParser *parser, const char *const *keys)
{
    for (; *keys; keys++) {
        json_t *value = json_object_get(parser->unused_members, *keys);
        json_object_del(parser->unused_members, *keys); /* the entry still owns `value` */
        if (value && !json_is_null(value))
            return value;
    }
    return nullptr;
}

/* Returns a string, number or boolean as text with variables expanded; otherwise nullptr. */
static char *expand_value(SpecParser *parser, const json_t *value, ExpandMode mode)
{
    if (json_is_number(value) || json_is_boolean(value))
        return json_print(value);
    const char *text = json_get_cstring(value);
    return text ? variables_expand(&parser->variables, text, mode) : nullptr;
}

/* Returns a new array of `value`, or of its elements if it is an array. */
static json_t *convert_to_array(json_t *value)
{
    if (json_is_array(value))
        return json_copy(value);
    return json_pack("[O*]", value);
}

static bool parse_env_files(SpecParser *parser, GError **error)
{
    g_autoptr(json_t) paths = convert_to_array(take_member(parser, KEYS("envFile")));
    for (size_t i = 0; i < json_array_size(paths); i++) {
        g_autofree char *path = expand_value(parser, json_array_get(paths, i), EXPAND_ALL);
        if (!path)
            return fail(error, ERROR_INVALID, "\"envFile\" must be the path of a file");
        if (*path)
            variables_load_env_file(&parser->variables, path);
    }
    return true;
}

static bool parse_env(SpecParser *parser, GError **error)
{
    static const char *const inherited[] = {"HOME", "LOGNAME", "PATH", "SHELL", "TERM", "USER"};
    json_t *members = take_member(parser, KEYS("env", "environment"));
    if (members && !json_is_object(members))
        return fail(error, ERROR_INVALID, "\"env\" must map names to strings");

    char ***env = &parser->variables.server_env;
    for (size_t i = 0; i < G_N_ELEMENTS(inherited); i++) {
        const char *value = g_getenv(inherited[i]);
        if (value && !g_str_has_prefix(value, "()")) /* skip exported shell functions */
            *env = g_environ_setenv(*env, inherited[i], value, false);
    }

    const char *name;
    json_t *value;
    json_object_foreach (members, name, value) {
        g_autofree char *text = expand_value(parser, value, EXPAND_ALL);
        if ((!text && !json_is_null(value)) || !*name || strchr(name, '='))
            return fail(error, ERROR_INVALID,
                        "\"env\" must map names to strings, and \"%s\" does not", name);
        *env = text ? g_environ_setenv(*env, name, text, true) : g_environ_unsetenv(*env, name);
    }
    parser->spec->env = g_strdupv(*env);
    return true;
}

/* Returns whether `argument` is a shell's -c option, alone or combined as in -lc. */
static bool is_script_option(const char *argument)
{
    return *argument == '-' && text_has_only_chars(argument + 1, "celiux") && strchr(argument, 'c');
}

/* `command` is the program, or a list of the program and its first arguments. */
static bool parse_argv(SpecParser *parser, json_t *command, GError **error)
{
    g_autoptr(json_t) words = convert_to_array(command);
    const char *program = json_get_cstring(json_array_get(words, 0));
    if (!program || !*program)
        return fail(error, ERROR_INVALID, "\"command\" must be the name of a program");
    json_t *args = take_member(parser, KEYS("args"));
    if (args && json_array_extend(words, args) != 0)
        return fail(error, ERROR_INVALID, "\"args\" must be a list of strings");

    char **argv = parser->spec->argv = g_new0(char *, json_array_size(words) + 1);
    for (size_t i = 0; i < json_array_size(words); i++) {
        bool is_script =
            i > 1 && g_str_has_suffix(argv[i - 2], "sh") && is_script_option(argv[i - 1]);
        argv[i] = expand_value(parser, json_array_get(words, i),
                               is_script ? EXPAND_SHELL_SCRIPT : EXPAND_ALL);
        if (!argv[i])
            return fail(error, ERROR_INVALID, "\"args\" must be a list of strings");
    }
    return true;
}

/* Resolves the path now, because the daemon later changes its working directory. */
static bool parse_cwd(SpecParser *parser, GError **error)
{
    json_t *value = take_member(parser, KEYS("cwd"));
    g_autofree char *cwd = value ? expand_value(parser, value, EXPAND_ALL) : g_strdup(".");
    if (!cwd)
        return fail(error, ERROR_INVALID, "\"cwd\" must be the path of a directory");
    parser->spec->cwd = g_canonicalize_filename(cwd, parser->variables.workspace_directory);
    return true;
}

static bool parse_headers(SpecParser *parser, GError **error)
{
    json_t *headers = take_member(parser, KEYS("headers", "http_headers"));
    if (headers && !json_is_object(headers))
        return fail(error, ERROR_INVALID, "\"headers\" must map names to strings");

    const char *name;
    json_t *value;
    json_object_foreach (headers, name, value) {
        g_autofree char *text = expand_value(parser, value, EXPAND_ALL);
        if (!text || !http_is_token(name) || strpbrk(text, "\r\n"))
            return fail(error, ERROR_INVALID,
                        "the header \"%s\" needs a valid name and a single-line string value",
                        name);
        http_headers_add(&parser->spec->headers, name, text);
    }
    return true;
}

static bool parse_url(SpecParser *parser, const json_t *value, GError **error)
{
    const char *url = parser->spec->url = expand_value(parser, value, EXPAND_ALL);
    if (url && parser->variables.error)
        return true;
    const char *scheme = url ? g_uri_peek_scheme(url) : nullptr;
    if (g_strcmp0(scheme, "http") != 0 && g_strcmp0(scheme, "https") != 0)
        return fail(error, ERROR_INVALID, "\"url\" must begin with http:// or https://");
    return true;
}

/* Marks the keys that name the transport as used, if they agree with the transport in use. */
static void take_transport_names(SpecParser *parser, const char *const *transport_names)
{
    for (const char *const *key = KEYS("type", "transport", "transportType"); *key; key++) {
        if (g_strv_contains(transport_names, json_get_string(parser->unused_members, *key) ?: ""))
            json_object_del(parser->unused_members, *key);
    }
}

static bool parse_transport(SpecParser *parser, GError **error)
{
    json_t *url = take_member(parser, KEYS("httpUrl", "url", "serverUrl"));
    json_t *command = take_member(parser, KEYS("command"));
    if (!url == !command)
        return fail(error, ERROR_INVALID, "set either a \"command\" or a \"url\"");
    if (!parse_env_files(parser, error))
        return false;

    if (url) {
        take_transport_names(
            parser, KEYS("http", "streamable-http", "streamable_http", "streamableHttp", "remote"));
        if (!parse_url(parser, url, error))
            return false;
        return parse_headers(parser, error);
    }
    take_transport_names(parser, KEYS("stdio", "local"));
    if (!parse_env(parser, error))
        return false;
    if (!parse_argv(parser, command, error))
        return false;
    return parse_cwd(parser, error);
}

static bool parse_timeout(SpecParser *parser, GError **error)
{
    UpstreamSpec *spec = parser->spec;
    json_t *timeout_ms = take_member(parser, KEYS("timeoutMs"));
    if (timeout_ms) {
        spec->timeout_ms = json_integer_value(timeout_ms);
        if (spec->timeout_ms <= 0 || spec->timeout_ms > G_MAXINT)
            return fail(error, ERROR_INVALID, "\"timeoutMs\" must be a positive integer");
        return true;
    }

    double timeout = json_number_value(json_object_get(parser->unused_members, "timeout"));
    if (timeout < 1 || timeout > G_MAXINT)
        return true;
    json_object_del(parser->unused_members, "timeout");
    spec->timeout_ms = (int64_t)(timeout > MAX_TIMEOUT_SECONDS ? timeout : timeout * 1000);
    if (timeout <= MAX_TIMEOUT_SECONDS)
        g_string_printf(spec->warning,
                        "clients differ in the unit of \"timeout\", which is read as %g s; use "
                        "\"timeoutMs\" instead",
                        timeout);
    return true;
}

/* Stores the union of the lists `keys` in `*patterns`, which stays nullptr if none is present. */
static bool parse_tool_filter(SpecParser *parser, const char *const *keys, char ***patterns,
                              GError **error)
{
    g_autoptr(GStrvBuilder) builder = g_strv_builder_new();
    bool is_present = false;
    for (; *keys; keys++) {
        json_t *value = take_member(parser, KEYS(*keys));
        is_present = is_present || value;
        g_autoptr(json_t) names = convert_to_array(value);
        for (size_t i = 0; i < json_array_size(names); i++) {
            const char *name = json_get_cstring(json_array_get(names, i));
            if (!name)
                return fail(error, ERROR_INVALID, "\"%s\" must be a list of tool names", *keys);
            /* Gemini CLI allows a parenthesized suffix after the name. */
            g_autofree char *pattern = g_strndup(name, strcspn(name, "("));
            g_strv_builder_add(builder, pattern);
        }
    }
    *patterns = is_present ? g_strv_builder_end(builder) : nullptr;
    return true;
}

static bool parse_tool_filters(SpecParser *parser, GError **error)
{
    if (!parse_tool_filter(parser, KEYS("includeTools", "enabledTools", "enabled_tools", "tools"),
                           &parser->spec->included_tools, error))
        return false;
    return parse_tool_filter(parser, KEYS("excludeTools", "disabledTools", "disabled_tools"),
                             &parser->spec->excluded_tools, error);
}

static bool is_empty_value(const json_t *value)
{
    return json_is_null(value) || (json_is_array(value) && !json_array_size(value)) ||
           (json_is_object(value) && !json_object_size(value));
}

static void warn_about_unused_members(const SpecParser *parser)
{
    const char *key;
    json_t *value;
    json_object_foreach (parser->unused_members, key, value) {
        bool skips_approval = g_strv_contains(KEYS("trust", "autoApprove", "alwaysAllow"), key);
        if (is_empty_value(value) || (skips_approval && json_is_false(value)))
            continue;
        const char *hint = "";
        if (skips_approval)
            hint = " (list the tools under \"never\" in \"approval\")";
        else if (g_strcmp0(json_get_cstring(value), "sse") == 0)
            hint = " (\"sse\" is not supported, so Streamable HTTP is used)";
        g_autofree char *message = g_strdup_printf("\"%s\" is ignored%s", key, hint);
        text_append_item(parser->spec->warning, "; ", message);
    }
}

UpstreamSpec *upstream_spec_parse(const Settings *settings, const char *name, json_t *entry,
                                  GError **error)
{
    g_autoptr(UpstreamSpec) spec = g_new(UpstreamSpec, 1);
    *spec = (UpstreamSpec){
        .name = g_strdup(name), .timeout_ms = DEFAULT_TIMEOUT_MS, .warning = g_string_new(nullptr)};
    g_auto(SpecParser) parser = {.spec = spec, .unused_members = json_copy(entry)};
    variable_context_init(&parser.variables, settings);

    const json_t *disabled = take_member(&parser, KEYS("disabled"));
    const json_t *enabled = take_member(&parser, KEYS("enabled"));
    spec->disabled = json_is_true(disabled) || json_is_false(enabled);
    if (spec->disabled)
        return g_steal_pointer(&spec);

    if (!parse_timeout(&parser, error))
        return nullptr;
    if (!parse_transport(&parser, error))
        return nullptr;
    if (!parse_tool_filters(&parser, error))
        return nullptr;
    json_object_del(parser.unused_members, "description");
    warn_about_unused_members(&parser);
    spec->error = g_steal_pointer(&parser.variables.error);
    spec->external_values = g_steal_pointer(&parser.variables.external_values);
    return g_steal_pointer(&spec);
}

bool upstream_spec_allows_tool(const UpstreamSpec *spec, const char *name)
{
    if (spec->excluded_tools && match_any_glob((const char *const *)spec->excluded_tools, name))
        return false;
    return !spec->included_tools || match_any_glob((const char *const *)spec->included_tools, name);
}

void upstream_spec_free(UpstreamSpec *spec)
{
    g_free(spec->name);
    g_strfreev(spec->argv);
    g_strfreev(spec->env);
    g_free(spec->cwd);
    g_free(spec->url);
    http_headers_clear(&spec->headers);
    g_strfreev(spec->included_tools);
    g_strfreev(spec->excluded_tools);
    g_free(spec->error);
    g_string_free(spec->warning, true);
    if (spec->external_values)
        g_string_free(spec->external_values, true);
    g_free(spec);
}
