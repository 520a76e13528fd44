/* The commands that are sent to every daemon of this user: ls and shutdown. */
#include "cli/commands.h"

#include "cli/client/client_session.h"
#include "cli/daemon_socket.h"
#include "cli/display.h"

#include <string.h>

constexpr guint COLUMN_COUNT = 5;

/* Adds to `sandboxes`, by id. If two daemons list a sandbox, the first one has its ports. */
static int fiber_fn collect_sandboxes(Stream *connection, json_t *sandboxes, GError **error)
{
    g_autoptr(GString) text = g_string_new(nullptr);
    int status = client_session_run(
        connection, &(CommandRequest){.argv = (const char *[]){"ls", nullptr}, .capture = text},
        error);
    g_autoptr(json_t) list = json_parse(text->str, text->len, nullptr);
    for (size_t i = 0; i < json_array_size(list); i++) {
        const char *id = json_get_string(json_array_get(list, i), "id");
        if (!json_object_get(sandboxes, id))
            json_object_set(sandboxes, id, json_array_get(list, i));
    }
    return status;
}

/* Appends nothing if `item` has no exposed port. */
static void append_port(GString *text, const json_t *item)
{
    const char *url = json_get_string(item, "url");
    if (url)
        g_string_append_printf(text, "%d at %s",
                               (int)json_integer_value(json_object_get(item, "port")), url);
}

static bool has_service(const json_t *services, const json_t *port)
{
    for (size_t i = 0; i < json_array_size(services); i++) {
        if (json_equal(json_object_get(json_array_get(services, i), "port"),
                       json_object_get(port, "port")))
            return true;
    }
    return false;
}

/* Lists each service with its port, and then the ports that have no service. */
static char *describe_services(const json_t *sandbox)
{
    g_autoptr(GString) text = g_string_new(nullptr);
    const json_t *ports = json_object_get(sandbox, "ports"),
                 *services = json_object_get(sandbox, "services");
    for (size_t i = 0; i < json_array_size(services); i++) {
        const json_t *service = json_array_get(services, i),
                     *exit_code = json_object_get(service, "exitCode");
        g_string_append(text, text->len ? "; " : "");
        append_port(text, service);
        g_string_append_printf(text, "%s%.40s ", json_get_string(service, "url") ? ", " : "",
                               json_string_value(json_object_get(service, "command")));
        g_string_append_printf(text, exit_code ? "(exited with %d" : "(running",
                               (int)json_integer_value(exit_code));
        const char *cause = json_get_string(service, "cause");
        if (cause) /* without its details and advice */
            g_string_append_printf(text, ", %.*s", (int)strcspn(cause, ":."), cause);
        g_string_append_c(text, ')');
    }
    for (size_t i = 0; i < json_array_size(ports); i++) {
        if (has_service(services, json_array_get(ports, i)))
            continue;
        g_string_append(text, text->len ? "; " : "");
        append_port(text, json_array_get(ports, i));
    }
    return g_strdelimit(display_sanitize_text(text->str), "\n", ' ');
}

static void print_table(const json_t *list)
{
    g_autoptr(GPtrArray) cells = g_ptr_array_new_with_free_func(g_free);
    for (const char *const *title =
             (const char *[]){"ID", "NAME", "IMAGE", "STATE", "SERVICES", nullptr};
         *title; title++)
        g_ptr_array_add(cells, g_strdup(*title));
    for (size_t i = 0; i < json_array_size(list); i++) {
        const json_t *sandbox = json_array_get(list, i);
        const char *name = json_get_string(sandbox, "name");
        g_ptr_array_add(cells, g_strdup(json_get_string(sandbox, "id")));
        g_ptr_array_add(cells, g_strdup(name ? name : "-"));
        g_ptr_array_add(cells, g_strdup(json_get_string(sandbox, "image")));
        g_ptr_array_add(cells,
                        g_strdup(json_object_get(sandbox, "error") ? "not answering"
                                 : json_is_true(json_object_get(sandbox, "running")) ? "running"
                                                                                     : "stopped"));
        g_ptr_array_add(cells, describe_services(sandbox));
    }

    int widths[COLUMN_COUNT] = {};
    for (guint i = 0; i < cells->len; i++)
        widths[i % COLUMN_COUNT] = MAX(widths[i % COLUMN_COUNT], (int)strlen(cells->pdata[i]));
    for (guint row = 0; row < cells->len; row += COLUMN_COUNT) {
        g_autoptr(GString) line = g_string_new(nullptr);
        for (guint column = 0; column < COLUMN_COUNT; column++)
            g_string_append_printf(line, "%-*s  ", widths[column],
                                   (char *)cells->pdata[row + column]);
        g_print("%s\n", g_strchomp(line->str));
    }
}

static void print_list(const Invocation *invocation, const json_t *list)
{
    if (invocation_get_option(invocation, "json")) {
        g_autofree char *text = json_dumps(list, JSON_INDENT(2) | JSON_ENSURE_ASCII);
        g_print("%s\n", text);
    } else if (invocation_get_option(invocation, "quiet")) {
        for (size_t i = 0; i < json_array_size(list); i++) {
            const json_t *sandbox = json_array_get(list, i);
            g_print("%s\n",
                    json_get_string(sandbox, json_object_get(sandbox, "name") ? "name" : "id"));
        }
    } else {
        print_table(list);
    }
}

int fiber_fn broadcast_ls_command(const Invocation *invocation, GError **error)
{
    g_autoptr(json_t) sandboxes = json_object();
    g_autofree char *own_name = daemon_get_socket_name(invocation);
    g_autoptr(GPtrArray) names = daemon_list_sockets();
    for (guint i = 0; i < names->len; i++) {
        Stream *other =
            g_str_equal(names->pdata[i], own_name) ? nullptr : daemon_connect(names->pdata[i]);
        if (other)
            collect_sandboxes(other, sandboxes, nullptr);
    }
    Stream *own = daemon_connect_or_start(invocation, error);
    if (!own)
        return EXIT_SANDPIT_ERROR;
    if (collect_sandboxes(own, sandboxes, error) != 0)
        return EXIT_SANDPIT_ERROR;

    g_autoptr(json_t) list = json_array();
    const char *id;
    json_t *sandbox;
    json_object_foreach (sandboxes, id, sandbox)
        json_array_append(list, sandbox);
    print_list(invocation, list);
    return 0;
}

int fiber_fn broadcast_shutdown_command(const Invocation *, GError **)
{
    g_autoptr(GPtrArray) names = daemon_list_sockets();
    for (guint i = 0; i < names->len; i++) {
        Stream *connection = daemon_connect(names->pdata[i]);
        if (connection)
            client_session_run(connection,
                               &(CommandRequest){.argv = (const char *[]){"shutdown", nullptr},
                                                 .waits_for_daemon_exit = true},
                               nullptr);
    }
    return 0;
}
