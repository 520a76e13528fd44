#include "io/socket.h"

#include "io/quota.h"
#include "io/thread_pool.h"

#include <arpa/inet.h>
#include <errno.h>
#include <netdb.h>
#include <netinet/tcp.h>
#include <string.h>

constexpr int64_t ACCEPT_RETRY_MS = 50;

bool address_parse(const char *text, uint16_t port, Address *address)
{
    *address = (Address){.any.sa_family = strchr(text, ':') ? AF_INET6 : AF_INET};
    address_set_port(address, port);
    if (address->any.sa_family == AF_INET6)
        return inet_pton(AF_INET6, text, &address->v6.sin6_addr) == 1;
    return inet_pton(AF_INET, text, &address->v4.sin_addr) == 1;
}

bool address_init_unix(const char *path, Address *address, GError **error)
{
    *address = (Address){.local.sun_family = AF_UNIX};
    size_t capacity = sizeof address->local.sun_path;
    if (g_strlcpy(address->local.sun_path, path, capacity) >= capacity)
        return fail(error, ERROR_INVALID, "%s is too long for a socket's path", path);
    return true;
}

void address_set_port(Address *address, uint16_t port)
{
    static_assert(offsetof(Address, v4.sin_port) == offsetof(Address, v6.sin6_port));
    address->v4.sin_port = htons(port);
}

char *address_to_string(const Address *address)
{
    if (address->any.sa_family == AF_UNIX)
        return g_strdup(address->local.sun_path);
    char text[INET6_ADDRSTRLEN] = "";
    uv_ip_name(&address->any, text, sizeof text);
    return g_strdup(text);
}

static socklen_t address_get_size(const Address *address)
{
    return address->any.sa_family == AF_UNIX ? sizeof address->local : sizeof address->v6;
}

typedef struct {
    char *host;
    QuotaPermit *permit; /* held until getaddrinfo() returns, even if the caller has timed out */
    int status;
    struct addrinfo *results;
} HostLookup;

static void run_lookup(void *data)
{
    HostLookup *lookup = data;
    const struct addrinfo hints = {.ai_socktype = SOCK_STREAM};
    lookup->status = getaddrinfo(lookup->host, nullptr, &hints, &lookup->results);
}

static void lookup_free(void *data)
{
    HostLookup *lookup = data;
    g_clear_pointer(&lookup->results, freeaddrinfo);
    g_clear_pointer(&lookup->permit, quota_release);
    g_free(lookup->host);
    g_free(lookup);
}

GArray *fiber_fn socket_resolve(const char *host, uint16_t port, Scope *scope, GError **error)
{
    return socket_resolve_as(nullptr, host, port, scope, error);
}

GArray *fiber_fn socket_resolve_as(const Principal *principal, const char *host, uint16_t port,
                                   Scope *scope, GError **error)
{
    /* The remaining threads are reserved for the manager's own lookups. */
    static Quota lookup_quota = {.capacity = THREAD_POOL_MAX_THREADS * 3 / 4,
                                 .timeout_ms = NO_TIMEOUT,
                                 .unit_name = "lookup"};

    g_autoptr(GArray) addresses = g_array_new(false, false, sizeof(Address));
    Address address;
    if (address_parse(host, port, &address))
        return g_array_append_val(g_steal_pointer(&addresses), address);

    QuotaPermit *permit =
        principal ? quota_acquire(&lookup_quota, principal, scope, error) : nullptr;
    if (principal && !permit)
        return nullptr;
    HostLookup *lookup = g_new(HostLookup, 1);
    *lookup = (HostLookup){.host = g_strdup(host), .permit = permit};
    if (!thread_pool_run_cancellable(scope, run_lookup, lookup, lookup_free, error))
        return nullptr;
    for (const struct addrinfo *info = lookup->results; info; info = info->ai_next) {
        memcpy(&address, info->ai_addr, info->ai_addrlen);
        address_set_port(&address, port);
        g_array_append_val(addresses, address);
    }
    int status = lookup->status;
    lookup_free(lookup);
    if (addresses->len == 0)
        return fail_null(error, ERROR_NOT_FOUND, "cannot resolve %s: %s", host,
                         gai_strerror(status));
    return g_steal_pointer(&addresses);
}

