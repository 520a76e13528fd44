#include "codemode/catalog/declarations.h"

#include "codemode/catalog/schema.h"
#include "codemode/catalog/syntax.h"

#include <string.h>

/* `Console` is an interface so that it merges with an editor's built-in declaration. */
static const char preamble[] =
    "// A script is the body of an async function. It has the ECMAScript library, URL,\n"
    "// URLSearchParams, TextEncoder, TextDecoder, atob, btoa, structuredClone and what follows.\n"
    "\n"
    "/** The caller's input. The result includes it, with the script's changes. */\n"
    "declare var data: Record<string, any>;\n"
    "\n"
    "/**\n"
    " * Calls `tool`, and resolves to its whole MCP result, even if that has `isError`.\n"
    " * In any result, an integer beyond Number.MAX_SAFE_INTEGER is a bigint.\n"
    " */\n"
    "declare const callRaw: <Input extends unknown[], Output>(\n"
    "  tool: (...input: Input) => Promise<Output>,\n"
    "  ...input: NoInfer<Input>\n"
    ") => Promise<{ content: any[]; structuredContent?: Output; isError?: boolean; _meta?: any "
    "}>;\n"
    "\n"
    "interface Console {\n"
    "  log(...args: any[]): void;\n"
    "  info(...args: any[]): void;\n"
    "  debug(...args: any[]): void;\n"
    "  warn(...args: any[]): void;\n"
    "  error(...args: any[]): void;\n"
    "  trace(...args: any[]): void;\n"
    "  dir(...args: any[]): void;\n"
    "  table(...args: any[]): void;\n"
    "  assert(...args: any[]): void;\n"
    "  count(label?: string): void;\n"
    "  group(...args: any[]): void;\n"
    "  groupEnd(): void;\n"
    "  time(label?: string): void;\n"
    "  timeEnd(label?: string): void;\n"
    "}\n"
    "declare var console: Console;\n";

static void append_signature(GString *out, const CatalogTool *tool, const char *arrow)
{
    bool optional = schema_accepts_empty_object(catalog_tool_get_input_schema(tool));
    g_string_append_printf(out, "(input%s: %sInput)%s Promise<%sOutput>;\n", optional ? "?" : "",
                           tool->type_stem, arrow, tool->type_stem);
}

/* Appends the expression that selects the tool at `path`, such as tools.inv["get-item"]. */
static void append_member_expression(GString *out, const char *path)
{
    g_auto(GStrv) segments = g_strsplit(path, ".", -1);
    g_string_append(out, "tools");
    for (char **segment = segments; *segment; segment++) {
        if (syntax_is_identifier(*segment)) {
            g_string_append_printf(out, ".%s", *segment);
        } else {
            g_string_append_c(out, '[');
            syntax_append_string(out, *segment, strlen(*segment));
            g_string_append_c(out, ']');
        }
    }
}

static void append_types(GString *out, const CatalogTool *tool)
{
    g_autofree char *input = g_strconcat(tool->type_stem, "Input", nullptr);
    g_autofree char *output = g_strconcat(tool->type_stem, "Output", nullptr);
    json_t *output_schema = json_object_get(tool->definition, "outputSchema");

    schema_append_declarations(out, input, catalog_tool_get_input_schema(tool), SCHEMA_INPUT);
    if (json_is_object(output_schema))
        schema_append_declarations(out, output, output_schema, SCHEMA_OUTPUT);
    else
        g_string_append_printf(out, "type %s = any;\n", output);
}

void declarations_append_tool(GString *out, const CatalogTool *tool)
{
    g_autoptr(GString) comment = g_string_new(catalog_tool_get_description(tool));
    g_string_append(comment, "\nAlso ");
    append_member_expression(comment, tool->path);
    g_string_append(comment, tool->needs_approval ? ". Needs approval." : ".");

    append_types(out, tool);
    syntax_append_comment(out, comment->str, 0);
    g_string_append_printf(out, "declare function %s", tool->function);
    append_signature(out, tool, ":");
}

/* One segment of a path. It can be both a tool and a namespace, as with "a.b" and "a.b.c". */
typedef struct {
    const CatalogTool *tool;
    GTree *members; /* name -> NamespaceNode; nullptr for a leaf */
} NamespaceNode;

typedef struct {
    GString *out;
    unsigned indent;
} TreePrinter;

static void namespace_node_free(void *data)
{
    NamespaceNode *node = data;
    g_clear_pointer(&node->members, g_tree_unref);
    g_free(node);
}

static int compare_names(const void *a, const void *b, void *)
{
    return strcmp(a, b);
}

static void insert_tool(void *tool, void *root)
{
    g_auto(GStrv) segments = g_strsplit(((CatalogTool *)tool)->path, ".", -1);
    NamespaceNode *node = root;

    for (char **segment = segments; *segment; segment++) {
        if (!node->members)
            node->members = g_tree_new_full(compare_names, nullptr, g_free, namespace_node_free);
        NamespaceNode *member = g_tree_lookup(node->members, *segment);
        if (!member) {
            member = g_new0(NamespaceNode, 1);
            g_tree_insert(node->members, g_strdup(*segment), member);
        }
        node = member;
    }
    node->tool = tool;
}

static void append_node(TreePrinter *printer, const NamespaceNode *node);

static gboolean append_member(void *name, void *member, void *data)
{
    TreePrinter *printer = data;
    const CatalogTool *tool = ((NamespaceNode *)member)->tool;

    if (tool && !tool->function)
        syntax_append_comment(printer->out, catalog_tool_get_description(tool), printer->indent);
    syntax_append_indent(printer->out, printer->indent);
    syntax_append_key(printer->out, name, strlen(name));
    g_string_append(printer->out, ": ");
    append_node(printer, member);
    return false;
}

static void append_node(TreePrinter *printer, const NamespaceNode *node)
{
    GString *out = printer->out;
    if (node->tool && !node->members) {
        append_signature(out, node->tool, " =>");
        return;
    }

    g_string_append(out, "{\n");
    printer->indent++;
    if (node->tool) {
        syntax_append_indent(out, printer->indent);
        append_signature(out, node->tool, ":");
    }
    g_tree_foreach(node->members, append_member, printer);
    printer->indent--;
    syntax_append_indent(out, printer->indent);
    g_string_append(out, "};\n");
}

void declarations_append_all(GString *out, const Catalog *catalog)
{
    g_string_append(out, preamble);
    for (unsigned i = 0; i < catalog->builtin_tools->len; i++) {
        g_string_append_c(out, '\n');
        append_types(out, catalog->builtin_tools->pdata[i]);
    }
    for (unsigned i = 0; i < catalog->tools->len; i++) {
        g_string_append_c(out, '\n');
        declarations_append_tool(out, catalog->tools->pdata[i]);
    }

    NamespaceNode *root = g_new0(NamespaceNode, 1);
    g_ptr_array_foreach(catalog->builtin_tools, insert_tool, root);
    g_ptr_array_foreach(catalog->tools, insert_tool, root);
    g_string_append(out, "\ndeclare const tools: ");
    append_node(&(TreePrinter){.out = out}, root);
    namespace_node_free(root);
}
