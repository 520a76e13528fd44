/* Conversion of JSON Schema to TypeScript. The end-to-end tests type-check complete files. */
#include "codemode/catalog/schema.h"

#include <string.h>

typedef struct {
    const char *name;
    const char *schema;   /* written with ' in place of " */
    const char *expected; /* likewise, and with whitespace collapsed */
} SchemaCase;

static const SchemaCase cases[] = {
    {.name = "empty", .schema = "{}", .expected = "type T = unknown;"},
    {.name = "false", .schema = "false", .expected = "type T = never;"},
    {.name = "invalid-keywords",
     .schema = "{'type': 7, 'enum': [], 'anyOf': 1, '$ref': 2}",
     .expected = "type T = unknown;"},
    {.name = "types",
     .schema = "{'type': ['null', 'integer', 'number', 'string']}",
     .expected = "type T = string | number | null;"},
    {.name = "enum",
     .schema = "{'type': 'string', 'enum': ['a\\n', -0.1, null]}",
     .expected = "type T = 'a\\u000a' | -0.1 | null;"},
    {.name = "const", .schema = "{'const': {'a': [1]}}", .expected = "type T = {'a':[1]};"},
    {.name = "array-of-union",
     .schema = "{'items': {'enum': [1, 2]}}",
     .expected = "type T = (1 | 2)[];"},
    {.name = "tuple",
     .schema = "{'prefixItems': [{'type': 'string'}, {}], 'minItems': 1, 'items': false}",
     .expected = "/** @minItems 1 */ type T = [string, unknown?];"},
    {.name = "draft-07-tuple",
     .schema = "{'items': [{'type': 'string'}], 'additionalItems': {'type': 'null'}}",
     .expected = "type T = [string?, ...null[]];"},
    {.name = "object",
     .schema = "{'properties': {'a-b': {'type': 'boolean'}, 'c': true}, 'required': ['c', 'd']}",
     .expected = "interface T { 'a-b'?: boolean; c: unknown; d: unknown; }"},
    {.name = "any-object",
     .schema = "{'type': 'object'}",
     .expected = "interface T { [key: string]: any; }"},
    {.name = "no-properties",
     .schema = "{'properties': {}, 'additionalProperties': false}",
     .expected = "interface T { [key: string]: never; }"},
    {.name = "map",
     .schema = "{'additionalProperties': {'type': 'number'}}",
     .expected = "interface T { [key: string]: number; }"},
    {.name = "open-object",
     .schema = "{'properties': {'a': {}}, 'additionalProperties': {'type': 'number'}}",
     .expected = "interface T { a?: unknown; [key: string]: any; }"},
    {.name = "alternatives",
     .schema = "{'type': 'object', 'oneOf': [{'const': 1}, {'const': 2}]}",
     .expected = "type T = 1 | 2;"},
    {.name = "intersection",
     .schema = "{'enum': [1, 2], 'allOf': [{'enum': [2, 3]}], 'anyOf': [{}, false]}",
     .expected = "type T = (1 | 2) & (2 | 3) & (unknown | never);"},
    {.name = "comment",
     .schema = "{'description': 'a */ b', 'deprecated': true}",
     .expected = "/** * a *\\/ b * @deprecated */ type T = unknown;"},
    {.name = "root-ref",
     .schema = "{'properties': {'next': {'$ref': '#'}}}",
     .expected = "interface T { next?: T; }"},
    {.name = "escaped-ref",
     .schema = "{'$ref': '#/$defs/a~1b%20c', '$defs': {'a/b c': {'type': 'null'}}}",
     .expected = "type T = T_A1b20c; type T_A1b20c = null;"},
    {.name = "same-names",
     .schema = "{'anyOf': [{'$ref': '#/a/x'}, {'$ref': '#/b/x'}], 'a': {'x': {}}, 'b': {'x': {}}}",
     .expected = "type T = T_X | T_X2; type T_X = unknown; type T_X2 = unknown;"},
    {.name = "anchor",
     .schema = "{'items': {'$ref': '#n'}, '$defs': {'x': {'$anchor': 'n', 'type': 'number'}}}",
     .expected = "type T = T_N[]; type T_N = number;"},
    {.name = "ref-with-siblings",
     .schema = "{'$ref': '#/a', 'type': 'string', 'a': true}",
     .expected = "type T = unknown & string;"},
    {.name = "draft-07-ref-with-siblings",
     .schema =
         "{'$schema': 'http://json-schema.org/draft-07/schema#', '$ref': '#/a', 'type': 'string',"
         " 'a': false}",
     .expected = "type T = never;"},
    {.name = "external-ref",
     .schema = "{'items': {'$ref': 'https://schemas.invalid/a#/b'}}",
     .expected = "type T = unknown[];"},
    {.name = "integer", .schema = "{'type': 'integer'}", .expected = "type T = number | bigint;"},
    {.name = "bounded-integer",
     .schema = "{'items': {'type': 'integer', 'maximum': 9}}",
     .expected = "type T = number[];"},
    {.name = "nullable",
     .schema = "{'items': {'nullable': true, 'enum': ['a']}}",
     .expected = "type T = ('a' | null)[];"},
    {.name = "conditional-property",
     .schema = "{'properties': {'a': {}}, 'if': {}, 'then': {'properties': {'b': {}}}}",
     .expected = "interface T { a?: unknown; b?: unknown; }"},
    {.name = "identifier-in-default",
     .schema = "{'items': {'$ref': '#n'}, 'examples': [{'$anchor': 'n', 'type': 'null'}]}",
     .expected = "type T = unknown[];"},
    {.name = "circular",
     .schema = "{'items': {'$ref': '#/a'}, 'a': {'anyOf': [{'$ref': '#/a'}, {}]}}",
     .expected = "type T = T_A[]; type T_A = unknown;"},
};

