/* Checks a plan against what the kernels can do, and gives everything its place in one allocation:
 * weights, then caches, then the buffers of a run. */
#include "backend/gpu/kernels/kda_args.h"
#include "backend/gpu/trellis.h"

#include <string.h>

enum { MOST_DELTA_TAPS = 4, MOST_EXPERT_GROUPS = WARP, MOST_GRID_SIDE = 65535 };

size_t program_place(program *p, size_t byte_count)
{
    size_t at = p->total_bytes;
    p->total_bytes += ROUND_UP(byte_count, 256);
    return at;
}

static placed_weight *placed(program *p, const weight *w)
{
    return p->weights + plan_weight_index(p->plan, w);
}

static bool check_matrix(const weight *w, error *err)
{
    return !w || w->inputs % 32 == 0 ||
           FAIL(err, HEARTH_UNSUPPORTED, "%s has %d inputs, and the GPU needs a multiple of 32", w->name, w->inputs);
}

static bool check_input(value in, const weight *w, error *err)
{
    return check_matrix(w, err) &&
           ((in.offset % 4 == 0 && in.width / w->matrices % 4 == 0) ||
            FAIL(err, HEARTH_UNSUPPORTED, "the input of %s is not aligned to four values, which the GPU needs",
                 w->name));
}

static bool check_attention(const program *p, const cache *c, bool sparse, error *err)
{
    return attention_fits(&p->device->properties, c, sparse) ||
           FAIL(err, HEARTH_UNSUPPORTED, "the GPU has no attention for keys of %d and values of %d", c->key_size,
                c->value_size);
}

static bool check_step(const program *p, const step *s, error *err)
{
    switch (s->kind) {
    case STEP_EMBED:
        return check_matrix(s->embed.table, err);
    case STEP_PROJECT:
        return check_input(s->project.in, s->project.w[0], err);
    case STEP_ROUTE:
        return check_input(s->route.in, s->route.router, err) &&
               (s->route.groups <= MOST_EXPERT_GROUPS ||
                FAIL(err, HEARTH_UNSUPPORTED, "the GPU takes at most %d groups of experts", MOST_EXPERT_GROUPS));
    case STEP_EXPERTS: {
        weight one = *s->experts.routed.gate;
        one.matrices = 1;
        return check_input(s->experts.in, &one, err) && check_matrix(s->experts.routed.down, err) &&
               check_matrix(s->experts.shared.down, err);
    }
    case STEP_ATTEND:
        return check_attention(p, s->attend.cache, false, err) &&
               (!s->attend.rope_axes ||
                MAX(s->attend.cache->key_size, s->attend.cache->value_size) <= MOST_SIZE_WITH_AXES ||
                FAIL(err, HEARTH_UNSUPPORTED, "the GPU turns heads of at most %d values on several axes",
                     MOST_SIZE_WITH_AXES));
    case STEP_SPARSE_ATTEND:
        return check_attention(p, s->sparse_attend.attend.cache, true, err);
    case STEP_MERGE:
        return check_matrix(s->merge.gates, err);
    case STEP_COMPRESS:
        return s->compress.cache->key_size <= MOST_KEY_SIZE ||
               FAIL(err, HEARTH_UNSUPPORTED, "the GPU pools keys of at most %d values, not %d", MOST_KEY_SIZE,
                    s->compress.cache->key_size);
    case STEP_SELECT:
        return selection_fits(&p->device->properties, &s->select) ||
               FAIL(err, HEARTH_UNSUPPORTED, "the GPU cannot rate blocks with %d heads of %d",
                    s->select.q.width / s->select.cache->key_size, s->select.cache->key_size);
    case STEP_DELTA: {
        const cache *state = s->delta.state;
        return (s->delta.ring->taps <= MOST_DELTA_TAPS && (state->key_size | state->value_size) % 4 == 0 &&
                MAX(state->key_size, state->value_size) <= DELTA_SIZE) ||
               FAIL(err, HEARTH_UNSUPPORTED, "the GPU has no delta rule for %d taps and a state of %d by %d",
                    s->delta.ring->taps, state->key_size, state->value_size);
    }
    default:
        return true;
    }
}

static void note_uses_of_weights(program *p)
{
    for (int i = 0; i < p->plan->weight_count; i++) /* a table of positions would be sent whole in each run */
        p->weights[i].on_host = !p->plan->later_phases || p->plan->weights[i]->outputs > p->limits.rows;
    for (const step *s = p->plan->steps; s < p->plan->steps + p->plan->step_count; s++) {
        step_parts parts = step_list_parts(s);
        for (int i = 0; i < parts.weight_count && s->kind != STEP_EMBED; i++)
            placed(p, parts.weights[i])->on_host = false;
        for (int part = 0; part < EXPERT_PARTS && s->kind == STEP_EXPERTS; part++) {
            placed_weight *routed = placed(p, expert_part(&s->experts.routed, part));
            routed->has_table = true;
            routed->in_tiers = p->limits.expert_tiers;
        }
    }
    for (int i = 0; i < p->plan->step_count; i++) {
        const step *s = p->plan->steps + i;
        int kind = p->plan->values[s->out.id].phase + (i >= plan_steps_run(p->plan, true).first);
        if (s->kind == STEP_EMBED && placed(p, s->embed.table)->on_host)
            p->host_embeds[kind][p->host_embed_count[kind]++] = s->embed.table;
    }
}