static void enable_option(int fd, int level, int option)
{
    setsockopt(fd, level, option, &(int){1}, sizeof(int));
}

static Stream *socket_new(const Address *address, GError **error)
{
    int fd = socket(address->any.sa_family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    if (fd < 0)
        return fail_errno_null(error, "cannot create a socket");
    if (address->any.sa_family != AF_UNIX)
        enable_option(fd, IPPROTO_TCP, TCP_NODELAY); /* accepted sockets inherit it */
    return fd_stream_new(fd);
}

static bool check_connection(const Stream *socket, GError **error)
{
    int socket_error = 0;
    getsockopt(fd_stream_get_fd(socket), SOL_SOCKET, SO_ERROR, &socket_error,
               &(socklen_t){sizeof socket_error});
    if (socket_error == 0)
        return true;
    errno = socket_error;
    return fail_errno(error, "cannot connect");
}

Stream *socket_start_connect(const Address *address, GError **error)
{
    g_autoptr(Stream) socket = socket_new(address, error);
    if (!socket)
        return nullptr;
    if (connect(fd_stream_get_fd(socket), &address->any, address_get_size(address)) != 0 &&
        errno != EINPROGRESS)
        return fail_errno_null(error, "cannot connect");
    if (!check_connection(socket, error))
        return nullptr;
    return g_steal_pointer(&socket);
}

bool fiber_fn socket_wait_for_connection(Stream *socket, Scope *scope, GError **error)
{
    Address peer;
    while (getpeername(fd_stream_get_fd(socket), &peer.any, &(socklen_t){sizeof peer}) != 0) {
        if (!fd_stream_wait(socket, UV_WRITABLE, scope, error))
            return false;
        if (!check_connection(socket, error))
            return false;
    }
    return true;
}

Stream *fiber_fn socket_connect(const Address *address, Scope *scope, GError **error)
{
    g_autoptr(Stream) socket = socket_start_connect(address, error);
    if (!socket)
        return nullptr;
    if (!socket_wait_for_connection(socket, scope, error))
        return nullptr;
    return g_steal_pointer(&socket);
}

Stream *socket_listen(const Address *address, GError **error)
{
    g_autoptr(Stream) listener = socket_new(address, error);
    if (!listener)
        return nullptr;
    int fd = fd_stream_get_fd(listener);
    enable_option(fd, SOL_SOCKET, SO_REUSEADDR);
    g_autofree char *text = address_to_string(address);
    if (bind(fd, &address->any, address_get_size(address)) != 0)
        return fail_errno_null(error, "cannot listen on %s", text);
    if (listen(fd, SOMAXCONN) != 0)
        return fail_errno_null(error, "cannot listen on %s", text);
    return g_steal_pointer(&listener);
}

uint16_t socket_get_port(const Stream *listener)
{
    Address address = {};
    getsockname(fd_stream_get_fd(listener), &address.any, &(socklen_t){sizeof address});
    return ntohs(address.v4.sin_port);
}

Stream *fiber_fn socket_accept(Stream *listener, Scope *scope, GError **error)
{
    if (!scope_check(scope, error))
        return nullptr;
    for (bool should_retry = true; should_retry;) {
        int fd =
            accept4(fd_stream_get_fd(listener), nullptr, nullptr, SOCK_NONBLOCK | SOCK_CLOEXEC);
        if (fd >= 0)
            return fd_stream_new(fd);
        /* Other errors, such as EMFILE, are transient. */
        should_retry = errno == EAGAIN ? fd_stream_wait(listener, UV_READABLE, scope, error)
                                       : scope_sleep(scope, ACCEPT_RETRY_MS, error);
    }
    return nullptr;
}
