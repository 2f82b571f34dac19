/* Which of a repository's files make the model that was asked for. */
#include "hub/listing.h"

#include "base/bytes.h"
#include "base/common.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>

static const char *const default_quants[] = {"Q4_K_M", "Q4_0", "Q8_0"};

#define INDEX_NAME "model.safetensors.index.json"
static const char *const checkpoint_names[] = {
    "config.json",
    "generation_config.json",
    "tokenizer.json",
    "tokenizer.model",
    "added_tokens.json",
    "tokenizer_config.json",
    "special_tokens_map.json",
    "chat_template.jinja",
    "chat_template.json",
    "preprocessor_config.json",
    "processor_config.json",
    INDEX_NAME,
    "ngram_embedding.safetensors",
};

/* A file's path as STEM-00001-of-00003.EXTENSION. One that is not split is part 1 of 1. */
typedef struct part_name {
    size_t stem_bytes;
    long number, count;
} part_name;

static bool starts_with(const char *text, const char *start)
{
    return strncmp(text, start, strlen(start)) == 0;
}

static bool ends_with(const char *text, const char *end)
{
    return strlen(text) >= strlen(end) && strcmp(text + strlen(text) - strlen(end), end) == 0;
}

static const char *base_name(const char *path)
{
    const char *slash = strrchr(path, '/');
    return slash ? slash + 1 : path;
}

/* `path` has an extension. */
static part_name read_part_name(const char *path)
{
    static const char form[] = "-#####-of-#####";
    size_t end = (size_t)(strrchr(path, '.') - path), length = sizeof form - 1;
    for (size_t i = 0; i < length; i++) {
        const char *at = end < length ? "" : path + end - length + i;
        if (form[i] == '#' ? !isdigit((uint8_t)*at) : *at != form[i])
            return (part_name){end, 1, 1};
    }
    return (part_name){end - length, strtol(path + end - length + 1, NULL, 10), strtol(path + end - 5, NULL, 10)};
}

/* Marks `path` and the other parts of its file, all of which must be there. Returns the first. */
static const char *want_parts(listing *list, const char *path, error *err)
{
    part_name name = read_part_name(path);
    const char *first = NULL;
    long found = 0;
    for (size_t i = 0; i < list->count; i++) {
        listed_file *file = &list->files[i];
        if (strlen(file->path) != strlen(path) || strncmp(file->path, path, name.stem_bytes) != 0 ||
            !ends_with(file->path, strrchr(path, '.')))
            continue;
        part_name other = read_part_name(file->path);
        if (other.stem_bytes != name.stem_bytes || other.count != name.count)
            continue;
        file->wanted = true;
        found++;
        first = other.number == 1 ? file->path : first;
    }
    if (first && found == name.count)
        return first;
    error_set(err, HEARTH_INVALID, "only %ld of the %ld parts of %s are there", found, name.count, path);
    return NULL;
}

/* Image projectors, importance matrices and drafters are published beside models, in the same format. */
static bool is_gguf_model(const char *path)
{
    const char *name = base_name(path);
    return ends_with(name, ".gguf") && !strstr(name, "mmproj") && !starts_with(name, "imatrix") &&
           !ends_with(name, "imatrix.gguf") && !starts_with(name, "mtp-");
}

/* In any case, and as a whole word: neither Q4_K in Q4_K_M, nor F16 in BF16. */
static bool names_quant(const char *path, const char *quant)
{
    for (const char *at = path; *at; at++) {
        size_t same = 0;
        while (quant[same] && tolower((uint8_t)at[same]) == tolower((uint8_t)quant[same]))
            same++;
        if (!quant[same] && at[same] && strchr("-./", at[same]) && (at == path || strchr("-._/", at[-1])))
            return true;
    }
    return false;
}

/* The plainest name wins, so Q4_K_M finds UD-Q4_K_M only if nothing else fits. A NULL `quant` fits all. */
static const char *find_gguf(const listing *list, const char *quant)
{
    const char *best = NULL;
    size_t best_bytes = SIZE_MAX;
    for (size_t i = 0; i < list->count; i++) {
        const char *path = list->files[i].path;
        if (!is_gguf_model(path) || (quant && !names_quant(path, quant)))
            continue;
        size_t stem_bytes = read_part_name(base_name(path)).stem_bytes;
        if (!best || stem_bytes < best_bytes || (stem_bytes == best_bytes && strcmp(path, best) < 0)) {
            best = path;
            best_bytes = stem_bytes;
        }
    }
    return best;
}

static const char *find_default_gguf(const listing *list)
{
    for (size_t i = 0; i < COUNT_OF(default_quants); i++)
        if (find_gguf(list, default_quants[i]))
            return find_gguf(list, default_quants[i]);
    return find_gguf(list, NULL);
}

