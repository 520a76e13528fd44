/*
 * A supervisor runs one process for one stream, and exits after the last descendant. As a subreaper
 * it adopts descendants that daemonize, so it can kill exactly that process tree.
 *
 * After sending RECORD_EXIT or RECORD_LISTENING, the supervisor is detached from the manager. It
 * keeps reading the tree's output, so that no remaining process gets SIGPIPE, and writes a
 * service's output to its log.
 */
#include "agent/supervisor.h"

#include "agent/disk_counters.h"
#include "agent/disk_monitor.h"
#include "agent/loopback.h"
#include "agent/monotonic_clock.h"
#include "agent/proc.h"
#include "agent/record_io.h"
#include "agent/service.h"
#include "agent/spawn.h"
#include "fs/alloc.h"
#include "wire/supervision.h"
#include "wire/write_log.h"

#include <poll.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/signalfd.h>
#include <sys/stat.h>
#include <sys/wait.h>

/* Its value is the signal to forward. Supervisors of earlier releases expect the same number. */
#define FORWARD_SIGNAL SIGRTMIN

static_assert(CHILD_KILLED_SIGNAL != DISK_SIGNAL);

constexpr int LISTEN_POLL_MS = 2;
constexpr int64_t MIN_LISTEN_MS = 100; /* a server may first open its port just to test it */
constexpr int MAX_FINAL_READS = 32;
constexpr uint64_t MIN_WRITER_BYTES = 128 * 1024; /* `rm` writes about this much */

static struct {
    SpawnSpec spec;
    ChildProcess child; /* `pid` is 0 before RECORD_START and after the exit */
    pid_t call_id;      /* the supervisor's pid, which identifies the tree in the write log */
    char *ended_flag_path;
    bool has_started;
    bool is_idle;
    bool is_attached; /* the manager is still reading the stream */
    bool has_no_children;
    bool has_killed_process; /* SIGKILL has ended a process of the tree; the cause is not checked
                                yet */
    ExitStatus status;
    LimitCounts limit_counts; /* at the start; `memory` is updated at each check_oom_kill() */
    uint64_t written_bytes;   /* by the descendants that have exited */
    ServiceFile *service;
    uint16_t port;
    int64_t listening_since_ms; /* 0 while `port` is closed */
    const char *pending_stdin;  /* not yet written to the child; points into `stream_parser` */
    size_t pending_stdin_bytes;
} self = {.is_attached = true,
          .child = {.stdin_fd = -1, .stdout_fd = -1, .stderr_fd = -1, .control_fd = -1}};

void supervisor_send_signal(pid_t supervisor_pid, int signal)
{
    sigqueue(supervisor_pid, FORWARD_SIGNAL, (union sigval){.sival_int = signal});
    kill(supervisor_pid, SIGCONT);
}

/* `options` applies to the first wait: 0 blocks until one child has exited. */
static void reap_children(int options)
{
    int status;
    struct rusage usage;
    pid_t pid;
    while ((pid = wait4(-1, &status, options | __WALL, &usage)) > 0) {
        self.written_bytes += (uint64_t)usage.ru_oublock * 512;
        disk_counters->written_bytes += (uint64_t)usage.ru_oublock * 512;
        options = WNOHANG;
        self.has_killed_process |= WIFSIGNALED(status) && WTERMSIG(status) == SIGKILL;
        if (pid != self.child.pid)
            continue;
        self.child.pid = 0;
        self.status.signal = WIFSIGNALED(status) ? WTERMSIG(status) : 0;
        self.status.code = self.status.signal ? 128 + self.status.signal : WEXITSTATUS(status);
    }
    self.has_no_children = pid < 0;
}

/* The children of each killed child are reparented to the supervisor, so this repeats. */
static void kill_tree(void)
{
    bool had_killed_process = self.has_killed_process;
    if (self.child.pid)
        kill(-self.child.pid, SIGKILL);
    for (reap_children(WNOHANG); !self.has_no_children; reap_children(0))
        proc_kill_children();
    self.has_killed_process = had_killed_process;
}

static void detach_from_manager(void)
{
    self.is_attached = false;
    self.pending_stdin_bytes = 0;
    close_fd(&self.child.stdin_fd);
}

static void abort_call(void)
{
    if (self.is_attached)
        kill_tree();
    detach_from_manager();
}

static void send_record_if_attached(uint8_t type, const void *payload, size_t length)
{
    if (self.is_attached && !record_send(type, (uint32_t)self.call_id, payload, length))
        abort_call();
}

/* Forwards one read from `*fd` as a record of `type`. Returns whether there was any data. */
static bool forward_output(int *fd, uint8_t type)
{
    static char chunks[2][FRAME_MAX_PAYLOAD - FRAME_HEADER_BYTES];
    char *chunk = chunks[type == RECORD_CONTROL];
    ssize_t count = *fd < 0 ? -1 : read(*fd, chunk, sizeof *chunks);
    if (count <= 0) {
        if (count == 0 || errno != EAGAIN)
            close_fd(fd);
        return false;
    }
    if (type != RECORD_CONTROL) {
        /* Control bytes that the process wrote before this output must reach the manager first. */
        forward_output(&self.child.control_fd, RECORD_CONTROL);
        if (self.service)
            service_append_log(self.service, chunk, (size_t)count);
    }
    send_record_if_attached(type, chunk, (size_t)count);
    return true;
}

