#include "run/shell.h"

/*
 * The script goes to the shell's stdin, so the kernel's limit on the length of an argument does not
 * apply. The braces make the shell parse the whole script before it runs the first command.
 */
static GString *format_script(const char *const *commands)
{
    static_assert(CONTROL_FD == 9);
    GString *script = g_string_new("{\n");
    for (const char *const *command = commands; *command; command++) {
        g_autofree char *quoted = g_shell_quote(*command);
        g_string_append_printf(
            script,
            "%scommand printf . >&9; eval %s 8>&- 9>&-\n"
            "sandpit_status=$?; case $sandpit_status in 0) ;; *) exit $sandpit_status;; esac\n",
            command == commands ? "" : "command printf '\\n' >&8; ", quoted);
    }
    return g_string_append(script, ":; } 8>&1 </dev/null\n");
}

Process *fiber_fn shell_start_commands(Sandbox *sandbox, const char *const *commands,
                                       const ServiceSpec *service, Scope *scope, GError **error)
{
    g_autoptr(Process) shell = sandbox_take_shell(sandbox, scope, error);
    if (!shell)
        return nullptr;
    if (service && !process_register_service(shell, service, scope, error))
        return nullptr;
    /* The first control record tells the agent that the process is no longer idle. */
    if (!records_send(shell, RECORD_CONTROL, 0, nullptr, 0, scope, error))
        return nullptr;
    g_autoptr(GString) script = format_script(commands);
    if (!process_write(shell, script->str, script->len, scope, error))
        return nullptr;
    return g_steal_pointer(&shell);
}
