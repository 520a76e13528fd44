/*
 * The generated types are permissive, because arguments are validated against the schema itself at
 * call time. The exception is that an object with listed properties is closed by default, so that
 * the type check detects misspelled properties.
 *
 * Each $ref target is declared once, under its own name. Recursion therefore needs no special
 * handling, and the output size is proportional to the schema, not to its expansion.
 */
#include "codemode/catalog/schema.h"

#include "codemode/catalog/schema_conditions.h"
#include "codemode/catalog/schema_ref.h"
#include "codemode/catalog/syntax.h"

#include <string.h>

constexpr unsigned MAX_DEPTH = 32;
constexpr double MAX_SAFE_INTEGER = 0x1p53 - 1;

typedef enum {
    KIND_STRING = 1 << 0,
    KIND_NUMBER = 1 << 1,
    KIND_BIGINT = 1 << 2,
    KIND_BOOLEAN = 1 << 3,
    KIND_ARRAY = 1 << 4,
    KIND_OBJECT = 1 << 5,
    KIND_NULL = 1 << 6,
} TypeKind;

constexpr unsigned ALL_KINDS = 2 * KIND_NULL - 1;

typedef struct {
    GString *out;
    SchemaRefs *refs;
    const char *root_name;
    bool is_input;
    bool ref_overrides_siblings; /* before draft 2019-09, $ref overrides sibling keywords */
    GHashTable *used_names;
    GHashTable *names; /* schema -> name */
    GQueue undeclared; /* named schemas that still need a declaration */
    unsigned depth;
    unsigned indent;
} TypeWriter;

static void write_type(TypeWriter *writer, json_t *schema, bool parenthesize);

static void write_text(TypeWriter *writer, const char *text)
{
    g_string_append(writer->out, text);
}

static json_t *get_list(json_t *schema, const char *keyword)
{
    json_t *list = json_object_get(schema, keyword);
    return json_array_size(list) > 0 ? list : nullptr;
}

static bool has_keyword(json_t *schema, const char *keyword)
{
    json_t *value = json_object_get(schema, keyword);
    return value && !json_is_null(value);
}

static bool is_composed(json_t *schema)
{
    return has_keyword(schema, "$ref") || get_list(schema, "allOf") || get_list(schema, "anyOf") ||
           get_list(schema, "oneOf");
}

static TypeKind parse_kind(json_t *type)
{
    static const struct {
        const char *name;
        TypeKind kind;
    } kinds[] = {
        {.name = "string", .kind = KIND_STRING},  {.name = "number", .kind = KIND_NUMBER},
        {.name = "integer", .kind = KIND_NUMBER}, {.name = "boolean", .kind = KIND_BOOLEAN},
        {.name = "array", .kind = KIND_ARRAY},    {.name = "object", .kind = KIND_OBJECT},
        {.name = "null", .kind = KIND_NULL},
    };
    for (size_t i = 0; i < G_N_ELEMENTS(kinds); i++) {
        if (g_strcmp0(json_string_value(type), kinds[i].name) == 0)
            return kinds[i].kind;
    }
    return 0;
}

/* Returns the TypeKind flags that "type" names, or 0 if it is absent or has an unknown name. */
static unsigned get_declared_kinds(json_t *schema)
{
    json_t *type = json_object_get(schema, "type");
    unsigned kinds = parse_kind(type);
    for (size_t i = 0; i < json_array_size(type); i++) {
        TypeKind kind = parse_kind(json_array_get(type, i));
        if (!kind)
            return 0;
        kinds |= kind;
    }
    return kinds;
}

static TypeKind get_value_kind(const json_t *value)
{
    if (json_is_number(value) || json_is_big_integer(value))
        return KIND_NUMBER;
    if (json_is_string(value))
        return KIND_STRING;
    if (json_is_boolean(value))
        return KIND_BOOLEAN;
    return json_is_array(value) ? KIND_ARRAY : json_is_object(value) ? KIND_OBJECT : KIND_NULL;
}