/* The number of reads is bounded, because a background process may keep writing. */
static void drain_output(void)
{
    bool has_data = true;
    for (int i = 0; i < MAX_FINAL_READS && has_data; i++) {
        has_data = forward_output(&self.child.control_fd, RECORD_CONTROL);
        has_data |= forward_output(&self.child.stdout_fd, RECORD_STDOUT);
        has_data |= forward_output(&self.child.stderr_fd, RECORD_STDERR);
    }
}

static void write_pending_stdin(void)
{
    ssize_t count = write(self.child.stdin_fd, self.pending_stdin, self.pending_stdin_bytes);
    if (count < 0 && errno == EAGAIN)
        return;
    size_t consumed = count < 0 ? self.pending_stdin_bytes : (size_t)count;
    self.pending_stdin += consumed;
    self.pending_stdin_bytes -= consumed;
}

static void start_child(uint32_t flags)
{
    self.has_started = true;
    self.is_idle = flags & START_IDLE;
    self.call_id = getpid();
    putenv(xformat(CALL_VARIABLE "=%d", self.call_id));
    self.ended_flag_path = xformat(ENDED_FLAG_PREFIX "%d", self.call_id);
    rmdir(self.ended_flag_path); /* left by a killed supervisor that had the same pid */
    if (!spawn_process(&self.spec, flags, &self.child)) {
        record_send_errno("run", self.spec.argv ? self.spec.argv[0] : "");
        _exit(1);
    }
    self.limit_counts = proc_get_limit_counts();
}

static void register_service(const Frame *record)
{
    self.port = (uint16_t)record->number;
    self.service = service_register(self.port, record->payload, record->length);
    if (!self.service) {
        record_send_errno("register", "the service");
        abort_call();
    }
}

static void handle_record(const Frame *record)
{
    switch (record->type) {
    case RECORD_ARGUMENT:
        spawn_add_argument(&self.spec, record->payload, record->length);
        break;
    case RECORD_VARIABLE:
        putenv(xformat("%.*s", (int)record->length, record->payload));
        break;
    case RECORD_START:
        start_child(record->number);
        break;
    case RECORD_SERVE:
        register_service(record);
        break;
    case RECORD_RESIZE:
        frame_read_struct(record, &self.spec.terminal_size, sizeof self.spec.terminal_size);
        spawn_resize_terminal(self.child.stdout_fd, self.spec.terminal_size);
        break;
    case RECORD_STDIN:
        self.pending_stdin = record->payload;
        self.pending_stdin_bytes = record->length;
        if (record->length)
            write_pending_stdin();
        else
            close_fd(&self.child.stdin_fd);
        break;
    default:
        if (self.is_idle)
            self.limit_counts = proc_get_limit_counts();
        if (!self.service || self.port || record->length == 0)
            self.is_idle = false;
        spawn_write_control(&self.child, record->payload, record->length);
    }
}

static bool is_suspected_writer(void)
{
    return self.has_started && !self.is_idle &&
           (disk_counters->kill_all_calls ||
            self.written_bytes + proc_get_written_bytes(getpid()) > MIN_WRITER_BYTES);
}

static void handle_signal(const struct signalfd_siginfo *info)
{
    if (info->ssi_signo == SIGCHLD) {
        bool was_running = self.child.pid != 0;
        reap_children(WNOHANG);
        /* A shell without the preload library reports its killed child only by this exit code. */
        self.has_killed_process |= was_running && self.status.code == 128 + SIGKILL;
    } else if (info->ssi_signo == CHILD_KILLED_SIGNAL) {
        self.has_killed_process = true;
    } else if (info->ssi_signo == DISK_SIGNAL) {
        /* Accept any thread of process 1, because gVisor reports the thread id as the sender. */
        if (tgkill(1, (pid_t)info->ssi_pid, 0) == 0 && is_suspected_writer()) {
            self.status.limits |= HIT_DISK_LIMIT;
            kill_tree();
        }
    } else if (info->ssi_int == SIGKILL) {
        /* If a service's shell has exited, its remaining descendants determine the status. */
        if (self.service && !self.child.pid && !self.has_no_children)
            self.status = (ExitStatus){
                .code = 128 + SIGKILL, .signal = SIGKILL, .limits = self.status.limits};
        kill_tree();
    } else if (self.child.pid) {
        kill(-self.child.pid, info->ssi_int);
    }
}

/*
 * Attributes an OOM kill in the container to this tree, if one of its processes has been killed.
 * The victim's parent may continue or exit with 0, so the kill is also noted in the output.
 */
