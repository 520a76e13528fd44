#include "sandbox/ports.h"

#include "base/handle.h"
#include "base/hash.h"
#include "io/socket.h"
#include "sandbox/sandbox_record.h"

constexpr guint MAX_PORTS = 64;
constexpr unsigned MAX_CLIENTS_PER_PORT = 1024;
constexpr size_t KEY_DIGITS = 32;

typedef struct {
    Ports *ports;
    uint16_t port;
    Stream *socket;
    Semaphore client_slots;
    FiberGroup tunnels;
} PortListener;

typedef struct {
    PortListener *listener;
    Stream *client;
} AcceptedClient;

/* A connection to a port, whose traffic resets the sandbox's idle timer. */
typedef struct {
    Stream stream;
    Stream *tunnel;
    Ports *ports; /* nullptr after ports_clear() */
    GList link;
} PortConnection;

static void fiber_fn forward_client(void *data)
{
    g_autofree AcceptedClient *accepted = data;
    PortListener *listener = accepted->listener;
    g_autoptr(SemaphoreGuard) slot = &listener->client_slots;
    g_autoptr(Stream) client = accepted->client;
    g_autoptr(Stream) connection = ports_connect(listener->ports, listener->port);
    stream_splice(client, connection, &listener->tunnels.scope);
}

static void fiber_fn accept_clients(void *data)
{
    g_autofree PortListener *listener = data;
    fiber_group_init(&listener->tunnels, &listener->ports->sandbox->fibers.scope);
    Scope *scope = &listener->tunnels.scope;
    while (semaphore_acquire(&listener->client_slots, scope, nullptr)) {
        const AcceptedClient accepted = {.listener = listener,
                                         .client = socket_accept(listener->socket, scope, nullptr)};
        if (!accepted.client)
            break;
        fiber_group_spawn(&listener->tunnels, forward_client,
                          g_memdup2(&accepted, sizeof accepted));
    }
    stream_free(listener->socket);
    fiber_group_clear(&listener->tunnels);
}

const char *ports_get_address(const Ports *ports, uint16_t port)
{
    for (guint i = 0; ports->exposed && i < ports->exposed->len; i++) {
        if (g_array_index(ports->exposed, ExposedPort, i).port == port)
            return g_array_index(ports->exposed, ExposedPort, i).address;
    }
    return nullptr;
}

uint16_t ports_find_port(const Ports *ports, const char *address)
{
    for (guint i = 0; ports->exposed && i < ports->exposed->len; i++) {
        if (g_str_equal(g_array_index(ports->exposed, ExposedPort, i).address, address))
            return g_array_index(ports->exposed, ExposedPort, i).port;
    }
    return 0;
}

static Stream *listen_on_loopback(uint16_t port, GError **error)
{
    Address address;
    address_parse("127.0.0.1", port, &address);
    return socket_listen(&address, error);
}

/* Returns the listener's URL. */
static char *start_listener(Ports *ports, uint16_t port, GError **error)
{
    Stream *socket = listen_on_loopback(port, nullptr) ?: listen_on_loopback(0, error);
    if (!socket)
        return nullptr;
    const PortListener listener = {.ports = ports,
                                   .port = port,
                                   .socket = socket,
                                   .client_slots.capacity = MAX_CLIENTS_PER_PORT};
    fiber_group_spawn(&ports->sandbox->fibers, accept_clients,
                      g_memdup2(&listener, sizeof listener));
    return g_strdup_printf("http://127.0.0.1:%u", socket_get_port(socket));
}

static void exposed_port_clear(void *exposed)
{
    g_free(((ExposedPort *)exposed)->address);
}

/* `key` is the port's previous key, or nullptr. */
static const char *open_port(Ports *ports, uint16_t port, const char *key, GError **error)
{
    if (ports_get_address(ports, port))
        return ports_get_address(ports, port);
    if (!ports->exposed) {
        ports->exposed = g_array_new(false, false, sizeof(ExposedPort));
        g_array_set_clear_func(ports->exposed, exposed_port_clear);
    }
    if (ports->exposed->len == MAX_PORTS)
        return fail_null(error, ERROR_LIMIT,
                         "cannot expose port %u: a sandbox can expose %u ports; reuse one of them",
                         port, MAX_PORTS);

    ExposedPort exposed = {.port = port};
    if (ports->uses_keys)
        exposed.address = key ? g_strdup(key) : handle_new(hash_generate_random_id(KEY_DIGITS));
    else
        exposed.address = start_listener(ports, port, error);
    if (exposed.address)
        g_array_append_val(ports->exposed, exposed);
    return exposed.address;
}

const char *fiber_fn ports_expose(Ports *ports, uint16_t port, GError **error)
{
    const char *address = open_port(ports, port, nullptr, error);
    if (!address || !sandbox_is_named(ports->sandbox))
        return address;
    g_autoptr(GError) cause = nullptr;
    if (!sandbox_record_add_port(ports->sandbox->id, port, ports->uses_keys ? address : nullptr,
                                 &cause))
        log_warning("the next manager will not reopen port %u: %s", port, cause->message);
    return address;
}

static void restore_port(void *ports, uint16_t port, const char *key)
{
    open_port(ports, port, key, nullptr);
}

void ports_restore(Ports *ports)
{
    sandbox_record_visit_ports(ports->sandbox->id, restore_port, ports);
}

static void record_activity(const PortConnection *connection)
{
    if (connection->ports && connection->ports->active_ms)
        *connection->ports->active_ms = get_time_ms();
}

static ssize_t fiber_fn connection_read(Stream *stream, void *buffer, size_t size, Scope *scope,
                                        GError **error)
{
    ssize_t count = stream_read(((PortConnection *)stream)->tunnel, buffer, size, scope, error);
    record_activity((PortConnection *)stream);
    return count;
}

static bool fiber_fn connection_write(Stream *stream, const void *data, size_t length, Scope *scope,
                                      GError **error)
{
    record_activity((PortConnection *)stream);
    return stream_write(((PortConnection *)stream)->tunnel, data, length, scope, error);
}

static void connection_shutdown(Stream *stream)
{
    stream_shutdown(((PortConnection *)stream)->tunnel);
}

static void connection_free(Stream *stream)
{
    PortConnection *connection = (PortConnection *)stream;
    if (connection->ports)
        g_queue_unlink(&connection->ports->connections, &connection->link);
    stream_free(connection->tunnel);
    g_free(connection);
}

Stream *ports_connect(Ports *ports, uint16_t port)
{
    static const StreamClass class = {
        .read = connection_read,
        .write = connection_write,
        .shutdown = connection_shutdown,
        .free = connection_free,
    };
    const StreamOpenParams params = {.kind = STREAM_TUNNEL, .port = port};
    PortConnection *connection = g_new(PortConnection, 1);
    *connection = (PortConnection){
        .stream.class = &class,
        .tunnel = channel_open_stream(ports->sandbox->channel, params),
        .ports = ports,
        .link.data = connection,
    };
    g_queue_push_tail_link(&ports->connections, &connection->link);
    return &connection->stream;
}

void ports_clear(Ports *ports)
{
    for (GList *link; (link = g_queue_pop_head_link(&ports->connections));)
        ((PortConnection *)link->data)->ports = nullptr;
    g_clear_pointer(&ports->exposed, g_array_unref);
}

char *port_format_url(const char *pattern, const char *address)
{
    GString *url = g_string_new(pattern ?: "*");
    g_string_replace(url, "*", address, 1);
    return g_string_free(url, false);
}
