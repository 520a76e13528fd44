/*
 * The recent lookups and connections of a container that the policy denied. The code sees only
 * ENOTFOUND or EACCES, so the diagnosis of its failure takes the reason from here.
 */
#pragma once

#include <glib.h>
#include <stdint.h>

typedef struct {
    GQueue entries; /* the newest is first */
} DenialLog;

void denial_log_clear(DenialLog *log);

/* `address` is the IP address that the code connected to. A lookup has nullptr and port 0. */
void denial_log_add(DenialLog *log, const char *host, const char *address, uint16_t port,
                    const char *message);

/*
 * Returns the message of the newest denial since `since_ms` whose destination appears in
 * `error_text`, or nullptr. An `error_text` of nullptr matches any destination.
 */
const char *denial_log_find(const DenialLog *log, int64_t since_ms, const char *error_text);