static listed_file *find_path(const listing *list, const char *path)
{
    for (size_t i = 0; i < list->count; i++)
        if (strcmp(list->files[i].path, path) == 0)
            return &list->files[i];
    return NULL;
}

/* LeRobot's processors with their statistics, its folder for the tokenizer, and openpi's statistics. */
static bool is_of_policy(const char *path)
{
    return starts_with(path, "policy_preprocessor") || starts_with(path, "policy_postprocessor") ||
           starts_with(path, "tokenizer/") || strcmp(base_name(path), "norm_stats.json") == 0;
}

static const char *want_checkpoint(listing *list, error *err)
{
    bool has_index = find_path(list, INDEX_NAME), has_weights = false, has_tokenizer = false;
    for (size_t i = 0; i < list->count; i++) {
        listed_file *file = &list->files[i];
        const char *name = base_name(file->path);
        bool holds_tensors = name == file->path && ends_with(name, ".safetensors");
        file->wanted = is_of_policy(file->path) || (holds_tensors && starts_with(name, "model"));
        has_weights |= holds_tensors && (has_index || starts_with(name, "model"));
        for (size_t n = 0; n < COUNT_OF(checkpoint_names); n++)
            file->wanted |= strcmp(file->path, checkpoint_names[n]) == 0;
        has_tokenizer |= file->wanted && (!strcmp(name, "tokenizer.json") || !strcmp(name, "tokenizer.model"));
    }
    if (has_weights && has_tokenizer && find_path(list, "config.json"))
        return "";
    error_set(err, HEARTH_UNSUPPORTED, "there is no GGUF model, nor config.json, model.safetensors and a tokenizer");
    return NULL;
}

static void explain_missing(const listing *list, const char *name, error *err)
{
    bytes offers = {0};
    for (size_t i = 0; i < list->count && offers.length < sizeof err->message; i++) {
        const char *path = list->files[i].path;
        if (is_gguf_model(path) && read_part_name(path).number == 1)
            bytes_format(&offers, "%s%s", offers.length ? ", " : "", path);
    }
    if (offers.data)
        error_set(err, HEARTH_INVALID, "no GGUF file matches '%s'; there are %s", name, offers.data);
    else
        error_set(err, HEARTH_INVALID, "there are no GGUF files; leave out '%s' to get a checkpoint", name);
    bytes_free(&offers);
}

const char *listing_choose(listing *list, const char *quant, const char *file, error *err)
{
    const char *path = file ? file : quant ? find_gguf(list, quant) : find_default_gguf(list);
    if (path && ends_with(path, ".gguf") && find_path(list, path))
        return want_parts(list, path, err);
    if (!file && !quant)
        return want_checkpoint(list, err);
    explain_missing(list, file ? file : quant, err);
    return NULL;
}

const listed_file *listing_find_index(const listing *list)
{
    const listed_file *index = find_path(list, INDEX_NAME);
    return index && index->wanted ? index : NULL;
}

void listing_choose_shards(listing *list, const json_t *index)
{
    json_t *places = json_object_get(index, "weight_map");
    const char *last = "";
    for (void *at = json_object_iter(places); at; at = json_object_iter_next(places, at)) {
        const char *name = json_string_value(json_object_iter_value(at));
        listed_file *shard = name && strcmp(name, last) != 0 ? find_path(list, name) : NULL;
        if (shard) {
            shard->wanted = true;
            last = name;
        }
    }
}

/* Less is better: one in a deeper folder, then by its type, then the plainest name. */
static size_t rank_projector(const char *path)
{
    static const char *const types[] = {"F16", "BF16", "F32", "Q8_0"};
    enum { LONGEST = 1 << 12 };
    size_t type = 0, folder_bytes = MIN((size_t)(base_name(path) - path), LONGEST);
    while (type < COUNT_OF(types) && !names_quant(base_name(path), types[type]))
        type++;
    return ((LONGEST - folder_bytes) * (COUNT_OF(types) + 1) + type) * LONGEST + MIN(strlen(path), LONGEST - 1);
}

const char *listing_choose_projector(listing *list, const char *model)
{
    listed_file *best = NULL;
    for (size_t i = 0; ends_with(model, ".gguf") && i < list->count; i++) {
        const char *path = list->files[i].path, *name = base_name(path);
        if (!ends_with(name, ".gguf") || !strstr(name, "mmproj") || strncmp(path, model, (size_t)(name - path)) != 0)
            continue;
        size_t rank = rank_projector(path), best_rank = best ? rank_projector(best->path) : SIZE_MAX;
        if (!best || rank < best_rank || (rank == best_rank && strcmp(path, best->path) < 0))
            best = &list->files[i];
    }
    if (best)
        best->wanted = true;
    return best ? best->path : NULL;
}
