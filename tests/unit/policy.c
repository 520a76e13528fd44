/* The network policy, tested as a pure function. No test opens a socket. */
#include "egress/policy.h"

static bool is_allowed(NetworkMode mode, const char *allow, const char *host, uint16_t port,
                       const char *resolved)
{
    g_autoptr(GArray) rules = allow_rules_parse(allow);
    const NetworkPolicy policy = {.mode = mode, .allow = rules};
    Address address;
    g_assert_true(!resolved || address_parse(resolved, port, &address));
    g_autoptr(GError) error = nullptr;
    bool allowed =
        policy_check_destination(&policy, host, port, resolved ? &address : nullptr, &error);
    g_assert_true(allowed || (error_is(error, ERROR_DENIED) && strstr(error->message, "SANDPIT_")));
    return allowed;
}

static void test_special_addresses_are_not_public()
{
    static const char *const special[] = {
        "0.0.0.0",
        "0.255.255.255",
        "10.0.0.1",
        "100.64.0.0",
        "100.127.255.255",
        "127.0.0.1",
        "127.255.255.254",
        "169.254.169.254",
        "172.16.0.0",
        "172.31.255.255",
        "192.0.0.8",
        "192.168.1.1",
        "198.18.0.1",
        "198.19.255.255",
        "203.0.113.9",
        "224.0.0.1",
        "255.255.255.255",
        "::",
        "::1",
        "fc00::1",
        "fd00:ec2::254",
        "fe80::1",
        "ff02::1",
        "::ffff:127.0.0.1",
        "::ffff:10.0.0.1",
        "::127.0.0.1",
        "64:ff9b::a00:1",
        "64:ff9b:1::1",
        "2002:a00:1::",
        "2001::1",
        "2001:db8::1",
    };
    for (size_t i = 0; i < G_N_ELEMENTS(special); i++) {
        g_assert_false(is_allowed(NETWORK_PUBLIC, "", "example.com", 443, special[i]));
        g_assert_false(
            is_allowed(NETWORK_PUBLIC, "*:*, *.com:443", "example.com", 443, special[i]));
    }
}

static void test_adjacent_addresses_are_public()
{
    static const char *const adjacent[] = {
        "1.0.0.0",         "9.255.255.255",  "11.0.0.0",   "100.63.255.255",  "100.128.0.0",
        "128.0.0.0",       "172.15.255.255", "172.32.0.0", "198.17.255.255",  "198.20.0.0",
        "223.255.255.255", "2001:200::1",    "2600::1",    "::ffff:11.0.0.0", "64:ff9b::b00:0",
    };
    for (size_t i = 0; i < G_N_ELEMENTS(adjacent); i++)
        g_assert_true(is_allowed(NETWORK_PUBLIC, "", "example.com", 443, adjacent[i]));
}

/* Checks the IPv4 address `number`, and its IPv4-mapped and NAT64 forms. */
static void assert_public(uint32_t number, bool is_public)
{
    g_autofree char *dotted = g_strdup_printf("%u.%u.%u.%u", number >> 24, number >> 16 & 255,
                                              number >> 8 & 255, number & 255);
    for (const char *const *form = (const char *[]){"", "::ffff:", "64:ff9b::", nullptr}; *form;
         form++) {
        g_autofree char *address = g_strconcat(*form, dotted, nullptr);
        g_assert_true(is_allowed(NETWORK_PUBLIC, "", "example.com", 443, address) == is_public);
        g_assert_true(is_allowed(NETWORK_ALLOWLIST, "*:*", address, 22, address) == is_public);
    }
}

static void test_every_range_and_every_gap()
{
    constexpr guint32 SEED = 1;
    constexpr int SAMPLE_COUNT = 100;
    static const uint32_t special[][2] = {
        {0x00000000, 0x00ffffff}, {0x0a000000, 0x0affffff}, {0x64400000, 0x647fffff},
        {0x7f000000, 0x7fffffff}, {0xa83f8110, 0xa83f8110}, {0xa9fe0000, 0xa9feffff},
        {0xac100000, 0xac1fffff}, {0xc0000000, 0xc00000ff}, {0xc0000200, 0xc00002ff},
        {0xc0586300, 0xc05863ff}, {0xc0a80000, 0xc0a8ffff}, {0xc6120000, 0xc613ffff},
        {0xc6336400, 0xc63364ff}, {0xcb007100, 0xcb0071ff}, {0xe0000000, 0xffffffff},
    };
    g_autoptr(GRand) random = g_rand_new_with_seed(SEED);
    for (size_t i = 1; i < 2 * G_N_ELEMENTS(special); i++) {
        bool is_gap = i % 2 == 0;
        uint32_t first = is_gap ? special[i / 2 - 1][1] + 1 : special[i / 2][0];
        uint32_t last = is_gap ? special[i / 2][0] - 1 : special[i / 2][1];
        assert_public(first, is_gap);
        assert_public(last, is_gap);
        for (int sample = 0; sample < SAMPLE_COUNT; sample++)
            assert_public(first + g_rand_int(random) % (last - first + 1), is_gap);
    }
}

