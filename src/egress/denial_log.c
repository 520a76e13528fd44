#include "egress/denial_log.h"

#include "io/fiber.h"

#include <string.h>

constexpr guint MAX_ENTRIES = 64;

typedef struct {
    char *host, *address, *message;
    uint16_t port;
    int64_t time_ms;
} Denial;

static void denial_free(void *data)
{
    Denial *denial = data;
    g_free(denial->host);
    g_free(denial->address);
    g_free(denial->message);
    g_free(denial);
}

void denial_log_clear(DenialLog *log)
{
    g_queue_clear_full(&log->entries, denial_free);
}

void denial_log_add(DenialLog *log, const char *host, const char *address, uint16_t port,
                    const char *message)
{
    if (log->entries.length == MAX_ENTRIES)
        denial_free(g_queue_pop_tail(&log->entries));
    Denial *denial = g_new(Denial, 1);
    *denial = (Denial){.host = g_strdup(host),
                       .address = g_strdup(address),
                       .message = g_strdup(message),
                       .port = port,
                       .time_ms = get_time_ms()};
    g_queue_push_head(&log->entries, denial);
}

/* Whether `text` has `word`, other than as a part of a longer name or number. */
static bool has_word(const char *text, const char *word)
{
    size_t length = strlen(word);
    for (const char *match = text; length && (match = strcasestr(match, word)); match++) {
        bool has_prefix = match > text && (g_ascii_isalnum(match[-1]) || match[-1] == '.');
        if (!has_prefix && !g_ascii_isalnum(match[length]))
            return true;
    }
    return false;
}

static bool is_destination_in_text(const Denial *denial, const char *text)
{
    if (!has_word(text, denial->host) && !(denial->address && has_word(text, denial->address)))
        return false;
    /* A URL omits the default port. */
    if (denial->port == 0 || denial->port == 80 || denial->port == 443)
        return true;
    g_autofree char *port = g_strdup_printf("%u", denial->port);
    return has_word(text, port);
}

const char *denial_log_find(const DenialLog *log, int64_t since_ms, const char *error_text)
{
    for (const GList *link = log->entries.head; link; link = link->next) {
        const Denial *denial = link->data;
        if (denial->time_ms < since_ms)
            break;
        if (!error_text || is_destination_in_text(denial, error_text))
            return denial->message;
    }
    return nullptr;
}
