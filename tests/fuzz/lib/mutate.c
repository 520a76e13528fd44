/*
 * Structure-aware JSON mutation. Byte mutations rarely yield valid JSON, so they test only the
 * parser.
 */
#include "target.h"

typedef struct {
    GPtrArray *values; /* every value in the document */
    const char *const *dictionary;
    GRand *random;
} Mutator;

static guint generate_index(const Mutator *self, size_t count)
{
    return (guint)g_rand_int_range(self->random, 0, (gint32)MAX(count, 1));
}

static const char *pick_word(const Mutator *self)
{
    return self->dictionary[generate_index(self, g_strv_length((char **)self->dictionary))];
}

static json_t *generate_value(const Mutator *self)
{
    static const char *const edge_cases[] = {
        "null",
        "true",
        "false",
        "0",
        "-1",
        "2",
        "1.5",
        "1e300",
        "9223372036854775807",
        "{}",
        "[{}]",
        "[]",
        "\"\"",
        "\"a\\u0000b\"",
        "\"*/\\u2028\\n\\\"\\\\é😀\"",
    };
    json_t *existing = self->values->pdata[generate_index(self, self->values->len)];
    const char *text = edge_cases[generate_index(self, G_N_ELEMENTS(edge_cases))];
    switch (generate_index(self, 6)) {
    case 0:
        return json_deep_copy(existing);
    case 1:
        return json_pack("{s:o}", pick_word(self), generate_value(self));
    case 2:
        return json_pack("[o]", generate_value(self));
    case 3:
        return json_new_from_text(pick_word(self));
    default:
        return json_parse(text, strlen(text), nullptr);
    }
}

static void collect_values(GPtrArray *values, json_t *value)
{
    const char *key;
    size_t i;
    json_t *child;
    g_ptr_array_add(values, value);
    json_object_foreach (value, key, child)
        collect_values(values, child);
    json_array_foreach (value, i, child)
        collect_values(values, child);
}

static void mutate_object(const Mutator *self, json_t *object)
{
    void *member = json_object_iter(object);
    for (guint skip = generate_index(self, 2 * json_object_size(object)); member && skip; skip--)
        member = json_object_iter_next(object, member);
    g_autofree char *key = g_strdup(member ? json_object_iter_key(member) : pick_word(self));
    if (member && generate_index(self, 3) == 0)
        json_object_del(object, key);
    else
        json_object_set_new(object, key, generate_value(self));
}

char *mutate_json(Input input, const char *const *dictionary, GRand *random)
{
    g_autoptr(json_t) document = json_parse(input.bytes, input.length, nullptr);
    if (!json_is_object(document) && !json_is_array(document))
        return nullptr;
    g_autoptr(GPtrArray) values = g_ptr_array_new();
    collect_values(values, document);
    const Mutator self = {.values = values, .dictionary = dictionary, .random = random};

    json_t *container;
    do
        container = values->pdata[generate_index(&self, values->len)];
    while (!json_is_object(container) && !json_is_array(container));

    if (json_is_object(container))
        mutate_object(&self, container);
    else if (generate_index(&self, 3) == 0)
        json_array_remove(container, generate_index(&self, json_array_size(container)));
    else
        json_array_insert_new(container, generate_index(&self, json_array_size(container) + 1),
                              generate_value(&self));
    return json_print(document);
}
