#include "egress/policy.h"

#include "base/match.h"

#include <string.h>

typedef struct {
    uint8_t bytes[4];
    int bits;
} IpPrefix;

/* IANA's special-purpose ranges, multicast, and the reserved range above multicast. */
static const IpPrefix special_v4[] = {
    {.bytes = {0}, .bits = 8},
    {.bytes = {10}, .bits = 8},
    {.bytes = {100, 64}, .bits = 10},
    {.bytes = {127}, .bits = 8},
    {.bytes = {169, 254}, .bits = 16},
    {.bytes = {172, 16}, .bits = 12},
    {.bytes = {192, 0, 0}, .bits = 24},
    {.bytes = {192, 0, 2}, .bits = 24},
    {.bytes = {192, 88, 99}, .bits = 24},
    {.bytes = {192, 168}, .bits = 16},
    {.bytes = {198, 18}, .bits = 15},
    {.bytes = {198, 51, 100}, .bits = 24},
    {.bytes = {203, 0, 113}, .bits = 24},
    {.bytes = {224}, .bits = 3},
    {.bytes = {168, 63, 129, 16}, .bits = 32}, /* Azure's host agent, in a public range */
};

static const IpPrefix global_v6 = {.bytes = {0x20}, .bits = 3};

/* Special-purpose ranges inside `global_v6`. */
static const IpPrefix special_v6[] = {
    {.bytes = {0x20, 0x01, 0x00}, .bits = 23},       /* protocol assignments, such as Teredo */
    {.bytes = {0x20, 0x01, 0x0d, 0xb8}, .bits = 32}, /* documentation */
    {.bytes = {0x20, 0x02}, .bits = 16},             /* 6to4 */
    {.bytes = {0x3f, 0xff, 0x00}, .bits = 20},       /* documentation */
};

static const uint8_t nat64_prefix[12] = {0x00, 0x64, 0xff, 0x9b};

static bool matches_any_prefix(const uint8_t *address, const IpPrefix *prefixes, size_t count)
{
    for (const IpPrefix *prefix = prefixes; prefix < prefixes + count; prefix++) {
        uint32_t difference = 0;
        for (int i = 0; i < 4; i++)
            difference = difference << 8 | (uint32_t)(address[i] ^ prefix->bytes[i]);
        if (difference >> (32 - prefix->bits) == 0)
            return true;
    }
    return false;
}

bool address_is_public(const Address *address)
{
    const uint8_t *v6 = address->v6.sin6_addr.s6_addr;
    if (address->any.sa_family == AF_INET)
        return !matches_any_prefix((const uint8_t *)&address->v4.sin_addr, special_v4,
                                   G_N_ELEMENTS(special_v4));
    if (IN6_IS_ADDR_V4MAPPED(&address->v6.sin6_addr) ||
        memcmp(v6, nat64_prefix, sizeof nat64_prefix) == 0)
        return !matches_any_prefix(v6 + sizeof nat64_prefix, special_v4, G_N_ELEMENTS(special_v4));
    return matches_any_prefix(v6, &global_v6, 1) &&
           !matches_any_prefix(v6, special_v6, G_N_ELEMENTS(special_v6));
}

static bool matches_rule(const AllowRule *rule, const char *host, uint16_t port, bool is_public)
{
    if (rule->is_npm || (port && rule->port && port != rule->port))
        return false;
    if (strchr(rule->host, '*'))
        return is_public && match_glob(rule->host, host);

    /* IP literals are compared in binary, because one address has many textual forms. */
    Address host_address, rule_address;
    if (address_parse(host, 0, &host_address) && address_parse(rule->host, 0, &rule_address))
        return memcmp(&host_address.v6, &rule_address.v6, sizeof host_address.v6) == 0;
    return g_str_equal(rule->host, host);
}

bool policy_check_destination(const NetworkPolicy *policy, const char *host, uint16_t port,
                              const Address *address, GError **error)
{
    if (policy->mode == NETWORK_NONE)
        return fail(error, ERROR_DENIED,
                    "%s is blocked, as SANDPIT_NETWORK is none; set it to public or allowlist",
                    host);

    bool is_public = address ? address_is_public(address) : !g_str_equal(host, HOST_ALIAS);
    bool is_web_port = port == 0 || port == 80 || port == 443;
    if (is_public &&
        (policy->mode == NETWORK_BRIDGE || (policy->mode == NETWORK_PUBLIC && is_web_port)))
        return true;
    for (guint i = 0; i < policy->allow->len; i++) {
        if (matches_rule(&g_array_index(policy->allow, AllowRule, i), host, port, is_public))
            return true;
    }

    const char *reason = !is_public                          ? "it is not a public address"
                         : policy->mode == NETWORK_ALLOWLIST ? "SANDPIT_NETWORK is allowlist"
                                                             : "only ports 80 and 443 are open";
    g_autofree char *port_text = port ? g_strdup_printf("%u", port) : g_strdup("*");
    bool is_v6 = strchr(host, ':');
    return fail(error, ERROR_DENIED,
                "%s is blocked, as %s; to allow it, add %s%s%s:%s to SANDPIT_ALLOW", host, reason,
                is_v6 ? "[" : "", host, is_v6 ? "]" : "", port_text);
}

bool policy_check_registry(const NetworkPolicy *policy, GError **error)
{
    if (policy->mode == NETWORK_NONE)
        return fail(error, ERROR_DENIED,
                    "the registry is blocked, as SANDPIT_NETWORK is none; pass the packages as "
                    "dependencies of the call instead");
    if (policy->mode != NETWORK_ALLOWLIST)
        return true;
    for (guint i = 0; i < policy->allow->len; i++) {
        if (g_array_index(policy->allow, AllowRule, i).is_npm)
            return true;
    }
    return fail(error, ERROR_DENIED,
                "the registry is blocked, as SANDPIT_NETWORK is allowlist; pass the packages as "
                "dependencies of the call, or add " ALLOW_NPM_ENTRY " to SANDPIT_ALLOW");
}

GArray *policy_filter_addresses(const NetworkPolicy *policy, const char *host, uint16_t port,
                                const GArray *addresses, GError **error)
{
    g_autoptr(GArray) allowed = g_array_new(false, false, sizeof(Address));
    g_autoptr(GError) denial = nullptr;
    for (guint i = 0; i < addresses->len; i++) {
        Address address = g_array_index(addresses, Address, i);
        address_set_port(&address, port);
        if (policy_check_destination(policy, host, port, &address, denial ? nullptr : &denial))
            g_array_append_val(allowed, address);
    }
    if (allowed->len == 0)
        return fail_with_null(error, &denial);
    return g_steal_pointer(&allowed);
}
