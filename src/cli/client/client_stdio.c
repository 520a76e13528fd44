#include "cli/client/client_stdio.h"

#include "io/thread_pool.h"

#include <errno.h>
#include <poll.h>
#include <signal.h>
#include <sys/ioctl.h>
#include <termios.h>
#include <unistd.h>

/* Leaves the alternate screen, shows the cursor, and resets colors, mouse and paste modes. */
#define RESET_SCREEN "\033[?1047l\033[?25h\033[0m\033[?1000l\033[?2004l\r\n"

constexpr int WRITE_TIMEOUT_AFTER_SIGNAL_MS = 50;

static struct termios saved_termios;
static bool is_raw;
static volatile sig_atomic_t termination_signal, is_resized, is_interrupted, is_suspend_pending;
static uv_async_t wakeup_async;
static WaitQueue signal_waiters;

/* Another process that shares `fd` may have made it non-blocking, so EAGAIN waits for `event`. */
static bool should_retry_io(int fd, short event)
{
    if (errno != EAGAIN)
        return errno == EINTR;
    return poll(&(struct pollfd){.fd = fd, .events = event}, 1, -1) >= 0 || errno == EINTR;
}

typedef struct {
    ssize_t length;
    char bytes[FRAME_MAX_PAYLOAD];
} StdinChunk;

static void read_chunk(void *data)
{
    StdinChunk *chunk = data;
    do
        chunk->length = read(STDIN_FILENO, chunk->bytes, sizeof chunk->bytes);
    while (chunk->length < 0 && should_retry_io(STDIN_FILENO, POLLIN));
}

GBytes *fiber_fn stdin_read(Scope *scope)
{
    StdinChunk *chunk = g_new(StdinChunk, 1);
    if (poll(&(struct pollfd){.fd = STDIN_FILENO, .events = POLLIN}, 1, 0) > 0)
        read_chunk(chunk);
    else if (!thread_pool_run_cancellable(scope, read_chunk, chunk, g_free, nullptr))
        return nullptr;
    if (chunk->length > 0)
        return g_bytes_new_with_free_func(chunk->bytes, (size_t)chunk->length, g_free, chunk);
    g_free(chunk);
    return nullptr;
}

bool stdio_write(int fd, const char *bytes, size_t length, GError **error)
{
    for (size_t done = 0; done < length;) {
        bool has_pending_signal = is_interrupted || is_suspend_pending;
        if (has_pending_signal && poll(&(struct pollfd){.fd = fd, .events = POLLOUT}, 1,
                                       WRITE_TIMEOUT_AFTER_SIGNAL_MS) <= 0) {
            if (is_interrupted)
                return true;
            /* The reader has probably been suspended too, which also blocks the script. */
            suspend_client_if_requested();
            continue;
        }
        ssize_t count = write(fd, bytes + done,
                              has_pending_signal ? MIN(length - done, PIPE_BUF) : length - done);
        if (count < 0 && errno == EPIPE)
            exit_with_signal(SIGPIPE);
        if (count < 0 && !should_retry_io(fd, POLLOUT))
            return fail_errno(error, "cannot write the output");
        done += (size_t)MAX(count, 0);
    }
    return true;
}

TerminalSize terminal_get_size(void)
{
    struct winsize size = {};
    ioctl(STDOUT_FILENO, TIOCGWINSZ, &size);
    return (TerminalSize){.rows = size.ws_row, .columns = size.ws_col};
}

void terminal_make_raw(void)
{
    if (tcgetattr(STDIN_FILENO, &saved_termios) != 0)
        return;
    struct termios raw = saved_termios;
    cfmakeraw(&raw);
    is_raw = tcsetattr(STDIN_FILENO, TCSADRAIN, &raw) == 0;
}

void terminal_restore(bool reset_screen)
{
    if (!is_raw)
        return;
    is_raw = false;
    if (reset_screen)
        stdio_write(STDOUT_FILENO, RESET_SCREEN, sizeof RESET_SCREEN - 1, nullptr);
    tcsetattr(STDIN_FILENO, TCSANOW, &saved_termios);
}

static void on_signal(int signal)
{
    if (signal == SIGWINCH) {
        is_resized = true;
    } else if (signal == SIGTSTP) {
        is_suspend_pending = true;
    } else {
        termination_signal = signal;
        is_interrupted = true;
    }
    uv_async_send(&wakeup_async);
}

static void on_wakeup(uv_async_t *)
{
    waitq_wake(&signal_waiters);
}

/* libuv's signal watchers set SA_RESTART, but a signal must interrupt a blocked write(). */
void signals_install_handlers(void)
{
    static const int caught[] = {SIGINT,  SIGTERM, SIGHUP,   SIGQUIT, SIGUSR1,
                                 SIGUSR2, SIGALRM, SIGWINCH, SIGTSTP};
    if (wakeup_async.loop)
        return;
    uv_async_init(fiber_get_loop(), &wakeup_async, on_wakeup);
    for (size_t i = 0; i < G_N_ELEMENTS(caught); i++) {
        struct sigaction previous;
        sigaction(caught[i], &(struct sigaction){.sa_handler = on_signal}, &previous);
        if ((caught[i] == SIGHUP || caught[i] == SIGTSTP) && previous.sa_handler == SIG_IGN)
            sigaction(caught[i], &previous, nullptr); /* under nohup, or with no job control */
    }
    (void)signal(SIGTTIN, SIG_IGN); /* so that a background job sees EOF on stdin */
}

int fiber_fn signals_wait(Scope *scope)
{
    while (!termination_signal && !is_resized && !is_suspend_pending) {
        if (!waitq_wait(&signal_waiters, scope, nullptr))
            return 0;
    }
    if (is_suspend_pending)
        return SIGTSTP;
    int signal = termination_signal ? termination_signal : SIGWINCH;
    *(termination_signal ? &termination_signal : &is_resized) = 0;
    return signal;
}

void suspend_client_if_requested(void)
{
    if (!is_suspend_pending)
        return;
    is_suspend_pending = false;
    struct sigaction handler;
    sigaction(SIGTSTP, &(struct sigaction){.sa_handler = SIG_DFL}, &handler);
    (void)raise(SIGTSTP);
    sigaction(SIGTSTP, &handler, nullptr);
}

[[noreturn]] void exit_with_signal(int number)
{
    terminal_restore(true);
    (void)signal(number, SIG_DFL);
    (void)raise(number);
    _exit(128 + number);
}