/* Returns whether no value in "enum" has the declared type, so that one of the two is wrong. */
static bool has_contradictory_enum(json_t *schema)
{
    json_t *values = get_list(schema, "enum");
    unsigned declared_kinds = get_declared_kinds(schema), value_kinds = 0;
    for (size_t i = 0; i < json_array_size(values); i++)
        value_kinds |= get_value_kind(json_array_get(values, i));
    return values && declared_kinds && !(declared_kinds & value_kinds);
}

static bool is_enumerated(json_t *schema)
{
    return json_object_get(schema, "const") ||
           (get_list(schema, "enum") && !has_contradictory_enum(schema));
}

/* Returns whether `schema` admits null, whatever its other keywords say. */
static bool is_nullable(const TypeWriter *writer, json_t *schema)
{
    if (json_is_true(json_object_get(schema, "nullable")) ||
        json_is_true(json_object_get(schema, "x-nullable")))
        return true;
    unsigned kinds = get_declared_kinds(schema);
    return writer->is_input && kinds != KIND_NULL &&
           (kinds & KIND_NULL || json_is_null(json_object_get(schema, "default")));
}

static bool admits_unsafe_integers(json_t *schema)
{
    json_t *maximum = json_object_get(schema, "maximum");
    if (json_is_number(maximum) && json_number_value(maximum) <= MAX_SAFE_INTEGER)
        return false;
    json_t *type = json_object_get(schema, "type");
    unsigned number_count = 0, integer_count = 0;
    for (size_t i = 0; i < MAX(json_array_size(type), 1); i++) {
        const char *name = json_string_value(json_array_get(type, i) ?: type);
        number_count += g_strcmp0(name, "number") == 0;
        integer_count += g_strcmp0(name, "integer") == 0;
    }
    return integer_count > 0 && number_count == 0;
}

static bool has_members(json_t *schema)
{
    return has_keyword(schema, "properties") || get_list(schema, "required") ||
           has_keyword(schema, "additionalProperties") || schema_allows_unlisted_properties(schema);
}

static bool has_conditional_members(const TypeWriter *writer, json_t *schema)
{
    g_auto(ConditionalProperties) conditional =
        schema_find_conditional_properties(writer->refs, schema);
    return conditional.is_open || conditional.schemas;
}

/* For a schema without "type". */
static unsigned infer_kinds(const TypeWriter *writer, json_t *schema)
{
    if (has_members(schema))
        return KIND_OBJECT;
    if (has_keyword(schema, "items") || has_keyword(schema, "prefixItems"))
        return KIND_ARRAY;
    /* Unlike `unknown`, this union adds the members to an intersection. */
    return has_conditional_members(writer, schema) ? ALL_KINDS : 0;
}

/* Returns the TypeKind flags that the keywords of `schema` imply, or 0 if they imply none. */
static unsigned get_kinds(const TypeWriter *writer, json_t *schema)
{
    if (!has_keyword(schema, "type"))
        return infer_kinds(writer, schema);
    if (has_contradictory_enum(schema))
        return 0;

    /* Intersecting "any object" with the alternatives would hide their misspelled properties. */
    unsigned kinds = get_declared_kinds(schema);
    if (kinds == KIND_OBJECT && is_composed(schema) && !has_members(schema))
        return has_conditional_members(writer, schema) ? KIND_OBJECT : 0;
    if (kinds && writer->is_input && admits_unsafe_integers(schema))
        kinds |= KIND_BIGINT;
    return kinds;
}

static void append_json(GString *out, json_t *value)
{
    if (json_is_string(value))
        syntax_append_string(out, json_string_value(value), json_string_length(value));
    else
        json_append(out, value);
}

/* Writes the description, and the constraints that validation enforces but types cannot express. */
static void write_comment(TypeWriter *writer, json_t *schema)
{
    static const char *const tags[] = {
        "default",          "format",    "pattern",   "minimum",  "maximum",  "exclusiveMinimum",
        "exclusiveMaximum", "minLength", "maxLength", "minItems", "maxItems",
    };
    g_autoptr(GString) text =
        g_string_new(json_string_value(json_object_get(schema, "description")));

    for (size_t i = 0; i < G_N_ELEMENTS(tags); i++) {
        json_t *value = json_object_get(schema, tags[i]);
        if (value) {
            g_string_append_printf(text, "\n@%s ", tags[i]);
            append_json(text, value);
        }
    }
    if (json_is_true(json_object_get(schema, "deprecated")))
        g_string_append(text, "\n@deprecated");
    syntax_append_comment(writer->out, text->str, writer->indent);
}

