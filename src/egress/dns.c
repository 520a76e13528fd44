#include "egress/dns.h"

#include <glib.h>
#include <stdint.h>
#include <string.h>

constexpr size_t HEADER_BYTES = 12;
constexpr size_t MAX_LABEL_BYTES = 63;

enum : uint8_t {
    /* The first flags byte. */
    FLAG_RESPONSE = 0x80,
    FLAG_OPCODE = 0x78,
    FLAG_RECURSION_DESIRED = 0x01,
    /* The second flags byte. */
    FLAG_RECURSION_AVAILABLE = 0x80,
    RCODE_NXDOMAIN = 3,
};

static const unsigned char type_a_class_in[] = {0, 1, 0, 1};

bool dns_parse_query(const void *packet, size_t length, DnsQuery *query)
{
    const unsigned char *bytes = packet;
    if (length <= HEADER_BYTES || bytes[2] & (FLAG_RESPONSE | FLAG_OPCODE) || bytes[4] != 0 ||
        bytes[5] != 1)
        return false;

    size_t offset = HEADER_BYTES, name_length = 0;
    for (size_t label_length; (label_length = bytes[offset++]) != 0;) {
        if (label_length > MAX_LABEL_BYTES || offset + label_length >= length ||
            name_length + label_length > DNS_MAX_NAME)
            return false;
        for (; label_length > 0; label_length--, offset++) {
            if (!g_ascii_isalnum(bytes[offset]) && bytes[offset] != '-' && bytes[offset] != '_')
                return false;
            query->name[name_length++] = g_ascii_tolower((char)bytes[offset]);
        }
        query->name[name_length++] = '.';
    }
    query->length = offset + sizeof type_a_class_in;
    if (name_length == 0 || query->length > length)
        return false;

    query->name[name_length - 1] = '\0';
    query->is_type_a = memcmp(bytes + offset, type_a_class_in, sizeof type_a_class_in) == 0;
    memcpy(query->packet, bytes, query->length);
    return true;
}

size_t dns_build_response(DnsQuery *query, bool exists, const struct in_addr *address)
{
    unsigned char *packet = query->packet;
    packet[2] = FLAG_RESPONSE | (packet[2] & FLAG_RECURSION_DESIRED);
    packet[3] = FLAG_RECURSION_AVAILABLE | (exists ? 0 : RCODE_NXDOMAIN);
    memset(packet + 6, 0, HEADER_BYTES - 6);
    if (!address)
        return query->length;

    /* A pointer to the question's name, type A, class IN, TTL 0, and 4 bytes of data. */
    static const unsigned char record[] = {0xc0, HEADER_BYTES, 0, 1, 0, 1, 0, 0, 0, 0, 0, 4};
    packet[7] = 1;
    memcpy(packet + query->length, record, sizeof record);
    memcpy(packet + query->length + sizeof record, address, sizeof *address);
    return query->length + sizeof record + sizeof *address;
}
