/* Tiny models in the working folder. Their chat template has reasoning and tool calls. */
#pragma once

/* Recurrent and attention layers, with experts. */
void write_gguf(const char *path);

/* A Llama of one layer, with a byte-level tokenizer. */
void write_checkpoint(const char *folder);
