/* The network mode, allow rules and listen addresses that settings contain. */
#pragma once

#include <glib.h>
#include <stdint.h>

/* Named sandboxes of release 0.1.0 store these values as numbers. */
typedef enum { NETWORK_PUBLIC, NETWORK_ALLOWLIST, NETWORK_NONE, NETWORK_BRIDGE } NetworkMode;

/* The allow list entry that lets sandboxed code use the npm registry. */
#define ALLOW_NPM_ENTRY "npm"

typedef struct {
    char *host;    /* lowercase; may contain `*`; an IPv6 address has no brackets */
    uint16_t port; /* 0 matches any port */
    bool is_npm;   /* ALLOW_NPM_ENTRY, which matches no host */
} AllowRule;

typedef struct {
    char *host; /* nullptr if unset; an IPv6 address has no brackets */
    uint16_t port;
} HostPort;

/*
 * Parses a comma-separated list of host:port entries and ALLOW_NPM_ENTRY into AllowRules. Returns
 * nullptr if any entry is malformed.
 */
GArray *allow_rules_parse(const char *text);

/* Formats `rules` as a list that allow_rules_parse() accepts. */
char *allow_rules_format(const GArray *rules);

/* Parses "HOST:PORT" or "[IPV6]:PORT". The port may be 0. The caller frees `address->host`. */
bool host_port_parse(const char *text, HostPort *address);
