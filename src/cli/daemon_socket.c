#include "cli/daemon_socket.h"

#include "base/env.h"
#include "base/hash.h"
#include "base/principal.h"
#include "cli/daemon_protocol.h"
#include "codemode/codemode.h"
#include "docker/endpoint.h"
#include "fs/auto_close.h"
#include "fs/clock.h"
#include "io/socket.h"
#include "npm/npmrc.h"

#include <fcntl.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#define LOG_NAME "manager.log"

static char *get_socket_directory(void)
{
    const char *runtime = env_get("XDG_RUNTIME_DIR");
    return runtime ? g_build_filename(runtime, "sandpit", nullptr)
                   : g_strdup_printf("/tmp/sandpit-%u", geteuid());
}

char *daemon_get_log_path(void)
{
    g_autofree char *directory = get_socket_directory();
    return g_build_filename(directory, LOG_NAME, nullptr);
}

/* Whoever controls this directory receives every script, so only this user may have access. */
static int open_socket_directory(GError **error)
{
    g_autofree char *path = get_socket_directory();
    mkdir(path, 0700);
    int fd = open(path, O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
    struct stat info;
    if (fd < 0 || fstat(fd, &info) != 0)
        error_set_errno(error, "set XDG_RUNTIME_DIR to a directory of your own: cannot use %s",
                        path);
    else if (info.st_uid != geteuid() || info.st_mode & 077)
        error_set(
            error, ERROR_DENIED,
            "%s is accessible to other users; remove it, or set XDG_RUNTIME_DIR to a directory of "
            "your own",
            path);
    else
        return fd;
    close_fd(&fd);
    return -1;
}

/* Goes through /proc/self/fd, because the directory's path may not fit in `sun_path`. */
static Address make_socket_address(int directory_fd, const char *name)
{
    Address address = {.local.sun_family = AF_UNIX};
    g_snprintf(address.local.sun_path, sizeof address.local.sun_path, "/proc/self/fd/%d/%s",
               directory_fd, name);
    return address;
}

/* Daemons with another state directory belong to another principal, and are never contacted. */
static char *get_name_prefix(void)
{
    g_autofree char *state = env_get_state_path("");
    g_autofree char *digest = hash_digest_strings(DAEMON_PROTOCOL_VERSION, state, nullptr);
    return g_strdup_printf("%.8s-", digest);
}

static void add_file_version(GPtrArray *key_inputs, const char *path)
{
    struct stat info;
    if (path && stat(path, &info) == 0)
        g_ptr_array_add(key_inputs,
                        g_strdup_printf("%s %ju %jd %jd.%ld", path, (uintmax_t)info.st_ino,
                                        (intmax_t)info.st_size, (intmax_t)info.st_mtim.tv_sec,
                                        info.st_mtim.tv_nsec));
}

static void add_npm_setting(void *key, void *value, void *key_inputs)
{
    if (npmrc_is_registry_setting(key))
        g_ptr_array_add(key_inputs, g_strconcat(key, "=", value, nullptr));
}

/* Without the groups, a daemon started before its user joined `docker` would stay in use. */
static void add_permissions(GPtrArray *key_inputs)
{
    mode_t mask = umask(0);
    umask(mask);
    g_ptr_array_add(key_inputs, g_strdup_printf("umask %o, own group %u", mask, getegid()));
    g_autofree gid_t *groups = g_new(gid_t, NGROUPS_MAX);
    int count = getgroups(NGROUPS_MAX, groups);
    for (int i = 0; i < MIN(count, NGROUPS_MAX); i++)
        g_ptr_array_add(key_inputs, g_strdup_printf("group %u", groups[i]));
}

static bool is_relevant_variable(const char *variable)
{
    static const char *const prefixes[] = {
        "DOCKER_",     "HOME=",        "PATH=",      "XDG_CACHE_HOME=", "NODE_EXTRA_CA_CERTS=",
        "HTTP_PROXY=", "HTTPS_PROXY=", "ALL_PROXY=", "NO_PROXY="};
    for (size_t i = 0; i < G_N_ELEMENTS(prefixes); i++) {
        if (g_ascii_strncasecmp(variable, prefixes[i], strlen(prefixes[i])) == 0)
            return true;
    }
    return false;
}

static int compare_strings(const void *a, const void *b)
{
    return strcmp(*(char *const *)a, *(char *const *)b);
}

char *daemon_get_socket_name(const Invocation *invocation)
{
    const Settings *settings = invocation->settings;
    g_autoptr(GPtrArray) key_inputs = g_ptr_array_new_null_terminated(16, g_free, true);
    for (char **variable = environ; *variable; variable++) {
        if (is_relevant_variable(*variable))
            g_ptr_array_add(key_inputs, g_strdup(*variable));
    }
    if (invocation->command->traits & STARTS_SERVERS)
        g_ptr_array_add(key_inputs, codemode_describe_environment(settings));
    g_autoptr(GHashTable) npmrc = npmrc_load();
    g_hash_table_foreach(npmrc, add_npm_setting, key_inputs);
    g_autofree char *docker_config = docker_config_get_path("config.json");
    add_file_version(key_inputs, docker_config);
    add_file_version(key_inputs, g_getenv("NODE_EXTRA_CA_CERTS"));
    add_file_version(key_inputs, "/proc/self/exe");
    add_permissions(key_inputs);
    g_ptr_array_sort(key_inputs, compare_strings);

    g_autofree char *text = g_strjoinv("\n", (char **)key_inputs->pdata);
    g_autofree char *digest = hash_digest_strings(settings->identity->str, text, nullptr);
    g_autofree char *prefix = get_name_prefix();
    return g_strdup_printf("%s%.16s.sock", prefix, digest);
}

static int compare_oldest_first(const void *a, const void *b, void *directory_fd)
{
    struct stat first = {}, second = {};
    fstatat(*(int *)directory_fd, *(char *const *)a, &first, 0);
    fstatat(*(int *)directory_fd, *(char *const *)b, &second, 0);
    return timespec_is_after(first.st_mtim, second.st_mtim) -
           timespec_is_after(second.st_mtim, first.st_mtim);
}

GPtrArray *daemon_list_sockets(void)
{
    GPtrArray *names = g_ptr_array_new_with_free_func(g_free);
    auto_close int directory_fd = open_socket_directory(nullptr);
    g_autofree char *path = get_socket_directory();
    g_autofree char *prefix = get_name_prefix();
    g_autoptr(GDir) listing = directory_fd < 0 ? nullptr : g_dir_open(path, 0, nullptr);
    for (const char *name; listing && (name = g_dir_read_name(listing));) {
        if (g_str_has_prefix(name, prefix))
            g_ptr_array_add(names, g_strdup(name));
    }
    g_ptr_array_sort_with_data(names, compare_oldest_first, &directory_fd);
    return names;
}

static Stream *connect_socket(int directory_fd, const char *name)
{
    const Address address = make_socket_address(directory_fd, name);
    return socket_start_connect(&address, nullptr);
}

Stream *daemon_connect(const char *name)
{
    auto_close int directory_fd = open_socket_directory(nullptr);
    return directory_fd < 0 ? nullptr : connect_socket(directory_fd, name);
}

static void start_new_session(void *)
{
    setsid();
}

static void add_flag(void *name, void *value, void *argv)
{
    g_ptr_array_add(argv, g_strconcat("--", name, "=", value, nullptr));
}

/*
 * The daemon inherits a socket that is already listening, so no client waits for its start. The
 * first connection is already queued there, so the daemon cannot find itself idle and exit.
 */
static Stream *start_daemon(const Invocation *invocation, int directory_fd, const char *name,
                            GError **error)
{
    /* The daemon would reject invalid settings too, but would report that only in its log. */
    if (!codemode_check_settings(invocation->settings, error))
        return nullptr;

    unlinkat(directory_fd, name, 0);
    const Address address = make_socket_address(directory_fd, name);
    g_autoptr(Stream) listener = socket_listen(&address, error);
    if (!listener)
        return nullptr;
    if (fchmodat(directory_fd, name, 0600, 0) != 0)
        return fail_errno_null(error, "cannot set the mode of the manager's socket %s", name);
    g_autoptr(Stream) connection = socket_start_connect(&address, error);
    if (!connection)
        return nullptr;

    g_autoptr(GPtrArray) argv = g_ptr_array_new_null_terminated(8, g_free, true);
    for (const char *const *word =
             (const char *[]){"/proc/self/exe", "sandpit", "manager", name, nullptr};
         *word; word++)
        g_ptr_array_add(argv, g_strdup(*word));
    g_hash_table_foreach(invocation->setting_flags, add_flag, argv);

    auto_close int log_fd =
        openat(directory_fd, LOG_NAME, O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0600);
    bool started = g_spawn_async_with_fds(
        nullptr, (char **)argv->pdata, nullptr, G_SPAWN_FILE_AND_ARGV_ZERO, start_new_session,
        nullptr, nullptr, fd_stream_get_fd(listener), log_fd, log_fd, error);
    return started ? g_steal_pointer(&connection) : nullptr;
}

Stream *daemon_connect_or_start(const Invocation *invocation, GError **error)
{
    auto_close int directory_fd = open_socket_directory(error);
    if (directory_fd < 0)
        return nullptr;
    g_autofree char *name = daemon_get_socket_name(invocation);
    Stream *connection = connect_socket(directory_fd, name);
    if (connection)
        return connection;

    /* If two clients race, the second to take the lock finds the first one's socket. */
    flock(directory_fd, LOCK_EX);
    connection = connect_socket(directory_fd, name);
    if (!connection)
        connection = start_daemon(invocation, directory_fd, name, error);
    flock(directory_fd, LOCK_UN);
    return connection;
}

void daemon_unlink_socket(const char *name)
{
    auto_close int directory_fd = open_socket_directory(nullptr);
    unlinkat(directory_fd, name, 0);
}
