/* Two-way synchronization of two real directories, which represent FILES_DIR and its copy. */
#include "fs/sync.h"
#include "fs/walk.h"

#include <fcntl.h>
#include <glib.h>
#include <glib/gstdio.h>
#include <unistd.h>

typedef struct {
    char *path;
    Tracker *tracker;
    ChangeSet *changes;
    SyncSide side;
    uint64_t max_bytes;
} TestDirectory;

typedef struct {
    TestDirectory host, sandbox;
} Fixture;

static void directory_init(TestDirectory *directory, SyncSide side)
{
    directory->path = g_dir_make_tmp("sandpit-changes-XXXXXX", nullptr);
    directory->tracker = tracker_new(directory->path, nullptr);
    directory->changes = change_set_new(directory->tracker, "");
    directory->side = side;
    directory->max_bytes = UINT64_MAX;
}

static void directory_clear(TestDirectory *directory)
{
    change_set_free(directory->changes);
    tracker_free(directory->tracker);
    remove_tree(AT_FDCWD, directory->path);
    g_free(directory->path);
}

static void set_up(Fixture *fixture, const void *)
{
    directory_init(&fixture->host, SIDE_HOST);
    directory_init(&fixture->sandbox, SIDE_SANDBOX);
}

static void tear_down(Fixture *fixture, const void *)
{
    directory_clear(&fixture->host);
    directory_clear(&fixture->sandbox);
}

static GString *capture_script_output(const TestDirectory *directory, const char *script)
{
    g_autofree char *output = nullptr;
    int status;
    g_assert_true(g_spawn_sync(directory->path,
                               (char *[]){"/bin/sh", "-ec", (char *)script, nullptr}, nullptr, 0,
                               nullptr, nullptr, &output, nullptr, &status, nullptr));
    g_assert_cmpint(status, ==, 0);
    return g_string_new(output);
}

static void run_script(const TestDirectory *directory, const char *script)
{
    g_string_free(capture_script_output(directory, script), true);
}

/* Frees `archive`, and requeues the failed paths in `from`. */
static bool apply_archive(TarBuffer archive, const TestDirectory *from, const TestDirectory *to)
{
    Tar *reader = tar_reader_new(tar_buffer_read, &archive, UINT64_MAX);
    TarBuffer failed_paths = sync_apply_changes(
        &(SyncTarget){.local_changes = to->changes, .side = to->side, .max_bytes = to->max_bytes},
        reader);
    change_set_acknowledge(from->changes, failed_paths.bytes ?: "", failed_paths.length);
    bool applied = !tar_get_error(reader, nullptr);
    tar_free(reader);
    g_free(failed_paths.bytes);
    g_free(archive.bytes);
    return applied;
}

static TarBuffer pack_changes(const TestDirectory *from)
{
    TarBuffer archive = {};
    Tar *writer = tar_writer_new(tar_buffer_append, &archive);
    change_set_refresh(from->changes);
    g_assert_true(changes_pack(writer, from->changes) && tar_finish(writer));
    tar_free(writer);
    return archive;
}

static void send_changes(const TestDirectory *from, const TestDirectory *to)
{
    g_assert_true(apply_archive(pack_changes(from), from, to));
}

static void assert_contents(const TestDirectory *directory, const char *expected)
{
    g_autoptr(GString) listing = capture_script_output(
        directory,
        "find . -mindepth 1 | LC_ALL=C sort | while read -r p; do if [ -f \"$p\" ]; then printf "
        "'%s=%s ' \"${p#./}\" \"$(cat \"$p\")\"; else printf '%s ' \"${p#./}\"; fi; done");
    g_assert_cmpstr(g_strchomp(listing->str), ==, expected);
}

/* Asserts that both directories end up as `expected`, with no pending change. */
static void sync_and_compare_trees(Fixture *fixture, const char *expected)
{
    send_changes(&fixture->sandbox, &fixture->host);
    send_changes(&fixture->host, &fixture->sandbox);
    for (const TestDirectory *directory = &fixture->host; directory <= &fixture->sandbox;
         directory++) {
        assert_contents(directory, expected);
        change_set_refresh(directory->changes);
        g_assert_true(change_set_is_empty(directory->changes));
    }
}

