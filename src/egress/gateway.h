/*
 * DNS and outbound TCP for one container. The gateway answers each lookup with a virtual IP, and
 * records the host name and the allowed addresses. A connection to the virtual IP goes to one of
 * those addresses.
 */
#pragma once

#include "base/settings.h"
#include "egress/denial_log.h"
#include "egress/dns.h"
#include "egress/policy.h"

typedef struct Gateway Gateway;

/* `principal` must outlive the gateway. The container's `hostname` resolves to its loopback. */
Gateway *gateway_new(const Settings *settings, const Principal *principal, const char *hostname);
void gateway_free(Gateway *gateway);

/*
 * Replaces `query->packet` with the response, and returns its length. Unless `stored_policy` is
 * nullptr, both it and the settings must allow the host.
 */
size_t fiber_fn gateway_answer_query(Gateway *gateway, const NetworkPolicy *stored_policy,
                                     DnsQuery *query, Scope *scope);

/* Serves one connection to the relay port (wire/relay.h). `stored_policy` is as above. */
void fiber_fn gateway_relay_connection(Gateway *gateway, const NetworkPolicy *stored_policy,
                                       Stream *client, Scope *scope);

const DenialLog *gateway_get_denials(const Gateway *gateway);
