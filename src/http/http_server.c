#include "http/http_server.h"

#include "io/listen.h"

constexpr unsigned MAX_CONNECTIONS = 4096;
constexpr int64_t HANDSHAKE_TIMEOUT_MS = 10'000;

constexpr HttpTimeouts TIMEOUTS = {
    .head_ms = 10'000,
    .idle_ms = 75'000, /* longer than that of common load balancers, so that they close first */
    .write_ms = 30'000,
    .linger_ms = 2000,
};

typedef struct {
    HttpServer *server;
    Stream *socket;
    RequestHandler *handler;
    void *handler_data;
} HttpListener;

typedef struct {
    HttpConnection http;
    HttpListener listener; /* a copy, because a connection can outlive its listener's fiber */
    Stream *socket;
    Scope scope;
    GList link; /* in HttpServer.unauthenticated while `link.data` is set */
} ServerConnection;

static void mark_connection_unauthenticated(ServerConnection *connection, bool is_unauthenticated)
{
    GQueue *queue = &connection->listener.server->unauthenticated;
    if (connection->link.data)
        g_queue_unlink(queue, &connection->link);
    connection->link.data = is_unauthenticated ? connection : nullptr;
    if (is_unauthenticated)
        g_queue_push_tail_link(queue, &connection->link);
}

void request_mark_authenticated(ServerRequest *request)
{
    mark_connection_unauthenticated(container_of(request->connection, ServerConnection, http),
                                    false);
}

static void fiber_fn handle_request(void *data, ServerRequest *request)
{
    ServerConnection *self = data;
    self->listener.handler(self->listener.handler_data, request);
    mark_connection_unauthenticated(self, true);
}

static void fiber_fn serve_connection(void *data)
{
    g_autofree ServerConnection *self = data;
    HttpServer *server = self->listener.server;
    g_autofree char *client_address = socket_format_peer(self->socket);
    self->http = (HttpConnection){
        .handler = handle_request,
        .handler_data = self,
        .timeouts = TIMEOUTS,
        .client_address = client_address,
        .is_secure = server->tls != nullptr,
        .response_counts = server->response_counts,
    };
    Stream *transport = self->socket;
    if (server->tls) {
        g_auto(Scope) handshake_scope = {};
        scope_init(&handshake_scope, &self->scope, HANDSHAKE_TIMEOUT_MS);
        transport = tls_accept(server->tls, transport, &handshake_scope, nullptr);
    }
    if (transport)
        http_connection_serve(&self->http, transport, &self->scope);
    mark_connection_unauthenticated(self, false);
    scope_clear(&self->scope);
    server->connection_count--;
}

static void fiber_fn accept_connections(void *data)
{
    g_autofree HttpListener *listener = data;
    HttpServer *server = listener->server;
    Stream *socket;
    while ((socket = socket_accept(listener->socket, &server->fibers.scope, nullptr))) {
        ServerConnection *connection = g_new(ServerConnection, 1);
        *connection = (ServerConnection){.listener = *listener, .socket = socket};
        scope_init(&connection->scope, &server->fibers.scope, NO_TIMEOUT);
        mark_connection_unauthenticated(connection, true);
        if (++server->connection_count > MAX_CONNECTIONS) {
            ServerConnection *oldest = g_queue_peek_head(&server->unauthenticated);
            mark_connection_unauthenticated(oldest, false);
            scope_cancel(&oldest->scope);
        }
        fiber_group_spawn(&server->fibers, serve_connection, connection);
        fiber_maybe_yield();
    }
    stream_free(listener->socket);
}

uint16_t fiber_fn http_server_listen(HttpServer *server, const HostPort *address,
                                     RequestHandler *handler, void *data, GError **error)
{
    Stream *socket = socket_listen_tcp(address->host, address->port, error);
    if (!socket)
        return 0;
    HttpListener *listener = g_new(HttpListener, 1);
    *listener = (HttpListener){
        .server = server, .socket = socket, .handler = handler, .handler_data = data};
    fiber_group_spawn(&server->fibers, accept_connections, listener);
    return socket_get_port(socket);
}