static void place_weights(program *p)
{
    note_uses_of_weights(p);
    p->codebooks_at = program_place(p, sizeof(gpu_codebooks));
    for (int i = 0; i < p->plan->weight_count; i++) {
        const weight *w = p->plan->weights[i];
        placed_weight *where = p->weights + i;
        if (where->on_host)
            continue;
        size_t rest_of_tile = (size_t)(ROUND_UP(w->outputs, TILE_LINES) - w->outputs) * weight_line_bytes(w);
        where->at = program_place(p, where->in_tiers ? 0 : weight_bytes(w) + rest_of_tile + WEIGHT_SLACK);
        where->table_at =
            program_place(p, where->has_table && !where->in_tiers ? (size_t)w->matrices * sizeof(void *) : 0);
        where->scales_at = program_place(p, scales_bytes(w));
    }
}

gpu_cells layout_cells(const cache *c, bool values)
{
    quant_type type = values ? c->value_type : c->key_type;
    int size = values ? c->value_size : c->key_size;
    int run_bytes = ROUND_UP(cache_page_cells(c) * (int)cache_cell_bytes(c, values), 16);
    return (gpu_cells){NULL, (int)type, size, run_bytes};
}

static bool logs_decays(const plan *steps, const cache *state)
{
    for (const step *s = steps->steps; s < steps->steps + steps->step_count; s++)
        if (step_abilities(s) == ABILITY_KDA && s->delta.state == state)
            return true;
    return false;
}

static void place_caches(program *p)
{
    size_t sequences = (size_t)p->limits.sequences;
    for (int i = 0; i < p->plan->cache_count; i++) {
        const cache *c = p->plan->caches[i];
        size_t first = 0, second = 0, heads = (size_t)c->heads;
        if (c->kind == CACHE_PAGED) {
            size_t runs = (size_t)p->limits.pages[c->pool] * heads;
            first = runs * (size_t)layout_cells(c, false).run_bytes;
            second = runs * (size_t)layout_cells(c, true).run_bytes;
        } else if (c->kind == CACHE_RING) {
            first = sequences * (size_t)ring_slots(c) * (size_t)c->channels * sizeof(float);
        } else {
            first = sequences * heads * (size_t)c->key_size * (size_t)c->value_size * sizeof(float);
            second = delta_records(p, c) * (sizeof(delta_record) + (logs_decays(p->plan, c) ? sizeof(kda_decays) : 0));
        }
        p->caches[i].at = program_place(p, first);
        p->caches[i].second_at = program_place(p, second);
    }
}

/* A value goes straight to f16 if each step that reads it is a plain product of the whole of it. */
static void choose_formats(program *p)
{
    const plan *steps = p->plan;
    for (const step *s = steps->steps; s < steps->steps + steps->step_count; s++) {
        step_parts parts = step_list_parts(s);
        const project_step *product_step = s->kind == STEP_PROJECT ? &s->project : NULL;
        for (int i = 0; i < parts.value_count; i++) {
            int id = parts.values[i].id;
            p->value_is_half[id] &= product_step && product_step->in.width == steps->values[id].width &&
                                    product_step->norm.epsilon == 0 && product_step->w[0]->matrices == 1 &&
                                    !has_trellis(product_step) && product_step->add.id != id &&
                                    product_step->up.id != id;
        }
        p->value_is_half[s->out.id] =
            s->kind != STEP_EMBED && s->kind != STEP_GATHER && s->kind != STEP_ROUTE && s->kind != STEP_SELECT &&
            !(s->kind == STEP_SPARSE_ATTEND && s->sparse_attend.turns_back) && !(s->kind == STEP_EXPERTS && p->tiers) &&
            steps->values[s->out.id].last_use < steps->step_count;
    }
}

static bool place_values(program *p, error *err)
{
    size_t *sizes = arena_alloc(&p->memory, (size_t)p->plan->value_count, sizeof *sizes), total = 0;
    value_info *lives = arena_alloc(&p->memory, (size_t)p->plan->value_count, sizeof *lives);
    if (!sizes || !lives)
        return FAIL_NO_MEMORY(err);
    choose_formats(p);
    plan as_run = *p->plan;
    as_run.values = memcpy(lives, p->plan->values, (size_t)p->plan->value_count * sizeof *lives);
    for (int i = 0; i < p->plan->step_count; i++)
        if (slabs_join_next(p, i))
            lives[p->plan->steps[i + 1].out.id].born = i;
    for (int id = 1; id < p->plan->value_count; id++) {
        const value_info *v = p->plan->values + id;
        int rows = v->wanted_only ? p->limits.wanted : p->limits.rows;
        sizes[id] =
            p->value_is_half[id] ? halves_bytes(rows, v->width) : (size_t)rows * (size_t)float_pitch(v->width) * 4;
    }
    if (!plan_place_values(&as_run, sizes, p->value_at, &total))
        return FAIL_NO_MEMORY(err);
    size_t start = program_place(p, total);
    for (int id = 1; id < p->plan->value_count; id++)
        p->value_at[id] += start;
    return true;
}

