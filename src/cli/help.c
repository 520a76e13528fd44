#include "cli/help.h"

#include "base/version.h"
#include "cli/commands.h"

#include <string.h>

#define TAGLINE "run untrusted JavaScript and TypeScript in containers, at once"
#define EXIT_CODES \
    "The exit code is the script's own, 124 at a time limit, and 125 if Sandpit itself fails."

static char *format_option_synopsis(const CommandOption *option)
{
    return g_strdup_printf("%c%c%c --%s%s%s", option->letter ? '-' : ' ',
                           option->letter ? option->letter : ' ', option->letter ? ',' : ' ',
                           option->name, option->value_name ? " " : "",
                           option->value_name ? option->value_name : "");
}

void help_print_overview()
{
    g_print("Sandpit: " TAGLINE ".\n\nUsage: sandpit COMMAND [FLAG...]\n\nCommands:\n");
    for (const Command *command = commands; command->name; command++) {
        if (command->summary)
            g_print("  %-12s%s\n", command->name, command->summary);
    }
    g_print("\nSettings, as a flag to each command that uses them, or in the environment:\n");
    for (const Setting *setting = settings_table; setting->env; setting++)
        g_print("  --%-17s%-25s%s\n", setting->flag, setting->env, setting->help);
    g_print("\n`sandpit COMMAND --help` has examples. `sandpit --version` prints the "
            "version.\n" EXIT_CODES "\n");
}

void help_print_command(const Command *command)
{
    g_print("Usage: sandpit %s %s\n\n%s.\n", command->name, command->operands, command->summary);
    if (command->details)
        g_print("\n%s\n", command->details);
    if (command->options)
        g_print("\nFlags:\n");
    for (const CommandOption *const *option = command->options; option && *option; option++) {
        g_autofree char *synopsis = format_option_synopsis(*option);
        g_print("  %-26s%s\n", synopsis, (*option)->help);
    }
    g_auto(GStrv) examples = g_strsplit(command->examples ? command->examples : "", "\n", -1);
    g_autofree char *indented = g_strjoinv("\n  ", examples);
    g_print("\nExamples:\n  %s\n", indented);
}

int fiber_fn handle_help_command(const Invocation *invocation, GError **error)
{
    const char *name = *invocation_get_operands(invocation, 0);
    const Command *command = name ? command_find(name, error) : nullptr;
    if (name && !command)
        return EXIT_SANDPIT_ERROR;
    if (command && command->summary)
        help_print_command(command);
    else
        help_print_overview();
    return 0;
}

/* Prints the roff `request`, followed by `text` with its roff syntax escaped. */
static void print_roff(const char *request, const char *text)
{
    g_autoptr(GString) escaped = g_string_new(text);
    g_string_replace(escaped, "\\", "\\e", 0);
    g_string_replace(escaped, "-", "\\-", 0);
    g_string_replace(escaped, "'", "\\(aq", 0);
    g_string_replace(escaped, "\n.", "\n\\&.", 0);
    g_print("%s\\&%s\n", request, escaped->str);
}

static void print_command_page(const Command *command)
{
    g_autofree char *usage = g_strdup_printf("sandpit %s %s", command->name, command->operands);
    g_autofree char *summary = g_strconcat(command->summary, ".", nullptr);
    print_roff(".SS ", usage);
    print_roff("", summary);
    if (command->details)
        print_roff(".PP\n", command->details);
    for (const CommandOption *const *option = command->options; option && *option; option++) {
        g_autofree char *synopsis = format_option_synopsis(*option);
        print_roff(".TP\n.B ", g_strchug(synopsis));
        print_roff("", (*option)->help);
    }
    print_roff(".PP\n.RS\n.EX\n", command->examples);
    g_print(".EE\n.RE\n");
}

int fiber_fn handle_manual_command(const Invocation *, GError **)
{
    g_print(".TH SANDPIT 1 \"\" \"Sandpit " SANDPIT_VERSION "\"\n.SH NAME\nsandpit \\- " TAGLINE
            "\n"
            ".SH SYNOPSIS\n.B sandpit\n.I command\n.RI [ flag ...]\n.SH COMMANDS\n");
    for (const Command *command = commands; command->name; command++) {
        if (command->summary)
            print_command_page(command);
    }
    print_roff(
        ".SH SETTINGS\n",
        "Each setting is read from a flag, else an environment variable, else the JSON file\n"
        "$SANDPIT_CONFIG, which is $XDG_CONFIG_HOME/sandpit/config.json by default.");
    for (const Setting *setting = settings_table; setting->env; setting++) {
        bool has_default = setting->default_value && *setting->default_value;
        g_autofree char *names =
            g_strdup_printf("--%s, %s, %s", setting->flag, setting->env, setting->key);
        g_autofree char *help =
            has_default ? g_strdup_printf("%s (%s)", setting->help, setting->default_value)
                        : g_strdup(setting->help);
        print_roff(".TP\n.B ", names);
        print_roff("", help);
    }
    print_roff(".SH EXIT STATUS\n", EXIT_CODES);
    return 0;
}
