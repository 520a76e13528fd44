#include "cli/containerized.h"

#include "base/env.h"
#include "base/hash.h"
#include "base/principal.h"
#include "docker/capabilities.h"
#include "docker/mounts.h"

static bool fiber_fn resolve_files_dir(Engine *engine, Settings *settings, GError **error)
{
    if (!settings->files_dir)
        return true;
    if (!mounts_load(engine, nullptr, error))
        return false;
    g_autofree char *host_path = settings->files_dir;
    settings->files_dir = mounts_to_container_path(host_path);
    if (!mounts_contain_path(settings->files_dir))
        return fail(
            error, ERROR_INVALID,
            "FILES_DIR is not mounted in Sandpit's container, so its files would be lost; add "
            "`-v %s:/files` to `docker run`",
            host_path);
    return true;
}

/*
 * A new identity at each start would orphan a dependency store and the named sandboxes. The
 * engine's id is random and persistent, and only those who control its containers can read it.
 */
static bool fiber_fn derive_identity(Engine *engine, GError **error)
{
    g_autofree char *path = env_get_state_path("identity");
    if (mounts_contain_path(path))
        return true;
    EngineInfo info;
    if (!engine_get_info(engine, &info, nullptr, error))
        return false;
    g_autofree char *secret = hash_digest_strings("identity", info.id, nullptr);
    return identity_create_if_missing(secret, error);
}

bool fiber_fn containerized_configure(Settings *settings, GError **error)
{
    if (!g_getenv(CONTAINERIZED_VARIABLE))
        return true;
    g_auto(Engine) engine = {};
    bool ok = resolve_files_dir(&engine, settings, error);
    if (ok)
        ok = derive_identity(&engine, error);
    if (!engine.version && error && error_is(*error, ERROR_LOST))
        g_prefix_error(error,
                       "add `-v /var/run/docker.sock:/var/run/docker.sock` to `docker run`: ");
    return ok;
}
