/* Parses a command line according to the command table (commands.h). */
#pragma once

#include "base/settings.h"
#include "io/fiber.h"

/* Sandpit's own exit codes, which match those of timeout(1), env(1) and `docker run`. */
constexpr int EXIT_TIMED_OUT = 124;
constexpr int EXIT_SANDPIT_ERROR = 125;
constexpr int EXIT_CANNOT_RUN = 126;
constexpr int EXIT_NOT_FOUND = 127;

/* As fail(), for a function that returns an exit code. */
#define fail_command(...) (error_set(__VA_ARGS__), EXIT_SANDPIT_ERROR)

typedef struct {
    const char *name;
    char letter;            /* the short form, or 0 */
    const char *value_name; /* the placeholder in help; nullptr if the option takes no value */
    const char *help;
} CommandOption;

typedef struct Invocation Invocation;
typedef struct ClientConnection ClientConnection;

/* Both return the exit code. If `error` is set, it is printed and the code is EXIT_SANDPIT_ERROR.
 */
typedef int fiber_fn LocalCommand(const Invocation *invocation, GError **error);
typedef int fiber_fn DaemonCommand(ClientConnection *client, GError **error);

enum CommandTrait {
    TAKES_SCRIPT = 1 << 0,      /* the client reads a script from the first operand or --eval */
    TAKES_SANDBOX = 1 << 1,     /* an operand is the id or name of a sandbox */
    TAKES_COMMAND = 1 << 2,     /* from the second operand on, words are another program's argv */
    SCRIPT_FROM_STDIN = 1 << 3, /* the script defaults to stdin */
    NEEDS_NO_SETTINGS = 1 << 4,
    STARTS_SERVERS = 1 << 5, /* starts "mcpServers", which run in the client's directory */
};

typedef struct {
    const char *name, *operands;
    const char *summary; /* nullptr hides the command from help */
    const char *details;
    const char *examples;                /* one on each line */
    const CommandOption *const *options; /* null-terminated; may be nullptr */
    const char *completion_command;      /* a shell command that prints completions of an operand */
    unsigned min_operands, max_operands;
    unsigned traits; /* CommandTrait flags */
    LocalCommand *run_locally;
    DaemonCommand *run_in_daemon; /* if `run_locally` forwards the command */
} Command;

struct Invocation {
    const Command *command;
    char **argv;         /* borrowed; argv[0] is the command's name */
    GPtrArray *operands; /* null-terminated */
    guint operands_before_dashes;
    GHashTable *options; /* a GPtrArray of values for each name */
    GHashTable *setting_flags;
    bool is_help_requested;
    Settings *settings; /* loaded by main() */
};

bool invocation_parse(Invocation *invocation, char **argv, GError **error);
void invocation_clear(Invocation *invocation);
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(Invocation, invocation_clear)

/* If `name` is unknown, the error suggests the closest known name. */
const Command *command_find(const char *name, GError **error);

/* Returns the option's last value, "" if it takes none, or nullptr if it is absent. */
const char *invocation_get_option(const Invocation *invocation, const char *name);

/* Both return a null-terminated array, which may be empty. */
const char *const *invocation_get_option_values(const Invocation *invocation, const char *name);
const char *const *invocation_get_operands(const Invocation *invocation, guint first_index);

/* For TAKES_SCRIPT: the operand that names the script; nullptr without one, or with --eval. */
const char *invocation_get_script_path(const Invocation *invocation);
