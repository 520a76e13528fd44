/* A minimal DNS codec: one question, answered with at most one IPv4 address. It does no I/O. */
#pragma once

#include <netinet/in.h>
#include <stddef.h>

constexpr size_t DNS_MAX_NAME = 253;
constexpr size_t DNS_MAX_PACKET = 512;

typedef struct {
    char name[DNS_MAX_NAME + 1]; /* lowercase letters, digits, `-`, `_` and dots */
    bool is_type_a;
    size_t length; /* of the header and the question */
    unsigned char packet[DNS_MAX_PACKET];
} DnsQuery;

[[nodiscard]] bool dns_parse_query(const void *packet, size_t length, DnsQuery *query);

/*
 * Replaces `query->packet` with the response, and returns its length. `address` is nullptr if the
 * name does not exist, or has no record of the requested type.
 */
size_t dns_build_response(DnsQuery *query, bool exists, const struct in_addr *address);
