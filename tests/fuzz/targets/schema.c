/*
 * Generates declarations from an arbitrary tool list. Checks that the list's text appears only in
 * strings and comments, that each type parses, and that each referenced type is declared.
 */
#include "../lib/target.h"

#include "codemode/catalog/declarations.h"
#include "codemode/catalog/schema.h"
#include "codemode/catalog/syntax.h"

#define WORD_CHARACTERS G_CSET_a_2_z G_CSET_A_2_Z G_CSET_DIGITS "_$"

/* A parser for the subset of TypeScript that the declarations use. */
typedef struct {
    const char *remaining;
    GHashTable *declared, *used;
} DeclarationReader;

/* Skips whitespace and comments, and returns the length of the next token. */
static size_t peek_token(DeclarationReader *reader)
{
    const char *position = reader->remaining;
    position += strspn(position, " \n");
    while (position[0] == '/' && position[1] == '*') {
        const char *comment_end = strstr(position + 2, "*/");
        if (!comment_end)
            g_error("the declarations have an unterminated comment");
        position = comment_end + 2 + strspn(comment_end + 2, " \n");
    }
    reader->remaining = position;
    if (*position == '"') {
        for (position++; *position != '"'; position += *position == '\\' ? 2 : 1)
            g_assert_true((uint8_t)*position >= ' ');
        return (size_t)(position + 1 - reader->remaining);
    }
    if (*position == '-' || g_ascii_isdigit(*position))
        return strspn(position, G_CSET_DIGITS "-+.e");
    g_assert_nonnull(strchr(WORD_CHARACTERS "{}[]()<>|&?:;,.=", *position));
    return g_str_has_prefix(position, "...")
               ? 3
               : MAX(strspn(position, WORD_CHARACTERS), *position != '\0');
}

static char *read_token(DeclarationReader *reader)
{
    size_t length = peek_token(reader);
    reader->remaining += length;
    return g_strndup(reader->remaining - length, length);
}

static bool consume_token(DeclarationReader *reader, const char *token)
{
    bool is_next =
        peek_token(reader) == strlen(token) && g_str_has_prefix(reader->remaining, token);
    reader->remaining += is_next ? strlen(token) : 0;
    return is_next;
}

static void read_type(DeclarationReader *reader);

static void read_members(DeclarationReader *reader)
{
    while (!consume_token(reader, "}")) {
        g_autofree char *key = read_token(reader);
        if (*key == '[')
            g_assert_true(consume_token(reader, "key") && consume_token(reader, ":") &&
                          consume_token(reader, "string") && consume_token(reader, "]"));
        else
            g_assert_true(*key == '"' || syntax_is_identifier(key));
        consume_token(reader, "?");
        g_assert_true(consume_token(reader, ":"));
        read_type(reader);
        g_assert_true(consume_token(reader, ";") || consume_token(reader, ",") ||
                      *reader->remaining == '}');
    }
}

static void read_tuple(DeclarationReader *reader)
{
    for (bool was_optional = false; !consume_token(reader, "]");) {
        bool is_rest = consume_token(reader, "...");
        read_type(reader);
        bool is_optional = consume_token(reader, "?");
        g_assert_true(is_optional || is_rest || !was_optional);
        was_optional = is_optional;
        g_assert_true(consume_token(reader, ",") || *reader->remaining == ']');
    }
}

static void read_type(DeclarationReader *reader)
{
    do {
        g_autofree char *token = read_token(reader);
        if (*token == '{') {
            read_members(reader);
        } else if (*token == '[') {
            read_tuple(reader);
        } else if (*token == '(') {
            read_type(reader);
            g_assert_true(consume_token(reader, ")"));
        } else if (syntax_is_identifier(token)) {
            g_hash_table_add(reader->used, g_steal_pointer(&token));
        } else {
            g_autoptr(json_t) literal = json_parse(token, strlen(token), nullptr);
            g_assert_nonnull(literal);
        }
        while (consume_token(reader, "["))
            g_assert_true(consume_token(reader, "]"));
    } while (consume_token(reader, "|") || consume_token(reader, "&"));
}