static void test_network_modes()
{
    g_assert_true(is_allowed(NETWORK_PUBLIC, "", "example.com", 80, "11.0.0.1"));
    g_assert_false(is_allowed(NETWORK_PUBLIC, "", "example.com", 22, "11.0.0.1"));
    g_assert_true(is_allowed(NETWORK_PUBLIC, "example.com:22", "example.com", 22, "11.0.0.1"));
    g_assert_false(is_allowed(NETWORK_ALLOWLIST, "", "example.com", 443, "11.0.0.1"));
    g_assert_false(is_allowed(NETWORK_NONE, "example.com:443", "example.com", 443, "11.0.0.1"));
}

static void test_wildcards_match_the_full_name()
{
    g_assert_true(
        is_allowed(NETWORK_ALLOWLIST, "*.Example.com:443", "a.b.example.com", 443, "11.0.0.1"));
    g_assert_false(
        is_allowed(NETWORK_ALLOWLIST, "*.example.com:443", "badexample.com", 443, "11.0.0.1"));
    g_assert_false(is_allowed(NETWORK_ALLOWLIST, "*.example.com:443", "a.example.com.evil.test",
                              443, "11.0.0.1"));
    g_assert_false(
        is_allowed(NETWORK_ALLOWLIST, "*.example.com:443", "a.example.com", 80, "11.0.0.1"));
}

static void test_private_address_needs_an_exact_rule()
{
    g_assert_true(is_allowed(NETWORK_PUBLIC, "db.test:5432", "db.test", 5432, "10.0.0.1"));
    g_assert_true(is_allowed(NETWORK_PUBLIC, "[fd00:0::1]:80", "fd00::1", 80, "fd00::1"));
    g_assert_true(is_allowed(NETWORK_PUBLIC, HOST_ALIAS ":*", HOST_ALIAS, 3000, "127.0.0.1"));
    g_assert_false(is_allowed(NETWORK_PUBLIC, "10.0.0.*:80", "10.0.0.1", 80, "10.0.0.1"));
    g_assert_false(is_allowed(NETWORK_PUBLIC, HOST_ALIAS ":3000", "127.0.0.1", 3000, "127.0.0.1"));
}

static void test_denied_name_is_not_resolved()
{
    g_assert_false(
        is_allowed(NETWORK_ALLOWLIST, "example.com:443", "secret.evil.test", 0, nullptr));
    g_assert_true(is_allowed(NETWORK_ALLOWLIST, "example.com:443", "example.com", 0, nullptr));
    g_assert_false(is_allowed(NETWORK_PUBLIC, "", HOST_ALIAS, 0, nullptr));
}

static bool allows_registry(NetworkMode mode, const char *list)
{
    g_autoptr(GArray) rules = allow_rules_parse(list);
    return policy_check_registry(&(NetworkPolicy){.mode = mode, .allow = rules}, nullptr);
}

static void test_registry_needs_the_npm_entry()
{
    g_assert_true(allows_registry(NETWORK_PUBLIC, ""));
    g_assert_true(allows_registry(NETWORK_BRIDGE, ""));
    g_assert_true(allows_registry(NETWORK_ALLOWLIST, "a.test:443, npm"));
    g_assert_false(allows_registry(NETWORK_ALLOWLIST, "*:*,npm:*"));
    g_assert_false(allows_registry(NETWORK_NONE, "npm"));
    g_assert_false(is_allowed(NETWORK_ALLOWLIST, "npm", "npm", 443, "11.0.0.1"));
}

static void test_malformed_rules()
{
    static const char *const rules[] = {"example.com", ":80",    "a:0",   "a:65536", "a:x",
                                        "http://a:80", "::1:80", "[]:80", "a b:80"};
    for (size_t i = 0; i < G_N_ELEMENTS(rules); i++)
        g_assert_null(allow_rules_parse(rules[i]));
}

int main(int argc, char **argv)
{
    g_test_init(&argc, &argv, nullptr);
    g_test_add_func("/policy/special-addresses-are-not-public",
                    test_special_addresses_are_not_public);
    g_test_add_func("/policy/adjacent-addresses-are-public", test_adjacent_addresses_are_public);
    g_test_add_func("/policy/every-range-and-every-gap", test_every_range_and_every_gap);
    g_test_add_func("/policy/modes", test_network_modes);
    g_test_add_func("/policy/wildcards-match-the-full-name", test_wildcards_match_the_full_name);
    g_test_add_func("/policy/private-address-needs-an-exact-rule",
                    test_private_address_needs_an_exact_rule);
    g_test_add_func("/policy/denied-name-is-not-resolved", test_denied_name_is_not_resolved);
    g_test_add_func("/policy/malformed-rules", test_malformed_rules);
    g_test_add_func("/policy/registry-needs-the-npm-entry", test_registry_needs_the_npm_entry);
    return g_test_run();
}
