/* A hash table with a fixed capacity, which evicts its least recently used entry when full. */
#pragma once

#include <glib.h>

typedef struct LruTable LruTable;

/* The last four arguments are those of g_hash_table_new_full(). */
LruTable *lru_table_new(unsigned capacity, GHashFunc hash, GEqualFunc equal,
                        GDestroyNotify free_key, GDestroyNotify free_value);
void lru_table_free(LruTable *table);

/* Takes ownership of `key` and `value`, and replaces the entry with an equal key. */
void lru_table_insert(LruTable *table, void *key, void *value);

/* Returns the value for `key` and marks it as the most recently used, or returns nullptr. */
void *lru_table_lookup(LruTable *table, const void *key);

/* Like lru_table_lookup(), but does not count as a use. */
void *lru_table_peek(const LruTable *table, const void *key);
