/* The HTTP API of docs/server.md, with a thread for each connection. */
#pragma once

#include "server/api/defaults.h"

typedef struct server server;

/* Runs on a thread of the server's, one call at a time. For the only model, `*path` starts empty: set it.
 */
typedef hearth_model *model_opener(const char **path, void *context, error *err);

typedef struct server_models {
    const char *folder; /* of the models that requests may name */
    const char *name;   /* without a folder, of the only model */
    int most;           /* loaded at once; 0 for any number */
    bool no_autoload;   /* a request does not load the model that it names */
    int idle_seconds;   /* without a request, before a model is freed; 0 or less for never */
    model_opener *open;
    void *context;
} server_models;

/* What it points to must outlive the server. */
typedef struct server_options {
    const char *host;
    int port;                              /* 0 takes a free one */
    const char *prefix;                    /* of every path: "" or "/name" */
    const char *tls_key, *tls_certificate; /* PEM text; both or neither */
    server_texts keys;                     /* none: no key is needed */
    server_texts origins;                  /* foreign web pages that may call; "*" is any */
    server_texts hosts;                    /* names of this server, beyond the local ones; "*" is any */
    int timeout_seconds;                   /* for a client that neither sends nor reads */
    bool no_page, no_slots;
    const char *slot_folder;        /* of saved conversations; NULL for none */
    const hearth_adapter *adapters; /* that every model is opened with */
    int adapter_count;
    bool embeds; /* its models give embeddings, for which the adapters' scales cannot be changed */
    server_models models;
    reply_defaults reply;
} server_options;

/* Listens at once, then loads the only model, and answers 503 until that is done. */
server *server_open(const server_options *options, error *err);

typedef enum { SERVER_LOADING, SERVER_READY, SERVER_FAILED } server_state;

/* Fills `err` if the only model could not be loaded. */
server_state server_check(server *s, error *err);

/* "http://127.0.0.1:8080" */
const char *server_url(const server *s);

/* Ends the running requests with an error, closes every connection, and then the models. False if one is still being
 * loaded: that thread goes on using the options, so the process has to end without freeing anything. */
bool server_close(server *s);