static void test_syncs_every_change_kind(Fixture *fixture, const void *)
{
    run_script(&fixture->host, "mkdir -p a/b empty; printf 1 > a/b/x; printf 2 > 'é y'");
    sync_and_compare_trees(fixture, "a a/b a/b/x=1 empty é y=2");
    run_script(&fixture->sandbox, "mv a c; rmdir empty; printf 3 > 'é y'");
    sync_and_compare_trees(fixture, "c c/b c/b/x=1 é y=3");
    run_script(&fixture->sandbox, "printf 4 > c/b/x; rm 'é y'; mkdir 'é y'");
    sync_and_compare_trees(fixture, "c c/b c/b/x=4 é y");
    run_script(&fixture->host, "rm -r c; printf 5 > c");
    sync_and_compare_trees(fixture, "c=5 é y");
}

static void test_write_overrides_deletion(Fixture *fixture, const void *)
{
    run_script(&fixture->host, "mkdir d; printf 1 > d/old; printf 1 > x");
    sync_and_compare_trees(fixture, "d d/old=1 x=1");
    run_script(&fixture->sandbox, "rm -r d x");
    run_script(&fixture->host, "printf 2 > d/new; printf 2 > x");
    sync_and_compare_trees(fixture, "d d/new=2 x=2");
}

/* Like sync_and_compare_trees(), after giving each conflict copy the name NAME.other on the host.
 */
static void sync_and_assert_with_conflicts(Fixture *fixture, const char *expected)
{
    send_changes(&fixture->sandbox, &fixture->host);
    run_script(&fixture->host, "for f in *.conflict-*; do mv $f ${f%.*}.other; done");
    sync_and_compare_trees(fixture, expected);
}

static void test_keeps_conflicting_versions(Fixture *fixture, const void *)
{
    run_script(&fixture->host, "printf host | tee x y z > same; touch -d 2001-01-01 y");
    run_script(&fixture->sandbox, "printf sandbox | tee x > y; mkdir z; printf host > same;"
                                  "touch -d 2001-01-01 x");
    sync_and_assert_with_conflicts(
        fixture, "same=host x=sandbox x.other=host y=sandbox y.other=host z z.other=host");
}

static void test_keeps_open_file(Fixture *fixture, const void *)
{
    run_script(&fixture->host, "printf 1 | tee deleted > replaced");
    sync_and_compare_trees(fixture, "deleted=1 replaced=1");
    int fds[2];
    for (int i = 0; i < 2; i++) {
        g_autofree char *path =
            g_build_filename(fixture->sandbox.path, i ? "deleted" : "replaced", nullptr);
        fds[i] = open(path, O_WRONLY | O_APPEND | O_CLOEXEC);
    }
    run_script(&fixture->host, "rm deleted; printf host > replaced");
    send_changes(&fixture->host, &fixture->sandbox);
    sync_and_assert_with_conflicts(fixture, "deleted=1 replaced=1 replaced.other=host");
    for (int i = 0; i < 2; i++) {
        g_assert_cmpint(write(fds[i], "2", 1), ==, 1);
        close(fds[i]);
    }
    sync_and_compare_trees(fixture, "deleted=12 replaced=12 replaced.other=host");
}

static void test_host_rejects_symlinks(Fixture *fixture, const void *)
{
    run_script(&fixture->sandbox, "ln -s / link; mkfifo fifo");
    send_changes(&fixture->sandbox, &fixture->host);
    assert_contents(&fixture->host, "");

    run_script(&fixture->host, "mkdir real; ln -s real link");
    for (const char *const *name =
             (const char *[]){"created/link/x", "created/../x", "/x", nullptr};
         *name; name++) {
        TarBuffer archive = {};
        Tar *writer = tar_writer_new(tar_buffer_append, &archive);
        g_assert_true(
            tar_add(writer, &(TarEntry){.name = *name, .mode = S_IFREG | 0644, .size = 1}, "x") &&
            tar_finish(writer));
        tar_free(writer);
        g_assert_false(apply_archive(archive, &fixture->sandbox, &fixture->host));
    }
    assert_contents(&fixture->host, "link real");
}

static void test_failed_entry_defers_only_deletions(Fixture *fixture, const void *)
{
    run_script(&fixture->host, "mkdir d; printf 1 > old");
    sync_and_compare_trees(fixture, "d old=1");
    run_script(&fixture->host, "printf 2 > d/unseen; touch -d 2001-01-01 d");
    run_script(&fixture->sandbox, "rmdir d; mv old d; touch d; printf 3 > z");

    TarBuffer archive = pack_changes(&fixture->sandbox);
    g_assert_false(apply_archive(archive, &fixture->sandbox, &fixture->host));
    assert_contents(&fixture->host, "d d/unseen=2 old=1 z=3");
}

