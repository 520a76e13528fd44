#include "docker/volume.h"

#include "docker/request.h"

bool fiber_fn volume_exists(Engine *engine, const char *name, Scope *scope)
{
    g_autofree char *path = engine_format_path("/volumes/%s", name);
    return engine_send_command(engine, "GET", path, scope, nullptr);
}

void fiber_fn volume_remove(Engine *engine, const char *name, Scope *scope)
{
    g_autofree char *path = engine_format_path("/volumes/%s", name);
    engine_send_command(engine, "DELETE", path, scope, nullptr);
}

void fiber_fn volume_remove_by_labels(Engine *engine, const char *const *labels, Scope *scope)
{
    g_autofree char *filter = engine_format_label_filter(labels);
    g_autofree char *path = engine_format_path("/volumes?filters=%s", filter);
    g_autoptr(json_t) reply = engine_call(engine, "GET", path, nullptr, scope, nullptr);
    const json_t *volumes = json_object_get(reply, "Volumes");
    for (size_t i = 0; i < json_array_size(volumes); i++) {
        const char *name = json_get_string(json_array_get(volumes, i), "Name");
        if (name)
            volume_remove(engine, name, scope);
    }
}
