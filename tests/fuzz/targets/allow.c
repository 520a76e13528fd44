/*
 * The allow list and the network policy. The input lines are an allow list, a host, the address
 * that the host resolves to, and a port. No socket is opened.
 */
#include "../lib/target.h"

#include "egress/policy.h"

static bool is_allowed(NetworkMode mode, GArray *rules, const char *host, uint16_t port,
                       const Address *address)
{
    g_autoptr(GError) error = nullptr;
    bool allowed = policy_check_destination(&(NetworkPolicy){.mode = mode, .allow = rules}, host,
                                            port, address, &error);
    g_assert_true(allowed ? !error : error_is(error, ERROR_DENIED));
    return allowed;
}

static bool has_exact_rule(const GArray *rules, const char *host, uint16_t port)
{
    Address address;
    g_autofree char *canonical_host =
        address_parse(host, 0, &address) ? address_to_string(&address) : nullptr;
    for (guint i = 0; i < rules->len; i++) {
        const AllowRule *rule = &g_array_index(rules, AllowRule, i);
        g_autofree char *rule_host = address_parse(rule->host, 0, &address)
                                         ? address_to_string(&address)
                                         : g_strdup(rule->host);
        if (!rule->is_npm && !strchr(rule_host, '*') &&
            g_str_equal(rule_host, canonical_host ? canonical_host : host) &&
            (!rule->port || rule->port == port))
            return true;
    }
    return false;
}

static void check_input(Input input)
{
    g_autofree char *list = input_read_line(&input), *host = input_read_line(&input),
                    *resolved = input_read_line(&input), *port_text = input_read_line(&input);
    g_autoptr(GArray) rules = allow_rules_parse(list);
    if (!rules)
        return;
    for (guint i = 0; i < rules->len; i++) {
        const char *rule_host = g_array_index(rules, AllowRule, i).host;
        g_assert_true(*rule_host && !strpbrk(rule_host, G_CSET_A_2_Z " ,/[]?@"));
    }
    g_autofree char *printed = allow_rules_format(rules);
    g_autoptr(GArray) reread = allow_rules_parse(printed);
    g_assert_nonnull(reread);
    g_autofree char *reprinted = allow_rules_format(reread);
    g_assert_cmpstr(printed, ==, reprinted);

    uint16_t port = (uint16_t)g_ascii_strtoull(port_text, nullptr, 10);
    Address address;
    if (!port || !address_parse(resolved, port, &address) || g_str_equal(host, HOST_ALIAS))
        return;
    bool in_allowlist_mode = is_allowed(NETWORK_ALLOWLIST, rules, host, port, &address);
    bool in_public_mode = is_allowed(NETWORK_PUBLIC, rules, host, port, &address);
    bool in_bridge_mode = is_allowed(NETWORK_BRIDGE, rules, host, port, &address);
    bool exact = has_exact_rule(rules, host, port);
    g_assert_false(is_allowed(NETWORK_NONE, rules, host, port, &address));
    g_assert_true(exact <= in_allowlist_mode && in_allowlist_mode <= in_public_mode &&
                  in_public_mode <= in_bridge_mode);
    g_assert_true(address_is_public(&address) || in_bridge_mode == exact);
    g_assert_true(!in_allowlist_mode || is_allowed(NETWORK_ALLOWLIST, rules, host, 0, nullptr));
}

static const Input seeds[] = {
    INPUT("*.Example.test:443, npm, db.test:*\na.example.test\n11.0.0.1\n443"),
    INPUT("[fd00:0::1]:80,10.0.0.*:80\nfd00::1\nfd00::1\n80"),
    INPUT("*:*,db.test:5432\ndb.test\n::ffff:10.0.0.1\n5432"),
    INPUT("10.0.0.1:1\n10.0.0.1\n64:ff9b::a00:1\n1"),
    INPUT("db*test:*\nnot UTF-8 at its end: \xef\n11.0.0.1\n443"),
    {},
};

const Target target_allow = {
    .name = "allow",
    .sources = "egress/policy",
    .check = check_input,
    .seeds = seeds,
    .dictionary = ":* :443 [::1] *. ::ffff: 64:ff9b:: 2001: 2002: 127.0.0.1 , \n",
};