/* The comment describes `schema`, and the type is that of `type_schema`. */
static void write_property(TypeWriter *writer, const char *key, size_t size, json_t *schema,
                           json_t *type_schema, bool required)
{
    write_comment(writer, schema);
    syntax_append_indent(writer->out, writer->indent);
    syntax_append_key(writer->out, key, size);
    write_text(writer, required ? ": " : "?: ");
    write_type(writer, type_schema, false);
    /* An object that omits this property still inherits it from Object.prototype. */
    if (!required && syntax_is_inherited(key))
        g_string_append_printf(writer->out, " | Object[\"%s\"]", key);
    write_text(writer, ";\n");
}

static void write_index_signature(TypeWriter *writer, json_t *schema, bool has_named,
                                  bool is_conditionally_open)
{
    json_t *rest = json_object_get(schema, "additionalProperties");
    bool has_patterns = json_object_size(json_object_get(schema, "patternProperties")) > 0;
    bool has_properties = json_object_size(json_object_get(schema, "properties")) > 0;

    if (has_properties && !schema_allows_unlisted_properties(schema) && !is_conditionally_open)
        return;

    syntax_append_indent(writer->out, writer->indent);
    write_text(writer, "[key: string]: ");
    /* An index signature must cover the named properties too, and only `any` accepts interfaces. */
    if (has_named || has_patterns || !(json_object_size(rest) > 0 || json_is_false(rest)))
        write_text(writer, "any");
    else
        write_type(writer, rest, false);
    write_text(writer, ";\n");
}

/*
 * Returns an object whose keys are the required properties. An input may omit one that the server
 * supplies: one with a default, or one that OpenAPI marks as read-only.
 */
static json_t *get_required_names(json_t *schema, bool is_input)
{
    json_t *required = json_object();
    size_t i;
    json_t *name;
    json_array_foreach (json_object_get(schema, "required"), i, name) {
        const char *key = json_string_value(name);
        if (!key)
            continue;
        size_t size = json_string_length(name);
        json_t *property = json_object_getn(json_object_get(schema, "properties"), key, size);
        bool is_supplied =
            has_keyword(property, "default") || json_is_true(json_object_get(property, "readOnly"));
        if (!is_input || !is_supplied)
            json_object_setn(required, key, size, name);
    }
    return required;
}

static void write_object(TypeWriter *writer, json_t *schema)
{
    json_t *properties = json_object_get(schema, "properties");
    g_autoptr(json_t) required = get_required_names(schema, writer->is_input);
    g_auto(ConditionalProperties) conditional =
        schema_find_conditional_properties(writer->refs, schema);
    const char *key;
    size_t size;
    json_t *value;

    write_text(writer, "{\n");
    writer->indent++;
    json_object_keylen_foreach (properties, key, size, value) {
        /* A condition may add members to the property, which its closed type would reject. */
        bool is_extended = writer->is_input &&
                           schema_is_structured(json_object_getn(conditional.schemas, key, size));
        write_property(writer, key, size, value, is_extended ? nullptr : value,
                       json_object_getn(required, key, size) != nullptr);
    }
    json_object_keylen_foreach (required, key, size, value) {
        if (!json_object_getn(properties, key, size))
            write_property(writer, key, size, nullptr, nullptr, true);
    }
    /* Where its condition is false, such a property may have any value. */
    json_object_keylen_foreach (conditional.schemas, key, size, value) {
        if (!json_object_getn(properties, key, size) && !json_object_getn(required, key, size))
            write_property(writer, key, size, value, nullptr, false);
    }
    size_t named_count = json_object_size(properties) + json_object_size(required) +
                         json_object_size(conditional.schemas);
    write_index_signature(writer, schema, named_count > 0, conditional.is_open);
    writer->indent--;
    syntax_append_indent(writer->out, writer->indent);
    write_text(writer, "}");
}