static void check_schema(json_t *schema)
{
    static const char *const built_in[] = {"any",    "unknown", "never", "string",
                                           "number", "boolean", "null",  "true",
                                           "false",  "bigint",  nullptr};
    g_autoptr(GString) text = g_string_new(nullptr);
    schema_append_declarations(text, "Root", schema, SCHEMA_INPUT);
    g_autoptr(GHashTable) declared = syntax_names_new(), used = syntax_names_new();
    DeclarationReader reader = {.remaining = text->str, .declared = declared, .used = used};
    while (peek_token(&reader)) {
        bool is_interface = consume_token(&reader, "interface");
        g_assert_true(is_interface || consume_token(&reader, "type"));
        g_assert_true(g_hash_table_add(declared, read_token(&reader)));
        g_assert_true(consume_token(&reader, is_interface ? "{" : "="));
        (is_interface ? read_members : read_type)(&reader);
        g_assert_true(is_interface || consume_token(&reader, ";"));
    }
    g_assert_true(g_hash_table_contains(declared, "Root"));
    g_autoptr(GList) names = g_hash_table_get_keys(used);
    for (const GList *name = names; name; name = name->next)
        g_assert_true(g_hash_table_contains(declared, name->data) ||
                      g_strv_contains(built_in, name->data));
}

/* Checks that the complete file has one function per tool and declares no name twice. */
static void check_file(Catalog *catalog)
{
    g_autoptr(GString) text = g_string_new(nullptr);
    declarations_append_all(text, catalog);
    g_assert_true(g_utf8_validate_len(text->str, text->len, nullptr));
    g_autoptr(GHashTable) declared = syntax_names_new();
    DeclarationReader reader = {.remaining = strstr(text->str, "\n\n")};
    guint functions = 0, depth = 0;
    while (peek_token(&reader)) {
        g_autofree char *token = read_token(&reader);
        depth += (*token == '{') - (*token == '}');
        if (depth ||
            !g_strv_contains((const char *[]){"function", "interface", "type", nullptr}, token))
            continue;
        char *name = read_token(&reader);
        g_assert_true(syntax_is_identifier(name) && g_hash_table_add(declared, name));
        g_assert_true(*token != 'f' ||
                      (!syntax_is_reserved(name) && catalog_find_tool(catalog, name)));
        functions += *token == 'f';
    }
    g_assert_true(depth == 0 && functions == catalog->tools->len);
}

static void check_input(Input input)
{
    g_autoptr(json_t) listed = json_parse(input.bytes, input.length, nullptr);
    g_autoptr(json_t) tools = json_array(), by_name = json_object();
    size_t i;
    json_t *tool;
    json_array_foreach (listed, i, tool) {
        const char *name = json_get_string(tool, "name");
        check_schema(json_object_get(tool, "inputSchema") ?: tool);
        if (name && !json_object_get(by_name, name) && json_object_set(by_name, name, tool) == 0)
            json_array_append(tools, tool);
    }
    if (json_array_size(tools) == 0)
        return;
    g_autoptr(AccessPolicy) rules = access_policy_load(&(Settings){}, nullptr);
    g_autoptr(Catalog) catalog =
        catalog_new(&(ToolListing){.server = "server", .tools = tools}, 1, rules, nullptr);
    check_file(catalog);
}

/* clang-format off */
static const Input seeds[] = {
    JSON_INPUT([{"name": "a.b-c", "description": "ends */ early\nor not", "inputSchema": {
        "properties": {"x y": {"type": ["string", "null"], "default": "*/", "deprecated": true},
                       "z": {"enum": [1, "two", {"three": [3]}]}},
        "required": ["z", "w"], "additionalProperties": {"type": "number"}}}, {"name": "a"}]),
    JSON_INPUT([{"name": "t", "outputSchema": {"items": {"$ref": "#"}}, "inputSchema": {
        "$defs": {"a": {"$anchor": "b", "anyOf": [{"$ref": "#b"}, {"const": -1.5}]}},
        "allOf": [{"$ref": "#/$defs/a"}, {"oneOf": [{"type": "boolean"}, false]}]}}]),
    JSON_INPUT([{"$schema": "/draft-07", "$id": "id", "minItems": 1, "additionalItems": true,
                 "items": [{"$ref": "id#/items/1"}, {"prefixItems": [{}], "items": false}]}]),
    {},
};
/* clang-format on */

const Target target_schema = {
    .name = "schema",
    .sources = "codemode/catalog/schema codemode/catalog/schema_ref codemode/catalog/declarations "
               "codemode/catalog/schema_conditions codemode/catalog/syntax",
    .check = check_input,
    .seeds = seeds,
    .dictionary = "name description title inputSchema outputSchema type properties required items "
                  "prefixItems additionalItems additionalProperties patternProperties minItems "
                  "maxItems enum const allOf anyOf oneOf $ref $defs $id $anchor $schema default "
                  "if then else dependencies nullable pattern object array string integer null a b "
                  "a.b # #a #/$defs/a #/$defs/b "
                  "#/properties/a #/allOf/0 #/items #/a~1b%20 */ 1 aInput",
    .is_json = true,
};
