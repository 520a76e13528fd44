/*
 * Invariant: no queued waiter is eligible for a permit. Granting an eligible request immediately
 * therefore preserves the queue order.
 */
#include "io/quota.h"

typedef struct QuotaAccount {
    Quota *quota;
    char *principal_id;
    bool is_token;
    unsigned used;
    GQueue waiters; /* of QuotaWaiter */
    GList link;
} QuotaAccount;

typedef struct {
    bool is_granted;
    WaitQueue granted;
    GList link;
} QuotaWaiter;

static QuotaAccount *find_or_add_account(Quota *quota, const Principal *principal)
{
    for (GList *link = quota->accounts.head; link; link = link->next) {
        if (g_str_equal(((QuotaAccount *)link->data)->principal_id, principal->id))
            return link->data;
    }
    QuotaAccount *account = g_new(QuotaAccount, 1);
    *account = (QuotaAccount){
        .quota = quota,
        .principal_id = g_strdup(principal->id),
        .is_token = principal->name != nullptr,
        .link.data = account,
    };
    g_queue_push_tail_link(&quota->accounts, &account->link);
    return account;
}

static void remove_account_if_unused(QuotaAccount *account)
{
    if (account->used || account->waiters.length)
        return;
    g_queue_unlink(&account->quota->accounts, &account->link);
    g_free(account->principal_id);
    g_free(account);
}

static bool is_eligible(const QuotaAccount *account)
{
    const Quota *quota = account->quota;
    return quota_has_capacity(quota->capacity, quota->used,
                              account->is_token ? account->used : 0) &&
           (!quota->max_per_principal || account->used < quota->max_per_principal);
}

static QuotaAccount *grant_permit(QuotaAccount *account)
{
    Quota *quota = account->quota;
    account->used++;
    quota->used++;
    g_queue_unlink(&quota->accounts, &account->link);
    g_queue_push_tail_link(&quota->accounts, &account->link);
    return account;
}

static QuotaAccount *find_next_account(const Quota *quota)
{
    QuotaAccount *next = nullptr;
    for (GList *link = quota->accounts.head; link; link = link->next) {
        QuotaAccount *account = link->data;
        if (account->waiters.length && is_eligible(account) &&
            (!next || account->used < next->used))
            next = account;
    }
    return next;
}

void quota_release(QuotaPermit *permit)
{
    QuotaAccount *account = permit;
    Quota *quota = account->quota;
    account->used--;
    quota->used--;
    remove_account_if_unused(account);
    for (QuotaAccount *next; quota->waiter_count && (next = find_next_account(quota));
         quota->waiter_count--) {
        QuotaWaiter *waiter = g_queue_pop_head_link(&grant_permit(next)->waiters)->data;
        waiter->is_granted = true;
        waitq_wake(&waiter->granted);
    }
}

QuotaPermit *quota_force_acquire(Quota *quota, const Principal *principal)
{
    return grant_permit(find_or_add_account(quota, principal));
}

QuotaPermit *quota_try_acquire(Quota *quota, const Principal *principal)
{
    QuotaAccount *account = find_or_add_account(quota, principal);
    if (is_eligible(account))
        return grant_permit(account);
    remove_account_if_unused(account);
    return nullptr;
}

QuotaPermit *fiber_fn quota_acquire(Quota *quota, const Principal *principal, Scope *scope,
                                    GError **error)
{
    QuotaAccount *account = find_or_add_account(quota, principal);
    if (is_eligible(account))
        return grant_permit(account);
    if (account->is_token && account->waiters.length == QUOTA_MAX_WAITERS)
        return fail_null(error, ERROR_LIMIT,
                         "the %s queue is full (%u pending requests for this token); retry later",
                         quota->unit_name, QUOTA_MAX_WAITERS);

    QuotaWaiter waiter = {.link.data = &waiter};
    g_queue_push_tail_link(&account->waiters, &waiter.link);
    quota->waiter_count++;
    g_auto(Scope) timeout_scope = {};
    scope_init(&timeout_scope, scope, quota->timeout_ms);
    while (!waiter.is_granted && waitq_wait(&waiter.granted, &timeout_scope, nullptr))
        continue;
    if (waiter.is_granted)
        return account;

    g_queue_unlink(&account->waiters, &waiter.link);
    quota->waiter_count--;
    remove_account_if_unused(account);
    if (scope_check(scope, error))
        error_set(error, ERROR_LIMIT,
                  "no %s became free within %g s (SANDPIT_QUEUE_TIMEOUT); try again later%s%s",
                  quota->unit_name, (double)quota->timeout_ms / 1000,
                  quota->timeout_hint ? ", or " : "", quota->timeout_hint ?: "");
    return nullptr;
}
