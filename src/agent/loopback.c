#include "agent/loopback.h"

#include "fs/auto_close.h"

#include <netinet/in.h>
#include <netinet/tcp.h>
#include <poll.h>

constexpr uint32_t GATE_ADDRESS_BASE = 0x7f800000; /* 127.128.0.0 */
constexpr uint32_t GATE_ADDRESS_COUNT = 1 << 22;
constexpr int GATE_TIMEOUT_MS = 1000;

typedef union {
    struct sockaddr generic;
    struct sockaddr_in v4;
    struct sockaddr_in6 v6;
} InetAddress;

static InetAddress make_wildcard_address(int family, uint16_t port)
{
    if (family == AF_INET6)
        return (InetAddress){.v6 = {.sin6_family = AF_INET6, .sin6_port = htons(port)}};
    return (InetAddress){.v4 = {.sin_family = AF_INET, .sin_port = htons(port)}};
}

static InetAddress make_loopback_address(int family, uint16_t port)
{
    InetAddress address = make_wildcard_address(family, port);
    if (family == AF_INET6)
        address.v6.sin6_addr = in6addr_loopback;
    else
        address.v4.sin_addr.s_addr = htonl(INADDR_LOOPBACK);
    return address;
}

static int create_socket(int family, int type)
{
    int fd = socket(family, type | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    if (type == SOCK_STREAM) {
        setsockopt(fd, SOL_SOCKET, SO_REUSEADDR, &(int){1}, sizeof(int));
        setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &(int){1}, sizeof(int));
    }
    return fd;
}

int loopback_listen(int type, uint16_t port)
{
    InetAddress address = make_loopback_address(AF_INET, port);
    int fd = create_socket(AF_INET, type);
    if (fd < 0)
        return -1;
    bool is_bound = bind(fd, &address.generic, sizeof address) == 0;
    if (!is_bound || (type == SOCK_STREAM && listen(fd, SOMAXCONN) != 0))
        close_fd(&fd);
    return fd;
}

/* Returns `fd`, or closes it and returns -1. `fd` may be -1. */
static int connect_socket(int fd, InetAddress address)
{
    if (fd < 0)
        return -1;
    int error_number = connect(fd, &address.generic, sizeof address) == 0 ? 0 : errno;
    /* On loopback, ECONNREFUSED is already pending when connect() returns. */
    if (error_number == EINPROGRESS)
        getsockopt(fd, SOL_SOCKET, SO_ERROR, &error_number, &(socklen_t){sizeof error_number});
    if (error_number != 0)
        close_fd(&fd);
    return fd;
}

static int connect_loopback_family(int family, uint16_t port)
{
    return connect_socket(create_socket(family, SOCK_STREAM), make_loopback_address(family, port));
}

int loopback_connect(uint16_t port)
{
    int fd = connect_loopback_family(AF_INET, port);
    return fd >= 0 ? fd : connect_loopback_family(AF_INET6, port);
}

static InetAddress make_endpoint_address(RelayEndpoint endpoint)
{
    return (InetAddress){.v4 = {.sin_family = AF_INET,
                                .sin_port = endpoint.port,
                                .sin_addr.s_addr = endpoint.address}};
}

RelayEndpoint loopback_get_gate_endpoint(uint32_t gate_id)
{
    return (RelayEndpoint){.address = htonl(GATE_ADDRESS_BASE + gate_id % GATE_ADDRESS_COUNT),
                           .port = htons(RELAY_PORT)};
}

/* The gate and its connection share an address. */
static int bind_to_gate(RelayEndpoint gate)
{
    InetAddress address = make_endpoint_address(gate);
    int fd = create_socket(AF_INET, SOCK_STREAM);
    if (fd < 0)
        return -1;
    setsockopt(fd, SOL_SOCKET, SO_REUSEPORT, &(int){1}, sizeof(int));
    if (bind(fd, &address.generic, sizeof address) != 0)
        close_fd(&fd);
    return fd;
}

/* With a backlog of 0, one connection fills the queue. It stays there after its client closes. */
static bool fill_accept_queue(int listener_fd, RelayEndpoint gate)
{
    auto_close int fd =
        connect_socket(create_socket(AF_INET, SOCK_STREAM), make_endpoint_address(gate));
    struct pollfd poll_fd = {.fd = listener_fd, .events = POLLIN};
    return fd >= 0 && poll(&poll_fd, 1, GATE_TIMEOUT_MS) > 0;
}

int loopback_open_gate(RelayEndpoint gate)
{
    int fd = bind_to_gate(gate);
    if (fd < 0)
        return -1;
    if (listen(fd, 0) != 0 || !fill_accept_queue(fd, gate))
        close_fd(&fd);
    return fd;
}

int loopback_accept_at_gate(RelayEndpoint gate, RelayEndpoint client)
{
    return connect_socket(bind_to_gate(gate), make_endpoint_address(client));
}

static bool is_address_in_use(InetAddress address)
{
    auto_close int fd = create_socket(address.generic.sa_family, SOCK_STREAM);
    return fd >= 0 && bind(fd, &address.generic, sizeof address) != 0 && errno == EADDRINUSE;
}

/*
 * A probe connection that closes at once can crash a naive server, so this uses bind(). gVisor
 * reports EADDRINUSE only for the server's exact address, so the wildcards are tried too.
 */
bool loopback_is_listening(uint16_t port)
{
    return is_address_in_use(make_loopback_address(AF_INET, port)) ||
           is_address_in_use(make_loopback_address(AF_INET6, port)) ||
           is_address_in_use(make_wildcard_address(AF_INET, port)) ||
           is_address_in_use(make_wildcard_address(AF_INET6, port));
}

ssize_t loopback_receive(int fd, void *buffer, size_t size, uint16_t *source_port)
{
    InetAddress source = {};
    ssize_t length = recvfrom(fd, buffer, size, 0, &source.generic, &(socklen_t){sizeof source});
    *source_port = ntohs(source.v4.sin_port);
    return length;
}

void loopback_send(int fd, uint16_t port, const void *bytes, size_t length)
{
    InetAddress address = make_loopback_address(AF_INET, port);
    sendto(fd, bytes, length, 0, &address.generic, sizeof address);
}
