/*
 * A record is the file sandboxes/ID.json in the state directory:
 *
 *     {"version": 1,
 *      "network": {"mode": "allowlist", "allow": "example.com:443"},    optional
 *      "ports": {"3000": null, "8080": "KEY"},
 *      "syncTimes": {"DIRECTORY_ID": NANOSECONDS}}
 *
 * Readers take no lock, because a writer replaces the file with rename(). A writer holds a lock
 * from its read to that rename. The locks are bytes of the empty file sandboxes.lock, so the kernel
 * releases them when a manager dies, and a removed sandbox leaves no lock file. They are polled,
 * because a blocking fcntl() would stall the event loop.
 */
#include "sandbox/sandbox_record.h"

#include "base/env.h"
#include "base/json.h"
#include "fs/auto_close.h"
#include "fs/clock.h"
#include "fs/walk.h"
#include "io/thread_pool.h"

#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

constexpr json_int_t RECORD_VERSION = 1;
constexpr char RECORDS_DIR[] = "sandboxes";
constexpr char DEPENDENCIES_EXTENSION[] = ".dependencies-1"; /* separate, as it holds a lockfile */
constexpr int64_t LOCK_RETRY_MS = 20;
constexpr int64_t UPDATE_TIMEOUT_MS = 10'000;

/* Release 0.1.0 kept an entry named ID in each of these directories. */
constexpr char LEGACY_NETWORK_DIR[] = "network-1";
constexpr char LEGACY_PORTS_DIR[] = "ports-1";
constexpr char LEGACY_SYNC_DIR[] = "copies-1";

static const char *const mode_names[] = {
    [NETWORK_PUBLIC] = "public",
    [NETWORK_ALLOWLIST] = "allowlist",
    [NETWORK_NONE] = "none",
    [NETWORK_BRIDGE] = "bridge",
};

static char *format_path(const char *directory, const char *id, const char *extension)
{
    g_autofree char *name = g_strconcat(directory, "/", id, extension, nullptr);
    return env_get_state_path(name);
}

/* Returns 0 if `text` is not a port number. */
static uint16_t parse_port(const char *text)
{
    guint64 port;
    return g_ascii_string_to_unsigned(text, 10, 1, UINT16_MAX, &port, nullptr) ? (uint16_t)port : 0;
}

static json_t *encode_policy(NetworkMode mode, const GArray *allow)
{
    g_autofree char *rules = allow ? allow_rules_format(allow) : g_strdup("");
    if (g_str_has_suffix(rules, ","))
        rules[strlen(rules) - 1] = '\0';
    return json_pack("{s:s, s:o}", "mode", mode_names[mode], "allow", json_new_from_text(rules));
}

static bool decode_policy(const json_t *network, NetworkPolicy *policy)
{
    const char *rules = json_get_string(network, "allow");
    for (size_t mode = 0; rules && mode < G_N_ELEMENTS(mode_names); mode++) {
        if (g_strcmp0(json_get_string(network, "mode"), mode_names[mode]) == 0) {
            *policy = (NetworkPolicy){.mode = (NetworkMode)mode, .allow = allow_rules_parse(rules)};
            return policy->allow != nullptr;
        }
    }
    return false;
}

static json_t *make_empty_record(void)
{
    return json_pack("{s:I, s:{}, s:{}}", "version", RECORD_VERSION, "ports", "syncTimes");
}

/* The file holds the mode as a digit, a space and the allow list. A damaged file denies all. */
static void import_legacy_policy(json_t *record, const char *id)
{
    static const NetworkMode modes[] = {NETWORK_PUBLIC, NETWORK_ALLOWLIST, NETWORK_NONE,
                                        NETWORK_BRIDGE};
    g_autofree char *path = format_path(LEGACY_NETWORK_DIR, id, "");
    if (!g_file_test(path, G_FILE_TEST_EXISTS))
        return;
    g_autofree char *text = nullptr;
    g_file_get_contents(path, &text, nullptr, nullptr);
    bool has_mode = text && text[0] >= '0' && text[0] <= '3' && text[1] == ' ';
    g_autoptr(GArray) allow = has_mode ? allow_rules_parse(text + 2) : nullptr;
    json_object_set_new(record, "network",
                        encode_policy(allow ? modes[text[0] - '0'] : NETWORK_NONE, allow));
}

