#include "base/network.h"

#include "base/text.h"

#include <string.h>

static bool parse_allow_rule(char *text, AllowRule *rule)
{
    if (g_str_equal(text, ALLOW_NPM_ENTRY)) {
        *rule = (AllowRule){.host = g_strdup(text), .is_npm = true};
        return true;
    }
    char *colon = strrchr(text, ':');
    if (!colon)
        return false;
    guint64 port = 0;
    bool is_any_port = g_str_equal(colon + 1, "*");
    if (!is_any_port && !g_ascii_string_to_unsigned(colon + 1, 10, 1, UINT16_MAX, &port, nullptr))
        return false;

    bool is_bracketed = text[0] == '[' && colon[-1] == ']';
    colon[-is_bracketed] = '\0';
    g_autofree char *host = g_ascii_strdown(text + is_bracketed, -1);
    const char *alphabet =
        is_bracketed ? G_CSET_DIGITS "abcdef:." : G_CSET_a_2_z G_CSET_DIGITS ".-_*";
    if (!text_has_only_chars(host, alphabet))
        return false;
    *rule = (AllowRule){.host = g_steal_pointer(&host), .port = (uint16_t)port};
    return true;
}

static void allow_rule_clear(void *rule)
{
    g_free(((AllowRule *)rule)->host);
}

GArray *allow_rules_parse(const char *text)
{
    g_autoptr(GArray) rules = g_array_new(false, false, sizeof(AllowRule));
    g_array_set_clear_func(rules, allow_rule_clear);
    g_auto(GStrv) entries = text_split_list(text);
    for (char **entry = entries; *entry; entry++) {
        AllowRule rule;
        if (!parse_allow_rule(*entry, &rule))
            return nullptr;
        g_array_append_val(rules, rule);
    }
    return g_steal_pointer(&rules);
}

char *allow_rules_format(const GArray *rules)
{
    GString *text = g_string_new(nullptr);
    for (guint i = 0; i < rules->len; i++) {
        const AllowRule *rule = &g_array_index(rules, AllowRule, i);
        if (rule->is_npm) {
            g_string_append(text, ALLOW_NPM_ENTRY ",");
            continue;
        }
        g_string_append_printf(text, strchr(rule->host, ':') ? "[%s]:" : "%s:", rule->host);
        if (rule->port)
            g_string_append_printf(text, "%u,", rule->port);
        else
            g_string_append(text, "*,");
    }
    return g_string_free(text, false);
}

bool host_port_parse(const char *text, HostPort *address)
{
    if (strpbrk(text, "/?#@"))
        return false;
    g_autofree char *uri = g_strconcat("//", text, nullptr);
    g_autofree char *host = nullptr;
    int port;
    if (!g_uri_split(uri, G_URI_FLAGS_NONE, nullptr, nullptr, &host, &port, nullptr, nullptr,
                     nullptr, nullptr))
        return false;
    if (!*host || port < 0)
        return false;
    *address = (HostPort){.host = g_steal_pointer(&host), .port = (uint16_t)port};
    return true;
}
