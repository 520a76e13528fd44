/* The quota's sharing rule and its wait queues. */
#include "io/quota.h"

#include <string.h>

static const Principal local = {.id = "local"};
static const Principal a = {.id = "a", .name = "a"}, b = {.id = "b", .name = "b"},
                       c = {.id = "c", .name = "c"};

static Quota make_quota(unsigned capacity)
{
    return (Quota){.capacity = capacity,
                   .timeout_ms = NO_TIMEOUT,
                   .unit_name = "slot",
                   .timeout_hint = "raise the limit"};
}

static GPtrArray *acquire_all_permits(Quota *quota, const Principal *principal)
{
    GPtrArray *permits = g_ptr_array_new_with_free_func((GDestroyNotify)quota_release);
    for (QuotaPermit *permit; (permit = quota_try_acquire(quota, principal));)
        g_ptr_array_add(permits, permit);
    return permits;
}

static void test_token_gets_half_of_the_free_permits()
{
    Quota quota = make_quota(16);
    g_autoptr(GPtrArray) all = acquire_all_permits(&quota, &local);
    g_assert_cmpuint(all->len, ==, 16);
    g_ptr_array_set_size(all, 0);
    g_assert_cmpuint(quota.accounts.length, ==, 0);

    g_autoptr(GPtrArray) first = acquire_all_permits(&quota, &a);
    g_autoptr(GPtrArray) second = acquire_all_permits(&quota, &b);
    quota.max_per_principal = 1;
    g_autoptr(GPtrArray) third = acquire_all_permits(&quota, &c);
    g_assert_cmpuint(first->len, ==, 8);
    g_assert_cmpuint(second->len, ==, 4);
    g_assert_cmpuint(third->len, ==, 1);
}

static void test_forced_permits_count_against_capacity()
{
    Quota quota = make_quota(1);
    g_autoptr(QuotaPermit) kept = quota_force_acquire(&quota, &a);
    QuotaPermit *extra = quota_force_acquire(&quota, &a);
    g_assert_null(quota_try_acquire(&quota, &local));
    quota_release(extra);
    g_assert_null(quota_try_acquire(&quota, &local));
}

/* Records the order in which requests are granted, and the first error. */
typedef struct {
    Quota quota;
    FiberGroup group;
    GString *grant_order;
    unsigned rejected_count;
    GError *first_error;
} Fixture;

typedef struct {
    Fixture *fixture;
    const Principal *principal;
} PermitRequest;

static void fiber_fn request_permit(void *data)
{
    g_autofree PermitRequest *request = data;
    Fixture *fixture = request->fixture;
    g_autoptr(QuotaPermit) permit =
        quota_acquire(&fixture->quota, request->principal, &fixture->group.scope,
                      fixture->first_error ? nullptr : &fixture->first_error);
    fixture->rejected_count += !permit;
    if (permit)
        g_string_append_c(fixture->grant_order, *request->principal->id);
}

static void fiber_fn enqueue_requests(Fixture *fixture, const Principal *principal, unsigned count)
{
    unsigned expected = fixture->quota.waiter_count + fixture->rejected_count + count;
    while (count-- > 0)
        fiber_group_spawn(&fixture->group, request_permit,
                          g_memdup2(&(PermitRequest){.fixture = fixture, .principal = principal},
                                    sizeof(PermitRequest)));
    while (fixture->quota.waiter_count + fixture->rejected_count < expected)
        fiber_yield();
}

static void fiber_fn fixture_clear(Fixture *fixture)
{
    fiber_group_clear(&fixture->group);
    g_assert_cmpuint(
        fixture->quota.used + fixture->quota.waiter_count + fixture->quota.accounts.length, ==, 0);
    g_string_free(fixture->grant_order, true);
    g_clear_error(&fixture->first_error);
}
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(Fixture, fixture_clear)

static void fiber_fn test_grants_are_round_robin()
{
    g_auto(Fixture) fixture = {.quota = make_quota(1), .grant_order = g_string_new(nullptr)};
    fiber_group_init(&fixture.group, nullptr);
    QuotaPermit *blocker = quota_try_acquire(&fixture.quota, &local);
    enqueue_requests(&fixture, &a, 4);
    enqueue_requests(&fixture, &b, 2);
    enqueue_requests(&fixture, &c, 1);
    quota_release(blocker);
    fiber_group_wait(&fixture.group);
    g_assert_cmpstr(fixture.grant_order->str, ==, "abcabaa");
}

static void fiber_fn test_full_queue_rejects_only_its_token()
{
    g_auto(Fixture) fixture = {.quota = make_quota(1), .grant_order = g_string_new(nullptr)};
    fiber_group_init(&fixture.group, nullptr);
    QuotaPermit *blocker = quota_try_acquire(&fixture.quota, &c);
    enqueue_requests(&fixture, &a, QUOTA_MAX_WAITERS + 3);
    enqueue_requests(&fixture, &b, 1);
    g_assert_cmpuint(fixture.rejected_count, ==, 3);
    g_assert_error(fixture.first_error, SANDPIT_ERROR, ERROR_LIMIT);
    quota_release(blocker);
    fiber_group_wait(&fixture.group);
    g_assert_cmpuint(fixture.grant_order->len, ==, QUOTA_MAX_WAITERS + 1);
    g_assert_true(g_str_has_prefix(fixture.grant_order->str, "aba"));
}

static void fiber_fn test_wait_ends_on_cancellation_or_timeout()
{
    g_auto(Fixture) fixture = {.quota = make_quota(1), .grant_order = g_string_new(nullptr)};
    fiber_group_init(&fixture.group, nullptr);
    g_autoptr(QuotaPermit) blocker = quota_try_acquire(&fixture.quota, &c);
    enqueue_requests(&fixture, &a, 1);
    scope_cancel(&fixture.group.scope);
    fiber_group_wait(&fixture.group);
    g_assert_error(fixture.first_error, SANDPIT_ERROR, ERROR_CANCELLED);

    g_autoptr(GError) error = nullptr;
    fixture.quota.timeout_ms = 1;
    g_assert_null(quota_acquire(&fixture.quota, &b, nullptr, &error));
    g_assert_error(error, SANDPIT_ERROR, ERROR_LIMIT);
    g_assert_nonnull(strstr(error->message, "no slot became free within 0.001 s"));
}

static void fiber_fn run_tests(void *status)
{
    *(int *)status = g_test_run();
}

int main(int argc, char **argv)
{
    g_test_init(&argc, &argv, nullptr);
    g_test_add_func("/quota/token-gets-half-of-the-free-permits",
                    test_token_gets_half_of_the_free_permits);
    g_test_add_func("/quota/forced-permits-count-against-capacity",
                    test_forced_permits_count_against_capacity);
    g_test_add_func("/quota/grants-are-round-robin", test_grants_are_round_robin);
    g_test_add_func("/quota/full-queue-rejects-only-its-token",
                    test_full_queue_rejects_only_its_token);
    g_test_add_func("/quota/wait-ends-on-cancellation-or-timeout",
                    test_wait_ends_on_cancellation_or_timeout);
    int status = 1;
    fiber_run_main(run_tests, &status);
    return status;
}
