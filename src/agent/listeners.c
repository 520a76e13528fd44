#include "agent/listeners.h"

#include "agent/loopback.h"
#include "fs/auto_close.h"
#include "wire/relay.h"

#include <poll.h>
#include <sys/socket.h>

constexpr int HANDOVER_MS = 20;
constexpr int TAKE_TIMEOUT_MS = 500;

LocalListener listeners[] = {
    [DNS_LISTENER_INDEX] = {.port = DNS_PORT, .socket_type = SOCK_DGRAM, .fd = -1},
    {.port = RELAY_PORT, .socket_type = SOCK_STREAM, .stream_kind = STREAM_EGRESS, .fd = -1},
    {.port = REGISTRY_PORT, .socket_type = SOCK_STREAM, .stream_kind = STREAM_REGISTRY, .fd = -1},
};

bool listeners_open(void)
{
    for (LocalListener *listener = listeners; listener < listeners + LISTENER_COUNT; listener++) {
        if (listener->fd < 0)
            listener->fd = loopback_listen(listener->socket_type, listener->port);
        if (listener->fd < 0)
            return false;
    }
    return true;
}

/* The owner reopens them after HANDOVER_MS, which a busy machine can miss, so requests repeat. */
void listeners_take(void)
{
    for (int elapsed_ms = 0; elapsed_ms < TAKE_TIMEOUT_MS && !listeners_open(); elapsed_ms++) {
        if (elapsed_ms % HANDOVER_MS == 0) {
            auto_close int fd = socket(AF_INET, SOCK_DGRAM | SOCK_CLOEXEC, 0);
            loopback_send(fd, DNS_PORT, nullptr, 0);
        }
        usleep(1000);
    }
}

void listeners_release(void)
{
    for (size_t i = LISTENER_COUNT; i > 0; i--)
        close_fd(&listeners[i - 1].fd);
    poll(nullptr, 0, HANDOVER_MS);
}
