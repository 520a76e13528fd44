#include "io/tls.h"

#include "fs/file_version.h"
#include "io/fd.h"

#include <dlfcn.h>
#include <openssl/err.h>
#include <openssl/ssl.h>

/* clang-format off */
#define OPENSSL_FUNCTIONS(X)                                                                       \
    X(ERR_clear_error) X(ERR_get_error) X(ERR_reason_error_string) X(TLS_method)                   \
    X(SSL_CTX_check_private_key) X(SSL_CTX_ctrl) X(SSL_CTX_free) X(SSL_CTX_new)                    \
    X(SSL_CTX_set_ciphersuites) X(SSL_CTX_set_default_passwd_cb_userdata)                          \
    X(SSL_CTX_set_num_tickets) X(SSL_CTX_set_options) X(SSL_CTX_set_psk_client_callback)           \
    X(SSL_CTX_set_psk_server_callback) X(SSL_CTX_use_PrivateKey_file)                              \
    X(SSL_CTX_use_certificate_chain_file) X(SSL_accept) X(SSL_connect) X(SSL_free)                 \
    X(SSL_get_error) X(SSL_get_ex_data) X(SSL_new) X(SSL_read) X(SSL_set_ex_data) X(SSL_set_fd)    \
    X(SSL_set_verify) X(SSL_shutdown) X(SSL_write)
/* clang-format on */

#define POINTER(name) typeof(name) *(name);
static struct {
    OPENSSL_FUNCTIONS(POINTER)
} lib;

constexpr unsigned SECRET_BYTES = 32;
constexpr size_t MAX_IO_BYTES = 1 << 20; /* per call, because OpenSSL takes an int length */

struct TlsContext {
    SSL_CTX *context;
    char *chain_path, *key_path; /* nullptr with a pre-shared key */
    int64_t file_version;        /* of both files when they were last loaded */
    uint8_t secret[SECRET_BYTES];
};

typedef struct {
    Stream stream;
    Stream *socket;
    SSL *ssl;
} TlsStream;

static bool load_library(GError **error)
{
    void *library = dlopen("libssl.so.3", RTLD_LAZY);
    if (!library)
        return fail(error, ERROR_FAILED, "install the libssl3 package: %s", dlerror());
#define BIND(name) lib.name = dlsym(library, #name);
    OPENSSL_FUNCTIONS(BIND)
    return true;
}

static const char *get_last_error()
{
    unsigned long code = lib.ERR_get_error();
    const char *reason = ERR_SYSTEM_ERROR(code) ? g_strerror(ERR_GET_REASON(code))
                                                : lib.ERR_reason_error_string(code);
    return reason ?: "the connection closed";
}

static SSL_CTX *context_new(int min_version)
{
    lib.ERR_clear_error();
    SSL_CTX *context = lib.SSL_CTX_new(lib.TLS_method());
    lib.SSL_CTX_ctrl(context, SSL_CTRL_SET_MIN_PROTO_VERSION, min_version, nullptr);
    lib.SSL_CTX_ctrl(context, SSL_CTRL_MODE, SSL_MODE_RELEASE_BUFFERS, nullptr);
    lib.SSL_CTX_set_options(context, SSL_OP_NO_RENEGOTIATION | SSL_OP_IGNORE_UNEXPECTED_EOF);
    return context;
}

/* Loads the files if they have changed. On failure, the previous certificate stays in use. */
static bool reload_certificate(TlsContext *tls, GError **error)
{
    int64_t file_version = file_get_version(tls->chain_path) ^ file_get_version(tls->key_path) / 2;
    if (tls->context && file_version == tls->file_version)
        return true;
    tls->file_version = file_version;

    SSL_CTX *context = context_new(TLS1_2_VERSION);
    lib.SSL_CTX_set_default_passwd_cb_userdata(context, ""); /* disables the password prompt */
    if (lib.SSL_CTX_use_certificate_chain_file(context, tls->chain_path) != 1) {
        error_set(error, ERROR_INVALID, "SANDPIT_TLS_CERT must be a certificate in PEM: %s: %s",
                  tls->chain_path, get_last_error());
    } else if (lib.SSL_CTX_use_PrivateKey_file(context, tls->key_path, SSL_FILETYPE_PEM) != 1 ||
               lib.SSL_CTX_check_private_key(context) != 1) {
        error_set(error, ERROR_INVALID,
                  "SANDPIT_TLS_KEY must be the certificate's key, in PEM with no password: %s: %s",
                  tls->key_path, get_last_error());
    } else {
        lib.SSL_CTX_free(tls->context);
        tls->context = context;
        return true;
    }
    lib.SSL_CTX_free(context);
    return false;
}

TlsContext *tls_new_with_certificate(const char *chain_path, const char *key_path, GError **error)
{
    if (!load_library(error))
        return nullptr;
    TlsContext *tls = g_new(TlsContext, 1);
    *tls = (TlsContext){.chain_path = g_strdup(chain_path), .key_path = g_strdup(key_path)};
    if (!reload_certificate(tls, error))
        g_clear_pointer(&tls, tls_free);
    return tls;
}

static unsigned on_server_psk(SSL *ssl, const char *, unsigned char *key, unsigned key_capacity)
{
    if (key_capacity < SECRET_BYTES)
        return 0;
    memcpy(key, ((const TlsContext *)lib.SSL_get_ex_data(ssl, 0))->secret, SECRET_BYTES);
    return SECRET_BYTES;
}

