/* Generates completions for bash, zsh and fish from the command table. */
#include "cli/commands.h"

#include "cli/setting_flags.h"

/* Returns a command for all three shells that prints the non-file completions of an operand. */
static char *get_completion_command(const Command *command)
{
    if (command->completion_command)
        return g_strdup(command->completion_command);
    if (command->traits & TAKES_SANDBOX)
        return g_strdup(LIST_SANDBOXES);
    if (!g_str_equal(command->name, "help"))
        return nullptr;
    GString *line = g_string_new("echo");
    for (const Command *listed = commands; listed->name; listed++) {
        if (listed->summary)
            g_string_append_printf(line, " %s", listed->name);
    }
    return g_string_free(line, false);
}

static void print_flags(const Command *command)
{
    for (const CommandOption *const *option = command->options; option && *option; option++)
        g_print(" --%s", (*option)->name);
    g_print(" --help");
    for (const Setting *setting = settings_table; setting->env; setting++) {
        if (command_uses_setting(command, setting->flag))
            g_print(" --%s", setting->flag);
    }
}

/* Prints a bash and zsh function that lists the completions of the word $2 for the command $1. */
static void print_word_function()
{
    g_print("_sandpit_words() {\n    case $1,$2 in\n    ,-*) echo --help --version ;;\n");
    for (const Command *command = commands; command->name; command++) {
        if (!command->summary)
            continue;
        g_print("    %s,-*) echo", command->name);
        print_flags(command);
        g_print(" ;;\n");
        g_autofree char *candidates = get_completion_command(command);
        if (candidates)
            g_print("    %s,*) %s ;;\n", command->name, candidates);
    }
    g_print("    ,*) _sandpit_words help ;;\n    esac\n}\n");
}

static void print_bash()
{
    print_word_function();
    g_print("_sandpit() {\n"
            "    local command=''\n"
            "    ((COMP_CWORD > 1)) && command=${COMP_WORDS[1]}\n"
            "    mapfile -t COMPREPLY < <(compgen -W \"$(_sandpit_words \"$command\" \"$2\")\" -- "
            "\"$2\")\n"
            "    if [[ ${COMPREPLY[0]-} == *: ]]; then compopt -o nospace; fi\n"
            "}\n"
            "complete -o default -F _sandpit sandpit\n");
}

static void print_zsh()
{
    g_print("#compdef sandpit\n");
    print_word_function();
    g_print(
        "_sandpit() {\n"
        "    local command=\n"
        "    ((CURRENT > 2)) && command=$words[2]\n"
        "    local -a found=($(_sandpit_words \"$command\" \"$PREFIX\"))\n"
        "    compadd -- ${found:#*:} || compadd -S '' -- ${(M)found:#*:} || _files\n"
        "}\n"
        "if [[ $funcstack[1] == _sandpit ]]; then _sandpit; else compdef _sandpit sandpit; fi\n");
}

static void print_fish_line(const char *condition, const char *flags, const char *word,
                            const char *description)
{
    g_autofree char *quoted_word = g_shell_quote(word), *quoted = g_shell_quote(description);
    g_print("complete -c sandpit -n '%s' %s %s -d %s\n", condition, flags, quoted_word, quoted);
}

static void print_fish()
{
    for (const Command *command = commands; command->name; command++) {
        if (!command->summary)
            continue;
        g_autofree char *condition =
            g_strconcat("__fish_seen_subcommand_from ", command->name, nullptr);
        print_fish_line("__fish_use_subcommand", "-f -a", command->name, command->summary);
        for (const CommandOption *const *option = command->options; option && *option; option++)
            print_fish_line(condition, (*option)->value_name ? "-r -l" : "-l", (*option)->name,
                            (*option)->help);
        for (const Setting *setting = settings_table; setting->env; setting++) {
            if (command_uses_setting(command, setting->flag))
                print_fish_line(condition, "-r -l", setting->flag, setting->help);
        }
        g_autofree char *candidates = get_completion_command(command);
        if (candidates) {
            g_autofree char *words = g_strdup_printf("(%s | string split ' ')", candidates);
            print_fish_line(condition, "-a", words, "");
        }
    }
    print_fish_line("true", "-l", "help", "show help for the command");
}

int fiber_fn handle_completion_command(const Invocation *invocation, GError **error)
{
    const char *shell = *invocation_get_operands(invocation, 0);
    if (g_str_equal(shell, "bash"))
        print_bash();
    else if (g_str_equal(shell, "zsh"))
        print_zsh();
    else if (g_str_equal(shell, "fish"))
        print_fish();
    else
        return fail_command(error, ERROR_INVALID,
                            "there are no completions for \"%s\"; choose bash, zsh or fish", shell);
    return 0;
}
