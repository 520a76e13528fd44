/* The transport of agent requests. requests.h has the function that starts each request. */
#pragma once

#include "fs/tar.h"
#include "io/records.h"
#include "wire/request.h"

/*
 * A request stream that is opened on first use and serves one request at a time. An interrupted
 * request closes the stream, and the agent then drops the stream's checkpoints and locks.
 */
typedef struct {
    Channel *channel;
    int64_t idle_timeout_ms; /* for each record of a reply; 0 means no timeout */
    RecordStream *records;   /* private */
} AgentClient;

bool agent_client_is_open(const AgentClient *client);

/* Closes the stream. The next request opens a new one. */
void agent_client_clear(AgentClient *client);
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(AgentClient, agent_client_clear)

/* One request in progress. It keeps its first error, which exchange_finish() reports. */
typedef struct AgentExchange AgentExchange;
struct AgentExchange {
    AgentClient *client;
    Scope *scope;
    GError *error;
    bool is_complete; /* the agent has sent RECORD_END or RECORD_ERROR */

    /* The caller may set these two after the exchange has begun. */
    GString *reply; /* receives the reply bytes that exchange_finish() reads */
    void (*on_bytes)(AgentExchange *exchange, size_t length); /* before each chunk of either body */
};

/* A TarSink for the request body and a TarSource for the reply. `context` is the exchange. */
bool fiber_fn exchange_write(void *context, const void *bytes, size_t length);
ssize_t fiber_fn exchange_read(void *context, const void **bytes);
void fiber_fn exchange_end_body(AgentExchange *exchange);

/* Reads the rest of the reply. */
bool fiber_fn exchange_finish(AgentExchange *exchange, GError **error);

void exchange_clear(AgentExchange *exchange);
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(AgentExchange, exchange_clear)

/* Writes or reads all entries of `tar`, which records any error. */
typedef void fiber_fn TarCallback(Tar *tar, void *data);

/* These finish an exchange whose request body, or whose reply, is a tar. */
bool fiber_fn exchange_send_tar(AgentExchange *exchange, TarCallback *write_entries, void *data,
                                GError **error);
bool fiber_fn exchange_receive_tar(AgentExchange *exchange, uint64_t max_bytes,
                                   TarCallback *read_entries, void *data, GError **error);