static unsigned on_client_psk(SSL *ssl, const char *hint, char *identity,
                              unsigned identity_capacity, unsigned char *key, unsigned key_capacity)
{
    g_strlcpy(identity, "sandpit", identity_capacity);
    return on_server_psk(ssl, hint, key, key_capacity);
}

TlsContext *tls_new_with_secret(const char *secret, GError **error)
{
    if (!load_library(error))
        return nullptr;
    TlsContext *tls = g_new0(TlsContext, 1);
    g_autoptr(GChecksum) checksum = g_checksum_new(G_CHECKSUM_SHA256);
    g_checksum_update(checksum, (const guchar *)secret, -1);
    g_checksum_get_digest(checksum, tls->secret, &(gsize){SECRET_BYTES});

    tls->context = context_new(TLS1_3_VERSION);
    lib.SSL_CTX_set_ciphersuites(tls->context, "TLS_AES_128_GCM_SHA256");
    lib.SSL_CTX_set_num_tickets(tls->context, 0);
    lib.SSL_CTX_set_psk_server_callback(tls->context, on_server_psk);
    lib.SSL_CTX_set_psk_client_callback(tls->context, on_client_psk);
    return tls;
}

void tls_free(TlsContext *tls)
{
    lib.SSL_CTX_free(tls->context);
    g_free(tls->chain_path);
    g_free(tls->key_path);
    g_free(tls);
}

/* Waits until the OpenSSL call that returned `result` can be retried. */
static bool fiber_fn wait_for_retry(TlsStream *self, int result, Scope *scope, GError **error)
{
    int ssl_error = lib.SSL_get_error(self->ssl, result);
    if (ssl_error != SSL_ERROR_WANT_READ && ssl_error != SSL_ERROR_WANT_WRITE)
        return fail(error, ERROR_LOST, "TLS: %s", get_last_error());
    bool woken = fd_stream_wait(
        self->socket, ssl_error == SSL_ERROR_WANT_READ ? UV_READABLE : UV_WRITABLE, scope, error);
    lib.ERR_clear_error(); /* fibers share OpenSSL's per-thread error queue */
    return woken;
}

static ssize_t fiber_fn tls_stream_read(Stream *stream, void *buffer, size_t size, Scope *scope,
                                        GError **error)
{
    TlsStream *self = (TlsStream *)stream;
    fiber_maybe_yield();
    lib.ERR_clear_error();
    if (!scope_check(scope, error))
        return -1;
    for (;;) {
        int count = lib.SSL_read(self->ssl, buffer, (int)MIN(size, MAX_IO_BYTES));
        if (count > 0 || lib.SSL_get_error(self->ssl, count) == SSL_ERROR_ZERO_RETURN)
            return MAX(count, 0);
        if (!wait_for_retry(self, count, scope, error))
            return -1;
    }
}

static bool fiber_fn tls_stream_write(Stream *stream, const void *data, size_t length, Scope *scope,
                                      GError **error)
{
    TlsStream *self = (TlsStream *)stream;
    for (size_t offset = 0; offset < length; fiber_maybe_yield()) {
        lib.ERR_clear_error();
        int count = lib.SSL_write(self->ssl, (const char *)data + offset,
                                  (int)MIN(length - offset, MAX_IO_BYTES));
        if (count > 0)
            offset += (size_t)count;
        else if (!wait_for_retry(self, count, scope, error))
            return false;
    }
    return true;
}

static void tls_stream_shutdown(Stream *stream)
{
    TlsStream *self = (TlsStream *)stream;
    lib.SSL_shutdown(self->ssl);
    stream_shutdown(self->socket);
}

static void tls_stream_free(Stream *stream)
{
    TlsStream *self = (TlsStream *)stream;
    lib.SSL_free(self->ssl);
    stream_free(self->socket);
    g_free(self);
}

static Stream *fiber_fn perform_handshake(TlsContext *tls, Stream *socket, int (*step)(SSL *),
                                          Scope *scope, GError **error)
{
    static const StreamClass class = {
        .read = tls_stream_read,
        .write = tls_stream_write,
        .shutdown = tls_stream_shutdown,
        .free = tls_stream_free,
    };
    TlsStream *self = g_new(TlsStream, 1);
    *self = (TlsStream){.stream.class = &class, .socket = socket, .ssl = lib.SSL_new(tls->context)};
    g_autoptr(Stream) stream = &self->stream;
    lib.SSL_set_fd(self->ssl, fd_stream_get_fd(socket));
    lib.SSL_set_ex_data(self->ssl, 0, tls);
    lib.ERR_clear_error();
    for (int result; (result = step(self->ssl)) != 1;) {
        if (!wait_for_retry(self, result, scope, error))
            return nullptr;
    }
    return g_steal_pointer(&stream);
}

Stream *fiber_fn tls_accept(TlsContext *tls, Stream *socket, Scope *scope, GError **error)
{
    g_autoptr(GError) reload_error = nullptr;
    if (tls->chain_path && !reload_certificate(tls, &reload_error))
        log_warning("keeping the previous certificate: %s", reload_error->message);
    return perform_handshake(tls, socket, lib.SSL_accept, scope, error);
}

/* No CA is trusted, so a server that presents a certificate instead of the key is rejected. */
static int connect_and_verify_peer(SSL *ssl)
{
    lib.SSL_set_verify(ssl, SSL_VERIFY_PEER, nullptr);
    return lib.SSL_connect(ssl);
}

Stream *fiber_fn tls_connect(TlsContext *tls, Stream *socket, Scope *scope, GError **error)
{
    return perform_handshake(tls, socket, connect_and_verify_peer, scope, error);
}