/* Each port is a directory ID/PORT, which contains a directory named after the key, if any. */
static void import_legacy_ports(json_t *record, const char *id)
{
    g_autofree char *directory = format_path(LEGACY_PORTS_DIR, id, "");
    g_autoptr(GDir) ports = g_dir_open(directory, 0, nullptr);
    for (const char *port; ports && (port = g_dir_read_name(ports));) {
        g_autofree char *path = g_build_filename(directory, port, nullptr);
        g_autoptr(GDir) keys = g_dir_open(path, 0, nullptr);
        if (keys && parse_port(port))
            json_object_set_new(json_object_get(record, "ports"), port,
                                json_pack("s?", g_dir_read_name(keys)));
    }
}

/* Each sync time is the mtime of an empty file ID/DIRECTORY_ID. */
static void import_legacy_sync_times(json_t *record, const char *id)
{
    g_autofree char *directory = format_path(LEGACY_SYNC_DIR, id, "");
    g_autoptr(GDir) entries = g_dir_open(directory, 0, nullptr);
    for (const char *directory_id; entries && (directory_id = g_dir_read_name(entries));) {
        g_autofree char *path = g_build_filename(directory, directory_id, nullptr);
        struct stat info;
        if (stat(path, &info) == 0)
            json_object_set_new(json_object_get(record, "syncTimes"), directory_id,
                                json_integer(timespec_to_ns(info.st_mtim)));
    }
}

/* Each rmdir() succeeds once the last sandbox of release 0.1.0 has been migrated. */
static void remove_legacy_state(const char *id)
{
    const char *const directories[] = {LEGACY_NETWORK_DIR, LEGACY_PORTS_DIR, LEGACY_SYNC_DIR};
    for (size_t i = 0; i < G_N_ELEMENTS(directories); i++) {
        g_autofree char *path = format_path(directories[i], id, "");
        g_autofree char *directory = env_get_state_path(directories[i]);
        remove_tree(AT_FDCWD, path);
        rmdir(directory);
    }
    g_autofree char *lock_path = env_get_state_path("linking-1");
    unlink(lock_path);
}

static bool is_valid_record(json_t *record)
{
    json_t *ports = json_object_get(record, "ports"), *key;
    const char *port;
    json_object_foreach (ports, port, key) {
        if (!parse_port(port) || !(json_is_null(key) || json_get_cstring(key)))
            return false;
    }
    const json_t *network = json_object_get(record, "network");
    NetworkPolicy policy = {};
    if (network && !decode_policy(network, &policy))
        return false;
    g_clear_pointer(&policy.allow, g_array_unref);
    return json_is_object(ports) && json_is_object(json_object_get(record, "syncTimes"));
}

/* A missing file is ERROR_NOT_FOUND. */
static json_t *read_record(const char *id, GError **error)
{
    g_autofree char *path = format_path(RECORDS_DIR, id, ".json");
    g_autofree char *text = nullptr;
    size_t length;
    g_autoptr(GError) cause = nullptr;
    if (!g_file_get_contents(path, &text, &length, &cause))
        return fail_null(error,
                         g_error_matches(cause, G_FILE_ERROR, G_FILE_ERROR_NOENT) ? ERROR_NOT_FOUND
                                                                                  : ERROR_FAILED,
                         "cannot read the record of the sandbox %s: %s", id, cause->message);

    g_autoptr(json_t) record = json_parse(text, length, nullptr);
    json_int_t version = json_integer_value(json_object_get(record, "version"));
    if (version > RECORD_VERSION)
        return fail_null(error, ERROR_FAILED,
                         "the sandbox record %s has version %" JSON_INTEGER_FORMAT
                         ", which a later release of Sandpit wrote; upgrade to use the sandbox",
                         path, version);
    if (version != RECORD_VERSION || !is_valid_record(record))
        return fail_null(error, ERROR_FAILED,
                         "the sandbox record %s is damaged. Delete that file to use the sandbox "
                         "again; its files are kept, but its ports must be exposed again",
                         path);
    return g_steal_pointer(&record);
}

