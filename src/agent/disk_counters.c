#include "agent/disk_counters.h"

#include "agent/proc.h"
#include "fs/auto_close.h"

#include <pthread.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/un.h>

static const struct sockaddr_un server_address = {.sun_family = AF_UNIX,
                                                  .sun_path = "\0sandpit-ledger-1"};

static DiskCounters private_counters; /* used if the shared page is unavailable */
DiskCounters *disk_counters = &private_counters;
static int counters_fd = -1;

/* Sends or receives `counters_fd` with SCM_RIGHTS. */
static void transfer_descriptor(int socket_fd, bool is_sender)
{
    alignas(struct cmsghdr) char control[CMSG_SPACE(sizeof counters_fd)] = {};
    struct msghdr message = {.msg_iov = &(struct iovec){.iov_base = &(char){}, .iov_len = 1},
                             .msg_iovlen = 1,
                             .msg_control = control,
                             .msg_controllen = sizeof control};
    struct cmsghdr *header = CMSG_FIRSTHDR(&message);
    if (is_sender) {
        *header = (struct cmsghdr){.cmsg_len = CMSG_LEN(sizeof counters_fd),
                                   .cmsg_level = SOL_SOCKET,
                                   .cmsg_type = SCM_RIGHTS};
        memcpy(CMSG_DATA(header), &counters_fd, sizeof counters_fd);
        sendmsg(socket_fd, &message, MSG_NOSIGNAL);
    } else if (recvmsg(socket_fd, &message, MSG_CMSG_CLOEXEC) > 0 && message.msg_controllen) {
        memcpy(&counters_fd, CMSG_DATA(header), sizeof counters_fd);
    }
}

static void request_descriptor(void)
{
    constexpr int MAX_ATTEMPTS = 200;
    constexpr useconds_t RETRY_US = 1000;
    auto_close int fd = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);
    for (int attempt = 0; fd >= 0 && attempt < MAX_ATTEMPTS; attempt++, usleep(RETRY_US)) {
        if (connect(fd, (const struct sockaddr *)&server_address, sizeof server_address) == 0) {
            transfer_descriptor(fd, false);
            return;
        }
    }
}

void disk_counters_open(void)
{
    if (getpid() == 1) {
        counters_fd = memfd_create("disk-counters", MFD_CLOEXEC);
        if (ftruncate(counters_fd, sizeof(DiskCounters)) != 0)
            return;
    } else {
        request_descriptor();
    }
    DiskCounters *shared =
        mmap(nullptr, sizeof *shared, PROT_READ | PROT_WRITE, MAP_SHARED, counters_fd, 0);
    if (shared != MAP_FAILED)
        disk_counters = shared;
}

/* Only a process that the engine started has no parent in the container. */
static bool is_peer_an_agent(int fd)
{
    struct ucred peer;
    if (getsockopt(fd, SOL_SOCKET, SO_PEERCRED, &peer, &(socklen_t){sizeof peer}) != 0)
        return false;
    return proc_get_parent(peer.pid) == 0;
}

static void *serve_descriptor(void *)
{
    int listener = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);
    if (listener < 0 ||
        bind(listener, (const struct sockaddr *)&server_address, sizeof server_address) != 0)
        return nullptr;
    if (listen(listener, SOMAXCONN) != 0)
        return nullptr;
    for (;;) {
        auto_close int fd = accept(listener, nullptr, nullptr);
        if (fd >= 0 && is_peer_an_agent(fd))
            transfer_descriptor(fd, true);
    }
}

void disk_counters_start_server(void)
{
    pthread_t thread;
    pthread_create(&thread, nullptr, serve_descriptor, nullptr);
}