static void check_oom_kill(void)
{
    static const char notice[] = "sandpit: a process was killed: the sandbox is out of memory\n";
    if (!self.has_killed_process)
        return;
    self.has_killed_process = false;
    long previous_count = self.limit_counts.memory;
    self.limit_counts.memory = proc_get_limit_counts().memory;
    if (self.limit_counts.memory <= previous_count)
        return;

    self.status.limits |= HIT_MEMORY_LIMIT;
    drain_output();
    if (self.service) {
        service_set_limits(self.service, self.status.limits);
        service_append_log(self.service, notice, sizeof notice - 1);
    }
    if (self.status.code == 0) /* otherwise the manager reports the cause of the failure */
        send_record_if_attached(RECORD_STDERR, notice, sizeof notice - 1);
}

static void handle_signals(int signal_fd)
{
    for (struct signalfd_siginfo info; read(signal_fd, &info, sizeof info) == sizeof info;)
        handle_signal(&info);
    check_oom_kill();
}

static void finalize_status(void)
{
    drain_output();
    if (self.status.code != 0 && proc_get_limit_counts().processes > self.limit_counts.processes)
        self.status.limits |= HIT_PROCESS_LIMIT;
    if (self.status.signal == SIGXFSZ)
        self.status.limits |= HIT_DISK_LIMIT;
}

static void end_call(uint8_t type, const void *payload, size_t length)
{
    if (!self.has_no_children)
        mkdir(self.ended_flag_path, 0755);
    send_record_if_attached(type, payload, length);
    detach_from_manager();
}

static bool is_service_ready(void)
{
    if (!self.port)
        return true;
    int64_t now_ms = get_monotonic_ms();
    bool is_listening = loopback_is_listening(self.port);
    self.listening_since_ms = is_listening ? self.listening_since_ms ?: now_ms : 0;
    return is_listening && now_ms - self.listening_since_ms >= MIN_LISTEN_MS;
}

/* Sends RECORD_EXIT if the process has exited, or RECORD_LISTENING if its service is ready. */
static void report_outcome_if_known(void)
{
    /* A shell that exits with 0 may have started its server in the background. */
    bool may_have_server = self.service && self.status.code == 0 && !self.has_no_children;
    if (self.child.pid == 0 && !may_have_server) {
        if (self.service)
            kill_tree();
        finalize_status();
        end_call(RECORD_EXIT, &self.status, sizeof self.status);
    } else if (self.service && !self.is_idle && is_service_ready()) {
        drain_output();
        end_call(RECORD_LISTENING, nullptr, 0);
    }
}

static void dispatch_events(int signal_fd)
{
    enum { CONTROL, STDOUT, STDERR, STDIN, SIGNALS, STREAM, FD_COUNT };
    bool can_receive = self.is_attached && !self.pending_stdin_bytes;
    struct pollfd fds[FD_COUNT] = {
        [CONTROL] = {.fd = self.child.control_fd, .events = POLLIN},
        [STDOUT] = {.fd = self.child.stdout_fd, .events = POLLIN},
        [STDERR] = {.fd = self.child.stderr_fd, .events = POLLIN},
        [STDIN] = {.fd = self.pending_stdin_bytes ? self.child.stdin_fd : -1, .events = POLLOUT},
        [SIGNALS] = {.fd = signal_fd, .events = POLLIN},
        [STREAM] = {.fd = self.is_attached ? STREAM_FD : -1, .events = can_receive ? POLLIN : 0},
    };
    poll(fds, FD_COUNT, self.is_attached && self.service ? LISTEN_POLL_MS : -1);

    if (fds[CONTROL].revents)
        forward_output(&self.child.control_fd, RECORD_CONTROL);
    if (fds[STDOUT].revents)
        forward_output(&self.child.stdout_fd, RECORD_STDOUT);
    if (fds[STDERR].revents)
        forward_output(&self.child.stderr_fd, RECORD_STDERR);
    if (fds[STDIN].revents)
        write_pending_stdin();
    if (fds[SIGNALS].revents)
        handle_signals(signal_fd);
    if (fds[STREAM].revents && !(can_receive && frame_read_input(STREAM_FD, &stream_parser)))
        abort_call();

    Frame record;
    while (self.is_attached && !self.pending_stdin_bytes &&
           frame_parser_next(&stream_parser, &record) == PARSE_FRAME)
        handle_record(&record);
}

void supervisor_serve(void)
{
    prctl(PR_SET_CHILD_SUBREAPER, 1);
    sigset_t signals;
    sigemptyset(&signals);
    sigaddset(&signals, SIGCHLD);
    sigaddset(&signals, CHILD_KILLED_SIGNAL);
    sigaddset(&signals, DISK_SIGNAL);
    sigaddset(&signals, FORWARD_SIGNAL);
    int signal_fd = signalfd(-1, &signals, SFD_NONBLOCK | SFD_CLOEXEC);

    while (self.is_attached || !self.has_no_children) {
        dispatch_events(signal_fd);
        if (self.is_attached && self.has_started)
            report_outcome_if_known();
    }
    if (self.has_started)
        rmdir(self.ended_flag_path);
    if (self.service) {
        finalize_status();
        service_set_exit_status(self.service, &self.status);
    }
}