static char *generate_declarations(const char *text)
{
    g_autofree char *quoted = g_strdelimit(g_strdup(text), "'", '"');
    g_autoptr(json_t) schema = json_parse(quoted, strlen(quoted), nullptr);
    g_assert_nonnull(schema);

    g_autoptr(GString) out = g_string_new(nullptr);
    schema_append_declarations(out, "T", schema, SCHEMA_INPUT);
    g_autoptr(GRegex) spaces = g_regex_new("\\s+", 0, 0, nullptr);
    char *line = g_regex_replace_literal(spaces, out->str, -1, 0, " ", 0, nullptr);
    return g_strdelimit(g_strchomp(line), "\"", '\'');
}

static void test_schema_case(const void *data)
{
    const SchemaCase *schema_case = data;
    g_autofree char *actual = generate_declarations(schema_case->schema);
    g_assert_cmpstr(actual, ==, schema_case->expected);
}

static void test_depth_is_bounded(void)
{
    g_autoptr(GString) schema = g_string_new("{'type': 'null'}");
    for (int i = 0; i < 500; i++) {
        g_string_prepend(schema, "{'items': ");
        g_string_append(schema, "}");
    }
    g_autofree char *actual = generate_declarations(schema->str);
    g_assert_true(g_str_has_prefix(actual, "type T = unknown[][]"));
    g_assert_cmpuint(strlen(actual), <, 100);
}

/* With every $ref expanded, this schema would have 2^30 leaves. */
static void test_shared_definitions_are_not_expanded(void)
{
    g_autoptr(GString) schema = g_string_new("{'$ref': '#/d0'");
    for (int i = 0; i < 30; i++)
        g_string_append_printf(schema, ", 'd%d': {'anyOf': [{'$ref': '#/d%d'}, {'$ref': '#/d%d'}]}",
                               i, i + 1, i + 1);
    g_string_append(schema, ", 'd30': {'type': 'null'}}");
    g_autofree char *actual = generate_declarations(schema->str);
    g_assert_true(g_str_has_suffix(actual, "type T_D29 = T_D30 | T_D30; type T_D30 = null;"));
}

int main(int argc, char **argv)
{
    g_test_init(&argc, &argv, nullptr);
    for (size_t i = 0; i < G_N_ELEMENTS(cases); i++) {
        g_autofree char *path = g_strconcat("/schema/", cases[i].name, nullptr);
        g_test_add_data_func(path, &cases[i], test_schema_case);
    }
    g_test_add_func("/schema/depth-is-bounded", test_depth_is_bounded);
    g_test_add_func("/schema/shared-definitions", test_shared_definitions_are_not_expanded);
    return g_test_run();
}
