/* TLS over a socket. OpenSSL is loaded on first use, to keep the CLI's startup fast. */
#pragma once

#include "io/stream.h"

typedef struct TlsContext TlsContext;

/* For a server. The two PEM files are reloaded whenever either changes. */
TlsContext *tls_new_with_certificate(const char *chain_path, const char *key_path, GError **error);

/* For a client or a server. Both sides authenticate with a pre-shared key derived from `secret`. */
TlsContext *tls_new_with_secret(const char *secret, GError **error);

void tls_free(TlsContext *tls);

/* These take ownership of `socket` and perform the handshake. `tls` must outlive the stream. */
Stream *fiber_fn tls_accept(TlsContext *tls, Stream *socket, Scope *scope, GError **error);
Stream *fiber_fn tls_connect(TlsContext *tls, Stream *socket, Scope *scope, GError **error);
