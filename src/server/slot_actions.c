/* /slots/N: saving, restoring and erasing a sequence's conversation. */
#include "server/routes.h"

#include "base/file.h"
#include "base/thread.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>

enum { LONGEST_FILE_NAME = 200 }; /* leaves room for the name of a temporary file beside it */

/* Windows takes these for devices, in any case and with any ending. */
static bool names_a_device(const char *name)
{
    char stem[5] = {0};
    size_t length = strcspn(name, ".");
    while (length && name[length - 1] == ' ')
        length--;
    for (size_t i = 0; i < length && length < sizeof stem; i++)
        stem[i] = (char)toupper((unsigned char)name[i]);
    if (length == 4)
        return isdigit((unsigned char)stem[3]) && (!strncmp(stem, "COM", 3) || !strncmp(stem, "LPT", 3));
    return !strcmp(stem, "CON") || !strcmp(stem, "PRN") || !strcmp(stem, "AUX") || !strcmp(stem, "NUL");
}

/* One plain file in the folder, on any system that the folder may be shared with. */
static bool is_safe_name(const char *name, size_t length)
{
    if (!length || length > LONGEST_FILE_NAME || strchr(". ", name[0]) || strchr(". ", name[length - 1]))
        return false;
    for (size_t i = 0; i < length; i++)
        if ((unsigned char)name[i] < 0x20 || strchr("/\\:*?\"<>|\x7f", name[i]))
            return false;
    return !names_a_device(name);
}

/* From malloc. */
static char *slot_path(const exchange *x, const json_t *name, error *err)
{
    const char *folder = x->service->options.slot_folder;
    if (!folder)
        error_set(err, HEARTH_INVALID, "saving and restoring need the server's flag --slot-save-path");
    else if (!is_safe_name(json_string_value(name), json_string_length(name)))
        error_set(err, HEARTH_INVALID,
                  "'filename' must be up to %d bytes, with none of /\\:*?\"<>| and no dot or space at either end, "
                  "and not be a device's name such as NUL",
                  LONGEST_FILE_NAME);
    else
        return file_join(folder, json_string_value(name), err);
    return NULL;
}

static const struct file_action {
    const char *name, *tokens_key, *bytes_key, *time_key;
    bool (*run)(hearth_model *model, int sequence, const char *path, hearth_saved *saved, hearth_error *err);
} saving = {"save", "n_saved", "n_written", "save_ms", hearth_save},
  restoring = {"restore", "n_restored", "n_read", "restore_ms", hearth_restore};

static bool use_file(exchange *x, int slot, const struct file_action *action, error *err)
{
    json_t *name = json_object_get(x->request, "filename");
    char *path = slot_path(x, name, err);
    if (!path)
        return false;
    int64_t start_us = clock_us();
    hearth_saved saved;
    bool ok = !file_is_folder(path) && (action == &saving || file_exists(path));
    if (!ok)
        error_set(err, HEARTH_INVALID, "'filename': %s is not a saved conversation", json_string_value(name));
    ok = ok && action->run(x->service->model, slot, path, &saved, err);
    free(path);
    return ok && exchange_reply(x,
                                json_pack("{si sO si sI s{sf}}", "id_slot", slot, "filename", name, action->tokens_key,
                                          saved.tokens, action->bytes_key, (json_int_t)saved.bytes, "timings",
                                          action->time_key, (double)(clock_us() - start_us) / 1e3),
                                err);
}

static bool erase(exchange *x, int slot, error *err)
{
    hearth_saved erased;
    return hearth_erase(x->service->model, slot, &erased, err) &&
           exchange_reply(x, json_pack("{si si}", "id_slot", slot, "n_erased", erased.tokens), err);
}

bool route_slot_action(exchange *x, error *err)
{
    size_t digits = strspn(x->subpath, "0123456789");
    long slot = digits && digits < 9 && !x->subpath[digits] ? strtol(x->subpath, NULL, 10) : -1;
    if (slot < 0 || slot >= x->service->info->sequences)
        return FAIL(err, HEARTH_INVALID, "the slot must be a number from 0 to %d", x->service->info->sequences - 1);
    const char *action = exchange_query(x, "action");
    if (action && !strcmp(action, "erase"))
        return erase(x, (int)slot, err);
    if (action && (!strcmp(action, saving.name) || !strcmp(action, restoring.name)))
        return use_file(x, (int)slot, strcmp(action, saving.name) ? &restoring : &saving, err);
    return FAIL(err, HEARTH_INVALID, "'action' must be save, restore or erase, as in /slots/0?action=save");
}