static void write_array(TypeWriter *writer, json_t *schema)
{
    json_t *prefix = json_object_get(schema, "prefixItems");
    json_t *rest = json_object_get(schema, "items");
    if (json_is_array(rest)) {
        prefix = rest;
        rest = json_object_get(schema, "additionalItems");
    }

    size_t length = json_array_size(prefix);
    if (length == 0) {
        write_type(writer, rest, true);
        write_text(writer, "[]");
        return;
    }

    json_t *max_items = json_object_get(schema, "maxItems");
    double min_items = json_number_value(json_object_get(schema, "minItems"));
    write_text(writer, "[");
    for (size_t i = 0; i < length; i++) {
        write_text(writer, i > 0 ? ", " : "");
        write_type(writer, json_array_get(prefix, i), true);
        write_text(writer, (double)i < min_items ? "" : "?");
    }
    if (!json_is_false(rest) &&
        !(json_is_number(max_items) && json_number_value(max_items) <= (double)length)) {
        write_text(writer, ", ...");
        write_type(writer, rest, true);
        write_text(writer, "[]");
    }
    write_text(writer, "]");
}

static void write_kinds(TypeWriter *writer, json_t *schema, unsigned kinds)
{
    for (unsigned kind = 1; kind <= kinds; kind <<= 1) {
        if (!(kinds & kind))
            continue;
        write_text(writer, kinds & (kind - 1) ? " | " : "");
        switch ((TypeKind)kind) {
        case KIND_STRING:
            write_text(writer, "string");
            break;
        case KIND_NUMBER:
            write_text(writer, "number");
            break;
        case KIND_BIGINT:
            write_text(writer, "bigint");
            break;
        case KIND_BOOLEAN:
            write_text(writer, "boolean");
            break;
        case KIND_ARRAY:
            write_array(writer, schema);
            break;
        case KIND_OBJECT:
            write_object(writer, schema);
            break;
        case KIND_NULL:
            write_text(writer, "null");
            break;
        }
    }
}

static void write_literals(TypeWriter *writer, json_t *schema)
{
    json_t *values = json_object_get(schema, "enum");
    json_t *value = json_object_get(schema, "const");
    size_t i;

    if (value) {
        append_json(writer->out, value);
        return;
    }
    json_array_foreach (values, i, value) {
        write_text(writer, i > 0 ? " | " : "");
        append_json(writer->out, value);
    }
}

static void write_ref(TypeWriter *writer, const char *ref)
{
    json_t *target = schema_refs_resolve(writer->refs, ref);
    if (!json_is_object(target)) {
        write_type(writer, target, false);
        return;
    }

    const char *name = g_hash_table_lookup(writer->names, target);
    if (!name) {
        const char *slash = strrchr(ref, '/');
        g_autofree char *word = syntax_to_pascal_case(slash ? slash : ref);
        g_autofree char *preferred_name = g_strconcat(writer->root_name, "_", word, nullptr);
        name = syntax_reserve_name(writer->used_names, preferred_name);
        g_hash_table_insert(writer->names, target, (char *)name);
        g_queue_push_tail(&writer->undeclared, target);
    }
    write_text(writer, name);
}

/* A schema is the intersection of its parts, each of which may be a union. */
typedef struct {
    TypeWriter *writer;
    size_t part_start;
    unsigned part_count;
    bool is_union;
} Intersection;

static void parenthesize_from(GString *out, size_t start)
{
    g_string_insert_c(out, (gssize)start, '(');
    g_string_append_c(out, ')');
}

static void close_part(Intersection *intersection)
{
    if (intersection->is_union)
        parenthesize_from(intersection->writer->out, intersection->part_start);
}

static void open_part(Intersection *intersection, bool is_union)
{
    if (intersection->part_count++ > 0) {
        close_part(intersection);
        write_text(intersection->writer, " & ");
    }
    intersection->part_start = intersection->writer->out->len;
    intersection->is_union = is_union;
}

