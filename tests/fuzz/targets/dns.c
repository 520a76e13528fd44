/* An accepted query parses to exactly its name, and every response to it is well-formed. */
#include "../lib/target.h"

#include "egress/dns.h"

constexpr size_t HEADER_BYTES = 12;
constexpr size_t RECORD_BYTES = 16;

static void check_question(const DnsQuery *query, Input input)
{
    g_assert_cmpuint(strlen(query->name), <=, DNS_MAX_NAME);
    g_assert_cmpuint(strspn(query->name, G_CSET_a_2_z G_CSET_DIGITS "-_."), ==,
                     strlen(query->name));
    g_assert_cmpuint(query->length, <=, input.length);
    g_assert_cmpuint(query->length, ==, HEADER_BYTES + strlen(query->name) + 2 + 4);

    input_read_bytes(&input, HEADER_BYTES);
    g_auto(GStrv) labels = g_strsplit(query->name, ".", -1);
    for (char **label = labels; *label; label++) {
        size_t length = input_read_byte(&input);
        g_assert_true(length > 0 && length < 64 && length == strlen(*label));
        g_assert_cmpint(g_ascii_strncasecmp(input_read_bytes(&input, length).bytes, *label, length),
                        ==, 0);
    }
    g_assert_cmpuint(input_read_byte(&input), ==, 0);
    g_assert_true(query->is_type_a == (memcmp(input.bytes, "\0\1\0\1", 4) == 0));
}

static void check_response(DnsQuery query, Input input, bool exists, const struct in_addr *address)
{
    size_t length = dns_build_response(&query, exists, address);
    const char counts[] = {0, 1, 0, address != nullptr, 0, 0, 0, 0};
    g_assert_cmpuint(length, ==, query.length + (address ? RECORD_BYTES : 0));
    g_assert_cmpuint(length, <=, DNS_MAX_PACKET);
    g_assert_cmpmem(query.packet, 2, input.bytes, 2);
    g_assert_cmpuint(query.packet[3] & 15, ==, exists ? 0 : 3);
    g_assert_cmpmem(query.packet + 4, sizeof counts, counts, sizeof counts);
    g_assert_true(memcmp(query.packet + HEADER_BYTES, input.bytes + HEADER_BYTES,
                         query.length - HEADER_BYTES) == 0);
    g_assert_true(!address || memcmp(query.packet + length - 4, address, 4) == 0);

    /* A response must not parse as a query, or two resolvers could loop. */
    g_assert_false(dns_parse_query(query.packet, length, &(DnsQuery){}));
}

static void check_input(Input input)
{
    g_autofree DnsQuery *query = g_new(DnsQuery, 1);
    if (!dns_parse_query(input.bytes, input.length, query))
        return;
    check_question(query, input);
    check_response(*query, input, false, nullptr);
    check_response(*query, input, true, nullptr);
    check_response(*query, input, true, &(struct in_addr){.s_addr = 0x01020304});
}

#define HEADER "id\1\0\0\1\0\0\0\0\0\0"
#define LONG_LABEL "\77the-longest-label-that-there-can-be-has-sixty-three-characters_"

static const Input seeds[] = {
    INPUT(HEADER "\7Example\4test\0\0\1\0\1"),
    INPUT(HEADER "\1a\0\0\34\0\1\0\0\51\20\0\0\0\0\0\0\0"),
    INPUT(HEADER "\1a\xc0\14\0\1\0\1"),
    INPUT(HEADER LONG_LABEL LONG_LABEL LONG_LABEL
          "\75and-with-sixty-one-more-the-name-is-as-long-as-any-name-can-b\0\0\1\0\1"),
    {},
};

const Target target_dns = {
    .name = "dns",
    .sources = "egress/dns",
    .check = check_input,
    .seeds = seeds,
    .dictionary = LONG_LABEL " \1a \xc0\14",
};
