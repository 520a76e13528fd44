/*
 * Extracts a tar whose entry names and link targets attempt path traversal. Nothing outside the
 * destination may change, and a file that is reported as extracted must exist.
 *
 * Paths consist of a few fixed components, so that even a successful traversal stays within HOME.
 */
#include "../lib/target.h"

#include "fs/auto_close.h"
#include "fs/tar.h"
#include "fs/walk.h"

#include <fcntl.h>
#include <stdlib.h>
#include <unistd.h>

constexpr int MAX_ENTRIES = 8;
constexpr int MAX_COMPONENTS = 4;

/* Reads a component count, then one letter each. A leading "/" stands for `parent_path`. */
static char *generate_path(Input *input, const char *parent_path)
{
    static const char letters[] = "ab^._", *const components[] = {"a", "b", "..", ".", ""};
    GString *path = g_string_new(nullptr);
    for (int count = (input_read_byte(input) + MAX_COMPONENTS - 1) % MAX_COMPONENTS + 1; count > 0;
         count--) {
        uint8_t letter = input_read_byte(input);
        const char *match = letter ? strchr(letters, letter) : nullptr;
        const char *component = match ? components[match - letters] : components[letter % 2];
        g_string_append(path, path->len ? "/" : "");
        g_string_append(path,
                        !path->len && (letter == '/' || !*component) ? parent_path : component);
    }
    return g_string_free(path, false);
}

static TarBuffer generate_archive(Input input, const char *parent_path)
{
    TarBuffer bytes = {};
    Tar *tar = tar_writer_new(tar_buffer_append, &bytes);
    for (int i = 0; i < MAX_ENTRIES && input.length; i++) {
        uint8_t kind = input_read_byte(&input);
        g_autofree char *name = generate_path(&input, parent_path);
        g_autofree char *link_target =
            kind == 'l' || kind == 'h' ? generate_path(&input, parent_path) : nullptr;
        mode_t type = kind == 'l'   ? S_IFLNK
                      : kind == 'd' ? S_IFDIR
                      : kind == 'p' ? S_IFIFO
                                    : S_IFREG;
        const TarEntry entry = {.name = name,
                                .mode = type | 06777,
                                .size = type == S_IFREG && !link_target ? strlen("new") : 0,
                                .symlink_target = kind == 'l' ? link_target : nullptr,
                                .hardlink_target = kind == 'h' ? link_target : nullptr};
        g_assert_true(tar_add(tar, &entry, "new"));
    }
    g_assert_true(tar_finish(tar));
    tar_free(tar);
    return bytes;
}

/* Appends the path, mode, link count and size of each entry under `directory`, except "inside". */
static void append_tree_listing(GString *out, const char *directory)
{
    g_autoptr(GDir) listing = g_dir_open(directory, 0, nullptr);
    for (const char *name; listing && (name = g_dir_read_name(listing));) {
        g_autofree char *path = g_build_filename(directory, name, nullptr);
        struct stat status;
        g_assert_no_errno(lstat(path, &status));
        if (g_str_equal(name, "inside"))
            continue;
        g_string_append_printf(out, "%s %o %ju %jd\n", path, status.st_mode,
                               (uintmax_t)status.st_nlink, (intmax_t)status.st_size);
        if (S_ISDIR(status.st_mode))
            append_tree_listing(out, path);
    }
}

static void check_last_entry(TarBuffer bytes, int directory_fd)
{
    Tar *tar = tar_reader_new(tar_buffer_read, &bytes, UINT64_MAX);
    g_autofree char *last_file = nullptr;
    for (TarEntry entry; tar_read_header(tar, &entry);) {
        g_free(last_file);
        last_file =
            S_ISREG(entry.mode) && entry.size && *entry.name ? g_strdup(entry.name) : nullptr;
    }
    tar_free(tar);
    struct stat status;
    if (!last_file)
        return;
    g_assert_no_errno(fstatat(directory_fd, last_file, &status, AT_SYMLINK_NOFOLLOW));
    g_assert_true(S_ISREG(status.st_mode) && status.st_size == 3 && !(status.st_mode & 06000));
}

static void check_extraction(Input input)
{
    g_autofree char *root_path = g_build_filename(g_get_home_dir(), "paths", nullptr);
    g_autofree char *parent_path = g_build_filename(root_path, "1", "2", "3", nullptr);
    g_autofree char *directory = g_build_filename(parent_path, "a", nullptr);
    g_autofree char *canary = g_build_filename(directory, "b", nullptr);
    g_autofree char *destination = g_build_filename(parent_path, "inside", nullptr);
    if (!g_file_test(canary, G_FILE_TEST_EXISTS)) {
        g_assert_no_errno(g_mkdir_with_parents(directory, 0700));
        g_assert_true(g_file_set_contents(canary, "canary", -1, nullptr));
    }
    g_assert_no_errno(mkdir(destination, 0700));
    g_autoptr(GString) before = g_string_new(nullptr), after = g_string_new(nullptr);
    append_tree_listing(before, root_path);

    int flags = input_read_byte(&input) & (EXTRACT_LINKS | EXTRACT_SAFE_MODES);
    TarBuffer bytes = generate_archive(input, parent_path), rest = bytes;
    auto_close int directory_fd = open(destination, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    Tar *tar = tar_reader_new(tar_buffer_read, &rest, UINT64_MAX);
    if (tar_extract_all(tar, directory_fd, flags))
        check_last_entry(bytes, directory_fd);
    tar_free(tar);
    free(bytes.bytes);

    append_tree_listing(after, root_path);
    g_assert_cmpstr(before->str, ==, after->str);
    g_assert_true(remove_tree(AT_FDCWD, destination));
}

/* clang-format off */
static const Input seeds[] = {
    INPUT("1" "d1a" "f2ab" "h1b2ab" "f1b"),
    INPUT("1" "f3^ab"),
    INPUT("1" "f3/ab"),
    INPUT("1" "l1a2^a" "f2ab"),
    INPUT("3" "l1a3/ab" "f1a"),
    INPUT("1" "h1a3^ab" "f1a"),
    INPUT("1" "l1a2/a" "h1b2ab"),
    INPUT("1" "d1a" "d2aa" "l2ab1^" "f4ab^b"),
    INPUT("2" "p1a" "f3.bb" "f3b_a"),
    {},
};
/* clang-format on */

const Target target_paths = {
    .name = "paths",
    .sources = "fs/safe_path fs/tar_read",
    .check = check_extraction,
    .seeds = seeds,
    .dictionary = "f1a f2ab d1a d1b l1a2^a l1b1. l1a2/a h1b1a ^ /",
};
