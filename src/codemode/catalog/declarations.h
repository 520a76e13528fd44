/* Generates the TypeScript declarations that scripts are checked against. */
#pragma once

#include "codemode/catalog/catalog.h"

/* Appends the types and the function declaration of `tool`. */
void declarations_append_tool(GString *out, const CatalogTool *tool);

/* Appends the complete file: `data`, `console`, every tool, and `tools`. */
void declarations_append_all(GString *out, const Catalog *catalog);
