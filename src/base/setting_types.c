#include "base/setting_types.h"

#include "base/network.h"
#include "base/text.h"
#include "base/units.h"

static bool parse_string(const char *text, void *field)
{
    *(char **)field = g_strdup(text);
    return *text != '\0';
}

static void clear_string(void *field)
{
    g_free(*(char **)field);
}

static bool parse_path(const char *text, void *field)
{
    *(char **)field = text_parse_path(text);
    return true;
}

static bool parse_boolean(const char *text, void *field)
{
    *(bool *)field = g_str_equal(text, "true") || g_str_equal(text, "1");
    return *(bool *)field || g_str_equal(text, "false") || g_str_equal(text, "0");
}

static bool parse_size(const char *text, void *field)
{
    return units_parse_size(text, field) && *(int64_t *)field >= (int64_t)MiB;
}

static bool parse_cpus(const char *text, void *field)
{
    char *end;
    double cpus = g_ascii_strtod(text, &end);
    if (*end || !(cpus >= 0.01 && cpus <= 4096))
        return false;
    *(int64_t *)field = (int64_t)(cpus * 1e9);
    return true;
}

static bool parse_milliseconds(const char *text, void *field)
{
    return units_parse_duration(text, 1, field) && *(int64_t *)field > 0;
}

static bool parse_seconds(const char *text, void *field)
{
    return units_parse_duration(text, 1000, field) && *(int64_t *)field > 0;
}

static bool parse_count(const char *text, void *field)
{
    return g_ascii_string_to_signed(text, 10, 0, 10000, field, nullptr);
}

static bool parse_positive_count(const char *text, void *field)
{
    return parse_count(text, field) && *(int64_t *)field > 0;
}

static bool parse_network_mode(const char *text, void *field)
{
    static const char *const names[] = {"public", "allowlist", "none", "bridge"};
    for (NetworkMode mode = 0; mode < G_N_ELEMENTS(names); mode++) {
        if (g_str_equal(text, names[mode])) {
            *(NetworkMode *)field = mode;
            return true;
        }
    }
    return false;
}

static bool parse_files_mode(const char *text, void *field)
{
    *(bool *)field = g_str_equal(text, "copy");
    return *(bool *)field || g_str_equal(text, "auto");
}

static bool parse_list(const char *text, void *field)
{
    *(char ***)field = text_split_list(text);
    return true;
}

static void clear_list(void *field)
{
    g_strfreev(*(char ***)field);
}

static bool parse_limit_names(const char *text, void *field)
{
    parse_list(text, field);
    for (char **name = *(char ***)field; *name; name++) {
        if (!g_strv_contains((const char *[]){"memory", "cpu", "processes", nullptr}, *name))
            return false;
    }
    return true;
}

static bool parse_allow_rules(const char *text, void *field)
{
    *(GArray **)field = allow_rules_parse(text);
    return *(GArray **)field != nullptr;
}

static void clear_allow_rules(void *field)
{
    g_clear_pointer((GArray **)field, g_array_unref);
}

static bool parse_host_port(const char *text, void *field)
{
    return host_port_parse(text, field);
}

static void clear_host_port(void *field)
{
    g_free(((HostPort *)field)->host);
}

static bool parse_peers(const char *text, void *field)
{
    parse_list(text, field);
    for (char **peer = *(char ***)field; *peer; peer++) {
        HostPort address;
        if (!host_port_parse(*peer, &address))
            return false;
        g_free(address.host);
    }
    return true;
}

static bool parse_base_url(const char *text, void *field)
{
    if (!g_regex_match_simple("^https?://(\\*\\.)?[][\\w.:-]+/?$", text, G_REGEX_RAW, 0))
        return false;
    return parse_string(text, field);
}

/* clang-format off */
const SettingType
    setting_string = {.expected = "a non-empty string",
                      .parse = parse_string, .clear = clear_string},
    setting_path = {.expected = "a path", .parse = parse_path, .clear = clear_string},
    setting_boolean = {.expected = "true or false", .parse = parse_boolean},
    setting_size = {.expected = "a size of at least 1m, such as 512m or 2g", .parse = parse_size},
    setting_files_mode = {.expected = "auto or copy", .parse = parse_files_mode},
    setting_cpus = {.expected = "a number of CPUs, such as 0.5 or 2", .parse = parse_cpus},
    setting_ms = {.expected = "milliseconds, or a duration such as 30s or 2m",
                  .parse = parse_milliseconds},
    setting_seconds = {.expected = "seconds, or a duration such as 30m or 1h",
                       .parse = parse_seconds},
    setting_count = {.expected = "an integer from 0 to 10000", .parse = parse_count},
    setting_positive = {.expected = "an integer from 1 to 10000", .parse = parse_positive_count},
    setting_network = {.expected = "public, allowlist, none or bridge",
                       .parse = parse_network_mode},
    setting_list = {.expected = "a comma-separated list",
                    .parse = parse_list, .clear = clear_list, .is_list = true},
    setting_limits = {.expected = "any of memory, cpu and processes",
                      .parse = parse_limit_names, .clear = clear_list, .is_list = true},
    setting_allow = {.expected = "a comma-separated list of host:port, such as *.example.com:443, "
                                 "or npm",
                     .parse = parse_allow_rules, .clear = clear_allow_rules, .is_list = true},
    setting_host_port = {.expected = "HOST:PORT, such as 127.0.0.1:8080 or [::]:8080",
                         .parse = parse_host_port, .clear = clear_host_port},
    setting_peers = {.expected = "a comma-separated list of HOST:PORT",
                     .parse = parse_peers, .clear = clear_list, .is_list = true},
    setting_base_url = {.expected = "a URL with no path, such as https://apps.example.com or "
                                    "https://*.apps.example.com",
                        .parse = parse_base_url, .clear = clear_string};
/* clang-format on */