/* Like read_record(), but builds a missing record in memory, from any state of release 0.1.0. */
static json_t *load_record(const char *id, GError **error)
{
    g_autoptr(GError) cause = nullptr;
    json_t *record = read_record(id, &cause);
    if (!error_is(cause, ERROR_NOT_FOUND))
        return record ?: fail_with_null(error, &cause);

    g_autoptr(json_t) imported = make_empty_record();
    import_legacy_policy(imported, id);
    import_legacy_ports(imported, id);
    import_legacy_sync_times(imported, id);
    /* A concurrent migration writes the record before it removes the state that was read above. */
    g_autofree char *path = format_path(RECORDS_DIR, id, ".json");
    return g_file_test(path, G_FILE_TEST_EXISTS) ? read_record(id, error)
                                                 : g_steal_pointer(&imported);
}

typedef struct {
    int fd;
    int error_number;
} FileSync;

static void sync_file(void *data)
{
    FileSync *request = data;
    request->error_number = fdatasync(request->fd) == 0 ? 0 : errno;
}

/* The caller holds LOCK_UPDATE. Without the sync, a power failure could leave an empty record. */
static bool fiber_fn write_record(const char *id, const json_t *record, GError **error)
{
    g_autofree char *path = format_path(RECORDS_DIR, id, ".json");
    g_autofree char *temporary_path = format_path(RECORDS_DIR, id, ".tmp");
    g_autofree char *text = json_print(record);
    size_t length = strlen(text);
    auto_close int fd = open(temporary_path, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0600);
    if (fd < 0)
        return fail_errno(error, "cannot create %s", temporary_path);
    errno = ENOSPC; /* the cause of a short write */
    if (write(fd, text, length) != (ssize_t)length)
        return fail_errno(error, "cannot write %s", temporary_path);
    FileSync request = {.fd = fd};
    thread_pool_run(sync_file, &request);
    errno = request.error_number;
    if (errno)
        return fail_errno(error, "cannot sync %s", temporary_path);
    if (rename(temporary_path, path) != 0)
        return fail_errno(error, "cannot replace %s", path);
    return true;
}

typedef enum { LOCK_UPDATE, LOCK_DEPENDENCIES, LOCK_KIND_COUNT } RecordLockKind;

/* Stores in `fd` a descriptor that holds the lock until it is closed. */
static bool fiber_fn acquire_lock(const char *id, RecordLockKind kind, int64_t timeout_ms, int *fd,
                                  Progress *progress, Scope *scope, GError **error)
{
    g_autofree char *directory = env_get_state_path(RECORDS_DIR);
    g_autofree char *path = g_strconcat(directory, ".lock", nullptr);
    g_mkdir_with_parents(directory, 0700);
    *fd = open(path, O_WRONLY | O_CREAT | O_CLOEXEC, 0600);
    if (*fd < 0)
        return fail_errno(error, "cannot open %s", path);

    off_t offset = (off_t)g_str_hash(id) * LOCK_KIND_COUNT + kind;
    const struct flock range = {.l_type = F_WRLCK, .l_start = offset, .l_len = 1};
    int64_t deadline_ms = get_time_ms() + timeout_ms;
    /* Any other errno means that the file system has no locks, and the caller proceeds without. */
    while (fcntl(*fd, F_OFD_SETLK, &range) != 0 && errno == EAGAIN) {
        if (get_time_ms() > deadline_ms)
            return fail(
                error, ERROR_LIMIT,
                kind == LOCK_UPDATE
                    ? "another manager is still updating the record of the sandbox %s; try again"
                    : "another manager is still installing dependencies in the sandbox %s; try "
                      "again, or raise SANDPIT_QUEUE_TIMEOUT",
                id);
        progress_report(progress, "Waiting for another install", 0, 0);
        if (!scope_sleep(scope, LOCK_RETRY_MS, error))
            return false;
    }
    return true;
}

