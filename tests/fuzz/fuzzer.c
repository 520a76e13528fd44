/*
 * Runs one target under libFuzzer. The driver runs in a fiber, so that the target can yield.
 *
 * usage: fuzzer                        lists each target and its sources
 *        fuzzer TARGET DIR             writes the seeds to DIR/corpus, and DIR/dictionary
 *        fuzzer TARGET -FLAG... PATH   passes the remaining arguments to libFuzzer
 */
#include "lib/target.h"

#include <stdio.h>

int LLVMFuzzerRunDriver(int *argc, char ***argv, int (*callback)(const uint8_t *, size_t));
size_t LLVMFuzzerMutate(uint8_t *bytes, size_t length, size_t max_length);
size_t LLVMFuzzerCustomMutator(uint8_t *bytes, size_t length, size_t max_length, unsigned seed);

static const Target *target;
static char **words;

size_t LLVMFuzzerCustomMutator(uint8_t *bytes, size_t length, size_t max_length, unsigned seed)
{
    if (target->is_json && seed % 4) {
        g_autoptr(GRand) random = g_rand_new_with_seed(seed);
        g_autofree char *text = mutate_json((Input){.bytes = (char *)bytes, .length = length},
                                            (const char *const *)words, random);
        if (text && strlen(text) < max_length)
            return g_strlcpy((char *)bytes, text, max_length);
    }
    return LLVMFuzzerMutate(bytes, length, max_length);
}

static int fiber_fn check_input(const uint8_t *bytes, size_t length)
{
    target->check((Input){.bytes = (const char *)bytes, .length = length});
    return 0;
}

static void fiber_fn run_fuzzer(void *data)
{
    char **argv = data;
    isolate_environment();
    g_log_set_always_fatal(G_LOG_LEVEL_CRITICAL | G_LOG_LEVEL_WARNING);
    LLVMFuzzerRunDriver(&(int){(int)g_strv_length(argv)}, &argv, check_input);
}

static void write_seeds(const char *directory)
{
    for (const Input *seed = target->seeds; seed->length; seed++) {
        g_autofree char *path =
            g_strdup_printf("%s/corpus/seed-%td", directory, seed - target->seeds);
        g_assert_true(g_file_set_contents(path, seed->bytes, (gssize)seed->length, nullptr));
    }
    g_autoptr(GString) dictionary = g_string_new(nullptr);
    for (char **word = words; *word; word++) {
        g_string_append_c(dictionary, '"');
        for (const char *position = *word; *position; position++)
            g_string_append_printf(dictionary, "\\x%02x", (uint8_t)*position);
        g_string_append(dictionary, "\"\n");
    }
    g_autofree char *path = g_build_filename(directory, "dictionary", nullptr);
    g_assert_true(g_file_set_contents(path, dictionary->str, -1, nullptr));
}

int main(int argc, char **argv)
{
    for (const Target *const *candidate = targets; *candidate; candidate++) {
        if (argc == 1)
            printf("%s %s\n", (*candidate)->name, (*candidate)->sources);
        else if (g_str_equal(argv[1], (*candidate)->name))
            target = *candidate;
    }
    if (!target || argc < 3)
        return argc != 1;

    words = g_strsplit(target->dictionary, " ", -1);
    if (argv[2][0] == '-')
        fiber_run_main(run_fuzzer, argv + 1);
    else
        write_seeds(argv[2]);
    return 0;
}
