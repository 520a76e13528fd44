#include "server/admission.h"

#include "base/units.h"
#include "io/quota.h"

constexpr size_t MAX_TOTAL_REQUESTS = 3000;
constexpr size_t MAX_TOTAL_BYTES = 640 * MiB;

bool reservation_add_request(Reservation *reservation, GError **error)
{
    AdmissionUsage *token = reservation->token_usage, *total = reservation->total_usage;
    if (!quota_has_capacity(MAX_TOTAL_REQUESTS, total->request_count, token->request_count))
        return fail(error, ERROR_LIMIT,
                    "this token has %zu requests open, which is its quota; wait for "
                    "some to finish",
                    token->request_count);
    token->request_count++;
    total->request_count++;
    if (reservation->request_count++ == 0) {
        reservation->link.data = reservation;
        g_queue_push_tail_link(&token->reservations, &reservation->link);
    }
    return true;
}

bool reservation_add_bytes(Reservation *reservation, size_t bytes, GError **error)
{
    AdmissionUsage *token = reservation->token_usage, *total = reservation->total_usage;
    token->bytes += bytes;
    total->bytes += bytes;
    reservation->bytes += bytes;
    if (!quota_has_capacity(MAX_TOTAL_BYTES, total->bytes, token->bytes))
        return fail(error, ERROR_LIMIT,
                    "this token's open requests and responses use %zu MiB, which is its share of "
                    "the server; wait for some to finish",
                    token->bytes / MiB);
    return true;
}

void reservation_release(Reservation *reservation)
{
    AdmissionUsage *token = reservation->token_usage, *total = reservation->total_usage;
    if (!token)
        return;
    if (reservation->request_count)
        g_queue_unlink(&token->reservations, &reservation->link);
    token->request_count -= reservation->request_count;
    total->request_count -= reservation->request_count;
    token->bytes -= reservation->bytes;
    total->bytes -= reservation->bytes;
}

void admission_revoke(AdmissionUsage *token_usage)
{
    for (const GList *link = token_usage->reservations.head; link; link = link->next) {
        Reservation *reservation = link->data;
        reservation->was_revoked = true;
        scope_cancel(reservation->scope);
    }
}