static bool fiber_fn lock_for_update(const char *id, int *fd, GError **error)
{
    return acquire_lock(id, LOCK_UPDATE, UPDATE_TIMEOUT_MS, fd, nullptr, nullptr, error);
}

json_t *sandbox_record_load_dependencies(const char *id, GError **error)
{
    g_autofree char *path = format_path(RECORDS_DIR, id, DEPENDENCIES_EXTENSION);
    if (access(path, R_OK) != 0)
        return fail_errno_null(error, "cannot read %s", path);
    g_autofree char *text = nullptr;
    size_t length;
    json_t *state = g_file_get_contents(path, &text, &length, nullptr)
                        ? json_parse(text, length, nullptr)
                        : nullptr;
    if (!state)
        return fail_null(error, ERROR_FAILED,
                         "%s is damaged. Delete that file, and request the sandbox's dependencies "
                         "again",
                         path);
    return state;
}

bool sandbox_record_save_dependencies(const char *id, const json_t *state, GError **error)
{
    g_autofree char *path = format_path(RECORDS_DIR, id, DEPENDENCIES_EXTENSION);
    g_autofree char *text = json_print(state);
    g_autoptr(GError) cause = nullptr;
    if (!g_file_set_contents_full(path, text, -1, G_FILE_SET_CONTENTS_CONSISTENT, 0600, &cause))
        return fail(error, ERROR_FAILED, "cannot record the sandbox's dependencies: %s",
                    cause->message);
    return true;
}

bool fiber_fn sandbox_record_lock_dependencies(const char *id, int64_t timeout_ms, int *fd,
                                               Progress *progress, Scope *scope, GError **error)
{
    return acquire_lock(id, LOCK_DEPENDENCIES, timeout_ms, fd, progress, scope, error);
}

/*
 * Sets `record[section][key]` to `value`, or `record[section]` if `key` is nullptr. With a nullptr
 * `section`, it only writes the record. Any state of release 0.1.0 is migrated.
 */
static bool fiber_fn update_record(const char *id, const char *section, const char *key,
                                   json_t *value, GError **error)
{
    auto_close int lock_fd = -1;
    if (!lock_for_update(id, &lock_fd, error))
        return false;
    g_autoptr(json_t) record = load_record(id, error);
    if (!record)
        return false;
    if (section)
        json_object_set(key ? json_object_get(record, section) : record, key ?: section, value);
    if (!write_record(id, record, error))
        return false;
    remove_legacy_state(id);
    return true;
}

bool fiber_fn sandbox_record_create(const char *id, const Settings *settings, GError **error)
{
    g_autoptr(json_t) record = make_empty_record();
    json_object_set_new(record, "network", encode_policy(settings->network, settings->allow));
    auto_close int lock_fd = -1;
    if (!lock_for_update(id, &lock_fd, error))
        return false;
    remove_legacy_state(id);
    g_autoptr(json_t) no_dependencies = json_object();
    if (!sandbox_record_save_dependencies(id, no_dependencies, error))
        return false;
    return write_record(id, record, error);
}

bool fiber_fn sandbox_record_open(const char *id, GError **error)
{
    g_autoptr(json_t) record = read_record(id, nullptr);
    if (record)
        return true;
    return update_record(id, nullptr, nullptr, nullptr, error);
}

