/* Runs every fuzz target on its seeds and on a few hundred deterministic mutations of them. */
#include "lib/target.h"

constexpr unsigned SEED = 1;
constexpr size_t ROUNDS = 40;
constexpr int MUTATIONS_PER_ROUND = 6;

static void mutate_bytes(GString *text, char **words, GRand *random)
{
    gssize offset = g_rand_int_range(random, 0, (gint32)text->len + 1);
    gssize erased_length = g_rand_int_range(random, 0, 3);
    g_string_erase(text, offset, MIN(erased_length, (gssize)text->len - offset));
    if (g_rand_boolean(random))
        g_string_insert_c(text, offset, (char)g_rand_int(random));
    else
        g_string_insert(text, offset,
                        words[g_rand_int_range(random, 0, (gint32)g_strv_length(words))]);
}

static void fiber_fn test_target(const void *data)
{
    const Target *target = data;
    g_autoptr(GRand) random = g_rand_new_with_seed(SEED);
    g_auto(GStrv) words = g_strsplit(target->dictionary, " ", -1);
    size_t seed_count = 0;
    for (; target->seeds[seed_count].length; seed_count++)
        target->check(target->seeds[seed_count]);
    g_assert_cmpuint(seed_count, >, 0);

    for (size_t round = 0; seed_count && round < ROUNDS; round++) {
        const Input *seed = &target->seeds[round % seed_count];
        g_autoptr(GString) text = g_string_new_len(seed->bytes, (gssize)seed->length);
        for (int mutation = 0; mutation < MUTATIONS_PER_ROUND; mutation++) {
            g_autofree char *json =
                target->is_json
                    ? mutate_json(input_from_string(text), (const char *const *)words, random)
                    : nullptr;
            if (json)
                g_string_assign(text, json);
            else
                mutate_bytes(text, words, random);
            target->check(input_from_string(text));
        }
    }
}

static void fiber_fn run_tests(void *status)
{
    *(int *)status = g_test_run();
}

int main(int argc, char **argv)
{
    isolate_environment();
    g_test_init(&argc, &argv, nullptr);
    for (const Target *const *target = targets; *target; target++) {
        g_autofree char *path = g_strconcat("/fuzz/", (*target)->name, nullptr);
        g_test_add_data_func(path, *target, test_target);
    }
    int status = 1;
    fiber_run_main(run_tests, &status);
    return status;
}
