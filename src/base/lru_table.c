#include "base/lru_table.h"

typedef struct {
    LruTable *table;
    void *key, *value;
    GList link;
} LruEntry;

struct LruTable {
    unsigned capacity;
    GDestroyNotify free_key, free_value;
    GHashTable *entries; /* key -> LruEntry */
    GQueue by_last_use;  /* the least recently used is first */
};

static void free_entry(void *data)
{
    LruEntry *entry = data;
    LruTable *table = entry->table;
    g_queue_unlink(&table->by_last_use, &entry->link);
    if (table->free_key)
        table->free_key(entry->key);
    if (table->free_value)
        table->free_value(entry->value);
    g_free(entry);
}

LruTable *lru_table_new(unsigned capacity, GHashFunc hash, GEqualFunc equal,
                        GDestroyNotify free_key, GDestroyNotify free_value)
{
    LruTable *table = g_new(LruTable, 1);
    *table = (LruTable){
        .capacity = capacity,
        .free_key = free_key,
        .free_value = free_value,
        .entries = g_hash_table_new_full(hash, equal, nullptr, free_entry),
    };
    return table;
}

void lru_table_free(LruTable *table)
{
    g_hash_table_unref(table->entries);
    g_free(table);
}

void lru_table_insert(LruTable *table, void *key, void *value)
{
    LruEntry *entry = g_new(LruEntry, 1);
    *entry = (LruEntry){.table = table, .key = key, .value = value, .link.data = entry};
    g_queue_push_tail_link(&table->by_last_use, &entry->link);
    g_hash_table_replace(table->entries, key, entry);
    if (table->by_last_use.length > table->capacity) {
        const LruEntry *oldest = g_queue_peek_head(&table->by_last_use);
        g_hash_table_remove(table->entries, oldest->key);
    }
}

void *lru_table_lookup(LruTable *table, const void *key)
{
    LruEntry *entry = g_hash_table_lookup(table->entries, key);
    if (!entry)
        return nullptr;
    g_queue_unlink(&table->by_last_use, &entry->link);
    g_queue_push_tail_link(&table->by_last_use, &entry->link);
    return entry->value;
}

void *lru_table_peek(const LruTable *table, const void *key)
{
    const LruEntry *entry = g_hash_table_lookup(table->entries, key);
    return entry ? entry->value : nullptr;
}
