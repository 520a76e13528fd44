/*
 * A countable resource that principals share, such as containers, workers or connections.
 *
 * A token can acquire another permit only while it holds fewer than are free. One token alone
 * therefore gets half, n busy tokens converge on 1/(n+1) each, and the rest stays available for new
 * tokens. A released permit goes to the waiting principal that holds the fewest, round-robin among
 * equals. The local user is exempt from this rule, and can acquire every permit.
 */
#pragma once

#include "base/principal.h"
#include "io/scope.h"

constexpr unsigned QUOTA_MAX_WAITERS = 512; /* per token */

/* The sharing rule: whether a token that holds `own` of the `used` permits can acquire another. */
static inline bool quota_has_capacity(size_t capacity, size_t used, size_t own)
{
    return used + own < capacity;
}

/* Needs no cleanup. */
typedef struct {
    unsigned capacity;
    unsigned max_per_principal; /* 0 for no additional limit */
    int64_t timeout_ms;         /* for quota_acquire() */
    const char *unit_name;      /* for error messages, such as "container" */
    const char *timeout_hint;   /* advice that is appended to the timeout error; or nullptr */

    /* Read-only. */
    unsigned used, waiter_count;
    GQueue accounts; /* of principals that hold or wait for permits; least recently served first */
} Quota;

/* A permit points to its principal's account. Release it once for each acquisition. */
typedef struct QuotaAccount QuotaPermit;

/* A full wait queue, or the expiry of `quota->timeout_ms`, is ERROR_LIMIT. */
QuotaPermit *fiber_fn quota_acquire(Quota *quota, const Principal *principal, Scope *scope,
                                    GError **error);

/* Returns nullptr instead of waiting. */
QuotaPermit *quota_try_acquire(Quota *quota, const Principal *principal);

/* Accounts for a resource that is already in use, even if that exceeds the capacity. */
QuotaPermit *quota_force_acquire(Quota *quota, const Principal *principal);

void quota_release(QuotaPermit *permit);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(QuotaPermit, quota_release)