static void test_resends_failed_paths(Fixture *fixture, const void *)
{
    fixture->host.max_bytes = 100;
    run_script(&fixture->host, "printf 1 > old");
    sync_and_compare_trees(fixture, "old=1");
    run_script(&fixture->sandbox, "truncate -s 60 a b; printf 2 > c; rm old");
    g_assert_false(
        apply_archive(pack_changes(&fixture->sandbox), &fixture->sandbox, &fixture->host));
    assert_contents(&fixture->host, "a= c=2 old=1");

    run_script(&fixture->sandbox, "rm a; printf 3 > b");
    /* c was applied, so the sandbox must not send it again. */
    run_script(&fixture->host, "rm c");
    sync_and_compare_trees(fixture, "b=3");
}

static void test_allows_shrinking_over_size_limit(Fixture *fixture, const void *)
{
    fixture->host.max_bytes = 2;
    run_script(&fixture->host, "printf 1234 | tee a b > c");
    sync_and_compare_trees(fixture, "a=1234 b=1234 c=1234");
    run_script(&fixture->sandbox, "printf 4321 > a; printf 123 > b; rm c");
    sync_and_compare_trees(fixture, "a=4321 b=123");
}

typedef struct {
    TarBuffer remaining;
    const char *path;
} ChunkedSource;

/* Asserts before each chunk that `path` is absent or complete, as it must be after a crash. */
static ssize_t read_chunk(void *data, const void **bytes)
{
    ChunkedSource *self = data;
    struct stat info;
    g_assert_true(stat(self->path, &info) != 0 || info.st_size == 1000000);
    size_t length = MIN(self->remaining.length, 8192);
    *bytes = self->remaining.bytes;
    self->remaining = (TarBuffer){.bytes = self->remaining.bytes + length,
                                  .length = self->remaining.length - length};
    return (ssize_t)length;
}

static void test_writes_files_atomically(Fixture *fixture, const void *)
{
    const TestDirectory *const sides[] = {&fixture->host, &fixture->sandbox};
    for (int i = 0; i < 2; i++) {
        const TestDirectory *from = sides[i], *to = sides[1 - i];
        run_script(from, "truncate -s 1000000 big");
        g_autofree char *path = g_build_filename(to->path, "big", nullptr);
        TarBuffer archive = pack_changes(from);
        Tar *reader = tar_reader_new(
            read_chunk, &(ChunkedSource){.remaining = archive, .path = path}, UINT64_MAX);
        g_assert_null(sync_apply_changes(&(SyncTarget){.local_changes = to->changes,
                                                       .side = to->side,
                                                       .max_bytes = to->max_bytes},
                                         reader)
                          .bytes);
        g_assert_null(tar_get_error(reader, nullptr));
        tar_free(reader);
        g_free(archive.bytes);
        run_script(to, "rm big");
        send_changes(to, from);
    }
}

/* tests/system/faults/copy.test.js covers a case-insensitive file system. */
static void test_failed_case_rename_keeps_file(Fixture *fixture, const void *)
{
    run_script(&fixture->sandbox, "printf 1 > a; printf 2 > 日本");
    sync_and_compare_trees(fixture, "a=1 日本=2");
    run_script(&fixture->sandbox, "mv a A; mv 日本 中国");
    fixture->host.max_bytes = 0;
    g_assert_false(
        apply_archive(pack_changes(&fixture->sandbox), &fixture->sandbox, &fixture->host));
    assert_contents(&fixture->host, "a=1 日本=2");
    fixture->host.max_bytes = UINT64_MAX;
    sync_and_compare_trees(fixture, "A=1 中国=2");
}

static const TestDirectory *directory_to_modify;
static ChangeSet *concurrent_changes;

/* On its first call, simulates another fiber that uses the tracker while a scan has yielded. */
static void modify_files_during_scan(void)
{
    const TestDirectory *directory = g_steal_pointer(&directory_to_modify);
    if (!directory)
        return;
    run_script(directory, "rm -r d; printf 3 > new");
    concurrent_changes = change_set_new(directory->tracker, "");
}

