#include "base/version.h"
#include "cli/commands.h"
#include "cli/display.h"
#include "cli/help.h"
#include "cli/setting_flags.h"
#include "sandbox/gc.h"

#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <unistd.h>

typedef struct {
    char **argv;
    int status;
} Program;

static int fiber_fn run_command(char **argv, GError **error)
{
    g_auto(Invocation) invocation = {};
    if (!invocation_parse(&invocation, argv, error))
        return EXIT_SANDPIT_ERROR;
    if (invocation.is_help_requested && invocation.command->summary) {
        help_print_command(invocation.command);
        return 0;
    }
    if (!invocation_check_flags(&invocation, error))
        return EXIT_SANDPIT_ERROR;
    if (!(invocation.command->traits & NEEDS_NO_SETTINGS)) {
        invocation.settings = settings_load(invocation.setting_flags, error);
        if (!invocation.settings)
            return EXIT_SANDPIT_ERROR;
    }
    return invocation.command->run_locally(&invocation, error);
}

static void fiber_fn run_program(void *data)
{
    Program *program = data;
    g_autoptr(GError) error = nullptr;
    program->status = run_command(program->argv, &error);
    if (!error && ferror(stdout))
        error_set(&error, ERROR_FAILED, "cannot write the output");
    if (error) {
        display_print_notice(error->message);
        program->status = EXIT_SANDPIT_ERROR;
    }
}

/* If descriptor 0, 1 or 2 were closed, a socket could reuse it and receive our output. */
static void ensure_standard_descriptors(void)
{
    for (int fd = STDIN_FILENO; fd <= STDERR_FILENO; fd++) {
        if (fcntl(fd, F_GETFD) < 0 && open("/dev/null", O_RDWR) != fd)
            _exit(EXIT_SANDPIT_ERROR);
    }
}

int main(int argc, char **argv)
{
    ensure_standard_descriptors();
    (void)signal(SIGPIPE, SIG_IGN);

    if (argc < 2 || g_str_equal(argv[1], "--help") || g_str_equal(argv[1], "-h")) {
        help_print_overview();
        return argc < 2 ? EXIT_SANDPIT_ERROR : 0;
    }
    if (g_str_equal(argv[1], "--version")) {
        g_print("sandpit " SANDPIT_VERSION "\n");
        return 0;
    }
    if (argc == 3 && g_str_equal(argv[1], "janitor"))
        return gc_run_helper(argv[2]);

    Program program = {.argv = argv + 1};
    fiber_run_main(run_program, &program);
    return program.status;
}
