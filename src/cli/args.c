#include "cli/args.h"

#include "base/match.h"
#include "base/setting_types.h"
#include "cli/commands.h"

#include <string.h>

static const CommandOption help_option = {.name = "help", .letter = 'h'};

const Command *command_find(const char *name, GError **error)
{
    g_autoptr(GPtrArray) names = g_ptr_array_new();
    for (const Command *command = commands; command->name; command++) {
        if (g_str_equal(command->name, name))
            return command;
        if (command->summary)
            g_ptr_array_add(names, (char *)command->name);
    }
    g_ptr_array_add(names, "--version");
    g_ptr_array_add(names, nullptr);
    const char *suggestion = match_find_closest(name, (const char *const *)names->pdata);
    if (suggestion)
        return fail_null(error, ERROR_INVALID, "unknown command \"%s\"; did you mean `sandpit %s`?",
                         name, suggestion);
    if (*name == '-')
        return fail_null(error, ERROR_INVALID, "flags go after the command: sandpit COMMAND %s",
                         name);
    if (g_file_test(name, G_FILE_TEST_EXISTS))
        return fail_null(error, ERROR_INVALID,
                         "unknown command \"%s\"; did you mean `sandpit run %s`?", name, name);
    return fail_null(error, ERROR_INVALID, "unknown command \"%s\"; `sandpit --help` lists them",
                     name);
}

/* Returns the command's options, then --help, then from `*first_setting` on the settings' flags. */
static GArray *list_options(const Command *command, guint *first_setting)
{
    GArray *options = g_array_new(false, false, sizeof(CommandOption));
    for (const CommandOption *const *option = command->options; option && *option; option++)
        g_array_append_vals(options, *option, 1);
    *first_setting = g_array_append_val(options, help_option)->len;
    for (const Setting *setting = settings_table; setting->env; setting++)
        g_array_append_vals(options, &(CommandOption){.name = setting->flag, .value_name = "VALUE"},
                            1);
    return options;
}

static bool reject_unknown_option(const Command *command, const GArray *options, const char *word,
                                  GError **error)
{
    g_autofree const char **names = g_new0(const char *, options->len + 1);
    for (guint i = 0; i < options->len; i++)
        names[i] = g_array_index(options, CommandOption, i).name;
    g_autofree char *flag = g_strndup(word, strcspn(word, "="));
    const char *suggestion = match_find_closest(flag + strspn(flag, "-"), names);
    if (suggestion)
        return fail(error, ERROR_INVALID, "unknown flag %s; did you mean --%s?", flag, suggestion);
    return fail(error, ERROR_INVALID, "unknown flag %s; see `sandpit %s --help`%s", flag,
                command->name,
                command->traits & TAKES_SCRIPT ? ", and put the script's own flags after --" : "");
}

/* Whether `word` names `option`. `*inline_value` is set to a value within `word`, or nullptr. */
static bool match_option(const CommandOption *option, const char *word, const char **inline_value)
{
    if (word[1] != '-') {
        *inline_value = word[2] ? word + 2 : nullptr;
        return word[1] == option->letter;
    }
    const char *end = word + 2 + strcspn(word + 2, "=");
    *inline_value = *end ? end + 1 : nullptr;
    return g_str_has_prefix(word + 2, option->name) && word + 2 + strlen(option->name) == end;
}

static void add_option_value(GHashTable *options, const char *name, const char *value)
{
    GPtrArray *values = g_hash_table_lookup(options, name);
    if (!values) {
        values = g_ptr_array_new_null_terminated(1, nullptr, true);
        g_hash_table_insert(options, (char *)name, values);
    }
    g_ptr_array_add(values, (char *)value);
}

/* A repeated flag adds to a list, and replaces any other value. */
static void add_setting_value(GHashTable *flags, const Setting *setting, const char *value)
{
    const char *items =
        setting->type->is_list ? g_hash_table_lookup(flags, setting->flag) : nullptr;
    g_hash_table_insert(flags, (char *)setting->flag,
                        items ? g_strconcat(items, ",", value, nullptr) : g_strdup(value));
}

