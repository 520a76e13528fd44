#include "base/handle.h"

#include <glib.h>
#include <string.h>

static char local_node_id[NODE_ID_DIGITS + 1];

void handle_set_local_node(const char *node_id)
{
    g_strlcpy(local_node_id, node_id, sizeof local_node_id);
}

const char *handle_get_local_node(void)
{
    return *local_node_id ? local_node_id : nullptr;
}

char *handle_new(char *id)
{
    g_autofree char *owned_id = id;
    return *local_node_id ? g_strconcat(owned_id, "-", local_node_id, nullptr)
                          : g_steal_pointer(&owned_id);
}

const char *handle_get_node(const char *handle)
{
    const char *dash = handle ? strrchr(handle, '-') : nullptr;
    bool has_node_id = dash && strspn(dash + 1, G_CSET_DIGITS "abcdef") == NODE_ID_DIGITS &&
                       !dash[1 + NODE_ID_DIGITS];
    return has_node_id ? dash + 1 : nullptr;
}
