#include "codemode/catalog/syntax.h"

#include "base/text.h"

#include <string.h>

/* Capitalized globals are not listed; syntax_is_reserved() rejects all capitalized names. */
static const char reserved_words[] =
    " arguments await break case catch class const continue debugger default delete do else enum"
    " eval export extends false finally for function if implements import in instanceof interface"
    " let new null package private protected public return static super switch this throw true try"
    " typeof var void while with yield async"
    " decodeURI decodeURIComponent encodeURI encodeURIComponent escape globalThis isFinite isNaN"
    " parseFloat parseInt undefined unescape atob btoa structuredClone console data tools"
    " callRaw then ";

static const char inherited_words[] = " constructor hasOwnProperty isPrototypeOf"
                                      " propertyIsEnumerable toLocaleString toString valueOf ";

bool syntax_is_identifier(const char *name)
{
    return !g_ascii_isdigit(*name) && text_has_only_chars(name, ALNUM "_$");
}

static bool contains_word(const char *words, const char *name)
{
    g_autofree char *word = g_strconcat(" ", name, " ", nullptr);
    return strstr(words, word) != nullptr;
}

bool syntax_is_inherited(const char *name)
{
    return syntax_is_identifier(name) && contains_word(inherited_words, name);
}

bool syntax_is_reserved(const char *name)
{
    /* New ECMAScript editions add capitalized globals, so all capitalized names are reserved. */
    return g_ascii_isupper(*name) || g_str_has_prefix(name, "__") ||
           contains_word(reserved_words, name) || syntax_is_inherited(name);
}

static bool is_uppercase(const char *word, size_t size)
{
    for (size_t i = 0; i < size; i++) {
        if (g_ascii_islower(word[i]))
            return false;
    }
    return true;
}

static char *join_words(const char *text, bool capitalize_first)
{
    g_autofree char *ascii = g_str_to_ascii(text, "C");
    GString *name = g_string_new(nullptr);

    for (const char *word = ascii; *word;) {
        size_t size = 0;
        while (g_ascii_isalnum(word[size]))
            size++;
        if (size == 0) {
            word++;
            continue;
        }
        bool capitalize = capitalize_first || name->len > 0;
        bool is_all_caps = is_uppercase(word, size);
        g_string_append_c(name, capitalize ? g_ascii_toupper(*word) : g_ascii_tolower(*word));
        for (size_t i = 1; i < size; i++)
            g_string_append_c(name, is_all_caps ? g_ascii_tolower(word[i]) : word[i]);
        word += size;
    }
    if (name->len == 0 || g_ascii_isdigit(name->str[0]))
        g_string_prepend(name, capitalize_first ? "Tool" : "tool");
    return g_string_free(name, false);
}

char *syntax_to_camel_case(const char *text)
{
    return join_words(text, false);
}

char *syntax_to_pascal_case(const char *text)
{
    return join_words(text, true);
}

GHashTable *syntax_names_new(void)
{
    return g_hash_table_new_full(g_str_hash, g_str_equal, g_free, nullptr);
}

const char *syntax_reserve_name(GHashTable *used_names, const char *preferred_name)
{
    /*
     * Each name maps to its last suffix, so that reserving one name many times takes linear time.
     */
    unsigned number = MAX(GPOINTER_TO_UINT(g_hash_table_lookup(used_names, preferred_name)), 1);
    char *name = g_strdup(preferred_name);

    while (g_hash_table_contains(used_names, name)) {
        g_free(name);
        name = g_strdup_printf("%s%u", preferred_name, ++number);
    }
    if (number > 1)
        g_hash_table_insert(used_names, g_strdup(preferred_name), GUINT_TO_POINTER(number));
    g_hash_table_insert(used_names, name, nullptr);
    return name;
}

static bool is_unprintable(gunichar c)
{
    return g_unichar_iscntrl(c) || c == 0x2028 || c == 0x2029;
}

void syntax_append_string(GString *out, const char *text, size_t size)
{
    g_string_append_c(out, '"');
    for (const char *position = text; position < text + size;
         position = g_utf8_next_char(position)) {
        gunichar c = g_utf8_get_char(position);
        if (c == '"' || c == '\\')
            g_string_append_c(out, '\\');
        if (is_unprintable(c))
            g_string_append_printf(out, "\\u%04x", c);
        else
            g_string_append_unichar(out, c);
    }
    g_string_append_c(out, '"');
}

void syntax_append_key(GString *out, const char *key, size_t size)
{
    if (strlen(key) == size && syntax_is_identifier(key))
        g_string_append(out, key);
    else
        syntax_append_string(out, key, size);
}

void syntax_append_indent(GString *out, unsigned indent)
{
    while (indent--)
        g_string_append(out, "  ");
}

static void append_comment_line(GString *out, const char *line)
{
    for (const char *position = line; *position; position = g_utf8_next_char(position)) {
        gunichar c = g_utf8_get_char(position);
        if (c == '/' && position > line && position[-1] == '*')
            g_string_append_c(out, '\\');
        g_string_append_unichar(out, is_unprintable(c) ? ' ' : c);
    }
}

void syntax_append_comment(GString *out, const char *text, unsigned indent)
{
    g_autofree char *stripped = g_strstrip(g_strdup(text));
    if (!*stripped)
        return;

    syntax_append_indent(out, indent);
    if (!strchr(stripped, '\n')) {
        g_string_append(out, "/** ");
        append_comment_line(out, stripped);
        g_string_append(out, " */\n");
        return;
    }

    g_string_append(out, "/**\n");
    g_auto(GStrv) lines = g_strsplit(stripped, "\n", -1);
    for (char **line = lines; *line; line++) {
        syntax_append_indent(out, indent);
        g_string_append(out, *g_strchomp(*line) ? " * " : " *");
        append_comment_line(out, *line);
        g_string_append_c(out, '\n');
    }
    syntax_append_indent(out, indent);
    g_string_append(out, " */\n");
}
