#include "agent/service.h"

#include "agent/loopback.h"
#include "agent/record_io.h"
#include "agent/requests.h"
#include "agent/supervisor.h"
#include "fs/alloc.h"
#include "fs/walk.h"

#include <fcntl.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <sys/param.h>

/* A supervisor may be from an earlier release, so a new file layout needs a new directory. */
#define SERVICES_DIR STATE_DIR "/services-1"

constexpr size_t LOG_BYTES = 1024 * 1024;

/* The file's name is the port. The supervisor holds an exclusive flock() on it until it exits. */
struct ServiceFile {
    pid_t supervisor_pid;
    ServiceStatus status;
    char log[LOG_BYTES]; /* a ring buffer */
};

ServiceFile *service_register(uint16_t port, const char *description, size_t length)
{
    mkdir(SERVICES_DIR, 0755);
    auto_free char *path = xformat(SERVICES_DIR "/%u", port);
    unlink(path);
    int fd = open(path, O_RDWR | O_CREAT | O_EXCL | O_CLOEXEC, 0644);
    if (fd < 0 || flock(fd, LOCK_EX) != 0)
        return nullptr;
    if (ftruncate(fd, sizeof(ServiceFile)) != 0)
        return nullptr;
    ServiceFile *service =
        mmap(nullptr, sizeof *service, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
    if (service == MAP_FAILED)
        return nullptr;

    service->supervisor_pid = getpid();
    /* This exit status remains if the supervisor is killed or the container restarts. */
    service->status =
        (ServiceStatus){.port = port, .exit = {.code = 128 + SIGKILL, .signal = SIGKILL}};
    memcpy(service->status.description, description,
           MIN(length, sizeof service->status.description - 1));
    return service;
}

void service_append_log(ServiceFile *service, const char *bytes, size_t length)
{
    for (size_t offset = 0, count; offset < length; offset += count) {
        size_t position = service->status.log_bytes % LOG_BYTES;
        count = MIN(length - offset, LOG_BYTES - position);
        memcpy(service->log + position, bytes + offset, count);
        __atomic_add_fetch(&service->status.log_bytes, count, __ATOMIC_RELEASE);
    }
}

void service_set_limits(ServiceFile *service, uint32_t limits)
{
    service->status.exit.limits = limits;
}

void service_set_exit_status(ServiceFile *service, const ExitStatus *status)
{
    service->status.exit = *status;
}

static int open_service_file(const char *name)
{
    auto_free char *path = path_join(SERVICES_DIR, name);
    return open(path, O_RDONLY | O_CLOEXEC);
}

static bool is_running(int fd)
{
    return flock(fd, LOCK_SH | LOCK_NB) != 0;
}

bool service_is_running(uint16_t port)
{
    auto_free char *name = xformat("%u", port);
    auto_close int fd = open_service_file(name);
    return fd >= 0 && is_running(fd);
}

bool service_is_any_running(void)
{
    auto_closedir DIR *directory = opendir(SERVICES_DIR);
    for (const struct dirent *entry; (entry = directory_read(directory));) {
        auto_close int fd = open_service_file(entry->d_name);
        if (is_running(fd))
            return true;
    }
    return false;
}

/* Sends the status and the log from `log_offset`, but at most its last `max_log_bytes`. */
static void send_service(const char *name, ServiceQuery query)
{
    static struct {
        ServiceStatus status;
        char log[FRAME_MAX_PAYLOAD - sizeof(ServiceStatus)];
    } reply;
    auto_close int fd = open_service_file(name);
    bool running = is_running(fd);
    if (pread(fd, &reply.status, sizeof reply.status, offsetof(ServiceFile, status)) <= 0)
        return;

    uint64_t end = reply.status.log_bytes;
    uint64_t start = MAX(query.log_offset > end ? 0 : query.log_offset,
                         end - MIN(end, MIN(query.max_log_bytes, LOG_BYTES)));
    size_t length = MIN(end - start, sizeof reply.log);
    for (size_t offset = 0, count; offset < length; offset += count) {
        size_t position = (start + offset) % LOG_BYTES;
        count = MIN(length - offset, LOG_BYTES - position);
        off_t file_offset = (off_t)(offsetof(ServiceFile, log) + position);
        if (pread(fd, reply.log + offset, count, file_offset) <= 0)
            return;
    }
    reply.status.running = running;
    reply.status.log_offset = start;
    record_send(RECORD_BODY, 0, &reply, sizeof reply.status + length);
}

bool handle_services(const AgentRequest *request)
{
    const ServiceQuery query = request->params.services;
    auto_free char *port_name = xformat("%d", query.port);
    struct dirent **entries = nullptr;
    int count = scandir(SERVICES_DIR, &entries, nullptr, versionsort);
    for (int i = 0; i < count; i++) {
        const char *name = entries[i]->d_name;
        if (query.port == ANY_SERVICE_PORT ? name[0] != '.' : strcmp(name, port_name) == 0)
            send_service(name, query);
        free(entries[i]);
    }
    free(entries);
    return true;
}

/* Kills the service in the file `name`, if it is running, and waits for its supervisor to exit. */
static void kill_service(const char *name)
{
    auto_close int fd = open_service_file(name);
    if (fd < 0 || !is_running(fd))
        return;
    pid_t pid;
    if (pread(fd, &pid, sizeof pid, offsetof(ServiceFile, supervisor_pid)) != sizeof pid ||
        pid <= 1)
        return;
    supervisor_send_signal(pid, SIGKILL);
    flock(fd, LOCK_SH);
}

bool handle_stop_service(const AgentRequest *request)
{
    uint16_t port = request->params.port;
    auto_free char *name = xformat("%u", port);
    kill_service(name);
    if (!port || !loopback_is_listening(port))
        return true;
    errno = EADDRINUSE;
    return record_send_errno("use port", name);
}
