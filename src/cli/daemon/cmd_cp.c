#include "cli/commands.h"

#include "agent_client/requests.h"
#include "cli/daemon/client_connection.h"
#include "fs/auto_close.h"

#include <fcntl.h>
#include <string.h>

typedef enum { PATH_MISSING, PATH_FILE, PATH_DIRECTORY } PathKind;

typedef struct {
    ClientConnection *client;
    AgentClient agent;
    AgentExchange exchange;
    const char *source_operand, *destination_operand;
    char *source;     /* an absolute path, on the host or in the sandbox */
    char *directory;  /* the directory that receives the copy */
    char *name;       /* the copy's name in `directory`; "" to copy only a directory's content */
    int directory_fd; /* of `directory`, when copying to the host */
    uint64_t copied_bytes, total_bytes;
} Copy;

static void copy_clear(Copy *copy)
{
    exchange_clear(&copy->exchange);
    agent_client_clear(&copy->agent);
    g_free(copy->source);
    g_free(copy->directory);
    g_free(copy->name);
    close_fd(&copy->directory_fd);
}
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(Copy, copy_clear)

/* Returns the colon of ID:PATH, or nullptr. A colon after a slash belongs to a host path. */
static const char *find_id_separator(const char *operand)
{
    const char *delimiter = operand + strcspn(operand, ":/");
    return *delimiter == ':' && delimiter != operand && *operand != '.' ? delimiter : nullptr;
}

static char *resolve_sandbox_path(const char *operand)
{
    const char *path = find_id_separator(operand) + 1;
    return g_path_is_absolute(path) ? g_strdup(path) : g_strconcat(WORKSPACE "/", path, nullptr);
}

static PathKind stat_host_path(const char *path)
{
    struct stat info;
    return g_file_test(path, G_FILE_TEST_IS_DIR) ? PATH_DIRECTORY
           : lstat(path, &info) == 0             ? PATH_FILE
                                                 : PATH_MISSING;
}

/* Rejects a device, a pipe or a link such as /dev/stdout, which tar would replace or skip. */
static bool check_file_type(const char *path, const char *operand, bool allows_symlink,
                            GError **error)
{
    struct stat info;
    if (stat_host_path(path) != PATH_FILE || lstat(path, &info) != 0)
        return true;
    if (S_ISREG(info.st_mode) || (allows_symlink && S_ISLNK(info.st_mode)))
        return true;
    return fail(error, ERROR_INVALID,
                "%s is not a regular file or directory; for a stream, use `sandpit exec ID -- cat`",
                operand);
}

static bool fiber_fn stat_sandbox_path(Copy *copy, const char *path, PathKind *kind, GError **error)
{
    g_autoptr(GError) cause = nullptr;
    PathInfo info;
    *kind = PATH_MISSING;
    if (agent_stat_path(&copy->agent, path, &info, &copy->client->scope, &cause))
        *kind = S_ISDIR(info.mode) ? PATH_DIRECTORY : PATH_FILE;
    else if (error_is(cause, ERROR_LOST))
        return fail_with(error, &cause);
    return true;
}

/* Sets `copy->directory` and `copy->name` by the rules of `docker cp`. */
static bool resolve_destination(Copy *copy, PathKind source_kind, const char *destination,
                                PathKind destination_kind, GError **error)
{
    if (source_kind == PATH_MISSING)
        return fail(error, ERROR_INVALID, "cannot copy %s: no such file or directory",
                    copy->source_operand);
    if (source_kind == PATH_DIRECTORY && destination_kind == PATH_FILE)
        return fail(error, ERROR_INVALID, "cannot copy a directory over the file %s",
                    copy->destination_operand);
    if (source_kind == PATH_FILE && destination_kind != PATH_DIRECTORY &&
        g_str_has_suffix(destination, "/"))
        return fail(error, ERROR_INVALID,
                    "%s is not a directory; create it first, or omit the trailing slash",
                    copy->destination_operand);

    bool is_into_directory = destination_kind == PATH_DIRECTORY;
    g_autofree char *canonical =
        g_canonicalize_filename(is_into_directory ? copy->source : destination, "/");
    bool is_content_only =
        is_into_directory && (g_str_has_suffix(copy->source, "/.") || g_str_equal(canonical, "/"));
    copy->directory = is_into_directory ? g_strdup(destination) : g_path_get_dirname(canonical);
    copy->name = is_content_only ? g_strdup("") : g_path_get_basename(canonical);
    return true;
}