static void write_alternatives(Intersection *intersection, json_t *alternatives)
{
    size_t i;
    json_t *alternative;

    if (!alternatives)
        return;
    open_part(intersection, true);
    json_array_foreach (alternatives, i, alternative) {
        write_text(intersection->writer, i > 0 ? " | " : "");
        write_type(intersection->writer, alternative, false);
    }
}

static void write_parts(Intersection *intersection, json_t *schema)
{
    TypeWriter *writer = intersection->writer;
    const char *ref = json_string_value(json_object_get(schema, "$ref"));
    json_t *bases = json_object_get(schema, "allOf");
    unsigned kinds = get_kinds(writer, schema);
    size_t i;
    json_t *base;

    if (ref) {
        open_part(intersection, false);
        write_ref(writer, ref);
        if (writer->ref_overrides_siblings)
            return;
    }
    if (is_enumerated(schema)) {
        open_part(intersection, json_array_size(json_object_get(schema, "enum")) > 1);
        write_literals(writer, schema);
    } else if (kinds) {
        open_part(intersection, (kinds & (kinds - 1)) != 0);
        write_kinds(writer, schema, kinds);
    }
    json_array_foreach (bases, i, base) {
        open_part(intersection, false);
        write_type(writer, base, true);
    }
    write_alternatives(intersection, get_list(schema, "anyOf"));
    write_alternatives(intersection, get_list(schema, "oneOf"));
}

/* With `parenthesize`, the output can take a suffix such as [] or be part of an intersection. */
static void write_type(TypeWriter *writer, json_t *schema, bool parenthesize)
{
    if (json_is_false(schema)) {
        write_text(writer, "never");
        return;
    }

    Intersection intersection = {.writer = writer};
    size_t start = writer->out->len;
    if (writer->depth < MAX_DEPTH) {
        writer->depth++;
        write_parts(&intersection, schema);
        writer->depth--;
    }

    if (intersection.part_count == 0)
        write_text(writer, "unknown");
    if (intersection.part_count > 1)
        close_part(&intersection);
    bool adds_null = intersection.part_count > 0 && is_nullable(writer, schema) &&
                     !g_str_has_suffix(writer->out->str + start, "| null");
    if (adds_null)
        write_text(writer, " | null");
    if (parenthesize && (intersection.part_count > 1 || intersection.is_union || adds_null))
        parenthesize_from(writer->out, start);
}

static void write_declaration(TypeWriter *writer, const char *name, json_t *schema)
{
    write_comment(writer, schema);
    if (get_kinds(writer, schema) == KIND_OBJECT && !is_composed(schema) &&
        !is_enumerated(schema) && !is_nullable(writer, schema)) {
        g_string_append_printf(writer->out, "interface %s ", name);
        write_object(writer, schema);
        write_text(writer, "\n");
        return;
    }
    g_string_append_printf(writer->out, "type %s = ", name);
    write_type(writer, schema_refs_is_circular(writer->refs, schema) ? nullptr : schema, false);
    write_text(writer, ";\n");
}

void schema_append_declarations(GString *out, const char *name, json_t *schema, SchemaUsage usage)
{
    const char *dialect = json_string_value(json_object_get(schema, "$schema"));
    g_autoptr(SchemaRefs) refs = schema_refs_new(schema);
    g_autoptr(GHashTable) used_names = syntax_names_new();
    g_autoptr(GHashTable) names = g_hash_table_new(nullptr, nullptr);
    TypeWriter writer = {
        .out = out,
        .refs = refs,
        .root_name = name,
        .is_input = usage == SCHEMA_INPUT,
        .ref_overrides_siblings = dialect && strstr(dialect, "/draft-0"),
        .used_names = used_names,
        .names = names,
        .undeclared = G_QUEUE_INIT,
    };

    g_hash_table_insert(names, schema, (char *)name);
    write_declaration(&writer, name, schema);
    while ((schema = g_queue_pop_head(&writer.undeclared)))
        write_declaration(&writer, g_hash_table_lookup(names, schema), schema);
}

bool schema_accepts_empty_object(json_t *schema)
{
    g_autoptr(json_t) required = get_required_names(schema, true);
    return json_object_size(required) == 0 && !is_composed(schema) && !is_enumerated(schema);
}
