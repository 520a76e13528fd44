/*
 * The preload library is loaded into every process of a container. When connect() finds no route,
 * this hook connects through the agent's relay instead (wire/relay.h).
 *
 * The hook enforces nothing: a program that bypasses it has no network. The library uses only
 * symbols that both glibc and musl export, so one binary loads in any image.
 */
#include "wire/relay.h"

#include <errno.h>
#include <fcntl.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <sys/syscall.h>
#include <unistd.h>

constexpr time_t RELAY_TIMEOUT_SECONDS = 10;

/*
 * The kernel then gives up with ETIMEDOUT just after the manager does, and sends no SYN in between
 * that the closed gate would refuse.
 */
constexpr int SYN_RETRY_COUNT = 4;

static int call_connect(int fd, const void *address, socklen_t size)
{
    return (int)syscall(SYS_connect, fd, address, size);
}

static bool is_stream_socket(int fd)
{
    int type = 0;
    syscall(SYS_getsockopt, fd, SOL_SOCKET, SO_TYPE, &type, &(socklen_t){sizeof type});
    return type == SOCK_STREAM;
}

static bool receive_bytes(int fd, void *buffer, size_t size)
{
    struct pollfd poll_fd = {.fd = fd, .events = POLLIN};
    struct timespec timeout = {.tv_sec = RELAY_TIMEOUT_SECONDS};
    if (TEMP_FAILURE_RETRY(syscall(SYS_ppoll, &poll_fd, 1, &timeout, nullptr, 0)) <= 0)
        return false;
    return syscall(SYS_read, fd, buffer, size) == (long)size;
}

static bool send_bytes(int fd, const void *bytes, size_t length)
{
    return syscall(SYS_sendto, fd, bytes, length, MSG_NOSIGNAL, nullptr, 0) == (long)length;
}

static struct in6_addr map_to_ipv6(struct in_addr ipv4)
{
    return (struct in6_addr){.s6_addr32 = {[2] = htonl(0xffff), [3] = ipv4.s_addr}};
}

static int connect_to_endpoint(int fd, sa_family_t family, RelayEndpoint endpoint)
{
    const struct in_addr ipv4 = {.s_addr = endpoint.address};
    if (family == AF_INET) {
        const struct sockaddr_in address = {
            .sin_family = AF_INET, .sin_port = endpoint.port, .sin_addr = ipv4};
        return call_connect(fd, &address, sizeof address);
    }
    const struct sockaddr_in6 address = {
        .sin6_family = AF_INET6, .sin6_port = endpoint.port, .sin6_addr = map_to_ipv6(ipv4)};
    syscall(SYS_setsockopt, fd, IPPROTO_IPV6, IPV6_V6ONLY, &(int){0}, sizeof(int));
    return call_connect(fd, &address, sizeof address);
}

static RelayEndpoint get_local_endpoint(int fd)
{
    union {
        struct sockaddr_in6 v6;
        struct sockaddr_in v4;
    } local = {};
    syscall(SYS_getsockname, fd, &local, &(socklen_t){sizeof local});
    bool is_v4 = local.v4.sin_family == AF_INET;
    return (RelayEndpoint){.address =
                               is_v4 ? local.v4.sin_addr.s_addr : local.v6.sin6_addr.s6_addr32[3],
                           .port = local.v4.sin_port};
}

/* Does not block, even if `fd` is a blocking socket. */
static bool start_handshake(int fd, sa_family_t family, RelayEndpoint gate)
{
    syscall(SYS_setsockopt, fd, IPPROTO_TCP, TCP_SYNCNT, &SYN_RETRY_COUNT, sizeof(int));
    long flags = syscall(SYS_fcntl, fd, F_GETFL);
    syscall(SYS_fcntl, fd, F_SETFL, flags | O_NONBLOCK);
    bool is_pending = connect_to_endpoint(fd, family, gate) != 0 && errno == EINPROGRESS;
    syscall(SYS_fcntl, fd, F_SETFL, flags);
    return is_pending;
}

/*
 * Returns EINPROGRESS and sets `*gate`, or returns another errno. The manager replies before
 * it connects, so this blocks only briefly.
 */
static int request_connection(int relay_fd, int fd, __CONST_SOCKADDR_ARG destination,
                              RelayEndpoint *gate)
{
    sa_family_t family = destination.__sockaddr__->sa_family;
    struct in6_addr address = family == AF_INET ? map_to_ipv6(destination.__sockaddr_in__->sin_addr)
                                                : destination.__sockaddr_in6__->sin6_addr;
    RelayRequest requests[] = {{.port = 0}, {.port = ntohs(destination.__sockaddr_in__->sin_port)}};
    __builtin_memcpy(requests[1].address, &address, sizeof address);

    const RelayEndpoint relay = {.address = htonl(INADDR_LOOPBACK), .port = htons(RELAY_PORT)};
    if (TEMP_FAILURE_RETRY(connect_to_endpoint(relay_fd, AF_INET, relay)) != 0)
        return ENETUNREACH;
    if (!send_bytes(relay_fd, requests, sizeof requests))
        return ENETUNREACH;
    uint8_t status = 0;
    if (!receive_bytes(relay_fd, &status, sizeof status))
        return ENETUNREACH;
    if (status != EINPROGRESS)
        return status;
    if (!receive_bytes(relay_fd, gate, sizeof *gate))
        return ENETUNREACH;

    if (!start_handshake(fd, family, *gate))
        return ENETUNREACH;
    const RelayEndpoint client = get_local_endpoint(fd);
    return send_bytes(relay_fd, &client, sizeof client) ? EINPROGRESS : ENETUNREACH;
}

static int connect_through_relay(int fd, __CONST_SOCKADDR_ARG destination)
{
    int relay_fd = (int)syscall(SYS_socket, AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0);
    if (relay_fd < 0)
        return -1;
    RelayEndpoint gate = {};
    int error_number = request_connection(relay_fd, fd, destination, &gate);
    syscall(SYS_close, relay_fd);

    /* On a blocking socket, a repeated connect() waits for the handshake that is in progress. */
    if (error_number == EINPROGRESS && !(syscall(SYS_fcntl, fd, F_GETFL) & O_NONBLOCK)) {
        int result = connect_to_endpoint(fd, destination.__sockaddr__->sa_family, gate);
        return result != 0 && errno == EISCONN ? 0 : result;
    }
    errno = error_number;
    return -1;
}

int connect(int fd, __CONST_SOCKADDR_ARG addr, socklen_t len)
{
    int result = call_connect(fd, addr.__sockaddr__, len);
    if (result == 0 || (errno != ENETUNREACH && errno != EHOSTUNREACH && errno != EADDRNOTAVAIL))
        return result;
    sa_family_t family = addr.__sockaddr__->sa_family;
    bool is_tcp = (family == AF_INET || family == AF_INET6) && is_stream_socket(fd);
    return is_tcp ? connect_through_relay(fd, addr) : -1;
}