/* What a run needs grows with its rows while its kernels stay the same, so the last of each range sets the sizes. */
static void size_by_dry_runs(program *p, int phase, bool drafts)
{
    const int ranges[] = {1, FEW_ROWS, MATVEC_ROWS, MOST_GEMM_ROWS, p->limits.rows};
    for (int i = 0; i < 4 * (int)COUNT_OF(ranges); i++) {
        int rows = MIN(ranges[i / 4], p->limits.rows);
        launcher l = {.p = p, .dry = true};
        l.shape = (run_shape){.rows = rows,
                              .wanted = MIN(rows, p->limits.wanted),
                              .spans = i & 2 ? 1 : MIN(rows, p->limits.sequences),
                              .pick = i % 2 && p->plan->output_count == 1 ? MAX_PICK : 0,
                              .longest_span = rows,
                              .depth = 1 << 30,
                              .drafts = drafts,
                              .phase = phase,
                              .marks = i % 2 ? 0 : ALL_MARKS};
        launch_run(&l);
        p->scratch_bytes = MAX(p->scratch_bytes, l.scratch_most);
        p->message_bytes = MAX(p->message_bytes, l.message.bytes);
        p->reply_bytes = MAX(p->reply_bytes, l.message.reply_bytes);
        p->most_launches = MAX(p->most_launches, 2 * l.launches + 2);
        if (l.shape.pick)
            p->spare_row_at = MAX(p->spare_row_at, l.message.reply_bytes);
    }
    if (p->plan->output_count == 1)
        p->reply_bytes = MAX(p->reply_bytes, p->spare_row_at + (size_t)p->plan->outputs[0].width * sizeof(float));
}

bool program_lay_out(program *p, error *err)
{
    const plan *steps = p->plan;
    if (p->limits.rows > MOST_GRID_SIDE)
        return FAIL(err, HEARTH_UNSUPPORTED, "the GPU takes at most %d rows in a batch", MOST_GRID_SIDE);
    for (int i = 0; i < steps->step_count; i++)
        if (!check_step(p, steps->steps + i, err))
            return false;
    p->weights = arena_alloc(&p->memory, (size_t)steps->weight_count, sizeof *p->weights);
    p->caches = arena_alloc(&p->memory, (size_t)steps->cache_count, sizeof *p->caches);
    p->host_embeds[0] = arena_alloc(&p->memory, (size_t)steps->step_count, sizeof(const weight *));
    p->value_at = arena_alloc(&p->memory, (size_t)steps->value_count, sizeof *p->value_at);
    p->value_is_half = arena_alloc(&p->memory, (size_t)steps->value_count, sizeof *p->value_is_half);
    if (!p->weights || !p->caches || !p->host_embeds[0] || !p->value_at || !p->value_is_half)
        return FAIL_NO_MEMORY(err);
    p->host_embeds[1] = p->host_embeds[0] + plan_steps_run(steps, true).first;
    for (int phase = 0; steps->later_phases && phase <= steps->later_phases; phase++) {
        p->host_embeds[phase] = p->host_embeds[0] + plan_phase_steps(steps, phase, false).first;
        p->has_slabs[phase] = slabs_suit(steps, phase);
    }

    place_weights(p);
    p->need.weight_bytes = p->uploaded_bytes = p->total_bytes;
    place_caches(p);
    p->need.cache_bytes = p->total_bytes - p->need.weight_bytes;
    if ((p->limits.expert_tiers && !tiers_lay_out(p, err)) || !place_values(p, err))
        return false;
    for (int phase = 0; phase <= steps->later_phases; phase++)
        size_by_dry_runs(p, phase, false);
    if (steps->draft_steps)
        size_by_dry_runs(p, 0, true);
    p->table_entries = (size_t)steps->pool_count * (size_t)p->limits.sequences * (size_t)p->limits.table_length;
    p->tables_at = program_place(p, p->table_entries * sizeof(int32_t));
    p->message_at = program_place(p, p->message_bytes);
    p->stamps_at = program_place(p, (size_t)p->most_launches * sizeof(uint64_t));
    p->scratch_at = program_place(p, p->scratch_bytes);
    p->need.buffer_bytes = p->total_bytes - p->need.weight_bytes - p->need.cache_bytes;
    p->need.host_bytes += program_messages_bytes(p) + p->reply_bytes + p->table_entries * sizeof(int32_t);
    return true;
}
