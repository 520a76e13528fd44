/* The command table. Parsing, help, the man page and completions are all derived from it. */
#include "cli/commands.h"

#define OPTIONS(...) ((const CommandOption *const[]){__VA_ARGS__, nullptr})

static const CommandOption eval = {
    .name = "eval", .letter = 'e', .value_name = "CODE", .help = "run CODE instead of a file"};
static const CommandOption dep = {.name = "dep",
                                  .letter = 'd',
                                  .value_name = "NAME[@RANGE]",
                                  .help = "install an npm package; may be repeated"};
static const CommandOption env = {.name = "env",
                                  .value_name = "NAME[=VALUE]",
                                  .help = "set an environment variable; may be repeated"};
static const CommandOption out = {
    .name = "out", .letter = 'o', .value_name = "DIR", .help = "save new and changed files in DIR"};
static const CommandOption port = {.name = "port",
                                   .letter = 'p',
                                   .value_name = "PORT",
                                   .help = "expose a port on 127.0.0.1; may be repeated"};
static const CommandOption image = {
    .name = "image", .value_name = "IMAGE", .help = "use this Docker image"};
static const CommandOption timeout = {.name = "timeout",
                                      .value_name = "TIME",
                                      .help = "time limit, such as 500ms, 1s or 2m; 0 for none"};
static const CommandOption include = {.name = "include",
                                      .value_name = "PATTERN",
                                      .help =
                                          "copy files that are excluded by default, such as .env"};
static const CommandOption name = {.name = "name",
                                   .value_name = "NAME",
                                   .help = "name the sandbox, so that it outlives the manager"};
static const CommandOption tty = {.name = "tty", .letter = 't', .help = "allocate a terminal"};
static const CommandOption force = {.name = "force",
                                    .help = "discard files that cannot be saved in FILES_DIR"};
static const CommandOption follow = {
    .name = "follow", .letter = 'f', .help = "keep printing until the services exit"};
static const CommandOption json = {.name = "json", .help = "print JSON"};
static const CommandOption quiet = {
    .name = "quiet", .letter = 'q', .help = "print only names, or ids if unnamed"};
static const CommandOption data = {
    .name = "data", .value_name = "JSON", .help = "pass this object to the script as `data`"};
static const CommandOption results = {.name = "results",
                                      .help = "also delete the saved results of runs"};
static const CommandOption replace = {
    .name = "replace", .help = "replace NAME's token, and keep its sandboxes and files"};
static const CommandOption expires = {.name = "expires",
                                      .value_name = "TIME",
                                      .help =
                                          "make the token expire after TIME, such as 12h or 30d"};
static const CommandOption list = {.name = "list", .help = "list the tokens"};
static const CommandOption revoke_name = {
    .name = "revoke", .value_name = "NAME", .help = "revoke a token, and keep its data"};
static const CommandOption purge = {.name = "purge",
                                    .help = "with --revoke, also delete its sandboxes and files"};

