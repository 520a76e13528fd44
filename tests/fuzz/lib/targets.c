#include "target.h"

#include "fs/walk.h"

#include <fcntl.h>
#include <netinet/in.h>
#include <stdlib.h>
#include <sys/socket.h>

extern const Target target_allow, target_attach, target_channel, target_dns, target_http1,
    target_json, target_message, target_npm, target_packument, target_paths, target_records,
    target_schema, target_session, target_settings, target_sse;

const Target *const targets[] = {
    &target_allow,     &target_attach,   &target_channel, &target_dns,
    &target_http1,     &target_json,     &target_message, &target_npm,
    &target_packument, &target_paths,    &target_records, &target_schema,
    &target_session,   &target_settings, &target_sse,     nullptr,
};

/* Binds a loopback port without listening, so that connections to it are refused. */
static unsigned reserve_closed_port(void)
{
    struct sockaddr_in address = {.sin_family = AF_INET, .sin_addr.s_addr = htonl(INADDR_LOOPBACK)};
    int fd = socket(AF_INET, SOCK_STREAM, 0);
    if (fd < 0)
        g_error("cannot create a socket: %s", g_strerror(errno));
    g_assert_no_errno(bind(fd, (struct sockaddr *)&address, sizeof address));
    g_assert_no_errno(getsockname(fd, (struct sockaddr *)&address, &(socklen_t){sizeof address}));
    return ntohs(address.sin_port);
}

static char *home;

static void remove_home(void)
{
    remove_tree(AT_FDCWD, home);
}

void isolate_environment(void)
{
    home = g_dir_make_tmp("sandpit-fuzz-XXXXXX", nullptr);
    g_autofree char *engine = g_strconcat("unix://", home, "/no-engine", nullptr);
    g_autofree char *registry = g_strdup_printf("http://127.0.0.1:%u/", reserve_closed_port());
    g_autofree char *path = g_strdup(g_getenv("PATH")); /* for the sanitizers' symbolizer */
    g_assert_nonnull(home);
    clearenv();
    g_setenv("PATH", path, true);
    g_setenv("HOME", home, true);
    g_setenv("DOCKER_HOST", engine, true);
    g_setenv("npm_config_registry", registry, true);
    g_assert_cmpint(atexit(remove_home), ==, 0);
}