static void test_full_scan_allows_concurrent_use(Fixture *fixture, const void *)
{
    tracker_disable_inotify(fixture->host.tracker);
    tracker_set_yield_func(fixture->host.tracker, modify_files_during_scan);
    run_script(&fixture->host, "mkdir -p d/e; printf 1 > d/e/x; printf 2 > d/e/y");
    sync_and_compare_trees(fixture, "d d/e d/e/x=1 d/e/y=2");
    directory_to_modify = &fixture->host;
    change_set_free(change_set_new(fixture->host.tracker, ""));
    run_script(&fixture->host, "printf 4 > late");
    sync_and_compare_trees(fixture, "late=4 new=3");
    g_assert_true(change_set_contains(concurrent_changes, "late"));
    change_set_free(concurrent_changes);
}

static void test_recovers_from_inotify_overflow(Fixture *fixture, const void *)
{
    run_script(&fixture->sandbox, "seq 10000 | xargs touch");
    size_t count;
    change_set_refresh(fixture->sandbox.changes);
    change_set_drain(fixture->sandbox.changes, &count);
    g_assert_cmpuint(count, ==, 10000);
}

static void reconcile_entry(const RemoteEntry *remote, void *changes)
{
    change_set_reconcile(changes, remote);
}

/* Recreates the host's tracker and change set, as a new manager would. */
static void reconnect_copy(Fixture *fixture, int64_t sync_ns)
{
    change_set_free(fixture->host.changes);
    tracker_free(fixture->host.tracker);
    fixture->host.tracker = tracker_new(fixture->host.path, nullptr);
    fixture->host.changes = change_set_new_for_copy(fixture->host.tracker, sync_ns);
    change_set_refresh(fixture->sandbox.changes);
    change_set_visit_unchanged(fixture->sandbox.changes, reconcile_entry, fixture->host.changes);
}

static void test_detects_swapped_directories(Fixture *fixture, const void *)
{
    run_script(&fixture->host,
               "mkdir a b c; printf 1 > a/x; printf 2 > b/x; : > c/x; touch -r a/x b/x");
    sync_and_compare_trees(fixture, "a a/x=1 b b/x=2 c c/x=");
    int64_t sync_ns = wait_for_file_time_after(get_real_time());
    run_script(&fixture->host, "mv a swap; mv b a; mv swap b");

    ChangeSet *new_changes = change_set_new_for_copy(fixture->host.tracker, sync_ns);
    change_set_visit_unchanged(fixture->sandbox.changes, reconcile_entry, new_changes);
    g_assert_true(change_set_contains(new_changes, "a/x") &&
                  change_set_contains(new_changes, "b/x"));
    g_assert_false(change_set_contains(new_changes, "c/x"));
    change_set_free(new_changes);

    reconnect_copy(fixture, sync_ns);
    g_assert_false(change_set_contains(fixture->host.changes, "c/x"));
    sync_and_compare_trees(fixture, "a a/x=2 b b/x=1 c c/x=");
}

static void test_detects_change_with_same_size_and_mtime(Fixture *fixture, const void *)
{
    run_script(&fixture->host, "for f in a b c d; do printf 1 > $f; done; touch -d 2002-02-02 *");
    sync_and_compare_trees(fixture, "a=1 b=1 c=1 d=1");
    int64_t sync_ns = wait_for_file_time_after(get_real_time());
    run_script(&fixture->host, "for f in a b c; do printf 2 > $f; done; touch -d 2002-02-02 a b;"
                               "touch -d 2001-01-01 c");
    /* The sandbox resends b and c, as it does if it cannot tell whether the host has them. */
    run_script(&fixture->sandbox,
               "printf 1 > b; printf 1 > c; printf 3 > d; touch -d 2002-02-02 b c d");
    reconnect_copy(fixture, sync_ns);
    sync_and_assert_with_conflicts(fixture, "a=2 b=2 b.other=1 c=2 c.other=1 d=3");
}

static void test_replaces_file_only_if_content_differs(Fixture *fixture, const void *)
{
    static const char setup_script[] =
        "seq 100000 | tee same > other; touch -d 2002-02-02 same other";
    run_script(&fixture->host, setup_script);
    send_changes(&fixture->host, &fixture->sandbox);
    g_autoptr(GString) before = capture_script_output(&fixture->host, "stat -c '%i %z' same");

    run_script(&fixture->sandbox, setup_script);
    run_script(&fixture->sandbox, "sed -i s/^70000$/x0000/ other; touch -r same other");
    send_changes(&fixture->sandbox, &fixture->host);
    g_autoptr(GString) after = capture_script_output(&fixture->host, "stat -c '%i %z' same");
    g_assert_cmpstr(after->str, ==, before->str);
    run_script(&fixture->host, "sed s/^70000$/x0000/ same | cmp - other");
}

