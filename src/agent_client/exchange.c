#include "agent_client/exchange.h"

#include "base/units.h"

#include <errno.h>

constexpr size_t MAX_REPLY_BYTES = 64 * MiB;

bool agent_client_is_open(const AgentClient *client)
{
    return client->records && mux_stream_is_open(client->records->stream);
}

void agent_client_clear(AgentClient *client)
{
    g_clear_pointer(&client->records, records_free);
}

bool fiber_fn exchange_write(void *context, const void *bytes, size_t length)
{
    AgentExchange *exchange = context;
    fiber_maybe_yield();
    if (exchange->on_bytes)
        exchange->on_bytes(exchange, length);
    if (exchange->error)
        return false;
    return records_send_bytes(exchange->client->records, RECORD_BODY, bytes, length,
                              exchange->scope, &exchange->error);
}

void fiber_fn exchange_end_body(AgentExchange *exchange)
{
    if (!exchange->error)
        records_send(exchange->client->records, RECORD_END, 0, nullptr, 0, exchange->scope,
                     &exchange->error);
}

static const Frame *fiber_fn receive_record(AgentExchange *exchange)
{
    const AgentClient *client = exchange->client;
    g_auto(Scope) idle_scope = {};
    scope_init(&idle_scope, exchange->scope, client->idle_timeout_ms ?: NO_TIMEOUT);
    const Frame *record = records_receive(client->records, &idle_scope, &exchange->error);
    if (error_is(exchange->error, ERROR_TIMEOUT))
        g_prefix_error(&exchange->error, "the sandbox does not answer: ");
    return record;
}

ssize_t fiber_fn exchange_read(void *context, const void **bytes)
{
    AgentExchange *exchange = context;
    fiber_maybe_yield();
    while (!exchange->error && !exchange->is_complete) {
        const Frame *record = receive_record(exchange);
        if (!record)
            break;
        if (record->type != RECORD_BODY) {
            exchange->is_complete = true;
            if (record->type != RECORD_END)
                record_set_error(record, &exchange->error);
        } else if (record->length) {
            if (exchange->on_bytes)
                exchange->on_bytes(exchange, record->length);
            *bytes = record->payload;
            return record->length;
        }
    }
    return exchange->error ? -1 : 0;
}

static void fiber_fn drain_reply(AgentExchange *exchange)
{
    const void *bytes;
    for (ssize_t length; (length = exchange_read(exchange, &bytes)) > 0;) {
        if (exchange->reply &&
            g_string_append_len(exchange->reply, bytes, length)->len > MAX_REPLY_BYTES)
            error_set(&exchange->error, ERROR_LIMIT,
                      "the agent's reply exceeds the limit of 64 MiB");
    }
}

bool fiber_fn exchange_finish(AgentExchange *exchange, GError **error)
{
    drain_reply(exchange);
    if (exchange->error)
        return fail_with(error, &exchange->error);
    return true;
}

void exchange_clear(AgentExchange *exchange)
{
    if (exchange->client && !exchange->is_complete)
        agent_client_clear(exchange->client);
    g_clear_error(&exchange->error);
}

/* Frees `tar`, and reports the error of `exchange` or else that of `tar`. */
static bool close_tar(AgentExchange *exchange, Tar *tar, GError **error)
{
    int error_number;
    const char *message = tar_get_error(tar, &error_number);
    if (message && !exchange->error)
        error_set(&exchange->error, error_number == EFBIG ? ERROR_LIMIT : ERROR_FAILED, "%s",
                  message);
    tar_free(tar);
    if (exchange->error)
        return fail_with(error, &exchange->error);
    return true;
}

bool fiber_fn exchange_send_tar(AgentExchange *exchange, TarCallback *write_entries, void *data,
                                GError **error)
{
    Tar *tar = tar_writer_new(exchange_write, exchange);
    write_entries(tar, data);
    tar_finish(tar);
    if (!close_tar(exchange, tar, error))
        return false;
    exchange_end_body(exchange);
    return exchange_finish(exchange, error);
}

typedef struct {
    AgentExchange *exchange;
    const char *unread; /* the rest of the current record */
    size_t unread_bytes;
} ChunkedReply;

/* A record can hold a hundred files. Small chunks let other fibers run while they are extracted. */
static ssize_t fiber_fn read_reply_chunk(void *context, const void **bytes)
{
    constexpr size_t MAX_CHUNK_BYTES = 8192;
    ChunkedReply *reply = context;
    fiber_maybe_yield();
    if (!reply->unread_bytes) {
        ssize_t length = exchange_read(reply->exchange, bytes);
        if (length <= 0)
            return length;
        reply->unread = *bytes;
        reply->unread_bytes = (size_t)length;
    }
    size_t chunk_bytes = MIN(reply->unread_bytes, MAX_CHUNK_BYTES);
    *bytes = reply->unread;
    reply->unread += chunk_bytes;
    reply->unread_bytes -= chunk_bytes;
    return (ssize_t)chunk_bytes;
}

bool fiber_fn exchange_receive_tar(AgentExchange *exchange, uint64_t max_bytes,
                                   TarCallback *read_entries, void *data, GError **error)
{
    ChunkedReply reply = {.exchange = exchange};
    Tar *tar = tar_reader_new(read_reply_chunk, &reply, max_bytes);
    read_entries(tar, data);
    if (tar_is_at_end(tar))
        drain_reply(exchange); /* keeps the stream open even if an entry has failed */
    if (!close_tar(exchange, tar, error))
        return false;
    return exchange_finish(exchange, error);
}
