/* Hearth: large language models on your own machine. */
#ifndef HEARTH_H
#define HEARTH_H

typedef enum hearth_status {
    HEARTH_OK,
    HEARTH_INVALID,     /* an argument, a request or a file's content is wrong */
    HEARTH_UNSUPPORTED, /* well formed, but not something that Hearth runs */
    HEARTH_TOO_LONG,    /* more tokens than the context holds */
    HEARTH_NO_MEMORY,
    HEARTH_IO,     /* a file or the network failed */
    HEARTH_DEVICE, /* a GPU or its driver failed */
    HEARTH_BUSY,   /* too many requests are waiting */
} hearth_status;

/* Filled by a call that fails. The message is one line that names the cause. */
typedef struct hearth_error {
    hearth_status status;
    char message[512];
} hearth_error;

#endif