/* Parses the option at `**words`. Advances `*words` if the value is the next word. */
static bool parse_option(Invocation *invocation, char ***words, GError **error)
{
    guint first_setting;
    g_autoptr(GArray) options = list_options(invocation->command, &first_setting);
    for (guint i = 0; i < options->len; i++) {
        const CommandOption *option = &g_array_index(options, CommandOption, i);
        const char *value;
        if (!match_option(option, **words, &value))
            continue;
        if (value && !option->value_name)
            return fail(error, ERROR_INVALID, "--%s takes no value", option->name);
        if (!value)
            value = option->value_name ? *++*words : "";
        if (!value)
            return fail(error, ERROR_INVALID, "--%s needs a value: --%s %s", option->name,
                        option->name, option->value_name);
        if (i >= first_setting)
            add_setting_value(invocation->setting_flags, &settings_table[i - first_setting], value);
        else
            add_option_value(invocation->options, option->name, value);
        return true;
    }
    return reject_unknown_option(invocation->command, options, **words, error);
}

bool invocation_parse(Invocation *invocation, char **argv, GError **error)
{
    const Command *command = command_find(argv[0], error);
    *invocation = (Invocation){
        .command = command,
        .argv = argv,
        .operands = g_ptr_array_new_null_terminated(1, nullptr, true),
        .options = g_hash_table_new_full(g_str_hash, g_str_equal, nullptr,
                                         (GDestroyNotify)g_ptr_array_unref),
        .setting_flags = g_hash_table_new_full(g_str_hash, g_str_equal, nullptr, g_free),
    };
    if (!command)
        return false;

    GPtrArray *operands = invocation->operands;
    bool is_past_options = false;
    for (char **word = argv + 1; *word; word++) {
        if (!is_past_options && g_str_equal(*word, "--")) {
            is_past_options = true;
        } else if (is_past_options || **word != '-' || !(*word)[1]) {
            g_ptr_array_add(operands, *word);
            invocation->operands_before_dashes += !is_past_options;
            is_past_options =
                is_past_options || (command->traits & TAKES_COMMAND && operands->len == 2);
        } else if (!parse_option(invocation, &word, error)) {
            return false;
        }
    }
    invocation->is_help_requested = invocation_get_option(invocation, help_option.name) != nullptr;
    bool has_too_few = operands->len < command->min_operands;
    if (!invocation->is_help_requested && (has_too_few || operands->len > command->max_operands))
        return fail(error, ERROR_INVALID, "too %s arguments; usage: sandpit %s %s",
                    has_too_few ? "few" : "many", command->name, command->operands);
    return true;
}

void invocation_clear(Invocation *invocation)
{
    g_clear_pointer(&invocation->operands, g_ptr_array_unref);
    g_clear_pointer(&invocation->options, g_hash_table_unref);
    g_clear_pointer(&invocation->setting_flags, g_hash_table_unref);
    g_clear_pointer(&invocation->settings, settings_free);
}

static const char *const empty_list[] = {nullptr};

const char *invocation_get_option(const Invocation *invocation, const char *name)
{
    const GPtrArray *values = g_hash_table_lookup(invocation->options, name);
    return values ? values->pdata[values->len - 1] : nullptr;
}

const char *const *invocation_get_option_values(const Invocation *invocation, const char *name)
{
    const GPtrArray *values = g_hash_table_lookup(invocation->options, name);
    return values ? (const char *const *)values->pdata : empty_list;
}

const char *const *invocation_get_operands(const Invocation *invocation, guint first_index)
{
    return first_index < invocation->operands->len
               ? (const char *const *)invocation->operands->pdata + first_index
               : empty_list;
}

const char *invocation_get_script_path(const Invocation *invocation)
{
    return invocation->operands_before_dashes && !invocation_get_option(invocation, "eval")
               ? invocation->operands->pdata[0]
               : nullptr;
}
