#include "io/listen.h"

#include <netinet/tcp.h>

Stream *fiber_fn socket_listen_tcp(const char *host, uint16_t port, GError **error)
{
    g_autoptr(GArray) addresses = socket_resolve(host, port, nullptr, error);
    if (!addresses)
        return nullptr;
    Stream *listener = socket_listen(&g_array_index(addresses, Address, 0), error);
    if (!listener) {
        g_prefix_error(error, "port %u: ", port);
        return nullptr;
    }
    int fd = fd_stream_get_fd(listener);
    setsockopt(fd, SOL_SOCKET, SO_KEEPALIVE, &(int){1}, sizeof(int));
    setsockopt(fd, IPPROTO_TCP, TCP_KEEPIDLE, &(int){30}, sizeof(int));
    setsockopt(fd, IPPROTO_TCP, TCP_KEEPINTVL, &(int){10}, sizeof(int));
    setsockopt(fd, IPPROTO_TCP, TCP_KEEPCNT, &(int){3}, sizeof(int));
    return listener;
}

char *socket_format_peer(const Stream *socket)
{
    Address address = {};
    getpeername(fd_stream_get_fd(socket), &address.any, &(socklen_t){sizeof address});
    return address_to_string(&address);
}
