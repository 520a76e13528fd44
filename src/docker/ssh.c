/*
 * Connections are multiplexed over ssh control masters, whose sockets are in the state directory.
 * A master persists after its last connection, so the cleanup helper and the next manager reuse it.
 *
 * By default sshd allows ten sessions for each master, and every further connection would have to
 * authenticate separately. Each connection therefore occupies a slot, and SLOTS_PER_MASTER slots
 * share a master.
 *
 * Passing a connected socket to libcurl would avoid the proxy, but 7.88 calls connect() on it.
 */
#include "docker/ssh.h"

#include "base/env.h"
#include "fs/auto_close.h"
#include "io/child.h"
#include "io/socket.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

constexpr guint SLOTS_PER_MASTER = 8;
constexpr size_t MAX_STDERR_BYTES = 600;

typedef struct {
    char *path;
    Stream *listener;
    uv_poll_t poll;
    char **arguments; /* for ssh, without the ControlPath option */
    GPtrArray *slots; /* of Child; a free slot is nullptr */
    int stderr_fd;
} SshProxy;

static GData *proxies; /* SshProxy by endpoint address */

static char **build_arguments(const Endpoint *endpoint)
{
    g_autofree char *port = g_strdup_printf("%d", endpoint->port);
    g_autoptr(GStrvBuilder) builder = g_strv_builder_new();
    g_strv_builder_add_many(builder, "-T", "-a", "-x", "-oBatchMode=yes", "-oConnectTimeout=30",
                            "-oServerAliveInterval=15", "-oClearAllForwardings=yes",
                            "-oRemoteCommand=none", "-oControlMaster=auto", "-oControlPersist=60",
                            nullptr);
    if (endpoint->user)
        g_strv_builder_add_many(builder, "-l", endpoint->user, nullptr);
    if (endpoint->port >= 0)
        g_strv_builder_add_many(builder, "-p", port, nullptr);
    g_strv_builder_add_many(builder, "--", endpoint->host, "docker", nullptr);
    if (endpoint->socket_path) {
        g_autofree char *option = g_strconcat("--host=unix://", endpoint->socket_path, nullptr);
        g_autofree char *quoted = g_shell_quote(option); /* for the remote shell */
        g_strv_builder_add(builder, quoted);
    }
    g_strv_builder_add_many(builder, "system", "dial-stdio", nullptr);
    return g_strv_builder_end(builder);
}

static guint find_free_slot(GPtrArray *slots)
{
    for (guint slot = 0; slot < slots->len; slot++) {
        Child **process = (Child **)&slots->pdata[slot];
        if (*process && (*process)->has_exited)
            g_clear_pointer(process, child_free);
        if (!*process)
            return slot;
    }
    g_ptr_array_add(slots, nullptr);
    return slots->len - 1;
}

static void on_connection(uv_poll_t *poll, int, int)
{
    SshProxy *proxy = container_of(poll, SshProxy, poll);
    auto_close int fd = accept4(fd_stream_get_fd(proxy->listener), nullptr, nullptr, SOCK_CLOEXEC);
    if (fd < 0 || ftruncate(proxy->stderr_fd, 0) != 0)
        return;

    /* ControlPath is relative, because an absolute path may not fit in sun_path. */
    g_autofree char *directory = env_get_state_path("");
    guint slot = find_free_slot(proxy->slots);
    g_autofree char *control =
        g_strdup_printf("-oControlPath=./ssh-%%C-%u", slot / SLOTS_PER_MASTER);
    g_autoptr(GStrvBuilder) builder = g_strv_builder_new();
    g_strv_builder_add_many(builder, "ssh", control, nullptr);
    g_strv_builder_addv(builder, (const char **)proxy->arguments);
    g_auto(GStrv) argv = g_strv_builder_end(builder);

    const ChildSpec spec = {.argv = (const char *const *)argv,
                            .cwd = directory,
                            .stdio = (const int[]){fd, fd, proxy->stderr_fd},
                            .detached = true};
    g_autoptr(GError) error = nullptr;
    proxy->slots->pdata[slot] = child_spawn(&spec, &error);
    if (error)
        dprintf(proxy->stderr_fd, "%s", error->message);
}

/* After the unlink(), the socket is reachable only through this process's O_PATH descriptor. */
static Stream *create_private_listener(char **path, GError **error)
{
    g_autofree char *directory = g_dir_make_tmp("sandpit-XXXXXX", error);
    if (!directory)
        return nullptr;
    g_autofree char *name = g_build_filename(directory, "ssh", nullptr);
    Address address;
    Stream *listener =
        address_init_unix(name, &address, error) ? socket_listen(&address, error) : nullptr;
    if (listener)
        *path = g_strdup_printf("/proc/self/fd/%d", open(name, O_PATH | O_CLOEXEC));
    unlink(name);
    rmdir(directory);
    return listener;
}

const char *ssh_get_socket_path(const Endpoint *endpoint, GError **error)
{
    SshProxy *proxy = g_datalist_get_data(&proxies, endpoint->address);
    if (proxy)
        return proxy->path;
    char *path;
    Stream *listener = create_private_listener(&path, error);
    if (!listener)
        return nullptr;
    proxy = g_new(SshProxy, 1);
    *proxy = (SshProxy){
        .path = path,
        .listener = listener,
        .arguments = build_arguments(endpoint),
        .slots = g_ptr_array_new(),
        .stderr_fd = memfd_create("ssh", MFD_CLOEXEC),
    };
    fcntl(proxy->stderr_fd, F_SETFL, O_APPEND);
    uv_poll_init(fiber_get_loop(), &proxy->poll, fd_stream_get_fd(listener));
    uv_poll_start(&proxy->poll, UV_READABLE, on_connection);
    g_datalist_set_data(&proxies, endpoint->address, proxy);
    return path;
}

char *ssh_read_stderr(const Endpoint *endpoint)
{
    const SshProxy *proxy = g_datalist_get_data(&proxies, endpoint->address);
    char text[MAX_STDERR_BYTES] = "";
    ssize_t length = proxy ? pread(proxy->stderr_fd, text, sizeof text, 0) : 0;
    char *line = g_strstrip(g_strdelimit(g_utf8_make_valid(text, MAX(length, 0)), "\r\n", ' '));
    if (g_str_has_suffix(line, "."))
        *strrchr(line, '.') = '\0';
    return line;
}