const Command commands[] = {
    {
        .name = "run",
        .operands = "[FILE|DIR|-] [-- ARG...]",
        .summary = "Run a script or a project in a fresh container",
        .details = "Stdin, stdout, stderr and the exit code are the script's. A file is copied\n"
                   "alone. A directory is copied without .env files, .npmrc, .git and\n"
                   "node_modules, and the dependencies in its package.json are installed.",
        .examples = "sandpit run script.ts -- --verbose input.txt\n"
                    "sandpit run --dep qrcode --out . qr.js\n"
                    "echo 1 2 3 | sandpit run -e 'process.stdin.pipe(process.stdout)'\n"
                    "sandpit run ./project -p 3000",
        .options = OPTIONS(&eval, &dep, &out, &env, &port, &image, &timeout, &include),
        .max_operands = UINT_MAX,
        .traits = TAKES_SCRIPT | SCRIPT_FROM_STDIN,
        .run_locally = forward_command,
        .run_in_daemon = handle_run_command,
    },
    {
        .name = "up",
        .operands = "[FILE|DIR] [-- ARG...]",
        .summary = "Start a sandbox, and print its id",
        .details = "A script is started as a service, and the command returns once it listens\n"
                   "on the first port. A directory with nothing to run is only copied, for use\n"
                   "with `sandpit exec`.",
        .examples = "sandpit up --name dev\n"
                    "sandpit up -p 3000 --dep express server.js",
        .options = OPTIONS(&name, &port, &eval, &dep, &env, &image, &include),
        .max_operands = UINT_MAX,
        .traits = TAKES_SCRIPT,
        .run_locally = forward_command,
        .run_in_daemon = handle_up_command,
    },
    {
        .name = "exec",
        .operands = "ID -- COMMAND...",
        .summary = "Run a command in a sandbox",
        .details = "With --port, COMMAND keeps running as a service and replaces the previous\n"
                   "service on that port. `sandpit exec` returns once the service listens.",
        .examples = "sandpit exec dev -- npm install lodash\n"
                    "sandpit exec dev -p 5173 -- npm run dev\n"
                    "sandpit exec dev --timeout 2m -- sh -c 'npm test | tail'",
        .options = OPTIONS(&env, &port, &timeout, &tty),
        .min_operands = 2,
        .max_operands = UINT_MAX,
        .traits = TAKES_SANDBOX | TAKES_COMMAND,
        .run_locally = forward_command,
        .run_in_daemon = handle_exec_command,
    },
    {
        .name = "shell",
        .operands = "[ID]",
        .summary = "Open a shell in a sandbox",
        .details = "Without ID, starts a fresh sandbox that is removed when the shell exits.",
        .examples = "sandpit shell dev\n"
                    "sandpit shell --dep typescript",
        .options = OPTIONS(&dep, &env, &image),
        .max_operands = 1,
        .traits = TAKES_SANDBOX,
        .run_locally = forward_command,
        .run_in_daemon = handle_shell_command,
    },
    {
        .name = "cp",
        .operands = "SOURCE DESTINATION",
        .summary = "Copy files into or out of a sandbox",
        .details = "One operand is ID:PATH, where a relative PATH starts at /workspace. As with\n"
                   "`docker cp`, DIR/. means the content of DIR, and - means a tar archive on\n"
                   "stdin or stdout.",
        .examples = "sandpit cp data.csv dev:\n"
                    "sandpit cp dev:dist/. ./site",
        .completion_command = LIST_SANDBOXES " | sed 's/$/:/'",
        .min_operands = 2,
        .max_operands = 2,
        .traits = TAKES_SANDBOX,
        .run_locally = forward_command,
        .run_in_daemon = handle_cp_command,
    },
    {
        .name = "logs",
        .operands = "ID",
        .summary = "Print the output of a sandbox's services",
        .examples = "sandpit logs -f dev",
        .options = OPTIONS(&follow),
        .min_operands = 1,
        .max_operands = 1,
        .traits = TAKES_SANDBOX,
        .run_locally = forward_command,
        .run_in_daemon = handle_logs_command,
    },
    {
        .name = "ls",
        .operands = "",
        .summary = "List sandboxes and their services",
        .examples = "sandpit ls\n"
                    "sandpit ls --json",
        .options = OPTIONS(&json, &quiet),
        .run_locally = broadcast_ls_command,
        .run_in_daemon = handle_ls_command,
    },
    {
        .name = "stop",
        .operands = "ID...",
        .summary = "Remove sandboxes, with their files",
        .examples = "sandpit stop dev\n"
                    "sandpit stop $(sandpit ls -q)",
        .options = OPTIONS(&force),
        .min_operands = 1,
        .max_operands = UINT_MAX,
        .traits = TAKES_SANDBOX,
        .run_locally = forward_command_per_operand,
        .run_in_daemon = handle_stop_command,
    },
    {
        .name = "eval",
        .operands = "[FILE|-]",
        .summary = "Run a snippet in a V8 isolate",
        .details = "The snippet is the body of an async function, and its return value is\n"
                   "printed. It has fetch, but no modules, files or timers. It is TypeScript\n"
                   "unless FILE ends in .js, .mjs or .cjs.",
        .examples = "sandpit eval -e 'return 6 * 7'\n"
                    "sandpit eval --timeout 5s report.ts",
        .options = OPTIONS(&eval, &timeout),
        .max_operands = 1,
        .traits = TAKES_SCRIPT | SCRIPT_FROM_STDIN,
        .run_locally = forward_command,
        .run_in_daemon = handle_eval_command,
    },
    {
        .name = "script",
        .operands = "[FILE|-]",
        .summary = "Check and run a script that calls MCP servers' tools",
        .details = "The script is the body of an async TypeScript function. Its result is\n"
                   "printed as JSON. A tool call that needs approval prompts on the terminal,\n"
                   "and is denied if there is no terminal.",
        .examples = "sandpit script report.ts --data '{\"month\":3}'\n"
                    "sandpit script -e 'return tools.search({ query: \"file\" })'",
        .options = OPTIONS(&eval, &data),
        .max_operands = 1,
        .traits = TAKES_SCRIPT | SCRIPT_FROM_STDIN | STARTS_SERVERS,
        .run_locally = forward_command,
        .run_in_daemon = handle_script_command,
    },
    {
        .name = "types",
        .operands = "",
        .summary = "Print the declarations that scripts are checked against",
        .examples = "sandpit types > sandpit.d.ts",
        .traits = STARTS_SERVERS,
        .run_locally = forward_command,
        .run_in_daemon = handle_types_command,
    },
    {
        .name = "mcp",
        .operands = "",
        .summary = "Serve MCP on stdin and stdout",
        .examples = "sandpit mcp --files-dir ~/sandpit-files",
        .run_locally = handle_mcp_command,
    },
    {
        .name = "serve",
        .operands = "",
        .summary = "Serve MCP over HTTP, with bearer token authentication",
        .details = "The endpoints are /mcp, /healthz and /metrics. Sandbox services use the\n"
                   "next port. On SIGTERM, running calls finish before the server exits.",
        .examples = "sandpit serve --listen 127.0.0.1:8080\n"
                    "sandpit serve --listen 0.0.0.0:8443 --tls-cert cert.pem --tls-key key.pem",
        .run_locally = handle_serve_command,
    },
    {
        .name = "token",
        .operands = "[NAME]",
        .summary = "Create, list or revoke the bearer tokens of `sandpit serve`",
        .details = "With NAME, prints a new token and adds its digest to the settings file,\n"
                   "which a running server reloads. It gets no data of an earlier token with\n"
                   "that name, except with --replace.",
        .examples = "sandpit token laptop\n"
                    "sandpit token ci --role reader --expires 30d\n"
                    "sandpit token --revoke laptop",
        .options = OPTIONS(&replace, &expires, &list, &json, &revoke_name, &purge),
        .max_operands = 1,
        .traits = NEEDS_NO_SETTINGS,
        .run_locally = handle_token_command,
    },
    {
        .name = "health",
        .operands = "",
        .summary = "Exit with 0 if the local server accepts calls, otherwise with 1",
        .examples = "sandpit health --listen 127.0.0.1:8080",
        .run_locally = handle_health_command,
    },
    {
        .name = "doctor",
        .operands = "",
        .summary = "Check the settings, engine, limits, image, registry and MCP servers",
        .examples = "sandpit doctor",
        .traits = NEEDS_NO_SETTINGS,
        .run_locally = handle_doctor_command,
    },
    {
        .name = "prune",
        .operands = "",
        .summary = "Remove unused containers, images, dependencies and downloads",
        .details = "Named sandboxes, and everything that a sandbox is using, are kept.",
        .examples = "sandpit prune",
        .options = OPTIONS(&results),
        .run_locally = handle_prune_command,
    },
    {
        .name = "shutdown",
        .operands = "",
        .summary = "Stop the per-user manager and its unnamed sandboxes",
        .examples = "sandpit shutdown",
        .traits = NEEDS_NO_SETTINGS,
        .run_locally = broadcast_shutdown_command,
        .run_in_daemon = handle_shutdown_command,
    },
    {
        .name = "completion",
        .operands = "bash|zsh|fish",
        .summary = "Print a shell's completions",
        .examples = "source <(sandpit completion bash)\n"
                    "sandpit completion fish | source",
        .completion_command = "echo bash zsh fish",
        .min_operands = 1,
        .max_operands = 1,
        .traits = NEEDS_NO_SETTINGS,
        .run_locally = handle_completion_command,
    },
    {
        .name = "manual",
        .operands = "",
        .summary = "Print the man page",
        .examples = "sandpit manual | man -l -",
        .traits = NEEDS_NO_SETTINGS,
        .run_locally = handle_manual_command,
    },
    {
        .name = "help",
        .operands = "[COMMAND]",
        .summary = "Show help for a command",
        .examples = "sandpit help run",
        .max_operands = 1,
        .traits = NEEDS_NO_SETTINGS,
        .run_locally = handle_help_command,
    },
    {.name = "manager",
     .operands = "SOCKET",
     .min_operands = 1,
     .max_operands = 1,
     .run_locally = handle_manager_command},
    {},
};
