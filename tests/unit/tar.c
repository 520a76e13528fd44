/* Extraction of archives from GNU tar, the usual source for `sandpit cp -` and packages. */
#include "fs/tar.h"
#include "fs/auto_close.h"
#include "fs/walk.h"

#include <fcntl.h>
#include <glib.h>

typedef struct {
    const char *name;
    const char *setup_script; /* creates x.tar, usually from the directory "in" */
    bool expect_failure;      /* of the extraction into "out" */
    const char *check_script; /* must succeed afterwards; defaults to ASSERT_IDENTICAL */
} TestCase;

#define ASSERT_IDENTICAL "diff -r --no-dereference in out"
#define CREATE_UNUSUAL_NAMES                                                  \
    "cd in; long=$(printf %0150d 0); for n in é \"$(printf 'e\\314\\201')\" " \
    "\"$(printf '\\377')\" 日本$long; do echo $n > $n; ln -s $n s$n; ln $n h$n; done; cd ..; "
#define CREATE_SPARSE_FILES                                                        \
    "truncate -s 1M in/hole in/inside; echo x > in/tail; truncate -s 1M in/tail; " \
    "echo x >> in/inside; truncate -s 2M in/inside; echo y >> in/inside; "

static const TestCase cases[] = {
    {.name = "names-in-gnu",
     .setup_script = CREATE_UNUSUAL_NAMES "tar -C in --format=gnu -cf x.tar ."},
    {.name = "names-in-pax",
     .setup_script = CREATE_UNUSUAL_NAMES "LC_ALL=C.UTF-8 tar -C in --format=pax -cf x.tar ."},
    {.name = "sparse-in-gnu",
     .setup_script = CREATE_SPARSE_FILES "tar -C in --format=gnu -Scf x.tar ."},
    {.name = "sparse-in-pax",
     .setup_script = CREATE_SPARSE_FILES "tar -C in --format=pax -Scf x.tar ."},
    {.name = "sparse-in-old-pax",
     .setup_script = CREATE_SPARSE_FILES "tar -C in --format=pax --sparse-version=0.1 -cf x.tar ."},
    {.name = "attributes",
     .setup_script = "echo 1 > in/a; tar -C in --format=pax --pax-option=comment=all,VENDOR.key:=x "
                     "-cf x.tar ."},
    {.name = "empty", .setup_script = ": > x.tar"},
    {.name = "no-entries", .setup_script = "tar -cf x.tar -T /dev/null"},
    {.name = "hard-link",
     .setup_script = "echo 1 > in/a; ln in/a in/b; echo old > out/b; tar -C in -cf x.tar a b",
     .check_script = ASSERT_IDENTICAL "; test out/a -ef out/b"},
    {.name = "duplicate-names",
     .setup_script = "echo 1 > in/a; ln in/a in/b; tar -C in -cf x.tar a b a b"},
    {.name = "missing-hard-link-target",
     .setup_script = "echo 1 > in/a; ln in/a in/b; echo old > out/b; tar -C in -cf x.tar a b; "
                     "tar --delete -f x.tar a",
     .expect_failure = true,
     .check_script = "test \"$(ls -A out) $(cat out/b)\" = 'b old'"},
    {.name = "truncated-content",
     .setup_script =
         "seq 9999 > in/a; echo old > out/a; tar -C in -cf x.tar a; truncate -s 2048 x.tar",
     .expect_failure = true,
     .check_script = "test \"$(ls -A out) $(cat out/a)\" = 'a old'"},
    {.name = "corrupt-header",
     .setup_script = "echo 1 | tee in/a in/b > in/c; tar -C in -cf x.tar a b c; "
                     "printf X | dd of=x.tar bs=1 seek=1024 conv=notrunc status=none",
     .expect_failure = true,
     .check_script = "test \"$(ls -A out)\" = a"},
    /* libarchive only warns, and returns the truncated name from the ustar header. */
    {.name = "corrupt-long-name",
     .setup_script = "echo 1 > in/$(printf %0150d 0); (cd in; tar --format=pax -cf ../x.tar *); "
                     "printf X | dd of=x.tar bs=1 seek=512 conv=notrunc status=none",
     .expect_failure = true,
     .check_script = "test -z \"$(ls -A out)\""},
};

static void run_script(const char *directory, const char *script)
{
    int status;
    g_assert_true(g_spawn_sync(directory, (char *[]){"/bin/sh", "-ec", (char *)script, nullptr},
                               nullptr, 0, nullptr, nullptr, nullptr, nullptr, &status, nullptr));
    g_assert_cmpint(status, ==, 0);
}

static void test_extraction(const void *data)
{
    const TestCase *test = data;
    g_autofree char *directory = g_dir_make_tmp("sandpit-tar-XXXXXX", nullptr);
    run_script(directory, "mkdir in out");
    run_script(directory, test->setup_script);

    g_autofree char *path = g_build_filename(directory, "x.tar", nullptr);
    g_autofree char *out = g_build_filename(directory, "out", nullptr), *bytes = nullptr;
    size_t length;
    g_assert_true(g_file_get_contents(path, &bytes, &length, nullptr));
    auto_close int out_fd = open(out, O_PATH | O_CLOEXEC);
    Tar *tar =
        tar_reader_new(tar_buffer_read, &(TarBuffer){.bytes = bytes, .length = length}, UINT64_MAX);
    g_assert_cmpint(tar_extract_all(tar, out_fd, EXTRACT_LINKS), ==, !test->expect_failure);
    tar_free(tar);

    run_script(directory, test->check_script ?: ASSERT_IDENTICAL);
    remove_tree(AT_FDCWD, directory);
}

int main(int argc, char **argv)
{
    g_test_init(&argc, &argv, nullptr);
    for (size_t i = 0; i < G_N_ELEMENTS(cases); i++) {
        g_autofree char *path = g_strconcat("/tar/", cases[i].name, nullptr);
        g_test_add_data_func(path, &cases[i], test_extraction);
    }
    return g_test_run();
}