static void test_mode_change_keeps_inode(Fixture *fixture, const void *)
{
    run_script(&fixture->host, "printf 1 > a; printf 2 > b; chmod 664 a b");
    sync_and_compare_trees(fixture, "a=1 b=2");
    run_script(&fixture->sandbox, "chmod 744 a");
    sync_and_compare_trees(fixture, "a=1 b=2");
    g_autoptr(GString) before =
        capture_script_output(&fixture->sandbox, "stat -c %i a b; echo 744; echo 755");

    run_script(&fixture->host, "chmod 775 b");
    reconnect_copy(fixture, 0);
    sync_and_compare_trees(fixture, "a=1 b=2");
    g_autoptr(GString) after =
        capture_script_output(&fixture->sandbox, "stat -c %i a b; stat -c %a a b");
    g_assert_cmpstr(after->str, ==, before->str);
}

static void test_detects_entry_becoming_readable(Fixture *fixture, const void *)
{
    run_script(&fixture->sandbox, "mkdir d; printf 1 > d/x; printf 2 > y");
    change_set_refresh(fixture->sandbox.changes);
    run_script(&fixture->sandbox, "chmod 0 d y");
    g_free(pack_changes(&fixture->sandbox).bytes);
    run_script(&fixture->sandbox, "chmod 700 d y");
    sync_and_compare_trees(fixture, "d d/x=1 y=2");
}

static void test_detects_change_in_same_clock_tick(Fixture *fixture, const void *)
{
    run_script(&fixture->sandbox, ": > x");
    g_autofree char *path = g_build_filename(fixture->sandbox.path, "x", nullptr);
    struct stat info;
    g_assert_cmpint(stat(path, &info), ==, 0);
    g_assert_cmpint(wait_for_file_time_after(get_real_time()), >, timespec_to_ns(info.st_ctim));

    ChangeSet *new_changes = change_set_new(fixture->sandbox.tracker, "");
    change_set_add_since(new_changes, info.st_ctim);
    g_assert_true(change_set_contains(new_changes, "x"));
    change_set_free(new_changes);
}

static void test_updates_last_change_time(Fixture *fixture, const void *)
{
    Tracker *tracker = fixture->host.tracker;
    const char *const scripts[] = {": > x", "chmod 600 x", "rm x"};
    for (size_t i = 0; i < G_N_ELEMENTS(scripts); i++) {
        int64_t start_ns = wait_for_file_time_after(get_real_time());
        tracker_refresh(tracker);
        g_assert_cmpint(tracker_get_last_change_ns(tracker), <, start_ns);
        run_script(&fixture->host, scripts[i]);
        tracker_refresh(tracker);
        g_assert_cmpint(tracker_get_last_change_ns(tracker), >=, start_ns);
    }
}

#define ADD_TEST(name) \
    g_test_add("/changes/" #name, Fixture, nullptr, set_up, test_##name, tear_down)

int main(int argc, char **argv)
{
    g_test_init(&argc, &argv, nullptr);
    ADD_TEST(syncs_every_change_kind);
    ADD_TEST(write_overrides_deletion);
    ADD_TEST(keeps_conflicting_versions);
    ADD_TEST(keeps_open_file);
    ADD_TEST(host_rejects_symlinks);
    ADD_TEST(failed_entry_defers_only_deletions);
    ADD_TEST(resends_failed_paths);
    ADD_TEST(allows_shrinking_over_size_limit);
    ADD_TEST(writes_files_atomically);
    ADD_TEST(failed_case_rename_keeps_file);
    ADD_TEST(full_scan_allows_concurrent_use);
    ADD_TEST(recovers_from_inotify_overflow);
    ADD_TEST(detects_swapped_directories);
    ADD_TEST(detects_change_with_same_size_and_mtime);
    ADD_TEST(replaces_file_only_if_content_differs);
    ADD_TEST(mode_change_keeps_inode);
    ADD_TEST(detects_entry_becoming_readable);
    ADD_TEST(detects_change_in_same_clock_tick);
    ADD_TEST(updates_last_change_time);
    return g_test_run();
}