void fiber_fn sandbox_record_delete(const char *id)
{
    g_autofree char *path = format_path(RECORDS_DIR, id, ".json");
    g_autofree char *temporary_path = format_path(RECORDS_DIR, id, ".tmp");
    auto_close int lock_fd = -1;
    lock_for_update(id, &lock_fd, nullptr); /* a failure only risks a leftover file */
    remove_legacy_state(id);
    g_autofree char *dependencies_path = format_path(RECORDS_DIR, id, DEPENDENCIES_EXTENSION);
    unlink(dependencies_path);
    unlink(temporary_path);
    unlink(path);
}

bool fiber_fn sandbox_record_set_policy(const char *id, const Settings *settings, GError **error)
{
    g_autoptr(json_t) network = encode_policy(settings->network, settings->allow);
    g_autoptr(json_t) record = read_record(id, nullptr);
    if (json_equal(json_object_get(record, "network"), network))
        return true;
    return update_record(id, "network", nullptr, network, error);
}

bool sandbox_record_get_policy(const char *id, NetworkPolicy *policy)
{
    *policy = (NetworkPolicy){.mode = NETWORK_NONE};
    g_autoptr(json_t) record = load_record(id, nullptr);
    return !record || decode_policy(json_object_get(record, "network"), policy);
}

void sandbox_record_visit_ports(const char *id, PortVisitor *visit, void *data)
{
    g_autoptr(json_t) record = load_record(id, nullptr);
    const char *port;
    json_t *key;
    json_object_foreach (json_object_get(record, "ports"), port, key)
        visit(data, parse_port(port), json_string_value(key));
}

bool fiber_fn sandbox_record_add_port(const char *id, uint16_t port, const char *key,
                                      GError **error)
{
    g_autofree char *number = g_strdup_printf("%u", port);
    g_autoptr(json_t) value = json_pack("s?", key);
    g_autoptr(json_t) record = read_record(id, nullptr);
    if (json_equal(json_object_get(json_object_get(record, "ports"), number), value))
        return true;
    return update_record(id, "ports", number, value, error);
}

void fiber_fn sandbox_record_clear_ports(const char *id)
{
    g_autoptr(json_t) ports = json_object();
    if (sandbox_record_has_ports(id))
        update_record(id, "ports", nullptr, ports, nullptr);
}

bool sandbox_record_has_ports(const char *id)
{
    g_autoptr(json_t) record = load_record(id, nullptr);
    return json_object_size(json_object_get(record, "ports")) > 0;
}

bool sandbox_record_any_has_ports(void)
{
    g_autofree char *directory = env_get_state_path(RECORDS_DIR);
    g_autoptr(GDir) entries = g_dir_open(directory, 0, nullptr);
    for (const char *name; entries && (name = g_dir_read_name(entries));) {
        g_autofree char *id = g_strndup(name, strlen(name) - MIN(strlen(name), strlen(".json")));
        if (g_str_has_suffix(name, ".json") && sandbox_record_has_ports(id))
            return true;
    }
    g_autofree char *legacy_directory = env_get_state_path(LEGACY_PORTS_DIR);
    return g_file_test(legacy_directory, G_FILE_TEST_EXISTS);
}

int64_t sandbox_record_get_sync_time(const char *id, const char *directory_id)
{
    g_autoptr(json_t) record = read_record(id, nullptr);
    return json_integer_value(json_object_get(json_object_get(record, "syncTimes"), directory_id));
}

/* This must not recreate a removed sandbox's record. */
void fiber_fn sandbox_record_set_sync_time(const char *id, const char *directory_id,
                                           int64_t time_ns)
{
    auto_close int lock_fd = -1;
    if (!lock_for_update(id, &lock_fd, nullptr))
        return;
    g_autoptr(json_t) record = read_record(id, nullptr);
    if (!record)
        return;
    json_object_set_new(json_object_get(record, "syncTimes"), directory_id, json_integer(time_ns));
    write_record(id, record, nullptr);
}