static void show_progress(AgentExchange *exchange, size_t length)
{
    Copy *copy = container_of(exchange, Copy, exchange);
    copy->copied_bytes += length;
    progress_report(&copy->client->progress, "Copying", copy->copied_bytes, copy->total_bytes);
}

static void fiber_fn write_archive(Tar *tar, void *data)
{
    const Copy *copy = data;
    tar_add_tree(tar, AT_FDCWD, copy->source, copy->name, nullptr, nullptr);
}

static bool fiber_fn forward_stdin_archive(Copy *copy, GError **error)
{
    ClientConnection *client = copy->client;
    if (!client_request_stdin(client, STDIN_FOR_PROCESS, error))
        return false;
    for (;;) {
        const Frame *record = records_receive(client->records, &client->scope, error);
        if (!record)
            return false;
        if (record->length == 0 ||
            !exchange_write(&copy->exchange, record->payload, record->length))
            break;
    }
    exchange_end_body(&copy->exchange);
    return exchange_finish(&copy->exchange, error);
}

static bool fiber_fn copy_to_sandbox(Copy *copy, GError **error)
{
    g_autofree char *destination = resolve_sandbox_path(copy->destination_operand);
    bool from_stdin = g_str_equal(copy->source_operand, "-");
    copy->source = client_resolve_path(copy->client, copy->source_operand);
    if (!from_stdin) {
        PathKind destination_kind;
        if (!check_file_type(copy->source, copy->source_operand, true, error))
            return false;
        if (!stat_sandbox_path(copy, destination, &destination_kind, error))
            return false;
        if (!resolve_destination(copy, stat_host_path(copy->source), destination, destination_kind,
                                 error))
            return false;
    }
    struct stat info;
    if (lstat(copy->source, &info) == 0 && S_ISREG(info.st_mode))
        copy->total_bytes = (uint64_t)info.st_size;

    AgentExchange *exchange = &copy->exchange;
    agent_begin_unpack(exchange, &copy->agent, from_stdin ? destination : copy->directory,
                       UNPACK_ARCHIVE_MODES, &copy->client->scope);
    exchange->on_bytes = show_progress;
    return from_stdin ? forward_stdin_archive(copy, error)
                      : exchange_send_tar(exchange, write_archive, copy, error);
}

/* Whether `target`, for a link at `path`, stays below the first `root_depth` components of `path`.
 */
static bool is_link_contained(const char *path, const char *target, int root_depth)
{
    int depth = -root_depth;
    for (; *path; path++)
        depth += *path == '/';
    g_auto(GStrv) components = g_strsplit(target, "/", -1);
    char **component = components;
    for (; *component && (g_str_equal(*component, "..") || g_str_equal(*component, "."));
         component++)
        depth -= g_str_equal(*component, "..");
    /* A later ".." could come after another link, and so lead anywhere. */
    return depth >= 0 && *target != '/' && !g_strv_contains((const char *const *)component, "..");
}

/* The sandbox chooses the names in the archive, so entries outside `copy->name` are ignored. */
static void fiber_fn extract_archive(Tar *tar, void *data)
{
    const Copy *copy = data;
    PathResolver destination = {.root_fd = copy->directory_fd};
    size_t length = strlen(copy->name);
    unsigned skipped_link_count = 0;
    for (TarEntry entry; tar_read_header(tar, &entry);) {
        if (length && (!g_str_has_prefix(entry.name, copy->name) ||
                       (entry.name[length] && entry.name[length] != '/')))
            continue;
        if (S_ISLNK(entry.mode) &&
            !(entry.symlink_target &&
              is_link_contained(entry.name, entry.symlink_target, length && entry.name[length])))
            skipped_link_count++;
        else if (!tar_extract(tar, &entry, &destination, entry.name, EXTRACT_LINKS))
            break;
    }
    resolver_clear(&destination);
    if (skipped_link_count)
        client_print_notice(copy->client, "skipped %u symbolic link%s leading outside the copy",
                            skipped_link_count, skipped_link_count > 1 ? "s" : "");
}

