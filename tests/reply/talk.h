/* A prompter over a vocabulary of bytes and a few special tokens, and what its prompts make of a reply.
 * In JSON that the tests write, ` stands for a quote. */
#pragma once

#include "support/unit.h"

#include "base/arena.h"
#include "base/common.h"
#include "grammar/grammar.h"
#include "reply/prompter.h"

typedef struct talk {
    source *file;
    tokenizer *words;
    lexicon *lexicon;
    prompter *prompter;
    hearth_prompt *prompt; /* the latest */
    error err;
    arena memory; /* for the texts that these calls return */
} talk;

#define SAY(role, text) "{`role`:`" role "`,`content`:`" text "`}"
#define ASK SAY("user", "Go")
#define CALL(id, name, arguments)                                                                                      \
    "{`id`:`" id "`,`type`:`function`,`function`:{`name`:`" name "`,`arguments`:" arguments "}}"
#define RESULT(id, text) "{`role`:`tool`,`tool_call_id`:`" id "`,`content`:`" text "`}"
#define TOOL(name, parameters)                                                                                         \
    "{`type`:`function`,`function`:{`name`:`" name "`,`description`:`Does " name "`,`parameters`:" parameters "}}"

/* `write` needs the string `path` and may have `text`, `count`, `force`, `lines`, `mode` and `extra`, a
 * string or an array.
 * `write_all` takes nothing. */
extern const char talk_tools[];

talk *talk_open(const char *template);
void talk_close(talk *t);

/* With quotes in place of `. */
const char *talk_json(talk *t, const char *text);

/* Makes the next prompt; by default for ASK alone. talk_prompt fails the test where talk_try returns NULL. */
const hearth_prompt *talk_try(talk *t, hearth_chat chat);
const hearth_prompt *talk_prompt(talk *t, hearth_chat chat);

/* The parts, as in "«R»reasoning«T»text«C»name#id«A»arguments". Checks that other cuts of the reply give the same. */
const char *talk_read(talk *t, const char *reply);

/* The same for a reply that has not ended. */
const char *talk_read_so_far(talk *t, const char *reply);

/* Whether the rules allow the whole reply. Reasoning must not hold a trigger. */
bool talk_allows(talk *t, const char *reply);

/* A reply that the grammar allows, drawn at random; NULL if it came out too long. */
const char *talk_draw(talk *t, uint64_t *seed);

size_t talk_count_token(const talk *t, const char *spelling);
