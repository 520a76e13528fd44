/*
 * Limits the requests and message bytes that a server holds at once. Tokens share both by
 * quota_has_capacity(). Unlike a Quota permit, a reservation never waits and can be revoked.
 */
#pragma once

#include "io/scope.h"

typedef struct {
    size_t request_count, bytes;
    GQueue reservations; /* used only in a token's usage */
} AdmissionUsage;

/* Cancels the scope of every reservation in `token_usage`. */
void admission_revoke(AdmissionUsage *token_usage);

/* The resources of one HTTP request. */
typedef struct {
    /* Set by the caller. */
    AdmissionUsage *token_usage, *total_usage;
    Scope *scope;

    size_t request_count, bytes;
    bool was_revoked;
    GList link;
} Reservation;

/* Each fails with ERROR_LIMIT if the token exceeds its share. `bytes` stays reserved even then. */
bool reservation_add_request(Reservation *reservation, GError **error);
bool reservation_add_bytes(Reservation *reservation, size_t bytes, GError **error);

/* Also accepts a zeroed `reservation`. */
void reservation_release(Reservation *reservation);
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(Reservation, reservation_release)