static bool fiber_fn copy_from_sandbox(Copy *copy, GError **error)
{
    bool to_stdout = g_str_equal(copy->destination_operand, "-");
    g_autofree char *destination = client_resolve_path(copy->client, copy->destination_operand);
    copy->source = resolve_sandbox_path(copy->source_operand);
    if (to_stdout && copy->client->flags & CLIENT_HAS_TERMINAL)
        return fail(error, ERROR_INVALID,
                    "cannot write a tar archive to a terminal; pipe it into `tar x`");
    if (!to_stdout && !check_file_type(destination, copy->destination_operand, false, error))
        return false;
    PathKind source_kind;
    if (!stat_sandbox_path(copy, copy->source, &source_kind, error))
        return false;
    if (!resolve_destination(copy, source_kind, destination,
                             to_stdout ? PATH_DIRECTORY : stat_host_path(destination), error))
        return false;
    copy->directory_fd = to_stdout ? -1 : open(copy->directory, O_PATH | O_DIRECTORY | O_CLOEXEC);
    if (!to_stdout && copy->directory_fd < 0)
        return fail_errno(error, "cannot write into %s", copy->directory);

    AgentExchange *exchange = &copy->exchange;
    agent_begin_pack(exchange, &copy->agent, copy->source, copy->name, &copy->client->scope);
    if (to_stdout) {
        const void *bytes;
        for (ssize_t length; (length = exchange_read(exchange, &bytes)) > 0;) {
            if (!client_write(copy->client, CLI_RECORD_STDOUT, bytes, (size_t)length, error))
                return false;
        }
        return exchange_finish(exchange, error);
    }
    /* A sparse file takes no space in the sandbox, but could fill the host's disk. */
    uint64_t max_bytes = 4 * (uint64_t)copy->client->manager->settings->disk_bytes;
    exchange->on_bytes = show_progress;
    return exchange_receive_tar(exchange, max_bytes, extract_archive, copy, error);
}

int fiber_fn handle_cp_command(ClientConnection *client, GError **error)
{
    const char *const *operands = invocation_get_operands(&client->invocation, 0);
    bool is_upload = find_id_separator(operands[1]) != nullptr;
    if (is_upload == (find_id_separator(operands[0]) != nullptr))
        return fail_command(
            error, ERROR_INVALID,
            "exactly one operand must be in a sandbox, as ID:PATH; write a local name that "
            "has a colon as ./NAME");

    g_autofree char *id = g_strndup(operands[is_upload], strcspn(operands[is_upload], ":"));
    g_autoptr(SandboxSession) session = client_acquire_session(client, id, error);
    if (!session)
        return EXIT_SANDPIT_ERROR;
    Workspace *workspace = session->sandbox->workspace;
    if (!workspace_sync(workspace, &client->scope, error))
        return EXIT_SANDPIT_ERROR;
    g_auto(Copy) copy = {.client = client,
                         .agent.channel = session->sandbox->channel,
                         .source_operand = operands[0],
                         .destination_operand = operands[1],
                         .directory_fd = -1};
    if (!(is_upload ? copy_to_sandbox(&copy, error) : copy_from_sandbox(&copy, error)))
        return EXIT_SANDPIT_ERROR;
    bool is_saved = workspace_pull(workspace, &client->scope, error);
    g_autofree char *warning = workspace_take_warning(workspace);
    if (warning)
        client_print_notice(client, "%s", warning);
    return is_saved ? 0 : EXIT_SANDPIT_ERROR;
}
