/* A chat in the terminal, with a turn on each line. Hearth reads only what is new in each prompt. */
#include <hearth.h>
#include <stdio.h>
#include <string.h>

static char messages[1 << 20] = "["; /* JSON; the model's context fills first */

static void add(const char *text, bool escapes)
{
    size_t used = strlen(messages);
    for (const unsigned char *c = (const void *)text; *c && used + 7 < sizeof messages; c++)
        used += (size_t)snprintf(messages + used, 7, escapes && (*c < 32 || strchr("\"\\", *c)) ? "\\u%04x" : "%c", *c);
}

static bool answer(hearth_model *model, const char *line, hearth_error *err)
{
    add("{\"role\": \"user\", \"content\": \"", false);
    add(line, true);
    add("\"}]", false);
    hearth_prompt *prompt = hearth_chat_prompt(model, &(hearth_chat){sizeof(hearth_chat), .messages = messages}, err);
    if (!prompt)
        return false;
    hearth_generate_options ask = {sizeof ask, prompt->tokens, prompt->token_count, .rules = prompt->rules};
    hearth_request *request = hearth_generate(model, &ask, err);
    hearth_free(prompt);

    messages[strlen(messages) - 1] = ','; /* the array goes on */
    add("{\"role\": \"assistant\", \"content\": \"", false);
    const hearth_event *event = NULL;
    while (request && (!event || event->finish == HEARTH_RUNNING)) {
        event = hearth_wait(request, -1);
        add(event->text, true);
        printf("%s%s", event->text, event->finish == HEARTH_RUNNING ? "" : "\n");
        fflush(stdout);
    }
    add("\"},", false);
    bool answered = event && !event->error;
    if (event && event->error)
        *err = *event->error;
    hearth_request_close(request);
    return answered;
}

int main(int argc, char **argv)
{
    hearth_error err = {HEARTH_INVALID, "usage: chat MODEL"};
    hearth_options options = {.size = sizeof options, .path = argv[1], .context = 4096};
    hearth_model *model = argc == 2 ? hearth_open(&options, &err) : NULL;
    bool ok = model != NULL;
    for (char line[4096]; ok && fputs("> ", stderr) >= 0 && fgets(line, sizeof line, stdin);) {
        line[strcspn(line, "\n")] = 0;
        ok = answer(model, line, &err);
    }
    if (!ok)
        fprintf(stderr, "%s\n", err.message);
    hearth_close(model);
    return !ok;
}
